"""Read an image as a server or a trainer does."""

import math
from contextlib import ExitStack

import pybase64
from PIL import Image

from dataurl_cache._imaging.opening import as_from_a_path, open_bytes
from dataurl_cache._imaging.recipe import Recipe
from dataurl_cache.cache.interruptions import ignoring
from dataurl_cache.cache.records import Facts


def parts_of(url: str) -> tuple[str, str]:
    """A data URL's media type, and its base64."""
    header, comma, text = url.partition(",")
    if not comma or not header.lower().rstrip().endswith(";base64"):
        raise ValueError("a data URL must have the form data:image/png;base64,...")
    return header[len("data:") :].partition(";")[0], text


def file_in(url: str) -> bytes:
    """The bytes in a data URL."""
    _, text = parts_of(url)
    try:
        return pybase64.b64decode(text)
    except ValueError as error:
        raise ValueError(f"it is not valid base64 ({error})") from None


def pixels_in(data: bytes) -> Image.Image:
    """The RGB pixels of an image file, with no metadata."""
    with ExitStack() as images:
        image = as_from_a_path(open_bytes(data, images), data, images)
        image.load()
        image.info.clear()
        return image.convert("RGB")


def checked(url: str) -> tuple[str, Facts]:
    """A URL that we did not make, under its true label, and its facts. All of it must decode."""
    data = file_in(url)
    width, height = pixels_in(data).size
    with ExitStack() as images:
        kind = open_bytes(data, images).format
    label, text = parts_of(url)
    facts = Facts(len(url), width, height, faults=faults_of_url(url, len(data), kind))
    header = f"data:{_media_type(kind) or label};base64,"
    return url if url.startswith(header) else header + text, facts


def faults_of_url(url: str, file_size: int, image_format: str | None) -> list[str]:
    """What a server may refuse in the way that a data URL is written."""
    label, text = parts_of(url)
    label = label.strip().lower()
    true_type = _media_type(image_format)
    faults = []
    if true_type and label != true_type:
        faults.append(f"is labelled {label[:40] or 'nothing'}, but holds {true_type}")
    header = url[: len(url) - len(text)]
    if len(text) != 4 * math.ceil(file_size / 3) or " " in header:
        faults.append("has spaces, line breaks or other stray characters, which vLLM refuses")
    return faults


def _media_type(image_format: str | None) -> str | None:
    return "image/jpeg" if image_format == "MPO" else Image.MIME.get(str(image_format))


def limits_broken_by(url: str, recipe: Recipe) -> list[str]:
    """The recipe's limits that a data URL is over. Only the image's header is read."""
    if not (recipe.max_bytes or recipe.max_side or recipe.max_pixels) or url[:5].lower() != "data:":
        return []
    width = height = 0
    with ignoring(Exception), ExitStack() as images:  # a server will say what is wrong with it
        width, height = open_bytes(file_in(url), images).size
    found = {"max_bytes": len(url), "max_side": max(width, height), "max_pixels": width * height}
    limits = {name: getattr(recipe, name) for name in found}
    return [f"{name}={limit}" for name, limit in limits.items() if 0 < limit < found[name]]
