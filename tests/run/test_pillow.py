"""Pillow's shared decode and `resize`, against stock's."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile, PngImagePlugin, WebPImagePlugin

from dataurl_cache import Encoder
from dataurl_cache.cache import reuse
from dataurl_cache.tools.run.programs import pillow
from dataurl_cache.tools.run.sharing.content_keys import pixel_digest
from support import noise, oriented, photo, pixels, saved
from support.alarms import assert_every_alarm_passes
from support.likeness import likeness, spoil
from support.pngs import with_chunks_at_the_end, zeroed
from support.venvs import run

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")

PATCHED = [
    (ImageFile.ImageFile, "load"),
    (Image.Image, "resize"),
    (WebPImagePlugin._webp, "WebPAnimDecoder"),
]
(TEXT := PngImagePlugin.PngInfo()).add_itxt("Title", "a photo", "en")


SHARED = {
    "PNG": saved(photo(), pnginfo=TEXT),
    "late chunks": with_chunks_at_the_end(
        saved(photo()), (b"eXIf", oriented(6).tobytes()[6:]), (b"tEXt", b"a\0b"), (b"prIv", b"x")
    ),
    "palette": saved(photo().convert("P"), transparency=3),
    "one bit": saved(photo().convert("1")),
    "16 bits": saved(photo().convert("L").convert("I;16")),
    "alpha": saved(noise(size=(60, 40), mode="RGBA")),
    "JPEG": saved(photo(), "JPEG", exif=oriented(6)),
    "progressive": saved(photo().convert("CMYK"), "JPEG", progressive=True),
    "WebP": saved(photo(), "WEBP", exif=oriented(3)),
}
OTHERS = {
    kind: saved(noise(1), kind, save_all=True, append_images=[noise(2)])
    for kind in ("GIF", "PNG", "TIFF", "WEBP", "MPO")
}


def patch_pillow(patches):
    """Also for small images. Undoing `patches` undoes this."""
    patches.setattr(pillow, "_LEAST_PIXELS", 1)
    for owner, attribute in PATCHED:
        patches.setattr(owner, attribute, getattr(owner, attribute))
    for module in (Image, ImageFile, WebPImagePlugin):
        pillow.patch(module)


@pytest.fixture
def as_stock(monkeypatch, figures):
    """A function that checks three calls of `work` under our patches against one without."""

    def outcome(work):
        try:
            result = work()
        except Exception as error:
            return type(error), str(error)
        if not isinstance(result, Image.Image):
            return result
        seen = likeness(result)
        spoil(result)
        return seen

    def check(work):
        expected = outcome(work)
        with monkeypatch.context() as patches:
            patch_pillow(patches)
            assert [outcome(work) for _ in range(3)] == [expected] * 3
        return expected

    return check


def state_after_load(file, prepare=lambda image: None):
    image = Image.open(file)
    opened = image.fp
    prepare(image)
    image.load()
    plain = {name: repr(each) for name, each in vars(image).items() if " at 0x" not in repr(each)}
    state = sorted(vars(image)), plain, opened.closed or opened.tell(), likeness(image)
    image.load()[0, 0] = 0  # which must reach no other caller
    return state


@pytest.mark.parametrize("data", SHARED.values(), ids=SHARED)
@pytest.mark.parametrize("is_a_path", [False, True])
def test_a_hit_leaves_the_image_and_its_file_as_stock_does(data, is_a_path, as_stock, figures):
    Path("a").write_bytes(data)
    expected = as_stock(lambda: state_after_load("a" if is_a_path else io.BytesIO(data)))
    assert isinstance(expected[0], list)
    assert figures.of("decodes") == (3, 1)


@pytest.mark.parametrize("data", OTHERS.values(), ids=OTHERS)
def test_several_frames_are_left_alone(data, as_stock, figures):
    def both_frames():
        first = likeness(image := Image.open(io.BytesIO(data)))
        image.seek(1)
        return first, likeness(image)

    as_stock(both_frames)
    assert figures.of("decodes") == (0, 0)


def test_the_key_holds_the_bytes_and_all_that_steers_the_decoder(as_stock, monkeypatch):
    for data in SHARED.values():
        Path("a").write_bytes(data)
        as_stock(lambda: state_after_load("a"))
    for draft in (None, (50, 30)), ("L", None), ("YCbCr", (100, 70)):
        jpeg = io.BytesIO(SHARED["JPEG"])
        as_stock(lambda: state_after_load(jpeg, lambda image: image.draft(*draft)))  # noqa: B023
    for name in ("PNG", "JPEG"):
        Path("a").write_bytes(SHARED[name][:3000])
        with monkeypatch.context() as lenient:
            lenient.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
            as_stock(lambda: state_after_load("a"))
        assert as_stock(lambda: state_after_load("a"))[0] is OSError


def test_a_reader_that_has_been_replaced_is_run_each_time(as_stock, figures, monkeypatch):
    read = PngImagePlugin.PngImageFile.load_read
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_read", lambda *given: read(*given))
    as_stock(lambda: state_after_load(io.BytesIO(SHARED["PNG"])))
    assert figures.of("decodes") == (0, 0)


@pytest.mark.parametrize("use", [Image.Image.tobytes, lambda image: image.resize((90, 60)).size])
def test_damage_is_the_callers_error_and_a_second_try_goes_as_stocks(use, as_stock):
    def two_tries():
        image = Image.open(io.BytesIO(zeroed(saved(photo((400, 300))))))
        with pytest.raises(OSError) as first:
            use(image)
        return str(first.value), image.tile, use(image)

    assert isinstance(as_stock(two_tries)[0], str)


def test_a_cut_off_file_fails_each_time_and_keeps_its_own_decoder(as_stock):
    def tile_after_failing():
        image = Image.open(io.BytesIO(SHARED["JPEG"][:-1000]))
        for _ in range(2):
            with pytest.raises(OSError, match="truncated"):
                image.load()
        return image.tile

    assert as_stock(tile_after_failing)[0].codec_name == "jpeg"


def test_a_file_that_changes_during_the_decode_is_not_kept_as_its_old_self(as_stock, monkeypatch):
    old, new = (saved(noise(seed, (200, 150)), compress_level=0) for seed in (1, 2))
    prepare = ImageFile.ImageFile.load_prepare

    def load_the_old_one():
        Path("a").write_bytes(old)
        with suppress(OSError):  # stock mixes what it has buffered with the new bytes
            Image.open("a").load()

    with monkeypatch.context() as meddling:
        meddling.setattr(
            ImageFile.ImageFile,
            "load_prepare",
            lambda it: Path("a").write_bytes(new) and prepare(it),
        )
        as_stock(load_the_old_one)
    Path("a").write_bytes(old)
    assert as_stock(lambda: pixels("a")) == pixels(old)


def test_a_path_through_a_link_gives_the_file_that_open_reads(as_stock):
    Path("far/inner").mkdir(parents=True)
    Path("link").symlink_to("far/inner")
    noise(1).save("a.png"), noise(2).save("far/a.png")
    assert as_stock(lambda: pixels("a.png")) != as_stock(lambda: pixels("link/../a.png"))


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "LA"])
def test_a_resize_is_shared_and_has_its_own_sources_info(mode, as_stock, figures):
    for note in "ab":
        (image := photo().convert(mode)).info["note"] = note
        as_stock(lambda image=image: image.resize((90, 60)))
    assert figures.of("resizes") == (6, 1)


def test_the_key_of_a_resize_holds_every_pixel_and_argument(as_stock):
    changed = photo()
    changed.putpixel((0, 0), (1, 2, 3))  # which the hint does not sample
    for image in (photo(), changed, photo().convert("P"), photo().convert("I")):
        as_stock(lambda image=image: image.resize((90, 60)))
    for arguments in [
        ([90, 61],),
        ((90, 60), 1),
        ((90, 60), 3, (1, 2, 100, 100.5)),
        ((20, 10), 3, None, 1.0),
        ((20, 10), 3, None, 2),
        ((20, 10), 99),
        ((20, 10), 3, None, 0.5),
        ((20.5, 10),),
        ((0, 10),),
        ((20, 10), 3, (0, 0, 999, 999)),
    ]:
        as_stock(lambda arguments=arguments: photo().resize(*arguments))


@pytest.mark.parametrize("size", [(1, 1), (301, 700), (70_000, 2), (2100, 2100)])
def test_the_hash_of_pixels_sees_the_first_and_the_last(size):
    images = [Image.new("RGB", size) for _ in range(4)]
    images[2].putpixel((0, 0), (1, 0, 0))
    images[3].putpixel((size[0] - 1, size[1] - 1), (0, 0, 1))
    same, *others = map(pixel_digest, images)
    assert [same == each for each in others] == [True, False, False]
    assert pixel_digest(Image.fromarray(np.zeros((9, 9, 4), np.uint8)))  # which is mapped


def test_threads_share_one_decode(as_stock, figures):
    together = threading.Barrier(8)

    def decode(_):
        together.wait()
        return pixels(SHARED["PNG"])

    with ThreadPoolExecutor(8) as threads:
        as_stock(lambda: set(threads.map(decode, range(8))))
    assert figures.of("decodes") == (24, 1)


def test_our_own_encoder_does_not_pay_twice(as_stock, figures):
    with Encoder(max_side=50) as encoder:
        as_stock(lambda: encoder.decode(SHARED["JPEG"] + bytes(len(figures))).size)
    assert not [name for name in figures if name.startswith("Pillow")]


@pytest.mark.parametrize("broken", ["digest_of", "_DECODES", "_Replayer", "pixel_digest"])
def test_an_error_of_ours_falls_back(broken, as_stock, figures, monkeypatch):
    monkeypatch.setattr(pillow, broken, None)
    as_stock(lambda: Image.open(io.BytesIO(SHARED["PNG"])).resize((90, 60)))
    assert figures.failed.popitem()[0] == "Pillow"


def test_under_run_nothing_heavy_is_loaded_and_nothing_in_the_middle_of_the_job():
    photo((300, 300)).save("large.png"), photo((200, 200)).save("icon.png")
    script = """
import sys
from PIL import Image
Image.open("icon.png").load()
before = set(sys.modules)
for path in ["icon.png"] * 3 + ["large.png"] * 8:
    Image.open(path).resize((100, 100))
heavy = {"numpy", "sqlite3", "diskcache", "dataurl_cache._encoder", "dataurl_cache.cache.stores"}
print(sorted(set(sys.modules) - before), heavy & before)
"""
    done = run(sys.executable, "-c", script)
    assert done.stdout == "[] set()\n"
    assert "Pillow, decodes: 8 images, 1 computed" in done.stderr
    assert "Pillow, resizes: 8 images, 1 computed" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ((20.0, 10),),
        (np.array([20, 10]),),
        ((20, 10), 3.0),
        ((20, 10), 0),
        ((20, 10), 3, [0, 0, 50, 50]),
        ((20, 10), 3, (0, 0, 50, Fraction(50))),
        ((20, 10), 3, None, 0.5),
        ((20, 10), 3, None, Fraction(2)),
        ((200, 150),),
    ],
    ids=repr,
)
def test_a_resize_that_is_unusual_or_cheap_is_left_to_pillow(arguments, as_stock, figures):
    image = photo()
    as_stock(lambda: image.resize(*arguments))
    assert figures.of("resizes") == (0, 0)


def test_without_repeats_no_file_is_hashed(monkeypatch, figures):
    monkeypatch.setattr(reuse, "_TRIAL_BYTES", 1)
    patch_pillow(monkeypatch)
    pixels(saved(noise()))
    monkeypatch.setattr(pillow, "digest_of", None)
    for seed in range(1, 9):
        pixels(saved(noise(seed)))
    assert figures.of("decodes") == (9, 9)


def test_what_cannot_be_kept_is_neither_hashed_nor_copied(monkeypatch, figures):
    monkeypatch.setenv("DATAURL_CACHE_MEMORY_SIZE", "20kB")
    patch_pillow(monkeypatch)
    for name in ("digest_of", "pixel_digest", "_Recording"):
        monkeypatch.setattr(pillow, name, None)
    for _ in range(3):
        Image.open(io.BytesIO(SHARED["PNG"])).resize((100, 100))
    assert figures.of("decodes") == figures.of("resizes") == (3, 3)
    assert "did not fit" in figures.reasons()


@pytest.mark.parametrize("name", ["PNG", "JPEG"])
def test_a_miss_reads_its_file_at_most_twice(name, monkeypatch, figures):
    class Counting(io.FileIO):
        bytes_read = 0

        def readinto(self, buffer):
            Counting.bytes_read += (size := super().readinto(buffer))
            return size

        def readall(self):
            Counting.bytes_read += len(data := super().readall())
            return data

    size = Path("a").write_bytes(saved(noise(size=(600, 600)), name))
    patch_pillow(monkeypatch)
    Image.open(io.BufferedReader(Counting("a"), 512)).load()
    pixels("a")
    assert 2 * size <= Counting.bytes_read < 2.1 * size
    assert figures.of("decodes") == (2, 1)


def test_an_alarm_at_any_point_of_ours_reaches_the_job(monkeypatch, figures):
    def work():
        return likeness(Image.open(io.BytesIO(SHARED["JPEG"])).resize((90, 60)))

    expected = work()
    patch_pillow(monkeypatch)
    assert_every_alarm_passes(work, expected)
