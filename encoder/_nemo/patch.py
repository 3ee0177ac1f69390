"""Put our functions in place of NeMo RL's own, in this process and in the actors that it makes."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import asdict
from typing import Any

from PIL import Image

from dataurl_cache import _nemo
from dataurl_cache._nemo.metrics import add_metrics
from dataurl_cache.cache.trouble import log, printable

_CALLER = "nemo_rl.environments.nemo_gym"
_RESOLVER = "nemo_rl.data.multimodal_utils"
_DEFINERS = (_RESOLVER, "nemo_rl.environments.nemo_gym_multimodal")
_ENCODERS = ("encode_images_in_examples", "normalize_media_in_examples")
_PATCHED = "DATAURL_CACHE_PATCHED"  # NeMo RL hands its environment on to its actors

_replaced: dict[str, list[Any]] = {name: [] for name in (*_ENCODERS, "resolve_to_image")}
_announced_in: int | None = None


def patch_nemo_rl() -> list[str]:
    """Make NeMo RL call our functions. Call it before its actors are created.

    Returns the dotted names patched, and raises `RuntimeError` if there were none.
    """
    modules, failures = [], {}
    for name in (*_DEFINERS, _CALLER):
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
    return patch_loaded_modules()


def patch_loaded_modules() -> list[str]:
    """Replace NeMo RL's functions under every name that is bound to them by now."""
    os.environ[_PATCHED] = "1"
    namespaces = _namespaces()
    patched = []
    for name, originals in _replaced.items():
        ours = resolve_to_image if name == "resolve_to_image" else getattr(_nemo, name)
        for module in (*_DEFINERS, _CALLER):
            if (theirs := namespaces.get(module, {}).get(name, ours)) not in (ours, *originals):
                originals.append(theirs)
        for module, namespace in namespaces.items():
            if any(namespace.get(name) is original for original in originals):
                namespace[name] = ours
            if module.startswith("nemo_rl.") and namespace.get(name) is ours:
                patched.append(f"{module}.{name}")
    _patch_actor_class(namespaces.get(_CALLER, {}).get("NemoGym"))
    return sorted(patched, key=lambda name: name.startswith(f"{_CALLER}."))


def resolve_to_image(image_path_or_image: Any) -> Image.Image:
    """Replaces NeMo RL's function, so that the trainer gets the same pixels as the server."""
    source, encoder = image_path_or_image, _nemo.default_encoder()
    if isinstance(source, Image.Image) or encoder._passes_on(source):
        if not _replaced["resolve_to_image"]:  # in an actor, which got this function by name
            importlib.import_module(_RESOLVER)
            patch_loaded_modules()
        return _replaced["resolve_to_image"][-1](source)  # type: ignore[no-any-return]
    on_use()
    return encoder.decode(source)


def on_use() -> None:
    """At a process's first encode in a patched run, patch its modules and print the settings."""
    global _announced_in
    if _announced_in != os.getpid() and os.environ.get(_PATCHED):
        _announced_in = os.getpid()
        patch_loaded_modules()
        settings = asdict(_nemo.default_encoder()._engine.settings)
        directory = settings.pop("cache_dir")
        listed = " ".join(f"{name}={value}" for name, value in settings.items() if value)
        with suppress(OSError, ValueError):
            print(printable(f"dataurl-cache: caching in {directory} ({listed})"), file=sys.stderr)


def _namespaces() -> dict[str, dict[str, Any]]:
    namespaces = {}
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError):  # a plain `vars` would make a lazy module load itself
            namespaces[name] = object.__getattribute__(module, "__dict__")
    return namespaces


def _patch_actor_class(actor_class: object) -> None:
    """Ray pickles the class when the first actor is made, and sends that pickle to all others."""
    metadata: Any = getattr(actor_class, "__ray_metadata__", None)
    methods = getattr(metadata, "modified_class", None)
    if methods is None or getattr(methods, "_dataurl_cache_patched", False):
        return
    methods._dataurl_cache_patched = True
    if inspect.isasyncgenfunction(run_rollouts := getattr(methods, "run_rollouts", None)):
        methods.run_rollouts = _reporting(run_rollouts)
    if getattr(metadata, "last_export_cluster_and_job", None) is not None:
        metadata.last_export_cluster_and_job = None  # so that the next actor gets a new pickle
        log.warning(
            "patch_nemo_rl() was called after a NemoGym actor had been made. Later actors are "
            "patched, but that one is NOT, and may send other pixels than this process sees. "
            "Call it earlier, or start the job with `dataurl-cache run`."
        )


def _reporting(original: Callable[..., AsyncGenerator[Any]]) -> Callable[..., AsyncGenerator[Any]]:
    """Wrap the actor's `run_rollouts`, to add our metrics to what it yields."""

    # The wrapper keeps its own qualified name, or pickle would take it for NeMo RL's method.
    @functools.wraps(original, assigned=("__name__", "__doc__"))
    async def run_rollouts(*arguments: Any, **options: Any) -> AsyncGenerator[Any]:
        patch_loaded_modules_once()
        async with aclosing(original(*arguments, **options)) as items:
            async for item in items:
                add_metrics(item)
                yield item

    return run_rollouts


@functools.cache
def patch_loaded_modules_once() -> None:
    """For an actor, which may need `resolve_to_image` before it has encoded anything."""
    patch_loaded_modules()
