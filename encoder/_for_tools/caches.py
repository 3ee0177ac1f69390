"""What the tools need to look into a cache, and to keep it in order."""

from dataurl_cache import _inspect as inspection
from dataurl_cache._inspect import Info, Listed, Share, Shown, Totals
from dataurl_cache.cache import guard, pruning, upkeep
from dataurl_cache.cache.directory import DEFAULT_MAX_SIZE, Directory, holds_records
from dataurl_cache.cache.keys import ContentKey, path_hash
from dataurl_cache.cache.records import Entry
from dataurl_cache.cache.sizes import format_size
from dataurl_cache.cache.stores import Store
from dataurl_cache.cache.trouble import (
    CLEAR,
    CacheError,
    DamagedRecord,
    describe,
    explain,
    log,
    printable,
)
from dataurl_cache.cache.upkeep import Removal, Verified, opened, read_entry

__all__ = [
    "CLEAR",
    "DEFAULT_MAX_SIZE",
    "CacheError",
    "ContentKey",
    "DamagedRecord",
    "Directory",
    "Entry",
    "Info",
    "Listed",
    "Removal",
    "Share",
    "Shown",
    "Store",
    "Totals",
    "Verified",
    "describe",
    "explain",
    "format_size",
    "guard",
    "holds_records",
    "inspection",
    "log",
    "opened",
    "path_hash",
    "printable",
    "pruning",
    "read_entry",
    "upkeep",
]
