"""An object in a store or on a web server, as a source. fsspec is imported at first use."""

import errno
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from dataurl_cache._sources.base import Snapshot, Source
from dataurl_cache._sources.urls import is_whole, scheme_of, without_secrets
from dataurl_cache.cache.keys import digest_of

if TYPE_CHECKING:
    from dataurl_cache._sources.clients import Client

T = TypeVar("T")

SCHEMES = ("s3", "gs", "http", "https")


class RemoteSource(Source):
    """Its stamp comes from its validator: the ETag or generation that its server reports."""

    def __init__(self, url: str, schemes: tuple[str, ...], *, trust_stamp: bool = True) -> None:
        self.name = without_secrets(url)
        self._url = url
        self._schemes = schemes
        self.has_stamp = trust_stamp

    @property
    def origin(self) -> str:
        """Two links to one object share a record, but only one of them may still be valid."""
        return digest_of(self._url.encode(errors="surrogatepass"))

    def stamp(self) -> str | None:
        if not self.has_stamp:
            return None
        return _as_stamp(self._ask(lambda client: client.validator(self._url)))

    def read(self, *, settle: bool = False) -> Snapshot:
        data, validator = self._ask(lambda client: client.download(self._url))
        return Snapshot(data, digest_of(data), _as_stamp(validator))

    def is_deleted(self) -> bool:
        try:
            return is_whole(self._url) and self._ask(lambda client: client.is_deleted(self._url))
        except OSError:
            return False

    def _ask(self, request: "Callable[[Client], Awaitable[T]]") -> T:
        try:
            from dataurl_cache._sources import clients

            client = clients.client_for(str(scheme_of(self._url)), self._schemes)
        except ImportError as error:
            raise OSError(
                errno.EPROTONOSUPPORT,
                f"fetching it needs the extra dataurl-cache[remote] ({error})",
            ) from None
        return clients.ask(client, request)


def _as_stamp(validator: str | None) -> str | None:
    return validator and digest_of(validator.encode(errors="replace"))
