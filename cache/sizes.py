"""Byte counts as people write and read them."""

import re
from fractions import Fraction

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(i?))?b?", re.IGNORECASE | re.ASCII)


def parse_size(size: object) -> int:
    """Bytes in `1024`, `"10GB"` or `"1.5GiB"`."""
    match = _SIZE.fullmatch(str(size).strip())
    if not match:
        raise ValueError("expected a number of bytes, or a size such as 10GB or 1.5GiB")
    number, prefix, binary = match.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return int(Fraction(number) * (1024 if binary else 1000) ** power)


def format_size(size: float) -> str:
    if size < 1024:
        return f"{size:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        size /= 1024
        if size < 1024:
            return f"{size:.1f} {unit}"
    return f"{size / 1024:.1f} TiB"
