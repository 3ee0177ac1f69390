"""NeMo RL: our functions in place of its own, in this process and in the actors that it makes."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._encoder import Payload, default_encoder, engine_of
from dataurl_cache._normalize import normalize
from dataurl_cache._plan import Plan
from dataurl_cache._settings import Settings
from dataurl_cache._shapes import gym_parts
from dataurl_cache._sources import is_data_url
from dataurl_cache._sources.encoded import Encoded, is_reference
from dataurl_cache.cache.errors import log
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.programs import (
    CannotPatch,
    falling_back,
    namespaces,
    nothing,
    replace_everywhere,
    tell,
)
from dataurl_cache.tools.run.programs.nemo_rl.data_urls import as_vllm_shows, settle_data_urls
from dataurl_cache.tools.run.programs.nemo_rl.metrics import with_metrics

_PROGRAM = "NeMo RL"
_CALLER = "nemo_rl.environments.nemo_gym"
_RESOLVER = "nemo_rl.data.multimodal_utils"
_VIDEO = "nemo_rl.environments.nemo_gym_video"
# These decode only what the server has been sent, or reads for itself.
_GYM_MODULES = ("nemo_rl.environments.nemo_gym_multimodal", _VIDEO, _CALLER)
_MODULES = (_RESOLVER, *_GYM_MODULES)
# These may hand a path to the trainer's processor, and our picture only to vLLM.
_WITHOUT_GYM = ("nemo_rl.data.processors.", f"{_RESOLVER}.load_media_from_message")
_ENCODERS = ("encode_images_in_examples", "normalize_media_in_examples")
_PATCHED = "DATAURL_CACHE_PATCHED"  # NeMo RL hands its environment on to its actors

_originals: dict[str, Any] = {}


def encode_images_in_examples(nemo_gym_examples: Payload) -> Payload:
    """Replace every local image in the rows by its data URL, in place, and return the rows."""
    return _in_place_of("encode_images_in_examples", _encode, nemo_gym_examples)


def normalize_media_in_examples(nemo_gym_examples: Payload) -> Payload:
    """Also inline local videos, and give every image and video part its canonical form."""
    return _in_place_of("normalize_media_in_examples", normalize, nemo_gym_examples)


def _encode(rows: Iterable[Any]) -> None:
    default_encoder().encode_examples(rows)


def _in_place_of(name: str, ours: Callable[[Any], object], payload: Payload) -> Payload:
    rows: Any = list(payload) if isinstance(payload, Iterator) else payload
    if not os.environ.get(_PATCHED):
        ours(rows)
        return rows  # type: ignore[no-any-return]
    with _all_or_nothing(rows):
        falling_back(_PROGRAM, settle_data_urls, nothing)(rows)
        try:
            _on_use()
            ours(rows)
        except Exception:
            # Only a row that we fail on is left to NeMo RL, which knows nothing of the settings.
            for row in rows:
                falling_back(_PROGRAM, ours, functools.partial(_call_original, name))([row])
    return rows  # type: ignore[no-any-return]


@contextmanager
def _all_or_nothing(rows: Any) -> Iterator[None]:
    """If the block fails, the rows' parts and their lists of frames are put back as they were."""
    parts = falling_back(_PROGRAM, gym_parts, lambda *given: [])(rows, [])
    dicts = [(part, part.copy()) for part in parts if isinstance(part, dict)]
    lists = [(it, it.copy()) for part, _ in dicts for it in part.values() if type(it) is list]
    try:
        yield
    except BaseException:
        for part, content in dicts:
            part.clear()
            part.update(content)
        for frames, sources in lists:
            frames[:] = sources
        raise


def resolve_to_image(image_path_or_image: Any) -> Image.Image:
    """NeMo RL's function. It gives the pixels that the server gets once the source is encoded."""
    caller = sys._getframe(1)
    if f"{caller.f_globals.get('__name__')}.{caller.f_code.co_qualname}".startswith(_WITHOUT_GYM):
        falling_back(_PROGRAM, _tell_of_unused_settings, nothing)()
        return _resolve_as_nemo_rl_does(image_path_or_image)
    ours = falling_back(_PROGRAM, _resolve, _resolve_as_nemo_rl_does)
    return ours(image_path_or_image)  # type: ignore[no-any-return]


def _resolve(source: Any) -> Image.Image:
    settings = (engine := engine_of(default_encoder())).settings
    is_as_it_is = isinstance(source, Image.Image) and settings.recipe.keeps_pixels
    if is_as_it_is or settings.resolver().passes_on(source):
        return _resolve_as_nemo_rl_does(source)
    _on_use()
    with Plan(engine) as plan:
        image = plan.one_image(source)
        return (
            engine.decode(image, as_vllm_shows)
            if isinstance(image, Encoded)
            else engine.decode(image)
        )


@functools.cache
def _tell_of_unused_settings() -> None:
    if not Settings.load().recipe.keeps_pixels:
        tell(
            "the settings that change pixels are NOT applied to this recipe of NeMo RL. Without "
            "Gym, its trainer reads the files itself, and must see what vLLM sees. To change the "
            "images, train on the output of `dataurl-cache inline`."
        )


def resolve_as_sent(image_path_or_image: Any) -> Image.Image:
    """The same where the server reads a path for itself, as for a video's frames."""
    source = image_path_or_image
    if is_reference(source) or (isinstance(source, str) and is_data_url(source)):
        return resolve_to_image(source)
    return _resolve_as_nemo_rl_does(source)


def _resolve_as_nemo_rl_does(source: Any) -> Image.Image:
    image: Image.Image = _call_original("resolve_to_image", source)
    return image


def _call_original(name: str, argument: object) -> Any:
    if name not in _originals:  # an actor may have our function, but no patch yet
        for module in _MODULES:
            with suppress(ImportError):
                importlib.import_module(module)
        _patch_loaded_modules()
    return _originals[name](argument)


_OURS = (encode_images_in_examples, normalize_media_in_examples, resolve_to_image)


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


def patch_nemo_rl() -> list[str]:
    """Make NeMo RL call our functions. Call it before its actors are created.

    Returns the dotted names patched, and raises `RuntimeError` if there were none.
    """
    modules, failures = [], {}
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
            if (theirs := getattr(module, ours.__name__, ours)) not in (ours, resolve_as_sent):
                _originals[ours.__name__] = theirs
                replace_everywhere(ours.__name__, theirs, ours)
    for module in map(sys.modules.get, _GYM_MODULES):
        if module and getattr(module, "resolve_to_image", None) is resolve_to_image:
            vars(module)["resolve_to_image"] = resolve_as_sent
    tally.add(_PROGRAM, {})
    _patch_actor_class(getattr(sys.modules.get(_CALLER), "NemoGym", None))


@functools.cache
def _patch_actors_modules() -> None:
    """Without `run`, an actor gets our functions through its class alone."""
    if _CALLER in sys.modules:
        with suppress(ImportError):  # a later import would bind the wrong `resolve_to_image`
            importlib.import_module(_VIDEO)
    _patch_loaded_modules()


def _on_use() -> None:
    _patch_actors_modules()
    _announce(os.getpid())


@functools.cache
def _announce(process: int) -> None:
    """Print the directory and the settings, once in each process."""
    engine = engine_of(default_encoder())
    engine.counts.report_as(_PROGRAM)
    settings = asdict(engine.settings)
    directory = settings.pop("cache_dir")
    listed = " ".join(f"{name}={value}" for name, value in settings.items() if value)
    tell(f"caching in {directory} ({listed})")


def _patch_actor_class(actor_class: object) -> None:
    """Ray pickles the class when the first actor is made, and sends that pickle to all others."""
    metadata: Any = getattr(actor_class, "__ray_metadata__", None)
    methods = getattr(metadata, "modified_class", None)
    if methods is None or getattr(methods, "_dataurl_cache_patched", False):
        return
    methods._dataurl_cache_patched = True
    if inspect.isasyncgenfunction(run_rollouts := getattr(methods, "run_rollouts", None)):
        methods.run_rollouts = with_metrics(run_rollouts, _patch_actors_modules)
    if getattr(metadata, "last_export_cluster_and_job", None) is not None:
        metadata.last_export_cluster_and_job = None  # so that the next actor gets a new pickle
        log.warning(
            "patch_nemo_rl() was called after a NemoGym actor had been made. Later actors are "
            "patched, but that one is NOT, and may send other pixels than this process sees. "
            "Call it earlier, or start the job with `dataurl-cache run`."
        )
