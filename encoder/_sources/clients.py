"""Ask each kind of remote store for an object, on fsspec's event loop.

Each client is made for its one scheme, and fsspec is never left to interpret a URL. So nothing in a
dataset, such as a `::` chain, can lead to another scheme. We import s3fs and gcsfs before
fsspec does, because `run` lends packages to us, and not to a trainer's own fsspec.
"""

import asyncio
import copy
import errno
import gzip
import io
import os
import random
import re
import string
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from time import sleep
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

import aiohttp
import fsspec
import fsspec.asyn
import fsspec.config
from yarl import URL

from dataurl_cache._sources.base import check_size
from dataurl_cache._sources.client_errors import (
    Redirected,
    Throttled,
    error_for,
    plain_error,
    time_in,
)
from dataurl_cache._sources.urls import without_secrets
from dataurl_cache.cache import clock
from dataurl_cache.cache.interruptions import ignoring

T = TypeVar("T")
Download = tuple[bytes, str | None]
"""An object's bytes, and the validator of those very bytes."""

SILENCE = 15.0  # seconds without a byte, after which a request is given up
_LONGEST_REQUEST = 600
_PAUSES: tuple[float, ...] = (0.2, 1.0)
LONGEST_THROTTLE = 30.0  # seconds of pauses in all, for a server that asks us to slow down
_CONTENT_HASH = re.compile(r'"?[0-9a-f]{32,}(-\d+)?"?', re.IGNORECASE)

_chance = random.SystemRandom()  # the global generator is the trainer's
_clients: dict[object, "Client"] = {}
_making: dict[int, threading.Lock] = {}  # by process, since a forked child needs one of its own


class Client(Protocol):
    """The connection to one kind of remote store."""

    pauses: tuple[float, ...]
    """The seconds to wait before each further try."""

    async def validator(self, url: str) -> str | None: ...

    async def download(self, url: str) -> Download: ...

    async def is_deleted(self, url: str) -> bool: ...


def client_for(scheme: str, allowed: tuple[str, ...]) -> Client:
    """Each process keeps one client for a set of credentials, and so reuses its connections."""
    credentials = [item for item in os.environ.items() if item[0].startswith(("AWS_", "GOOGLE_"))]
    key = scheme, allowed, os.getpid(), repr((credentials, fsspec.config.conf))
    with _making.setdefault(os.getpid(), threading.Lock()):
        if key not in _clients:
            _clients[key] = _KINDS[scheme](allowed)
        return _clients[key]


def ask(client: Client, request: Callable[[Client], Awaitable[T]]) -> T:
    """Make a request, and again after a pause if it fails for a cause that may pass.

    The libraries' own retries neither cover a download that is cut off, nor bound the total wait.
    """
    pauses = iter(client.pauses)
    paused = 0.0
    backoff = 0.2
    while isinstance(result := _outcome_of(request(client)), OSError):
        if isinstance(result, Throttled) and client.pauses:
            pause: float | None = max(result.seconds, backoff * (1 + _chance.random() / 2))
            backoff = min(2 * backoff, 4)
        else:
            pause = (
                next(pauses, None) if isinstance(result, ConnectionError | TimeoutError) else None
            )
        if pause is None or (paused := paused + pause) > LONGEST_THROTTLE:
            raise copy.copy(result)
        sleep(pause)
    return result


def _outcome_of(request: Awaitable[T]) -> T | OSError:
    async def limited() -> T | OSError:
        try:
            return await asyncio.wait_for(request, _LONGEST_REQUEST)
        except Exception as error:
            return plain_error(error)

    return asyncio.run_coroutine_threadsafe(limited(), fsspec.asyn.get_loop()).result()


class _Web:
    pauses = _PAUSES

    def __init__(self, allowed: tuple[str, ...]) -> None:
        self._allowed = allowed
        self._files = _filesystem(
            "https", client_kwargs={"trust_env": True, "requote_redirect_url": False}
        )

    async def validator(self, url: str) -> str | None:
        # A signature covers the method, so a URL with a query is asked for its first byte.
        method, headers = ("GET", {"Range": "bytes=0-0"}) if "?" in url else ("HEAD", {})
        async with self._request(method, url, headers) as response:
            if response.status in (429, 503) and "Retry-After" in response.headers:
                raise error_for(response.status, response.headers["Retry-After"])
            return _trusted_etag(response) if response.ok else None  # the source is then read

    async def download(self, url: str) -> Download:
        async with self._request("GET", url, {}) as response:
            if response.status not in (200, 203):
                raise error_for(response.status, response.headers.get("Retry-After"))
            data = await _read_all(response.content.readany, response.content_length)
            return data, _trusted_etag(response)

    async def is_deleted(self, url: str) -> bool:
        async with self._request("GET", url, {"Range": "bytes=0-0"}) as response:
            return response.status in (404, 410)

    @asynccontextmanager
    async def _request(self, method: str, url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
        async def only_listed_schemes(request: Any, send: Any) -> Any:
            if request.url.scheme not in self._allowed:
                raise Redirected(request.url.scheme)
            # A redirect may hold spaces. The rest stays as it is, since a signature needs it exact.
            request.url = URL(
                quote(str(request.url), string.punctuation, errors="surrogateescape"), encoded=True
            )
            return await send(request)

        session = await self._files.set_session()
        async with session.request(
            method,
            URL(url, encoded=url.isascii() and " " not in url),  # a signature needs it exact
            headers={"Accept-Encoding": "identity", **headers},
            timeout=_timeout(),
            middlewares=[only_listed_schemes],
        ) as response:
            yield response


class _S3:
    pauses = _PAUSES

    def __init__(self, allowed: tuple[str, ...]) -> None:
        once = {"retries": {"total_max_attempts": 1}, "read_timeout": SILENCE}  # `ask` retries
        unlimited = {"max_pool_connections": 0}  # so that `workers` alone sets their number
        import s3fs  # noqa: F401

        self._files = _filesystem("s3", config_kwargs=once | unlimited)

    async def validator(self, url: str) -> str | None:
        try:
            return self._validator_in(await self._call("head_object", url))
        except Exception as error:
            if isinstance(plain_error(error), ConnectionResetError):  # the source is then read
                return None
            raise

    async def download(self, url: str) -> Download:
        reply = await self._call("get_object", url)
        try:
            data = await _read_all(lambda: reply["Body"].read(1 << 20), reply.get("ContentLength"))
        finally:
            reply["Body"].close()
        if "gzip" in reply.get("ContentEncoding", "").lower() and data.startswith(b"\x1f\x8b"):
            data = await asyncio.to_thread(_unzipped, data)
        return data, self._validator_in(reply)

    async def is_deleted(self, url: str) -> bool:
        """An object counts as deleted only if its bucket exists. A wrong endpoint has neither."""
        try:
            await self._call("head_object", url)
            return False
        except Exception as error:
            if not isinstance(plain_error(error), FileNotFoundError):
                raise
        bucket, _ = _bucket_and_key(url)
        await (await self._client(bucket)).head_bucket(Bucket=bucket)
        return True

    async def _call(self, method: str, url: str) -> Any:
        url, has_version, version = url.partition("?versionId=")
        bucket, key = _bucket_and_key(url)
        options = self._files.req_kw | ({"VersionId": version} if has_version else {})
        call = getattr(await self._client(bucket), method)
        return await call(Bucket=bucket, Key=key, **options)

    async def _client(self, bucket: str) -> Any:
        await self._files.set_session()
        return await self._files.get_s3(bucket)

    @staticmethod
    def _validator_in(reply: dict[str, Any]) -> str | None:
        return reply.get("ETag") and f"{reply['ETag']} {reply.get('ContentLength')}"


class _Google:
    pauses: tuple[float, ...] = ()  # gcsfs tries again by itself

    def __init__(self, allowed: tuple[str, ...]) -> None:
        import gcsfs  # noqa: F401

        self._files = _filesystem("gs", requests_timeout=_timeout())

    async def validator(self, url: str) -> str | None:
        return (await self._about(url))[0]

    async def download(self, url: str) -> Download:
        """A generation never changes, so neither do its bytes nor the size that was checked."""
        generation, size = await self._about(url)
        check_size(size)
        _, data = await self._call(url, alt="media", generation=generation)
        return data, generation

    async def is_deleted(self, url: str) -> bool:
        with ignoring(FileNotFoundError):
            await self._about(url)
            return False
        await asyncio.to_thread(self._files.call, "GET", "b/{}/o", url.split("/")[2], maxResults=1)
        return True

    async def _about(self, url: str) -> tuple[str, int]:
        about = await self._call(url, json_out=True)
        return str(about["generation"]), int(about["size"])

    async def _call(self, url: str, **options: Any) -> Any:
        place = _bucket_and_key(url)
        return await asyncio.to_thread(self._files.call, "GET", "b/{}/o/{}", *place, **options)


_KINDS: dict[str, Callable[[tuple[str, ...]], Client]] = {
    "http": _Web,
    "https": _Web,
    "s3": _S3,
    "gs": _Google,
}


def _timeout() -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE)


def _bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket) or not key:
        raise FileNotFoundError(errno.ENOENT, "expected a bucket, a slash and a key")
    return bucket, key


def _filesystem(scheme: str, **options: Any) -> Any:
    """What the user has set in fsspec's own configuration wins over `options`."""
    for name, theirs in fsspec.config.conf.get(scheme, {}).items():
        options[name] = options.get(name, {}) | theirs if isinstance(theirs, dict) else theirs
    return fsspec.filesystem(scheme, skip_instance_cache=True, **options)


async def _read_all(read: Callable[[], Awaitable[bytes]], promised: int | None) -> bytes:
    check_size(promised or 0)
    pieces = []
    size = 0
    while piece := await read():
        size += len(piece)
        check_size(size)
        pieces.append(piece)
    return b"".join(pieces)


def _unzipped(data: bytes) -> bytes:
    pieces = []
    size = 0
    with gzip.open(io.BytesIO(data)) as file:
        while piece := file.read(1 << 20):
            size += len(piece)
            check_size(size)
            pieces.append(piece)
    return b"".join(pieces)


def _trusted_etag(response: Any) -> str | None:
    """The ETag, if it is sure to change whenever the bytes do.

    A weak ETag makes no such promise. Nor does one that the server makes from a file's mtime, while
    the file is so new that it could be rewritten within the same second.
    """
    etag = response.headers.get("ETag")
    if not etag or etag.upper().startswith("W/"):
        return None
    if not _CONTENT_HASH.fullmatch(etag):
        with ignoring(KeyError, ValueError):
            modified = time_in(response.headers["Last-Modified"])
            if clock.now() - modified < 3:
                return None
    return f"{without_secrets(str(response.url))} {etag}"  # an ETag holds only for its own URL
