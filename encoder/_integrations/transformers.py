"""The image processors of `transformers`, which trainers run again for every sample."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from PIL import Image

from dataurl_cache._integrations.sharing import Sharer
from dataurl_cache._integrations.sharing.copies import joined
from dataurl_cache._integrations.sharing.keys import Unshareable, hint_of, key_of
from dataurl_cache._integrations.sharing.processors import random_states, settings_of

# Their result for a batch is that for each image, put end to end. Others may pad across the batch.
_IMAGE_BY_IMAGE = {
    f"{family}ImageProcessor{backend}"
    for family in ("Qwen2VL", "Gemma3")
    for backend in ("", "Fast", "Pil")
}
_sharer = Sharer("transformers")


def patch(module: ModuleType) -> None:
    """Version 4's fast processors have a `__call__` of their own."""
    for name in ("BaseImageProcessor", "BaseImageProcessorFast"):
        base: Any = vars(module).get(name)
        if base and base.__module__ == module.__name__ and "__call__" in vars(base):
            base.__call__ = _sharer.patched(_call, base.__call__)


def _call(call: Callable[..., Any], processor: Any, images: Any, *more: Any, **options: Any) -> Any:
    if options.get("videos") is not None:
        raise Unshareable
    flat = _flattened(images)
    hint_by_id = {id(image): hint_of(image) for image in {id(each): each for each in flat}.values()}
    hints = [hint_by_id[id(image)] for image in flat]
    is_split = not more and _can_be_split(processor, flat, options)
    if not _sharer.expects_repeats(hints if is_split else [(key_of(options), *hints)]):
        return call(processor, images, *more, **options)
    if is_split:
        return _image_by_image(call, processor, flat, options)
    settings, states = settings_of(processor, options), random_states()
    return _sharer.once(
        (settings, key_of(images, more)),
        lambda: call(processor, images, *more, **options),
        lambda: states == random_states() and settings == settings_of(processor, options),
    )


def _image_by_image(
    call: Callable[..., Any], processor: Any, images: list[Image.Image], options: dict[str, Any]
) -> Any:
    """The results are kept unconverted, so that calls with any `return_tensors` share them."""
    tensor_type, options = options.get("return_tensors"), options | {"return_tensors": None}
    settings, parts, known = settings_of(processor, options), [], dict[str, Any]()

    def process(image: Image.Image) -> Any:
        result = call(processor, [image], **options)
        if settings != settings_of(processor, options):
            raise Unshareable
        return result

    for image in images:
        if (key := key_of(image)) not in known:
            known[key] = _sharer.kept((settings, key), partial(process, image))
        parts.append(known[key])
    _sharer.count("runs saved", len(images) - len(known))
    data = {
        name: joined([part[name] for part in parts], as_tensor=bool(tensor_type))
        for name in parts[0]
    }
    return type(parts[0])(data, tensor_type=tensor_type)


def _can_be_split(processor: Any, images: list[Any], options: dict[str, Any]) -> bool:
    kind = type(processor)
    is_known = kind.__name__ in _IMAGE_BY_IMAGE and kind.__module__.startswith("transformers.")
    # Version 4 guesses where the channels are from the first image, and is misled by a thin one.
    are_plain = all(isinstance(each, Image.Image) and min(each.size) > 4 for each in images)
    return is_known and are_plain and options.get("return_tensors") in (None, "pt")


def _flattened(images: Any) -> list[Any]:
    """The items of a list, or of a list of lists. Anything deeper is taken for an unknown image."""
    rows = images if type(images) in (list, tuple) else [images]
    is_nested = all(type(row) in (list, tuple) for row in rows)
    if not (flat := [image for row in rows for image in row] if is_nested else list(rows)):
        raise Unshareable
    return flat
