import importlib
import inspect
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from transformers.image_processing_utils import BaseImageProcessor

from dataurl_cache.tools.run.programs.transformers.families import FAMILIES
from dataurl_cache.tools.run.sharing import tensors
from dataurl_cache.tools.run.sharing.code import Code
from support import noise, photo, saved
from support.likeness import likeness
from support.pngs import zeroed
from support.processors import assert_as_stock, outcome
from support.venvs import run

MODULES = sorted(
    f"transformers.models.{path.parent.name}.{path.stem}"
    for path in Path(transformers.__path__[0]).glob("models/*/image_processing*.py")
    if path.parent.name in FAMILIES
)

uses_torch = pytest.mark.skipif(transformers.__version__ < "5", reason="this Qwen uses numpy")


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


def short_name(module):
    return module.rpartition("processing_")[2]


@pytest.fixture
def qwen():
    return transformers.Qwen2VLImageProcessor()


@pytest.mark.parametrize("module", MODULES, ids=short_name)
def test_a_batchs_distinct_images_are_computed_once(module, figures):
    wide, tall, square = photo((700, 260)), noise(1, (90, 320)), noise(2, (400, 400))
    for processor in processors_in(module):
        figures.clear()
        batch = [[each.copy()] for each in (wide, tall, wide, square, tall, wide)]
        if not inspect.isclass(assert_as_stock(processor, batch.copy, 1, return_tensors="pt")):
            assert figures.of("processors") == (6, 3)
        several = [[wide, tall], [square], [wide, tall], [tall, tall]]
        assert_as_stock(processor, several.copy, 1, return_tensors="pt")
        assert_as_stock(processor, [[wide], [], [wide]].copy, 1, return_tensors="pt")
        assert_as_stock(processor, [noise(3, (50, 3)), wide, wide].copy, 1, return_tensors="pt")


def test_a_zooming_agents_images_are_each_computed_once(qwen, figures):
    first = photo((400, 300))
    for turn in range(3):
        for sample in range(4):
            crops = [noise(10 * sample + number, (140, 140)) for number in range(turn)]
            assert_as_stock(qwen, [first, *crops].copy, 1, return_tensors="pt")
    assert figures.of("processors") == (24, 9)


def test_gemmas_crops_are_put_together_exactly(figures):
    options = {
        "do_pan_and_scan": True,
        "pan_and_scan_min_crop_size": 64,
        "pan_and_scan_max_num_crops": 4,
        "pan_and_scan_min_ratio_to_activate": 1.2,
        "size": {"height": 64, "width": 64},
    }
    batch = [[photo((700, 260))], [noise(1, (90, 90))]] * 3
    assert_as_stock(transformers.Gemma3ImageProcessor(), batch.copy, return_tensors="pt", **options)
    assert figures.of("processors") == (18, 2)


@uses_torch
def test_trls_two_calls_share_one_run(qwen, figures):
    for kind in (None, "pt"):
        assert_as_stock(qwen, lambda: [[photo((700, 700))]] * 8, 1, return_tensors=kind)
    assert figures.of("processors") == (16, 1)


def test_a_result_that_is_a_view_of_the_callers_tensor_is_not_kept(figures):
    nothing = dict.fromkeys(("do_resize", "do_center_crop", "do_rescale", "do_normalize"), False)
    clip, mine = transformers.CLIPImageProcessor(), torch.zeros(3, 400, 400)
    view = mine.numpy()
    clip(mine, **nothing)
    view += 1
    assert not clip(torch.zeros(3, 400, 400), **nothing)["pixel_values"][0].any()
    assert figures.of("processors") == (2, 2)


@uses_torch
def test_a_tensor_is_known_by_its_content(qwen, figures):
    tensor = torch.tensor(np.asarray(photo())).permute(2, 0, 1)
    changed = tensor.clone()
    changed[0, 75, 100] += 99
    assert_as_stock(qwen, [tensor, changed, tensor.clone()].copy)
    assert figures.of("processors") == (9, 2)


WRITES = {
    "a view": lambda tensor: tensor[1].zero_(),
    "numpy": lambda tensor: tensor.numpy().fill(1),
    "DLPack": lambda tensor: np.from_dlpack(tensor).fill(1),
    "its storage": lambda tensor: tensor.untyped_storage().fill_(0),
    "shared memory": lambda tensor: tensor.share_memory_().fill_(1),
    "a pickle": lambda tensor: pickle.loads(pickle.dumps(tensor)).fill_(1),
    "out": lambda tensor: torch.add(tensor, 1, out=tensor),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_no_way_of_writing_to_a_large_result_reaches_another_caller(qwen, write, figures):
    pickle.dumps(torch.zeros(1))  # the first pickle changes the class, which would cost a miss
    results = [qwen(photo((420, 420)), return_tensors="pt") for _ in range(3)]
    expected = likeness(qwen.preprocess(photo((420, 420)), return_tensors="pt"))
    for each in results[:2]:
        write(each["pixel_values"])
    assert (
        likeness(results[2]) == likeness(qwen(photo((420, 420)), return_tensors="pt")) == expected
    )
    assert figures.of("processors") == (4, 1)


@pytest.mark.parametrize(
    "image", [torch.rand(3, 32, 32, requires_grad=True), torch.empty(3, 32, 32, device="meta")]
)
def test_a_tensor_with_gradients_or_on_a_device_goes_to_the_original(qwen, image, figures):
    for _ in range(3):
        outcome(lambda: qwen(image) and None)
    assert figures.of("processors") == (3, 3)
    assert "on a GPU, or needs gradients" in figures.reasons()


def test_a_path_is_decoded_once_even_before_the_processor_is_called(qwen, figures):
    if not hasattr(transformers.image_utils, "load_image_as_tensor"):
        pytest.skip("this version decodes with Pillow")
    for seed in (1, 2):
        (image := noise(seed, (700, 600))).save("a.png")
        for _ in range(3):
            tensor = qwen.fetch_images("a.png")
            assert np.array_equal(tensor.permute(1, 2, 0), image)
            tensor.zero_()
    # Some versions decode with a function that torchvision has deprecated.
    warns = "the call gives a warning" in figures.reasons()
    assert figures.of("decodes") == (6, 6 if warns else 2)


def test_under_run_qwens_loader_keeps_its_errors_and_its_helpers():
    Path("bad.png").write_bytes(zeroed(saved(photo((400, 300)))))
    photo((400, 300)).save("a.png")
    script = """
import pytest
from PIL import Image
from qwen_vl_utils import fetch_image, vision_process
for _ in range(3):
    with pytest.raises(OSError):
        fetch_image({"image": Image.open("bad.png")})
sides = iter(range(280, 286))
vision_process.smart_resize = lambda *given, **more: (next(sides),) * 2
print(len({fetch_image({"image": "a.png"}).size for _ in range(6)}))
"""
    done = run(sys.executable, "-c", script)
    assert done.stdout == "6\n"
    assert "Pillow, decodes: 9 images, 4 computed" in done.stderr


def test_under_run_our_own_patches_count_as_known_code():
    photo((400, 300)).save("a.png")
    script = """
import transformers
from PIL import Image
processor = transformers.Qwen2VLImageProcessor()
for _ in range(4):
    processor(Image.open("a.png").convert("RGB"), return_tensors="pt")
"""
    assert "processors: 4 images, 1 computed" in run(sys.executable, "-c", script).stderr


@uses_torch
def test_a_helper_that_draws_from_torch_is_unknown_code(qwen, monkeypatch):
    monkeypatch.setattr(torch, "stack", torch.rand_like)
    code = Code(type(qwen).__call__, type(qwen))
    assert "rand_like" in code.unknown


def test_only_torchs_random_functions_are_unknown_code():
    assert [Code(each).unknown for each in (torch.stack, torch.nn.functional.normalize)] == [
        None
    ] * 2
    assert Code(torch.randn).unknown
    assert Code(random.random).unknown


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_large_batch_is_joined_in_torchs_own_layout(memory_format):
    parts = [torch.rand(1, 3, 1024, 1024).to(memory_format=memory_format) for _ in range(3)]
    ours, theirs = tensors.concatenated(parts), torch.cat(parts)
    assert (ours.stride(), torch.equal(ours, theirs)) == (theirs.stride(), True)
