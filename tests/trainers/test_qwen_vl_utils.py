import base64
from pathlib import Path

import pytest
import qwen_vl_utils
from PIL import Image
from qwen_vl_utils import vision_process

from support import noise, oriented, photo, saved
from support.likeness import likeness, spoil

FILES = {
    "PNG": saved(photo(), dpi=(72, 72)),
    "alpha": saved(noise(size=(60, 40), mode="RGBA")),
    "palette": saved(photo().convert("P"), transparency=3),
    "JPEG": saved(photo(), "JPEG", exif=oriented(6)),
    "WebP": saved(photo(), "WEBP"),
}
SOURCES = {
    "path": lambda: "a",
    "file": lambda: Path("a").absolute().as_uri(),
    "data": lambda: "data:image/png;base64," + base64.b64encode(Path("a").read_bytes()).decode(),
    "image": lambda: Image.open("a"),
}


def assert_as_stock(source=SOURCES["path"], *more, **element):
    expected = likeness(
        vision_process.fetch_image.__wrapped__(element | {"image": source()}, *more)
    )
    for _ in range(3):
        got = qwen_vl_utils.fetch_image(element | {"image": source()}, *more)
        assert likeness(got) == expected
        spoil(got)


@pytest.mark.parametrize("data", FILES.values(), ids=FILES)
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_it_runs_once_and_gives_what_stock_does(source, data, figures):
    Path("a").write_bytes(data)
    assert_as_stock(source)
    assert figures == {"runs": 1, "runs saved": 2}


def test_the_key_holds_the_file_the_arguments_and_the_modules_limits(monkeypatch):
    for data in FILES.values():
        Path("a").write_bytes(data)
        assert_as_stock()
    assert_as_stock(max_pixels=4000)
    assert_as_stock(SOURCES["path"], 16)
    monkeypatch.setattr(vision_process, "IMAGE_MAX_TOKEN_NUM", 6)
    assert_as_stock()


def test_a_file_that_changes_during_the_run_is_not_kept_as_its_old_self(monkeypatch):
    Path("a").write_bytes(FILES["PNG"])
    open_image = Image.open
    with monkeypatch.context() as meddling:
        meddling.setattr(
            Image, "open", lambda path: Path(path).write_bytes(FILES["alpha"]) and open_image(path)
        )
        qwen_vl_utils.fetch_image({"image": "a"})
    Path("a").write_bytes(FILES["PNG"])
    assert_as_stock()


def test_a_remote_url_and_a_missing_file_are_its_own(figures, monkeypatch):
    monkeypatch.setattr(vision_process.requests, "get", lambda *given, **more: 1 / 0)
    for source, error in (("http://127.0.0.1:9/a", ZeroDivisionError), ("a", FileNotFoundError)):
        with pytest.raises(error):
            qwen_vl_utils.fetch_image({"image": source})
    assert figures.keys() == {"calls that cannot be shared"}
