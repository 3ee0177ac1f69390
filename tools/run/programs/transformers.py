"""The image processors of `transformers`, which trainers run again for every sample."""

import functools
import os
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

from PIL import Image

from dataurl_cache._imaging.opening import load_borrowed
from dataurl_cache.cache.reuse import Meter, Repeats, is_inside_work, memo_for
from dataurl_cache.tools.run import tally
from dataurl_cache.tools.run.programs import Original, install
from dataurl_cache.tools.run.sharing import Unshareable, batches
from dataurl_cache.tools.run.sharing.code import Code
from dataurl_cache.tools.run.sharing.content_keys import hint_of, key_of, key_of_file
from dataurl_cache.tools.run.sharing.copies import size_of, to_hand_out, to_keep

_PROGRAM = "transformers"
_RUNS, _DECODES = tally.work_of(_PROGRAM, "processors"), tally.work_of(_PROGRAM, "decodes")
_SHARE = "DATAURL_CACHE_SHARE"
_MOST_LAYOUTS = 64

_code: dict[tuple[object, type], Code] = {}
_layouts: dict[Hashable, batches.BatchLayout] = {}
_unshared = Repeats()


class _Conditions(NamedTuple):
    """All that a processor's result depends on, besides its images."""

    code: Code
    values: str
    """A key of the processor's attributes, the call's arguments and torch's defaults."""
    form: str
    """The type of the result, which `return_tensors` chooses."""


def patch(module: ModuleType) -> None:
    """Version 4's fast processors have a `__call__` of their own.

    Version 5 decodes a path without Pillow, and may do so before it calls the processor.
    """
    for name in ("BaseImageProcessor", "BaseImageProcessorFast"):
        base: Any = vars(module).get(name)
        if base and base.__module__ == module.__name__ and "__call__" in vars(base):
            install(_PROGRAM, base, "__call__", _process)
    if module.__name__.endswith(".image_utils") and hasattr(module, "load_image_as_tensor"):
        install(_PROGRAM, module, "load_image_as_tensor", _decode)


def _decode(original: Original, image: Any, *more: Any, **options: Any) -> Any:
    """Decode a path once. The function's other argument matters only for URLs."""
    if is_inside_work() or type(image) is not str or not os.path.isfile(image):
        return original()
    with Meter(_DECODES) as meter:
        try:
            code = _known_code(original.function, object)
            return _once(_DECODES, code, [image], functools.partial(meter.run, original))
        except Unshareable as reason:
            meter.figures[tally.because(str(reason))] += 1
        return meter.run(original)


def _process(original: Original, processor: Any, images: Any, *more: Any, **options: Any) -> Any:
    if is_inside_work():
        return original()
    flat = _flattened(images)
    try:
        code = _known_code(original.function, type(processor))
    except Unshareable as reason:
        return _process_unshared(original, flat, str(reason))
    for image in flat:
        if isinstance(image, Image.Image):
            load_borrowed(image)
    with Meter(_RUNS, len(flat)) as meter:
        try:
            settings = _Conditions(code, *_settings_of(processor, more, options))
            hints = _each_once(hint_of, flat)
            if len(set(hints)) < len(hints) and not more:
                batch = batches.numbered(_each_once(_key_of_images, images))
                if len(set(batch)) < len(batch):
                    process = functools.partial(original.function, processor, **options)
                    return _process_distinct(process, images, batch, settings, meter)
            return _once(_RUNS, settings, images, lambda: meter.run(original, len(flat)), hints)
        except Unshareable as reason:
            meter.figures[tally.because(str(reason))] += len(flat)
        return meter.run(original, len(flat))


def _process_distinct(
    process: Callable[[list[Any]], Any],
    samples: Any,
    batch: list[int],
    settings: _Conditions,
    meter: Meter,
) -> Any:
    layout = _layout_for(process, samples, settings, meter)
    distinct = list(dict(zip(batch, samples, strict=True)).values())
    # Many processors give tensors whatever `return_tensors` is, and TRL calls them in both ways.
    settings = settings._replace(form=layout.key)

    def process_some(numbers: list[int]) -> Any:
        some = [distinct[number] for number in numbers]
        run = functools.partial(meter.run, lambda: process(some), len(_flattened(some)))
        try:
            return _once(_RUNS, settings, some, run)
        except Exception:  # the original has its own error for the whole batch
            raise Unshareable(batches.UNKNOWN_LAYOUT) from None

    for way in layout.exact_ways:
        with suppress(Unshareable):
            return way(process_some, batch)
    raise Unshareable(batches.UNKNOWN_LAYOUT)


def _layout_for(
    process: Callable[[list[Any]], Any], samples: Any, settings: _Conditions, meter: Meter
) -> batches.BatchLayout:
    lengths = {len(each) if type(each) in (list, tuple) else None for each in samples}
    is_mixed = 0 in lengths or (None in lengths and len(lengths) > 1)
    # Version 4 guesses where the channels are from the first image, and is misled by a thin one.
    if is_mixed or any(map(_is_thin, _flattened(samples))):
        raise Unshareable(batches.UNKNOWN_LAYOUT)
    images_a_sample = min(max(length or 0 for length in lengths), 2)
    if (layout := _layouts.get((settings, images_a_sample))) is None:
        if len(_layouts) >= _MOST_LAYOUTS:
            _layouts.clear()
        layout = meter.run(lambda: batches.layout_of(process, images_a_sample), images=0)
        _layouts[settings, images_a_sample] = layout
    return layout


def _once(
    work: str,
    settings: Hashable,
    images: Any,
    run: Callable[[], Any],
    hints: list[Hashable] | None = None,
) -> Any:
    """The caller's own result for these images, which `run` makes unless it has been kept."""
    memo, flat = memo_for(work), _flattened(images)
    if not memo.wants((settings, *(hints or map(hint_of, flat)))):
        return run()
    key, own = _key_of_images(images), []

    def run_and_copy() -> Any:
        own.append(run())
        has_paths = any(type(image) is str for image in flat)
        with suppress(Unshareable, MemoryError):
            # A file may have changed during the run.
            if not has_paths or _key_of_images(images) == key:
                has_arrays = not all(isinstance(each, str | Image.Image) for each in flat)
                return to_keep(own[0], may_be_a_view=has_arrays)
        return None

    kept = memo.once(
        (settings, key), run_and_copy, lambda each: None if each is None else size_of(each)
    )
    if own:
        return own[0]
    return run() if kept.item is None else to_hand_out(kept.item)


def _process_unshared(original: Original, images: list[Any], reason: str) -> Any:
    """Run the original, and count the repeats, which tell the user whether a remedy would pay."""
    with Meter(_RUNS, len(images)) as meter:
        result = meter.run(original, len(images))
        with suppress(Exception):  # the processor may have closed an image, or not loaded it
            repeats = sum(_unshared.add(hash(hint_of(image))) for image in images)
            meter.figures[f"{tally.UNSHARED}although they seem to be repeats: {reason}"] += repeats
        return result


def _known_code(function: Any, kind: type) -> Code:
    """The result stands for the code as it is now. After any change it is another object."""
    code = _code.get((function, kind))
    if code is None or not code.is_unchanged():
        named = os.environ.get(_SHARE, "").replace(",", " ").split()
        is_named = kind.__name__ in named or f"{kind.__module__}.{kind.__name__}" in named
        modules = {each.__module__ for each in kind.__mro__[:-1]} if is_named else set()
        vouched = {name for name in modules if not name.startswith(f"{_PROGRAM}.")}
        code = _code[function, kind] = Code(function, kind, vouched)
    if code.unknown == f"{kind.__module__}.{kind.__qualname__}":
        raise Unshareable(
            f"{kind.__name__} is not a class of transformers. If its result depends on nothing "
            f"but its input, give `run` the flag --share {kind.__name__}"
        )
    if code.unknown:
        raise Unshareable(f"it runs {code.unknown}, which is not transformers' code as released")
    return code


def _settings_of(processor: Any, more: tuple[Any, ...], options: dict[str, Any]) -> tuple[str, str]:
    """The `values` and the `form` of a call's conditions."""
    if options.get("videos") is not None:
        raise Unshareable("the input is a video")
    if str(options.get("device") or getattr(processor, "device", None) or "cpu") != "cpu":
        raise Unshareable("the processor works on a GPU")
    for each in _flattened([*more, *options.values()]):  # such as segmentation maps
        if isinstance(each, Image.Image):
            raise Unshareable("images come in a second argument too")
    classes = type(processor).__mro__[:-1]
    inherited = [item for kind in classes for item in vars(kind).items() if _is_a_setting(*item)]
    torch = sys.modules.get("torch")
    defaults = torch and (
        torch.get_default_dtype(),
        torch.empty(0).device,
        torch.is_autocast_enabled("cpu"),
    )
    others = sorted(item for item in options.items() if item[0] != "return_tensors")
    values = key_of(vars(processor), inherited, more, others, defaults)
    return values, key_of(options.get("return_tensors"))


def _is_a_setting(name: str, value: object) -> bool:
    return not (name.startswith("_") or callable(value) or hasattr(value, "__get__"))


def _key_of_images(images: Any) -> Hashable:
    if type(images) in (list, tuple):
        return type(images), *map(_key_of_images, images)
    return key_of_file(images) if type(images) is str else key_of(images)


def _each_once(function: Callable[[Any], Hashable], items: Any) -> list[Hashable]:
    """The function of each item. An object that comes several times is looked at only once."""
    results = {identity: function(item) for identity, item in {id(i): i for i in items}.items()}
    return [results[id(item)] for item in items]


def _is_thin(image: Any) -> bool:
    if type(image) is str:
        return False
    sides = image.size if isinstance(image, Image.Image) else image.shape
    return bool(sorted(sides)[-2] <= 4)


def _flattened(images: Any) -> list[Any]:
    if type(images) not in (list, tuple):
        return [images]
    return [image for each in images for image in _flattened(each)]
