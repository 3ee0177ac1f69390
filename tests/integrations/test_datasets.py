"""The real `datasets`, which needs no torch. `tests/trainers` has the other shared functions."""

import sys
from collections import Counter
from pathlib import Path

import datasets
import pytest
from PIL import Image, ImageFile, PngImagePlugin

from dataurl_cache import _tally
from dataurl_cache._integrations import datasets as integration
from dataurl_cache._memory import Admission, process_memory
from support import noise, oriented, photo, saved
from support.likeness import likeness, spoil
from support.venvs import run

STOCK = datasets.Image.decode_example
(TEXT := PngImagePlugin.PngInfo()).add_text("Title", "a photo")
SHARED = {
    "PNG": saved(photo(), pnginfo=TEXT),
    "palette": saved(photo().convert("P"), transparency=3),
    "JPEG": saved(photo(), "JPEG"),
    "turned": saved(photo(), "JPEG", exif=oriented(6)),
}
OTHERS = {
    "GIF": saved(noise(1), "GIF", save_all=True, append_images=[noise(2)]),
    "APNG": saved(noise(1), save_all=True, append_images=[noise(2)]),
    "TIFF": saved(noise(1), "TIFF", save_all=True, append_images=[noise(2)]),
    "WebP": saved(noise(), "WEBP"),
    "BMP": saved(noise(mode="L"), "BMP"),
}


@pytest.fixture(autouse=True)
def figures(monkeypatch, capsys, cache_dir):
    counted = Counter()
    monkeypatch.setattr(_tally, "add", lambda program, amounts: counted.update(amounts))
    monkeypatch.setattr(integration._sharer, "_admission", Admission(credit=2))
    monkeypatch.setattr(datasets.Image, "decode_example", STOCK)
    integration.patch(datasets.features.image)
    yield counted
    assert "our patch" not in capsys.readouterr().err


def all_frames(image):
    first = likeness(image)
    if getattr(image, "n_frames", 1) > 1:
        image.seek(1)
    return first, likeness(image)


def assert_as_stock(cell, **settings):
    feature = datasets.Image(**settings)
    expected = all_frames(STOCK(feature, cell))
    for _ in range(3):
        image = feature.decode_example(cell)
        assert all_frames(image) == expected
        spoil(image)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("name", [*SHARED, *OTHERS])
@pytest.mark.parametrize("is_embedded", [False, True])
def test_each_caller_gets_its_own_image_with_stocks_attributes(name, is_embedded, figures):
    Path("a").write_bytes(data := (SHARED | OTHERS)[name])
    assert_as_stock({"path": "a", "bytes": data if is_embedded else None})
    assert figures == {"runs": 1, "runs saved": 2} or name in OTHERS


def test_the_key_holds_the_content_the_path_the_mode_and_pillows_switches(monkeypatch):
    for data in SHARED.values():
        for path in "ab":
            Path(path).write_bytes(data)
            assert_as_stock({"path": path, "bytes": None})
    assert_as_stock({"path": "a", "bytes": None}, mode="L")
    cut = {"path": None, "bytes": SHARED["PNG"][:9000]}
    with monkeypatch.context() as lenient:
        lenient.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        datasets.Image().decode_example(cut)
    with pytest.raises(OSError, match="truncated"):
        datasets.Image().decode_example(cut)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(Image.DecompressionBombError):
        datasets.Image().decode_example({"path": "a", "bytes": None})


def test_without_repeats_nothing_is_kept(figures, monkeypatch):
    for seed in range(20):
        datasets.Image().decode_example({"path": None, "bytes": saved(noise(seed))})
        if seed == 1:
            monkeypatch.setattr(process_memory(), "find_or_make", None)
    assert figures == {"runs": 20}


def test_under_run_it_is_reported_and_an_error_of_ours_falls_back(image):
    script = """
import datasets, dataurl_cache._integrations.sharing as sharing
rows = datasets.Dataset.from_dict({"image": ["image.png"] * 4})
rows = rows.cast_column("image", datasets.Image())
print({row["image"].size for row in rows})
sharing.copy_of = None
print({row["image"].size for row in rows})
"""
    done = run(sys.executable, "-c", script)
    assert done.stdout == "{(24, 16)}\n" * 2
    assert done.stderr.count("our patch of datasets failed") == 1
    assert "datasets: 1 runs, 7 runs saved" in done.stderr
