"""The names under which a store files its three kinds of record."""

from typing import NamedTuple

import xxhash

SOURCES = "s"
"""The name of every source record starts with this."""
ENTRIES = "v"
"""The name of every entry starts with this."""
IMAGES = "i"
"""The name of every image file, which a reference leads to, starts with this."""
KINDS = (ENTRIES, IMAGES, SOURCES)
IMAGE_SUBTYPES = ("png", "jpeg", "webp", "gif", "bmp", "tiff", "avif")
IMAGE_PATTERN = rf"i[0-9a-f]{{32}}\.(?:{'|'.join(IMAGE_SUBTYPES)})"
NAME_PATTERN = rf"s[0-9a-f]{{32}}|v[0-9a-f]{{32}}-[0-9a-f]{{16}}|{IMAGE_PATTERN}"


class ContentKey(NamedTuple):
    """What one recipe makes of some bytes, wherever they were found."""

    digest: str
    recipe: str

    @property
    def name(self) -> str:
        return f"{ENTRIES}{self.digest}-{xxhash.xxh3_64_hexdigest(self.recipe.encode())}"


def path_hash(path: str) -> int:
    """Smaller than the path, and the same on every host."""
    return xxhash.xxh3_128_intdigest(path.encode(errors="surrogatepass"))


def source_name(path: str) -> str:
    """A path has one record, so a new version of the file replaces the old one's."""
    return f"{SOURCES}{path_hash(path):032x}"


def digest_of(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def image_name(data: bytes, subtype: str) -> str:
    return f"{IMAGES}{digest_of(data)}.{subtype}"


def recipe_in(entry_name: str) -> str:
    """The hash of an entry's recipe."""
    return entry_name[34:]


def digest_in(name: str) -> str:
    """The digest in the name of an entry or an image file."""
    return name[1:33]
