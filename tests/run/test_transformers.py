"""The real `transformers`, with the processors that need no torch. `tests/trainers` has more."""

import functools
import importlib
import io
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import transformers
from PIL import Image, PngImagePlugin
from transformers.models.qwen2_vl import image_processing_pil_qwen2_vl as qwens_module

from dataurl_cache.cache import reuse
from dataurl_cache.tools.run.programs.transformers import batches
from dataurl_cache.tools.run.sharing import code, file_keys
from dataurl_cache.tools.run.sharing.calls import Call
from support import noise, photo, saved
from support.alarms import assert_every_alarm_passes
from support.likeness import likeness
from support.pngs import zeroed
from support.processors import assert_as_stock, outcome, patch_transformers
from support.venvs import run

Qwen = qwens_module.Qwen2VLImageProcessorPil


@pytest.fixture(autouse=True)
def patched(figures):
    patch_transformers()


@pytest.fixture
def qwen():
    return Qwen()


@pytest.fixture
def clip():
    return transformers.CLIPImageProcessorPil()


@pytest.mark.parametrize("tensors", [None, "np"])
@pytest.mark.parametrize("family", ["Qwen2VL", "CLIP", "LlavaNext", "Idefics2", "Pixtral"])
def test_a_batchs_distinct_images_are_done_once(family, tensors, figures):
    def batch():
        return [[each] for _ in range(4) for each in (photo((700, 260)), noise(1, (90, 120)))]

    processor = getattr(transformers, f"{family}ImageProcessorPil")()
    assert not isinstance(assert_as_stock(processor, batch, return_tensors=tensors), type)
    assert figures.of("processors") == (24, 2)


def test_a_padded_sample_is_not_split(figures):
    processor = transformers.Idefics2ImageProcessorPil()  # a flat list is one sample of it
    assert_as_stock(processor, lambda: [photo(), noise(), photo()], times=1)
    assert figures.of("processors") == (3, 3)
    assert "pads across a batch" in figures.reasons()


def test_the_key_holds_all_that_the_result_depends_on(clip, monkeypatch):
    palette = photo().convert("P")
    other_palette, changed = palette.copy(), photo()
    other_palette.putpalette(palette.getpalette()[::-1])
    changed.putpixel((100, 75), (255, 0, 255))  # which the hint does not sample
    images = photo(), changed, palette, other_palette, np.asarray(photo()), np.asarray(changed)
    for image in images:
        assert_as_stock(clip, lambda image=image: image)
    assert_as_stock(clip, lambda: [photo(), changed, photo()])
    assert_as_stock(clip, photo, do_normalize=False)
    clip.image_mean = [0.1, 0.2, 0.3]
    assert_as_stock(clip, photo)
    clip.image_mean[0] = 0.9
    assert_as_stock(clip, photo)
    del clip.image_mean
    for mean in (0.3, 0.4):
        monkeypatch.setattr(type(clip), "image_mean", [mean] * 3, raising=False)
        assert_as_stock(clip, photo)


def test_a_screenshot_with_international_text_is_shared(qwen, figures):
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "<x:xmpmeta/>")
    data = saved(photo(), pnginfo=text)
    assert_as_stock(qwen, lambda: [Image.open(io.BytesIO(data)) for _ in range(4)])
    assert figures.of("processors") == (12, 1)


def test_a_path_is_known_by_what_open_reads_there(qwen, figures):
    Path("far/inner").mkdir(parents=True)
    Path("link").symlink_to("far/inner")
    noise(1, (60, 60)).save("a.png"), noise(2, (60, 60)).save("far/a.png")
    first = assert_as_stock(qwen, lambda: ["a.png", "link/../a.png", "a.png"])
    assert figures.of("processors") == (9, 2)
    noise(3, (60, 60)).save("a.png")
    assert assert_as_stock(qwen, lambda: ["a.png", "link/../a.png", "a.png"]) != first


def test_a_file_that_changes_during_the_run_is_not_kept_as_its_old_self(qwen, monkeypatch):
    photo().save("a.png")
    run_itself = Call.run
    with monkeypatch.context() as meddling:
        meddling.setattr(Call, "run", lambda call: noise().save("a.png") or run_itself(call))
        qwen("a.png")
    photo().save("a.png")
    assert_as_stock(qwen, lambda: "a.png")


@pytest.mark.parametrize("others", [0, 1])
def test_a_damaged_image_is_the_programs_error(qwen, others):
    def images():
        return [*[photo()] * others, Image.open(io.BytesIO(zeroed(saved(photo((400, 300))))))]

    assert assert_as_stock(qwen, images) is OSError


def test_a_result_that_is_a_view_of_the_callers_array_is_not_kept(clip, figures):
    nothing = dict.fromkeys(("do_resize", "do_center_crop", "do_rescale", "do_normalize"), False)
    clip(mine := np.zeros((3, 8, 8), np.float32), **nothing)
    mine += 1
    assert not clip(np.zeros((3, 8, 8), np.float32), **nothing)["pixel_values"][0].any()
    assert figures.of("processors") == (2, 2)
    assert "a view of its input" in figures.reasons()


@pytest.mark.parametrize(
    ("images", "options", "reason"),
    [
        (Path("a.png"), {}, "cannot compare"),
        ("no such file.png", {}, "names no file"),
        (photo(), {"device": "meta"}, "on a GPU"),
        (photo(), {"unknown": object()}, "cannot compare"),
        (photo(), {"videos": [[photo()]]}, "given a video"),
    ],
    ids=range(5),
)
def test_what_cannot_be_described_goes_to_the_original(clip, images, options, reason, figures):
    assert_as_stock(clip, lambda: images, **options)
    assert figures.of("processors") == (3, 3)
    assert reason in figures.reasons()


def noisy(function):
    calls = itertools.count()

    @functools.wraps(function)
    def replacement(*arguments, **options):
        noisy.calls = next(calls)
        return function(*arguments, **options)

    return replacement


REPLACEMENTS = {
    "a method": lambda qwen: (Qwen, "preprocess", noisy(Qwen.preprocess)),
    "an inherited method": lambda qwen: (Qwen, "rescale", noisy(Qwen.rescale)),
    "an instance's method": lambda qwen: (qwen, "rescale", noisy(qwen.rescale)),
    "a helper": lambda qwen: (qwens_module, "smart_resize", noisy(qwens_module.smart_resize)),
    "a partial": lambda qwen: (
        *(qwens_module, "smart_resize"),
        functools.partial(noisy(qwens_module.smart_resize)),
    ),
    "a mock": lambda qwen: (
        *(qwens_module, "smart_resize"),
        mock.Mock(wraps=noisy(qwens_module.smart_resize)),
    ),
    "a function of numpy's": lambda qwen: (np, "concatenate", noisy(np.concatenate)),
    "a method of Pillow's": lambda qwen: (Image.Image, "resize", noisy(Image.Image.resize)),
}


@pytest.mark.parametrize("replace", REPLACEMENTS.values(), ids=REPLACEMENTS)
def test_replaced_code_is_run_each_time_also_after_a_first_call(
    qwen, replace, monkeypatch, figures
):
    image = photo()
    qwen([image])
    with monkeypatch.context() as patches:
        patches.setattr(*replace(qwen))
        for _ in range(4):
            qwen([image, image])
    assert figures.of("processors") == (9, 9)
    assert noisy.calls >= 3
    assert figures.reasons()


def test_a_file_of_the_librarys_that_was_edited_is_not_known(qwen, monkeypatch, figures):
    monkeypatch.setattr(code, "_latest", {})
    monkeypatch.setattr(code, "_is_as_released", code._is_as_released.__wrapped__)
    read = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * ("qwen" in path.name))
    assert_as_stock(qwen, photo)
    assert figures.of("processors") == (3, 3)


def test_a_processor_of_the_librarys_that_draws_random_numbers_is_run_each_time():
    donut = transformers.DonutImageProcessorPil(size={"height": 90, "width": 300})
    results = {repr(outcome(donut, photo(), seed=seed, random_padding=True)) for seed in range(4)}
    stock = type(donut).__call__.__wrapped__
    assert results == {
        repr(outcome(stock, donut, photo(), seed=seed, random_padding=True)) for seed in range(4)
    }


MINE = """
from transformers import CLIPImageProcessorPil

SIDE = 56

class Mine(CLIPImageProcessorPil):
    def preprocess(self, images):
        return super().preprocess(images, crop_size={"height": SIDE, "width": SIDE})
"""


@pytest.mark.parametrize(
    ("named", "done"), [("", 6), ("Other", 6), ("Mine", 3), ("a,mine.Mine", 3)]
)
def test_a_users_class_is_shared_only_if_it_is_named(named, done, figures, monkeypatch):
    Path("mine.py").write_text(MINE)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    monkeypatch.setenv("DATAURL_CACHE_SHARE", named)
    processor = (mine := importlib.import_module("mine")).Mine()
    for side in (56, 56, 112, 112, 224, 224):
        mine.SIDE = side
        assert processor(photo())["pixel_values"][0].shape == (3, side, side)
    assert figures.of("processors") == (6, done)


def test_the_report_says_when_naming_a_class_would_pay(image):
    script = MINE + "from PIL import Image\nfor _ in range(5): Mine()(Image.open('image.png'))"
    advice = "4 of them could not be shared, because Mine is not a class"
    assert advice in run(sys.executable, "-c", script).stderr
    done = run("--share", "Mine", sys.executable, "-c", script)
    assert "transformers, processors: 5 images, 1 computed" in done.stderr


def test_threads_share_one_run(clip, figures):
    together = threading.Barrier(8)

    def call(image):
        together.wait()
        return likeness(clip(image))

    clip(noise())
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(call, [photo() for _ in range(8)]))
    assert results == [likeness(clip.preprocess(photo()))] * 8
    assert figures.of("processors") == (9, 2)


def test_without_repeats_nothing_is_hashed_or_kept(clip, monkeypatch, figures):
    monkeypatch.setattr(reuse, "_TRIAL_BYTES", 1 << 20)
    for seed in range(20):
        clip(noise(seed, (60, 60)))
        clip([noise(100 + seed, (60, 60)), noise(200 + seed, (60, 60))])
        if seed == 2:
            monkeypatch.setattr(Call, "key", None)
            monkeypatch.setattr(code.Code, "is_unchanged", None)
    assert figures.of("processors") == (60, 60)


@pytest.mark.parametrize("broken", ["key", "copy", "restore"])
def test_an_error_of_ours_falls_back(qwen, broken, figures, monkeypatch):
    monkeypatch.setattr(Call, broken, None)
    assert_as_stock(qwen, photo)
    assert figures.failed.popitem()[0] == "transformers"


def test_a_method_that_is_replaced_by_a_property_is_unknown_code(qwen, monkeypatch, figures):
    theirs = Qwen.preprocess
    monkeypatch.setattr(Qwen, "preprocess", property(lambda self: theirs.__get__(self)))
    qwen(photo()), qwen(photo())
    assert figures.of("processors") == (2, 2)


@pytest.mark.parametrize(
    ("form", "is_shared"),
    [(lambda a: [[a, a], [a], [a, a]], True), (lambda a: [[a], [], [a]], False)],
    ids=["samples of several lengths", "an empty sample"],
)
def test_a_batch_is_put_together_only_if_each_sample_has_an_image(qwen, form, is_shared, figures):
    assert_as_stock(qwen, lambda: form(photo()), times=1)
    assert (figures.of("processors")[1] == 1) == is_shared


def zooming_calls(order):
    """3 prompts of 8 samples and 4 turns. Each call has the prompt's image and its own crops."""
    episodes = list(itertools.product(range(3), range(8)))
    by_episode = [(*episode, turn) for episode in episodes for turn in range(4)]
    for prompt, sample, turn in sorted(by_episode, key=order):
        crops = [noise(1000 * prompt + 10 * sample + n + 10, (56, 56)) for n in range(turn)]
        yield [noise(prompt, (140, 84)), *crops]


@pytest.mark.parametrize("order", [tuple, lambda call: call[::-1]], ids=["in a row", "by turns"])
@pytest.mark.parametrize("trial", [1, 64 << 20])
def test_an_agents_images_are_processed_about_once_each(qwen, order, trial, figures, monkeypatch):
    monkeypatch.setattr(reuse, "_TRIAL_BYTES", trial)
    for images in zooming_calls(order):
        assert_as_stock(qwen, images.copy, 1, return_tensors="np")
    seen, computed = figures.of("processors")
    assert (seen, 75 <= computed <= 90) == (240, True)


def test_a_family_that_pads_says_why_an_agent_gains_less(figures):
    processor = transformers.PixtralImageProcessorPil()
    for images in itertools.islice(zooming_calls(tuple), 4):
        assert_as_stock(processor, images.copy, 1, return_tensors="np")
    assert figures.of("processors") == (10, 10)
    assert figures["transformers, processors"][f"unshared because {batches._PADS}"] == 6


@pytest.mark.parametrize(
    ("options", "computed"),
    [({"size": {"shortest_edge": 40}}, 1), ({"image_mean": [0.1, 0.2, 0.3]}, 3)],
    ids=["a size", "a list"],
)
def test_a_call_is_split_only_if_no_option_could_be_for_each_image(
    clip, options, computed, figures
):
    assert_as_stock(clip, lambda: [photo()] * 3, **options)
    assert figures.of("processors") == (9, computed)


def test_a_family_that_we_do_not_know_is_shared_only_as_a_whole(figures):
    assert_as_stock(transformers.ViTImageProcessorPil(), lambda: [photo()] * 3)
    assert figures.of("processors") == (9, 3)
    assert "a family of processors that we do not know" in figures.reasons()


def test_a_named_class_is_split_after_a_trial(figures, monkeypatch):
    monkeypatch.setenv("DATAURL_CACHE_SHARE", "ViTImageProcessorPil")
    assert_as_stock(transformers.ViTImageProcessorPil(), lambda: [photo(), noise(), photo()])
    assert figures.of("processors") == (9, 2)


def test_a_call_that_warns_is_made_each_time(qwen, figures):
    for _ in range(3):
        with pytest.warns(RuntimeWarning, match="divide by zero"):
            qwen(photo(), image_std=0.0)
    assert "gives a warning" in figures.reasons()


def test_an_old_file_is_hashed_once_on_a_miss(qwen, monkeypatch):
    photo().save("a.png")
    reads, read = [], file_keys.NamedFile._read_digest
    monkeypatch.setattr(file_keys.NamedFile, "_read_digest", lambda it: reads.append(1) or read(it))
    qwen("a.png")
    assert len(reads) == 1


def test_an_alarm_at_any_point_of_ours_reaches_the_job(qwen):
    noise(1, (56, 56)).save("a.png")

    def work(process=qwen):
        return likeness([process([noise(0, (56, 56))] * 2), process("a.png")])

    assert_every_alarm_passes(work, work(qwen.preprocess))
