"""Put the result of a call for several images together from the results of its distinct ones."""

import enum
import functools
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from PIL import Image

from dataurl_cache.cache.computing import timed
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.tools.run.programs.transformers import families
from dataurl_cache.tools.run.programs.transformers.conditions import Conditions
from dataurl_cache.tools.run.programs.transformers.families import Layout
from dataurl_cache.tools.run.sharing import Unshareable, tensors
from dataurl_cache.tools.run.sharing.calls import Call, flattened
from dataurl_cache.tools.run.sharing.content_keys import is_pil_image, key_of
from dataurl_cache.tools.run.sharing.copies import Arguments
from dataurl_cache.tools.run.sharing.work import Work

_UNKNOWN_FAMILY = "only whole calls are shared for a family of processors that we do not know"
_PADS = "the processor pads across a batch, so an image is shared only among equal batches"
_PER_IMAGE_OPTION = "only whole calls are shared if an option might hold a value for each image"
_UNUSUAL_IMAGES = "only whole calls are shared if a batch has mixed kinds of image, or unusual ones"

_EIGHT_BIT_MODES = ("RGB", "RGBA", "L", "LA", "P", "CMYK", "1")
_TORCH_BASES = ("TorchvisionBackend", "BaseImageProcessorFast")
_THIN = 4  # a processor may take a side of up to this many pixels for the channels

# What has been learnt of some conditions, by their key.
_tried_layouts: dict[Hashable, Layout | None] = {}
_gives_tensors: dict[Hashable, bool] = {}
_unjoinable: dict[Hashable, str] = {}
_MOST_REMEMBERED = 256


class _Part(Call):
    """A call of our own making. Its result goes only to a join, so it needs no copy."""

    def copy(self, result: Any) -> Any:
        self._check_that_nothing_else_happened()
        return result

    def restore(self, kept: Any) -> Any:
        return kept

    def compute(self) -> Any:
        result = super().compute()
        Arguments(self.media).refuse_views_in(result)
        return result


class Batch:
    """One call of an image processor. `process` calls the unpatched processor."""

    def __init__(
        self,
        whole: Call,
        hints: list[Hashable],
        conditions: Conditions,
        process: Callable[..., Any],
    ) -> None:
        self.reason_not_to_split: str | None = None
        self._whole = whole
        self._hints = hints
        self._conditions = conditions
        self._process = functools.partial(process, **conditions.options)
        self._layout = Layout.INDEPENDENT

    def may_be_split(self) -> bool:
        """Only the cheap tests are made here, unless the class was named by `--share`."""
        if self._whole.images < 2:
            return False
        try:
            self._check_options()
            self._layout = self._find_layout()
            self._check_images()
        except Unshareable as reason:
            self.reason_not_to_split = str(reason)
            return False
        self.reason_not_to_split = _PADS
        return self._layout is Layout.INDEPENDENT or self._has_equal_hints()

    def share_in_parts(self, work: Work) -> Any:
        members = self._members()
        if not self._has_equal_hints() and not any(map(work.may_reuse, members)):
            return work.pass_on(self._whole, parts=members)
        try:
            conditions = self._settle_conditions()
            distinct, order = _distinct(members)
        except Unshareable as reason:
            return work.pass_on(self._whole, str(reason))
        for number, uses in Counter(order).items():
            distinct[number].uses = uses
        if self._layout is not Layout.INDEPENDENT:
            together = self._part([each.media[0] for each in distinct])
            together.hint = tuple(hint for each in distinct for hint in each.hint)
            together.uses = self._whole.images / together.images
            distinct = [together]
        join = functools.partial(self._join, conditions, order)
        return work.share_parts(self._whole, distinct, join)

    def _join(self, conditions: Hashable, order: list[int], results: list[Any]) -> Any:
        try:
            return _joined(self._layout, order, results)
        except Unshareable as reason:
            _remember(_unjoinable, conditions, str(reason))  # or each batch would be done twice
            raise

    def _members(self) -> list[_Part]:
        """A call for each image, or if the batch is padded for each sample."""
        hints = iter(self._hints)
        members = [self._part(each) for each in _split(self._whole.media, self._layout)]
        for member in members:
            member.hint = tuple(next(hints) for _ in member.items)
        return members

    def _part(self, images: list[Any]) -> _Part:
        return _Part(functools.partial(self._process, images), images, self._conditions.key)

    def _has_equal_hints(self) -> bool:
        return len(set(self._hints)) < len(self._hints)

    def _settle_conditions(self) -> Hashable:
        """Many processors give tensors whatever `return_tensors` is, and TRL asks in both ways."""
        conditions = self._conditions
        key = conditions.key()
        if reason := _unjoinable.get(key):
            raise Unshareable(reason)
        if conditions.result_type is None:
            if key not in _gives_tensors:
                _remember(_gives_tensors, key, self._tries_out_as_tensors())
            if _gives_tensors.get(key):
                conditions.result_type = "pt"
        return key

    def _tries_out_as_tensors(self) -> bool:
        blank = Image.new("RGB", (64, 64))
        with ignoring(Exception):
            result, _ = timed(lambda: self._process([[blank]] if self._is_nested() else [blank]))
            return all(map(tensors.is_tensor, result.values()))
        return False

    def _check_options(self) -> None:
        conditions = self._conditions
        if conditions.more or not all(map(_is_for_all_images, conditions.options.values())):
            raise Unshareable(_PER_IMAGE_OPTION)

    def _find_layout(self) -> Layout:
        samples = self._whole.media
        is_flat = all(map(_is_single, samples))
        is_nested = all(_is_list(each) and each and all(map(_is_single, each)) for each in samples)
        if not _is_list(samples) or not (is_flat or is_nested):
            raise Unshareable(_UNUSUAL_IMAGES)
        layout = families.layout_of(type(self._conditions.processor))
        if layout is None and self._conditions.name_in_share_flag():
            layout = self._layout_by_trial()
        if layout is None:
            raise Unshareable(_UNKNOWN_FAMILY)
        if not _has_a_row_for_each(samples, layout):
            raise Unshareable(_PADS)
        return layout

    def _layout_by_trial(self) -> Layout | None:
        key = self._conditions.key(), self._is_nested()
        if key not in _tried_layouts:
            layout, _ = timed(lambda: _try_layouts(self._process, is_nested=self._is_nested()))
            _remember(_tried_layouts, key, layout)
        return _tried_layouts.get(key)

    def _check_images(self) -> None:
        """Some processors judge all images by the first, so they must be of one kind.

        They must have 8 bits too: the last bits of a float may depend on the batch's size.
        """
        images = self._whole.items
        kinds = set(map(_kind_of, images))
        converts = self._conditions.setting("do_convert_rgb")
        all_become_rgb = converts and all(map(is_pil_image, images))
        is_alike = len(kinds) == 1 or (all_become_rgb and self._layout is Layout.INDEPENDENT)
        # A processor that works with numpy leaves a trace on each tensor, and so must see them all.
        bases = {kind.__name__ for kind in type(self._conditions.processor).__mro__}
        leaves_a_trace = bases.isdisjoint(_TORCH_BASES) and any(map(tensors.is_tensor, images))
        if None in kinds or not is_alike or leaves_a_trace:
            raise Unshareable(_UNUSUAL_IMAGES)

    def _is_nested(self) -> bool:
        return _is_list(self._whole.media[0])


def _split(samples: list[Any], layout: Layout) -> list[list[Any]]:
    """Batches of one member each, which are nested as deeply as the whole."""
    if layout is Layout.INDEPENDENT and _is_list(samples[0]):
        return [[[image]] for image in flattened(samples)]
    return [[each] for each in samples]


def _joined(layout: Layout, order: list[int], results: list[Any]) -> Any:
    if layout is Layout.INDEPENDENT:
        return families.end_to_end([results[number] for number in order])
    return families.with_rows_repeated(results[0], order)


def _distinct(members: list[_Part]) -> tuple[list[_Part], list[int]]:
    """The distinct members, and for each member the index of its equal among those."""
    times = Counter(member.hint for member in members)
    key_by_identity: dict[Hashable, Hashable] = {}
    numbers: dict[Hashable, int] = {}
    distinct: list[_Part] = []
    order = []
    for member in members:
        identity = tuple(map(id, member.items))
        if identity not in key_by_identity:
            needs_a_key = times[member.hint] > 1
            key_by_identity[identity] = member.key() if needs_a_key else member.hint
        key = key_by_identity[identity]
        if key not in numbers:
            numbers[key] = len(distinct)
            distinct.append(member)
        order.append(numbers[key])
    return distinct, order


def _try_layouts(process: Callable[[list[Any]], Any], *, is_nested: bool) -> Layout | None:
    """The first layout that gives what the processor gives, on a batch of made-up images."""
    noise = np.random.default_rng(0)
    wide = Image.fromarray(noise.integers(256, size=(240, 960, 3), dtype=np.uint8))
    tall = Image.fromarray(noise.integers(256, size=(200, 90, 3), dtype=np.uint8))
    first: Any
    second: Any
    for layout in Layout:
        if not is_nested:
            first = wide
            second = tall
        elif layout is Layout.PADDED_IMAGES:
            first = [wide]
            second = [tall]
        else:
            first = [wide, tall]
            second = [tall]
        samples = [first, second, first]
        with ignoring(Exception):  # the processor takes no such batch, or has another layout
            if layout is Layout.INDEPENDENT:
                ours = families.end_to_end([process(each) for each in _split(samples, layout)])
            else:
                ours = families.with_rows_repeated(process([first, second]), [0, 1, 0])
            is_equal = key_of(dict(ours)) == key_of(dict(process(samples)))
            if is_equal and _has_a_row_for_each(samples, layout):
                return layout
    return None


def _has_a_row_for_each(samples: list[Any], layout: Layout) -> bool:
    if layout is Layout.PADDED_SAMPLES:
        return _is_list(samples[0])
    return layout is Layout.INDEPENDENT or len(flattened(samples)) == len(samples)


def _is_for_all_images(option: object) -> bool:
    """Whether the option cannot hold a value for each image. A size is a dict of numbers."""
    if type(option) is dict:
        return all(type(each) is int for each in option.values())
    return option is None or isinstance(option, bool | int | float | str | enum.Enum)


def _kind_of(image: Any) -> Hashable:
    """What the images of a batch must have in common. It is None for an unusual image."""
    if type(image) is str:
        return str
    if is_pil_image(image):
        warns_when_converted = isinstance(image.info.get("transparency"), bytes)
        is_usual = image.mode in _EIGHT_BIT_MODES and min(image.size) > _THIN
        return image.mode if is_usual and not warns_when_converted else None
    form = tuple(side if side <= _THIN else None for side in image.shape)
    is_usual = str(image.dtype).endswith("uint8") and form in ((3, None, None), (None, None, 3))
    return (type(image).__name__, form) if is_usual else None


def _is_list(value: object) -> bool:
    return type(value) is list


def _is_single(value: object) -> bool:
    return type(value) not in (list, tuple)


def _remember(table: dict[Hashable, Any], key: Hashable, value: object) -> None:
    if len(table) >= _MOST_REMEMBERED:
        table.clear()
    table[key] = value
