"""NeMo RL: our functions in place of its own, in this process and in the actors that it makes."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._drop_in import normalize
from dataurl_cache._encoder import Encoder, Payload, default_encoder, engine_of
from dataurl_cache._plan import Plan
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import gym_parts
from dataurl_cache._sources import is_data_url
from dataurl_cache._sources.encoded import Encoded, is_reference
from dataurl_cache.cache.errors import Notices, log
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.hook.dataurl_cache_messages import tell
from dataurl_cache.tools.run.patching import (
    CannotPatch,
    around,
    namespaces,
    replace_everywhere,
    tolerating,
)
from dataurl_cache.tools.run.programs.encoder import encoder_for, report_as
from dataurl_cache.tools.run.programs.nemo_rl.data_urls import as_vllm_shows, settle_data_urls
from dataurl_cache.tools.run.programs.nemo_rl.metrics import with_metrics

_PROGRAM = "NeMo RL"
_CALLER = "nemo_rl.environments.nemo_gym"
_RESOLVER = "nemo_rl.data.multimodal_utils"
_VIDEO = "nemo_rl.environments.nemo_gym_video"
# These decode only what the server has been sent, or reads for itself.
_GYM_MODULES = ("nemo_rl.environments.nemo_gym_multimodal", _VIDEO, _CALLER)
_MODULES = (_RESOLVER, *_GYM_MODULES)
_ENCODERS = ("encode_images_in_examples", "normalize_media_in_examples")
# The function with which the trainer loads the images of the rows that it hands to Gym.
_GYM_LOADER = "extract_input_images_from_responses_messages"
# Only these callers get the pixels that the settings make. Any other may hand a path to the
# trainer's processor, and our picture only to vLLM.
_ON_GYMS_PATH = (_GYM_LOADER, "_encode_single_image_source", *_ENCODERS)
_PATCHED = "DATAURL_CACHE_PATCHED"  # NeMo RL hands its environment on to its actors
_INLINE_INSTEAD = "To change the images, train on the output of `dataurl-cache inline`."

_originals: dict[str, Any] = {}
_notices = Notices(say=tell)

# Ray pickles NeMo RL's actor with the functions that it names. So ours must be plain functions of
# this module, which an actor can import, and not wrappers around NeMo RL's.


def encode_images_in_examples(nemo_gym_examples: Payload) -> Payload:
    return _in_place_of("encode_images_in_examples", _encode, nemo_gym_examples)


def normalize_media_in_examples(nemo_gym_examples: Payload) -> Payload:
    return _in_place_of("normalize_media_in_examples", _normalize, nemo_gym_examples)


def resolve_to_image(image_path_or_image: Any) -> Image.Image:
    """On Gym's path, it gives the pixels that the server gets once the source is encoded."""
    if _is_on_gyms_path(sys._getframe(1)):
        return _resolve_as_the_server_does(image_path_or_image)
    with tolerating(_PROGRAM):
        if _settings_change_pixels():
            tally.announce(
                "the settings that change pixels are NOT applied to this recipe of NeMo RL. "
                "Without Gym, its trainer reads the files itself, and must see what vLLM sees. "
                + _INLINE_INSTEAD
            )
    return _resolve_as_nemo_rl_does(image_path_or_image)


def resolve_as_sent(image_path_or_image: Any) -> Image.Image:
    """The same where the server reads a path for itself, as for a video's frames."""
    source = image_path_or_image
    if is_reference(source) or (isinstance(source, str) and is_data_url(source)):
        return _resolve_as_the_server_does(source)
    return _resolve_as_nemo_rl_does(source)


_OURS = (encode_images_in_examples, normalize_media_in_examples, resolve_to_image)


def _encode(rows: Any) -> None:
    _encoder().encode_examples(rows)


def _normalize(rows: Any) -> None:
    normalize(rows, _encoder())


def _in_place_of(name: str, ours: Callable[[Any], None], payload: Payload) -> Payload:
    rows: Any = list(payload) if isinstance(payload, Iterator) else payload
    with _all_or_nothing(rows):
        with tolerating(_PROGRAM):
            settle_data_urls(rows)
        with ignoring(Exception):
            ours(rows)
            return rows  # type: ignore[no-any-return]
        # Only a row that we fail on is left to NeMo RL, which knows nothing of the settings.
        theirs = functools.partial(_call_original, name)
        encode_or_leave = around(_PROGRAM, lambda original, some: ours(some), theirs)
        for row in rows:
            encode_or_leave([row])
    return rows  # type: ignore[no-any-return]


@contextmanager
def _all_or_nothing(rows: Any) -> Iterator[None]:
    """If the block fails, the rows' parts and their lists of frames are put back as they were."""
    parts = []
    with tolerating(_PROGRAM):
        parts = [part for part in gym_parts(rows, []) if isinstance(part, dict)]
    contents = [part.copy() for part in parts]
    lists = [value for part in parts for value in part.values() if type(value) is list]
    items = [each.copy() for each in lists]
    try:
        yield
    except BaseException:
        for part, content in zip(parts, contents, strict=True):
            part.clear()
            part.update(content)
        for frames, sources in zip(lists, items, strict=True):
            frames[:] = sources
        raise


def _is_on_gyms_path(caller: FrameType) -> bool:
    function = caller.f_code.co_qualname.partition(".")[0]
    return caller.f_globals.get("__name__") == _RESOLVER and function in _ON_GYMS_PATH


def _resolve(original: Callable[[], Image.Image], source: Any) -> Image.Image:
    engine = engine_of(_encoder())
    is_as_it_is = isinstance(source, Image.Image) and engine.settings.recipe.keeps_pixels
    if is_as_it_is or engine.settings.resolver().passes_on(source):
        return original()
    with Plan(engine) as plan:
        image = plan.one_image(source)
        if isinstance(image, Encoded):
            return engine.decode(image, as_vllm_shows)
        return engine.decode(image)


def _resolve_as_nemo_rl_does(source: Any) -> Image.Image:
    image: Image.Image = _call_original("resolve_to_image", source)
    return image


_resolve_as_the_server_does: Callable[[Any], Image.Image] = around(
    _PROGRAM, _resolve, _resolve_as_nemo_rl_does
)


def _call_original(name: str, argument: object) -> Any:
    if name not in _originals:  # an actor may have our function, but no patch yet
        for module in _MODULES:
            with ignoring(ImportError):
                importlib.import_module(module)
        _patch_loaded_modules()
    return _originals[name](argument)


@functools.cache
def _settings_change_pixels() -> bool:
    return not Settings.load().recipe.keeps_pixels


def _encoder() -> Encoder:
    """The default encoder. Each process says once where and how it caches."""
    _patch_actors_modules()
    encoder = default_encoder()
    if _settings_change_pixels() and not hasattr(importlib.import_module(_RESOLVER), _GYM_LOADER):
        return _encoder_that_keeps_pixels()
    kind = str(os.getpid())
    if kind not in _notices.given:
        report_as(_PROGRAM, encoder, obeys_the_settings=True)
        settings = asdict(engine_of(encoder).settings)
        directory = settings.pop("cache_dir")
        listed = " ".join(f"{name}={value}" for name, value in settings.items() if value)
        _notices.give(f"caching in {directory} ({listed})", kind)
    return encoder


@functools.cache
def _encoder_that_keeps_pixels() -> Encoder:
    """If we cannot give the trainer changed pixels, the server must not get them either."""
    tally.announce(
        f"the settings that change pixels are NOT applied, because this NeMo RL has no "
        f"{_GYM_LOADER}, so we cannot tell how its trainer loads images. {_INLINE_INSTEAD}"
    )
    limits = dict.fromkeys(("max_pixels", "max_side", "max_bytes"), 0)
    format = "png" if Settings.load().format in (None, "png") else "auto"
    return encoder_for(_PROGRAM, format=format, pixels="stored", **limits)


def patch(module: ModuleType) -> None:
    if module.__name__ != "nemo_rl":
        _patch_loaded_modules()
        return
    # The driver and the actor must agree, so this is settled before either has a function of ours.
    callers = (Path(folder, "environments", "nemo_gym.py") for folder in module.__path__)
    source = b"".join(path.read_bytes() for path in callers if path.is_file())
    # True up to NeMo RL 0.7.0.
    sends_no_image = b"def run_rollouts" in source and b"image" not in source
    if not sends_no_image and not any(name.encode() in source for name in _ENCODERS):
        raise CannotPatch(
            f"this NeMo RL is unknown: its nemo_gym.py calls neither {' nor '.join(_ENCODERS)}. "
            "Upgrade NeMo RL or dataurl-cache, or train on the output of `dataurl-cache inline`."
        )


def patch_now() -> list[str]:
    """What `dataurl_cache.patch_nemo_rl` does."""
    modules = []
    failures = {}
    for name in _MODULES:
        try:
            modules.append(importlib.import_module(name))
        except ImportError as error:
            failures[name] = error
    cause = failures.get(_CALLER)
    if not any(hasattr(module, name) for module in modules for name in _ENCODERS):
        raise RuntimeError(
            "nothing was patched: no encode_images_in_examples or normalize_media_in_examples "
            f"was found in nemo_rl ({cause or 'is this release supported?'})"
        ) from cause
    if cause:
        log.warning("%s cannot be imported (%s), so its actors are not patched", _CALLER, cause)
    _patch_loaded_modules()
    patched = [
        f"{module}.{ours.__name__}"
        for ours in _OURS
        for module, namespace in namespaces().items()
        if module.startswith("nemo_rl.") and namespace.get(ours.__name__) in (ours, resolve_as_sent)
    ]
    return sorted(patched, key=lambda name: name.startswith(f"{_CALLER}."))


def _patch_loaded_modules() -> None:
    os.environ[_PATCHED] = "1"
    for module in map(sys.modules.get, _MODULES):
        for ours in _OURS:
            theirs = getattr(module, ours.__name__, ours)
            if theirs not in (ours, resolve_as_sent):
                _originals[ours.__name__] = theirs
                replace_everywhere(ours.__name__, theirs, ours)
    for module in map(sys.modules.get, _GYM_MODULES):
        if module and getattr(module, "resolve_to_image", None) is resolve_to_image:
            vars(module)["resolve_to_image"] = resolve_as_sent
    tally.note_patched(_PROGRAM)
    _patch_actor_class(getattr(sys.modules.get(_CALLER), "NemoGym", None))


@functools.cache
def _patch_actors_modules() -> None:
    """Without `run`, an actor gets our functions through its class alone."""
    if _CALLER in sys.modules:
        with ignoring(ImportError):  # a later import would bind the wrong `resolve_to_image`
            importlib.import_module(_VIDEO)
    _patch_loaded_modules()


def _patch_actor_class(actor_class: object) -> None:
    """Ray pickles the class when the first actor is made, and sends that pickle to all others."""
    metadata: Any = getattr(actor_class, "__ray_metadata__", None)
    methods = getattr(metadata, "modified_class", None)
    if methods is None or getattr(methods, "_dataurl_cache_patched", False):
        return
    methods._dataurl_cache_patched = True
    run_rollouts = getattr(methods, "run_rollouts", None)
    if inspect.isasyncgenfunction(run_rollouts):
        methods.run_rollouts = with_metrics(run_rollouts, _patch_actors_modules)
    if getattr(metadata, "last_export_cluster_and_job", None) is not None:
        metadata.last_export_cluster_and_job = None  # so that the next actor gets a new pickle
        log.warning(
            "patch_nemo_rl() was called after a NemoGym actor had been made. Later actors are "
            "patched, but that one is NOT, and may send other pixels than this process sees. "
            "Call it earlier, or start the job with `dataurl-cache run`."
        )
