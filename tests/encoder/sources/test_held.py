"""Images held in memory: bytes, PIL images and Hugging Face's cells."""

import base64
import copy
import io
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence, UnidentifiedImageError

from dataurl_cache import Encoder, encode_images_in_examples, normalize_media_in_examples
from support import counts, displayed, noise, oriented, pixels, row, saved, urls_in

DATA = saved(noise(1))
FORMS = {
    "bytes": lambda: DATA,
    "bytearray": lambda: bytearray(DATA),
    "memoryview": lambda: memoryview(b"..." + DATA)[3:],
    "cell": lambda: {"bytes": DATA, "path": None},
    "cell whose path is another picture": lambda: {"bytes": DATA, "path": "image.png"},
    "cell without bytes": lambda: {"bytes": None, "path": "same.png"},
    "PathLike": lambda: Path("same.png"),
    "path as bytes": lambda: b"same.png",
    "image": lambda: noise(1),
    "array": lambda: np.asarray(noise(1)),
    "file": lambda: io.BytesIO(DATA),
    "bare base64": lambda: base64.b64encode(DATA).decode(),
    "unread image": lambda: Image.open(io.BytesIO(DATA)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_wherever_a_source_can_stand(encoder, image, form):
    Path("same.png").write_bytes(DATA)
    make = FORMS[form]
    gym, canonical = ([row({"type": "input_image", "image_url": make()})] for _ in range(2))
    nested = {"type": "image_url", "image_url": {"url": make(), "detail": "low"}}
    columns = {"image": make(), "images": [make()]}
    encoder.prefetch([*gym, columns]).result()
    encoder.encode_rows([{"messages": [{"content": [nested]}]}, columns])
    urls = [
        encoder.encode(make()),
        *urls_in(encode_images_in_examples(gym) + normalize_media_in_examples(canonical)),
        nested["image_url"]["url"],
        columns["image"],
        *columns["images"],
    ]
    assert [pixels(url) for url in urls] == [pixels(DATA)] * 6
    assert encoder.stats.encoded == 1


def test_bytes_share_an_entry_with_the_file(encoder, image, store):
    url = encoder.encode(image.read_bytes())
    with Encoder() as second:
        assert second.encode_many([image, bytearray(image.read_bytes())]) == [url, url]
        assert counts(second) == {"content_hits": 2}


def test_only_bare_bytes_can_name_a_file(encoder, image):
    for source in ({"bytes": b"image.png", "path": "image.png"}, {"bytes": b"", "path": image}):
        with pytest.raises(UnidentifiedImageError, match=r"bytes of .*image\.png"):
            encoder.encode(source)
    assert encoder.encode(b"image.png") == encoder.encode(image)


def test_a_cell_with_bytes_of_another_type_does_not_fall_back_on_its_path(encoder, image):
    rows = [{"image": {"bytes": "iVBOR", "path": "image.png"}}]
    assert encoder.encode_rows(copy.deepcopy(rows)) == rows


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "HSV"])
def test_an_image_gives_the_pixels_of_convert_and_stays_as_it_was(encoder, mode):
    image = noise(mode="RGBA").convert("RGB").convert(mode.replace("PA", "P")).convert(mode)
    image.info["transparency" if mode in ("L", "P") else "comment"] = 3
    before = image.tobytes(), dict(image.info)
    assert pixels(encoder.encode(image)) == pixels(image.copy())
    assert (image.tobytes(), image.info) == before


def test_an_image_is_keyed_by_all_that_decides_its_pixels():
    def variant(change):
        image = Image.frombytes("P", (4, 6), bytes(range(24)))
        image.putpalette(bytes(range(72)))
        return change(image) or image

    images = [
        variant(lambda image: None),
        variant(lambda image: image.putpixel((0, 0), 5)),
        variant(lambda image: image.putpalette(bytes(range(100, 172)))),
        variant(lambda image: image.info.update(transparency=1)),
        variant(lambda image: image.info.update(exif=oriented(6).tobytes())),
        Image.frombytes("L", (4, 6), bytes(range(24))),
        Image.frombytes("L", (6, 4), bytes(range(24))),
    ]
    with Encoder(pixels="displayed") as encoder:
        for image in [*images, *(image.copy() for image in images)]:
            expected = displayed(saved(image, exif=image.getexif()))
            assert pixels(encoder.encode(image)) == expected
        assert counts(encoder) == {"encoded": 7, "content_hits": 7}


def test_an_image_that_was_drawn_on_is_not_taken_for_its_file_or_its_earlier_self(encoder, image):
    with Image.open(image) as opened:
        encoder.encode_many([image, opened])
        opened.putpixel((0, 0), (1, 2, 3))
        assert pixels(encoder.encode(opened)) == pixels(opened) != pixels(image)


def test_the_frame_that_an_image_is_on_is_the_one_sent(encoder):
    with Image.open(io.BytesIO(saved(noise(1), save_all=True, append_images=[noise(2)]))) as frames:
        frames.seek(1)
        assert pixels(encoder.encode(frames)) == pixels(noise(2))
        assert frames.tell() == 1


def test_a_prefetched_image_may_be_closed_at_once(gate, image):
    with Encoder(workers=1) as encoder:
        with Image.open(shutil.copy(image, "copy.png")) as opened:
            prefetch = encoder.prefetch([{"images": [DATA, opened]}])
        gate.open.set()
        prefetch.result()
        encoder.encode(noise())
        assert counts(encoder) == {"encoded": 2, "content_hits": 1}


def test_threads_may_share_an_image_that_has_not_been_read(encoder):
    data = saved(noise(size=(600, 600)), compress_level=1)
    for _ in range(5):
        with ThreadPoolExecutor(4) as callers:
            urls = set(callers.map(encoder.encode, [Image.open(io.BytesIO(data))] * 4))
        assert [pixels(url) for url in urls] == [pixels(data)]


@pytest.mark.parametrize("bad", [None, 3, np.zeros((2, 2, 3)), ["a.png"], io.StringIO("a.png"), {}])
def test_anything_else_is_a_type_error_that_says_what_is_accepted(encoder, bad):
    with pytest.raises(TypeError, match=r"cannot encode this .*a PIL image"):
        encoder.encode(bad)


@pytest.mark.parametrize("one", [DATA, noise(), {"bytes": DATA}, Path("a.png")], ids=type)
def test_encode_many_refuses_a_single_source(encoder, one):
    with pytest.raises(TypeError, match="use encode"):
        encoder.encode_many(one)


def closed():
    image = noise()
    image.close()
    return image


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"SECRET" * 10, "<60 bytes>: cannot identify image file"),
        (DATA[:500], "<500 bytes>: image file is truncated"),
        (closed(), "<RGB image of 24x16>: Operation on closed image"),
        (Image.new("L", (0, 5)), "<L image of 0x5>: it has no pixels"),
    ],
    ids=["text", "cut", "closed", "empty"],
)
def test_an_error_describes_the_source_and_holds_none_of_it(encoder, source, message):
    with pytest.raises((OSError, ValueError)) as raised:
        encoder.encode(source)
    assert str(raised.value) == message


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 1), (5, 7, 3), (5, 7, 4)])
def test_an_array_of_8_bit_pixels(encoder, shape):
    array = np.random.default_rng(0).integers(0, 256, shape, np.uint8)[::-1]
    assert pixels(encoder.encode(array)) == pixels(Image.fromarray(array.squeeze()))


@pytest.mark.parametrize(
    ("shape", "kind"), [((5, 7, 3), "float32"), ((3, 5, 7), "uint8"), ((5, 7), "uint16")]
)
def test_any_other_array_is_refused_by_name(encoder, shape, kind):
    with pytest.raises(TypeError) as raised:
        encoder.encode(np.zeros(shape, kind))
    assert f"{kind} array of shape {shape}" in str(raised.value)


@pytest.mark.parametrize("make", [io.BytesIO, tempfile.NamedTemporaryFile, tempfile.TemporaryFile])
def test_a_file_object_is_read_whole_and_left_as_it_was(encoder, make):
    with make() as file:
        file.write(DATA)
        assert {pixels(url) for url in encoder.encode_many([file] * 3)} == {pixels(DATA)}
        assert file.tell() == len(DATA)
    with pytest.raises(ValueError, match="closed file"):
        encoder.encode(file)


COLOURS = [Image.new("RGB", (4, 4), colour) for colour in ("red", "lime", "blue")]


def frames():
    gif = saved(COLOURS[0], "GIF", save_all=True, append_images=COLOURS[1:])
    return ImageSequence.Iterator(Image.open(io.BytesIO(gif)))


def inside_with(opening):
    for image in COLOURS:
        with opening(io.BytesIO(saved(image))) as opened:
            yield opened


def one_buffer():
    buffer = np.zeros((4, 4, 3), np.uint8)
    for image in COLOURS:
        buffer[:] = image
        yield buffer


@pytest.mark.parametrize(
    "make",
    [frames, one_buffer, lambda: inside_with(Image.open), lambda: inside_with(io.BufferedReader)],
)
def test_what_an_iterable_yields_is_taken_as_it_is_at_that_moment(encoder, make):
    assert list(map(pixels, encoder.encode_many(make()))) == list(map(pixels, COLOURS))
    rows = []
    encoder.encode_rows(rows.append({"image": each}) or rows[-1] for each in make())
    assert [pixels(each["image"]) for each in rows] == list(map(pixels, COLOURS))


def test_an_image_whose_file_was_closed_unread_says_so(encoder, image):
    with Image.open(image) as opened:
        pass
    with pytest.raises(ValueError, match=r"RGB image.*closed"):
        encoder.encode(opened)


def test_bare_base64_comes_with_its_media_type_and_repeats_are_no_copies(image):
    with Encoder(format="jpeg", send="reference") as encoder:
        media_type, text = encoder.encode_base64(image)
        assert encoder.encode_base64(image.read_bytes())[1] is text
        assert encoder.encode_base64(f"data:{media_type};base64,{text}") == ("image/jpeg", text)
    assert Image.open(io.BytesIO(base64.b64decode(text))).format == "JPEG"
