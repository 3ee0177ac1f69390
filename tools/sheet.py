"""A contact sheet of cached images, as the model gets them."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress

from PIL import Image, ImageDraw

from dataurl_cache._pixels import open_image
from dataurl_cache._render import payload_of
from dataurl_cache.cache.keys import ContentKey
from dataurl_cache.cache.store import Store
from dataurl_cache.cache.trouble import DamagedRecord
from dataurl_cache.cache.upkeep import read_value
from dataurl_cache.tools.inspection import Entry

MOST_TILES = 100
_SIDE, _GAP, _CAPTION = 192, 12, 34


def contact_sheet(store: Store, entries: Sequence[tuple[Entry, ContentKey]]) -> Image.Image:
    columns = max(1, math.ceil(math.sqrt(len(entries))))
    rows = max(1, math.ceil(len(entries) / columns))
    across, down = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new("RGB", (_GAP + columns * across, _GAP + rows * down), "#303030")
    for number, (entry, key) in enumerate(entries):
        row, column = divmod(number, columns)
        sheet.paste(_tile(store, entry, key), (_GAP + column * across, _GAP + row * down))
    return sheet


def _tile(store: Store, entry: Entry, key: ContentKey) -> Image.Image:
    tile = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), "#484848")
    with suppress(DamagedRecord):
        if value := read_value(store, key.name):
            with open_image(payload_of(value.url)) as image:
                image.thumbnail((_SIDE, _SIDE))
                tile.paste(image, ((_SIDE - image.width) // 2, (_SIDE - image.height) // 2))
    details = [f"{entry.width}x{entry.height}"] if entry.width else []
    details += [entry.state] if entry.state != "fresh" else []
    name = os.path.basename(entry.source).encode("ascii", "backslashreplace").decode()  # the font's
    draw = ImageDraw.Draw(tile)
    draw.text(
        (4, _SIDE + 3), name if len(name) <= 30 else f"...{name[-27:]}", "white", font_size=12
    )
    draw.text((4, _SIDE + 18), " ".join(details + entry.notes), "#f0d080", font_size=11)
    return tile
