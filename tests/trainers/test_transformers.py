import importlib
import inspect
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from transformers.image_processing_utils import BaseImageProcessor

from dataurl_cache._memory import process_memory
from support import noise, photo
from support.likeness import likeness, spoil

MODULES = sorted(
    f"transformers.models.{path.parent.name}.{path.stem}"
    for path in Path(transformers.__path__[0]).glob("models/*/image_processing*.py")
)
SPLIT = [name for name in MODULES if name.split(".")[2] in ("qwen2_vl", "gemma3")]


def processors_in(name):
    """Those that can be built with no download and no other package."""
    try:
        classes = vars(importlib.import_module(name)).values()
        return [
            kind()
            for kind in classes
            if inspect.isclass(kind)
            and issubclass(kind, BaseImageProcessor)
            and kind.__module__ == name
        ]
    except (ImportError, TypeError, ValueError, OSError) as error:
        pytest.skip(f"it cannot be built: {str(error).strip()[:60]}")


def outcome(call, *arguments, **options):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    try:
        with warnings.catch_warnings(action="ignore"):
            result = call(*arguments, **options)
    except Exception as error:
        return type(error)
    seen = likeness(result)
    spoil(result)
    return seen


def assert_as_stock(processor, make_images, **options):
    """Three times, and each caller spoils what it gets."""
    stock = getattr(type(processor).__call__, "__wrapped__", type(processor).__call__)
    expected = outcome(stock, processor, make_images(), **options)
    for _ in range(3):
        assert outcome(processor, make_images(), **options) == expected
    return expected


@pytest.fixture
def qwen():
    return transformers.Qwen2VLImageProcessor()


@pytest.fixture
def clip():
    return transformers.CLIPImageProcessor()


@pytest.mark.parametrize("module", MODULES, ids=lambda name: name.rpartition("processing_")[2])
def test_every_processor_gives_what_stock_does(module):
    for processor in processors_in(module):
        assert_as_stock(processor, lambda: [photo((96, 64))], return_tensors="pt")
        assert_as_stock(processor, lambda: [[photo((96, 64))], [noise(1, (64, 80))]])


@pytest.mark.parametrize("module", SPLIT)
@pytest.mark.parametrize("tensors", [None, "pt", "np"])
def test_a_batch_is_put_together_exactly_from_each_distinct_image(module, tensors, figures):
    def batch():
        wide, grey = photo((700, 260)), noise(1, (90, 120), "L").convert("RGB")
        return [[wide, grey], [wide.copy()], [noise(2, (700, 260)), grey.copy(), photo((700, 260))]]

    for processor in processors_in(module):
        if "Gemma" in type(processor).__name__:
            processor.size = type(processor.size)(height=64, width=64)
            crops = {
                "pan_and_scan_min_crop_size": 64,
                "pan_and_scan_max_num_crops": 4,
                "pan_and_scan_min_ratio_to_activate": 1.2,
            }
            assert_as_stock(processor, batch, do_pan_and_scan=True, return_tensors=tensors, **crops)
        figures.clear()
        expected = assert_as_stock(processor, batch, return_tensors=tensors)
        if tensors != "np":
            assert not inspect.isclass(expected)
            assert figures == {"runs": 3, "runs saved": 15}
        assert_as_stock(
            processor, lambda: [noise(3, (50, 3)), photo(), photo()], return_tensors=tensors
        )
        assert_as_stock(
            processor,
            lambda: [[], [photo(), noise(mode="RGBA").resize((60, 60))]],
            return_tensors=tensors,
        )


def test_trls_two_calls_share_one_run(qwen, figures):
    for tensors in (None, "pt"):
        qwen([[photo()] for _ in range(8)], return_tensors=tensors)
    assert figures == {"runs": 1, "runs saved": 15}


@pytest.mark.parametrize("kind", ["qwen", "clip"])
def test_the_key_holds_all_that_the_result_depends_on(kind, request, monkeypatch):
    processor, palette = request.getfixturevalue(kind), photo().convert("P")
    other_palette, changed = palette.copy(), photo()
    other_palette.putpalette(palette.getpalette()[::-1])
    changed.putpixel((0, 0), (1, 2, 3))  # which the hint does not sample
    arrays = np.asarray(photo()), np.asarray(changed), torch.tensor(np.asarray(photo()))
    for image in (photo(), changed, palette, other_palette, *arrays):
        assert_as_stock(processor, lambda image=image: image)
    assert_as_stock(processor, photo, do_normalize=False)
    processor.image_mean = [0.1, 0.2, 0.3]
    assert_as_stock(processor, photo)
    processor.image_mean[0] = 0.9
    assert_as_stock(processor, photo)
    del processor.image_mean
    for mean in (0.3, 0.4):
        monkeypatch.setattr(type(processor), "image_mean", [mean] * 3, raising=False)
        assert_as_stock(processor, photo)


def test_a_result_that_is_a_view_of_the_callers_array_is_not_kept(clip, figures):
    nothing = dict.fromkeys(("do_resize", "do_center_crop", "do_rescale", "do_normalize"), False)
    clip(mine := np.zeros((3, 8, 8), np.float32), **nothing)
    mine += 1
    assert not np.asarray(clip(np.zeros((3, 8, 8), np.float32), **nothing)["pixel_values"][0]).any()
    assert figures["runs saved"] == 1


@pytest.mark.parametrize(
    ("images", "options"),
    [
        (torch.rand(3, 32, 32, requires_grad=True), {}),
        (torch.empty(3, 32, 32, device="meta"), {}),
        (np.zeros((2, 32, 32, 3), np.uint8), {}),
        ("no such file.png", {}),
        (photo(), {"device": "meta"}),
        (photo(), {"unknown": object()}),
        (photo(), {"videos": [[photo()]]}),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("kind", ["qwen", "clip"])
def test_what_cannot_be_described_goes_to_the_original(kind, images, options, request, figures):
    for _ in range(3):
        outcome(lambda: request.getfixturevalue(kind)(images, **options) and None)
    assert figures == {"calls that cannot be shared": 3}


@pytest.mark.parametrize("draw", [random.random, np.random.rand, lambda: torch.rand(1).item()])
def test_a_processor_that_draws_from_a_global_generator_is_run_each_time(clip, draw, monkeypatch):
    monkeypatch.setattr(type(clip), "preprocess", lambda *given: {"drawn": draw()})
    assert len({clip(photo())["drawn"] for _ in range(4)}) == 4


@pytest.mark.parametrize(("value", "results"), [("np.random.default_rng().uniform()", 4), ("1", 1)])
def test_a_subclass_is_shared_unless_it_may_have_a_generator(value, results, figures, monkeypatch):
    Path("mine.py").write_text(f"""
import numpy as np, transformers
class Mine(transformers.Qwen2VLImageProcessor):
    def preprocess(self, images):
        return {{"value": {value}}}
""")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    processor = importlib.import_module("mine").Mine()
    assert len({processor(photo())["value"] for _ in range(4)}) == results
    assert figures["runs saved"] == 4 - results


def test_a_processor_that_changes_itself_does_so_each_time(clip, monkeypatch):
    monkeypatch.setattr(type(clip), "preprocess", lambda self, images: vars(self).update(used=1))
    for processor in (clip, type(clip)()):
        processor(photo())
        assert processor.used


def test_threads_share_one_run_and_an_error_is_not_kept(clip, figures, monkeypatch):
    together, preprocess = threading.Barrier(8), type(clip).preprocess
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr(type(clip), "preprocess", lambda *given: 1 / 0)
        clip(photo())

    def call(image):
        together.wait()
        return likeness(clip(image))

    with ThreadPoolExecutor(8) as threads:
        assert (
            list(threads.map(call, [photo() for _ in range(8)]))
            == [likeness(preprocess(clip, photo()))] * 8
        )
    assert figures == {"runs": 1, "runs saved": 7}


@pytest.mark.parametrize("kind", ["qwen", "clip"])
def test_without_repeats_nothing_is_hashed_or_kept(kind, request, monkeypatch):
    processor = request.getfixturevalue(kind)
    for seed in range(20):
        processor(noise(seed, (60, 60)))
        if seed == 1:
            monkeypatch.setattr(process_memory(), "find_or_make", None)


def test_an_error_of_ours_falls_back(qwen, figures, monkeypatch):
    monkeypatch.setattr(process_memory(), "find_or_make", None)
    assert_as_stock(qwen, photo)
    assert figures.failed.pop() == "transformers"
