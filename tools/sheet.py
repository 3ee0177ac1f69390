"""A contact sheet of cached images, as the model gets them."""

import io
import math
import os
from collections.abc import Sequence
from contextlib import suppress

from PIL import Image, ImageDraw

from dataurl_cache.cache.errors import DamagedRecord
from dataurl_cache.cache.keys import ContentKey
from dataurl_cache.cache.stores import Store
from dataurl_cache.cache.upkeep import read_entry
from dataurl_cache.tools.inspect.states import Listed

MOST_TILES = 100
_SIDE = 192
_GAP = 12
_CAPTION = 34


def contact_sheet(store: Store, listing: Sequence[tuple[Listed, ContentKey]]) -> Image.Image:
    columns = max(1, math.ceil(math.sqrt(len(listing))))
    rows = max(1, math.ceil(len(listing) / columns))
    across = _SIDE + _GAP
    down = _SIDE + _CAPTION + _GAP
    sheet = Image.new("RGB", (_GAP + columns * across, _GAP + rows * down), "#303030")
    for number, (listed, key) in enumerate(listing):
        row, column = divmod(number, columns)
        sheet.paste(_tile(store, listed, key), (_GAP + column * across, _GAP + row * down))
    return sheet


def _tile(store: Store, listed: Listed, key: ContentKey) -> Image.Image:
    tile = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), "#484848")
    with suppress(DamagedRecord):
        if cached := read_entry(store, key.name):
            with Image.open(io.BytesIO(cached.payload())) as image:
                image.thumbnail((_SIDE, _SIDE))
                tile.paste(image, ((_SIDE - image.width) // 2, (_SIDE - image.height) // 2))
    details = [f"{listed.width}x{listed.height}"] if listed.width else []
    details += [listed.state] if listed.state != "fresh" else []
    draw = ImageDraw.Draw(tile)
    draw.text((4, _SIDE + 3), _caption(listed.source), "white", font_size=12)
    draw.text((4, _SIDE + 18), " ".join(details + listed.notes), "#f0d080", font_size=11)
    return tile


def _caption(path: str) -> str:
    """The end of the file's name, in ASCII because Pillow's built-in font has little else."""
    name = os.path.basename(path).encode("ascii", "backslashreplace").decode()
    return name if len(name) <= 30 else f"...{name[-27:]}"
