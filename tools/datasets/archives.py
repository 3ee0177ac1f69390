"""Read a tar file, such as one of WebDataset's shards, as a stream. Nothing is unpacked to disk."""

import tarfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from dataurl_cache._imaging.sniffing import has_image_extension, starts_like_an_image
from dataurl_cache._sources.base import MAX_SOURCE_BYTES
from dataurl_cache.tools.datasets.compression import split_name
from dataurl_cache.tools.datasets.formats import TABLE_ENDINGS, why_not_taken

COMPRESSED_IMAGE = "a compressed image, which no trainer reads; unpack it"
_TARS = (".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".tar.zst")
_HOLDERS = (".zip", ".7z", ".rar", *_TARS, *TABLE_ENDINGS)


class Member(NamedTuple):
    """An image, with its bytes or with the reason why it is skipped."""

    number: int
    name: str
    data: bytes = b""
    skipped: str | None = None


def starts_like_a_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ")


def images_in_tar(file: IO[bytes]) -> Iterator[Member]:
    stream: Any = _MeasuredStream(file)
    try:
        with tarfile.open(fileobj=stream, mode="r|") as tar:
            for number, info in enumerate(iter(tar.next, None), 1):
                tar.members.clear()  # type: ignore[attr-defined]  # or it would keep every header
                if member := _image(tar, info, number):
                    yield member
            end = tar.offset
    except tarfile.TarError as error:
        raise EOFError(f"the tar file is damaged or cut off ({error})") from None
    # `tarfile` takes a damaged or missing header for the end. A true end has only zeros after it.
    while stream.read(1 << 20):
        pass
    if stream.length < end + tarfile.BLOCKSIZE or stream.last_data > end:
        raise EOFError("the tar file is damaged or cut off, or another has been joined to it")


def _image(tar: tarfile.TarFile, info: tarfile.TarInfo, number: int) -> Member | None:
    if info.name.rpartition("/")[2].startswith("._") or info.isdir() or info.islnk():
        return None  # macOS's notes on a file, a folder, or a second name for an earlier member
    is_named_so = has_image_extension(info.name)
    if not info.isfile() or (content := tar.extractfile(info)) is None:
        return Member(number, info.name, skipped="a link in a tar file") if is_named_so else None
    head = content.read(263)  # a tar file's signature ends at this byte
    is_a_holder = starts_like_a_tar(head) or head.startswith((b"PAR1", b"ARROW1"))
    if is_a_holder or info.name.lower().endswith(_HOLDERS):
        return Member(number, info.name, skipped="an archive or a table in a tar file, not opened")
    if not is_named_so and has_image_extension(split_name(info.name)[0]):
        return Member(number, info.name, skipped=COMPRESSED_IMAGE)
    if not (is_named_so or starts_like_an_image(head)):
        return None
    if is_named_so and (reason := why_not_taken(info.name)):
        return Member(number, info.name, skipped=reason)
    if info.size > MAX_SOURCE_BYTES:
        return Member(number, info.name, skipped="an image over the limit of 1 GiB")
    return Member(number, info.name, head + content.read())


class _MeasuredStream:
    """A stream that knows its length so far, and where its last byte that is not zero ends."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.length = self.last_data = 0

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        if filled := len(data.rstrip(b"\0")):
            self.last_data = self.length + filled
        self.length += len(data)
        return data
