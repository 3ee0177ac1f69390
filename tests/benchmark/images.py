"""The benchmark's images, and GRPO batches of them."""

import io
import itertools
from contextlib import suppress
from pathlib import Path

import matplotlib.figure
import matplotlib.font_manager
import numpy as np
import skimage
from PIL import Image, ImageCms, ImageDraw, ImageFont, ImageOps, PngImagePlugin

GENERATIONS = 16
_PHOTOS = (
    *("astronaut.png", "coffee.png", "chelsea.png", "ihc.png", "motorcycle_left.png"),
    *("rocket.jpg", "hubble_deep_field.jpg", "retina.jpg"),
)


def batch(paths):
    """A prompt for each image, and 16 generations of each prompt."""

    def row(path):
        content = [{"type": "input_image", "image_url": path}, {"type": "input_text", "text": "?"}]
        return {"responses_create_params": {"input": [{"role": "user", "content": content}]}}

    return [row(path) for path in paths for _ in range(GENERATIONS)]


def image_parts(rows):
    for row in rows:
        for message in row["responses_create_params"]["input"]:
            yield from (part for part in message["content"] if part["type"] == "input_image")


def photos(size):
    """scikit-image's photos, scaled to `size`, and cropped a little more on each round."""
    for border in itertools.count():
        for name in _PHOTOS:
            with Image.open(Path(skimage.data_dir, name)) as photo:
                cropped = ImageOps.crop(photo.convert("RGB"), border)
            scaled = ImageOps.fit(cropped, size, Image.Resampling.LANCZOS)
            scaled.info.clear()
            yield scaled


def save_all(folder, count, images, extension, **options):
    folder.mkdir(parents=True)
    paths = [f"{folder}/{number}.{extension}" for number in range(count)]
    for path, image in zip(paths, images, strict=False):
        image.save(path, **options)
    return paths


def distinct_photos(folder, count, size):
    """JPEGs of a few photos, each cropped a little further along."""
    large = list(itertools.islice(photos((size[0] + 512, size[1] + 512)), 8))
    for number in range(count):
        x, y = divmod(number // 8, 23)
        crop = large[number % 8].crop((22 * x, 22 * y, 22 * x + size[0], 22 * y + size[1]))
        crop.save(f"{folder}/{number}.jpg", quality=90)


def png_photos(folder, count):
    return save_all(folder, count, photos((1024, 1024)), "png")


def profiled_png_photos(folder, count):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", "an editor")
    options = {"icc_profile": profile, "pnginfo": text, "dpi": (72, 72)}
    return save_all(folder, count, photos((1024, 1024)), "png", **options)


def jpeg_photos(folder, count):
    return save_all(folder, count, photos((1024, 1024)), "jpg", quality=90)


def small_jpegs(folder, count):
    return save_all(folder, 4 * count, photos((640, 480)), "jpg", quality=75)


def charts(folder, count):
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    draws = (
        lambda axes: axes.plot(random.normal(size=(60, 3)).cumsum(axis=0)),
        lambda axes: axes.bar(list("ABCDEFGH"), random.uniform(1, 9, 8)),
        lambda axes: axes.scatter(*random.normal(size=(2, 200)), c=random.random(200)),
        lambda axes: axes.pie(random.uniform(1, 9, 5), labels=list("ABCDE")),
    )
    paths = [f"{folder}/{number}.png" for number in range(2 * count)]
    for path, draw in zip(paths, itertools.cycle(draws)):
        figure = matplotlib.figure.Figure((10, 7.5), dpi=100)
        draw(figure.add_subplot(title=f"Chart {Path(path).stem}"))
        figure.savefig(path)
    return paths


def _pages(size, paper, ink):
    """Paragraphs of made-up words, in matplotlib's font."""
    random = np.random.default_rng(0)
    letters = list("eeeeetttaaaooiinnsshhrrdlcumwfgypb")
    words = ["".join(random.choice(letters, random.integers(2, 10))) for _ in range(600)]
    for points in itertools.cycle((14, 18, 22)):
        page = Image.new("RGB", size, paper)
        font = ImageFont.truetype(matplotlib.font_manager.findfont("DejaVu Sans"), points)
        for top in range(80, size[1] - 80, points * 3 // 2):
            line = " ".join(random.choice(words, size[0] // points * 2 // 7))
            ImageDraw.Draw(page).text((80, top), line * (random.random() > 0.1), ink, font)
        yield page


def text_pages(folder, count):
    return save_all(folder, count, _pages((1240, 1754), "white", "black"), "jpg", quality=90)


def screenshots(folder, count):
    """Lossless WebPs, since a PNG's own data would be used again."""

    def screens():
        for page, photo in zip(_pages((1440, 900), "#f4f6fa", "#203050"), photos((420, 300))):  # noqa: B905
            draw = ImageDraw.Draw(page)
            draw.rectangle((0, 0, 1440, 56), "#2458a6"), draw.rectangle((0, 56, 60, 900), "#dde")
            for top in range(80, 880, 50):
                draw.rounded_rectangle((12, top, 48, top + 36), 8, "white", "grey")
            page.paste(photo, (960, 120))
            yield page

    return save_all(folder, count, screens(), "webp", lossless=True, method=0)


def grey_scans(folder, count):
    def scans():
        random = np.random.default_rng(0)
        for page in _pages((1240, 1754), "#eee", "#222"):
            blurred = np.asarray(page.convert("L").rotate(0.4, Image.Resampling.BICUBIC))
            yield Image.fromarray(
                (blurred + random.normal(0, 3, blurred.shape)).clip(0, 255).astype("B")
            )

    return save_all(folder, count, scans(), "jpg", quality=80)


def tiny_jpegs(folder, count):
    return save_all(folder, 4 * count, photos((224, 224)), "jpg", quality=90)


def in_folder(folder, count):
    """The first of its images that the baseline can read."""
    files = sorted(map(str, Path(folder).resolve().rglob("[!.]*")))
    return list(itertools.islice(filter(_is_readable, files), 4 * count))


def _is_readable(path):
    with suppress(Exception), Image.open(path) as image:
        image.convert("RGB").save(io.BytesIO(), "PNG", compress_level=0)
        return True
    return False


SETS = {
    "PNG photos": png_photos,
    "PNG photos with profiles": profiled_png_photos,
    "JPEG photos": jpeg_photos,
    "RGBA charts": charts,
    "Small JPEGs": small_jpegs,
    "JPEGs of 224 pixels": tiny_jpegs,
    "Pages of text": text_pages,
    "Screenshots": screenshots,
    "Grey scans": grey_scans,
}
