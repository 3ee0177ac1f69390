"""Spell a URL without its secrets."""

import re
from urllib.parse import unquote

from dataurl_cache.cache.keys import digest_of

_URL = re.compile(
    r"([a-z][a-z0-9+.-]*)://"
    r"(?:([^/?#]*|[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*)@)?"  # a password may have a bare slash in it
    r"([^?]*)(?:\?(.*))?",
    re.IGNORECASE | re.DOTALL,
)
# The parameters with which S3, Google Cloud, CloudFront and Azure sign a URL. They change with
# every signing, while the object stays the same.
_SIGNATURE = re.compile(r"(x-amz-|x-goog-)?signature|sig")
_SIGNING = re.compile(
    r"x-amz-.*|x-goog-.*|signature|expires|awsaccesskeyid|googleaccessid|key-pair-id|policy"
    r"|sig|s[etpvrsi]|spr|sip|srt|sk(oid|tid|t|e|s|v)"
)
_HIDDEN = "?..."


def scheme_of(text: str) -> str | None:
    """A URL's scheme in lower case. None for a path or a `file://` URL."""
    url = _URL.match(text) if "://" in text[:40] else None
    return url[1].lower() if url and url[1].lower() != "file" else None


def without_secrets(url: str) -> str:
    """A name that is safe to log and to store, and the same only for the same object.

    The user's name and the query can choose the object, so a hash stands in for them. The password,
    the signature and the fragment cannot, and are dropped.
    """
    parts = _URL.match(url)
    assert parts, "only a URL has secrets"
    scheme, login, rest, query = parts[1].lower(), parts[2], parts[3], parts[4]
    if "#" in url[parts.start(3) :] and scheme not in ("s3", "gs"):  # whose keys may have one
        return without_secrets(url[: url.index("#", parts.start(3))])
    if login is None and query is None:
        return f"{scheme}://{rest}"
    parameters = (query or "").split("&")
    if is_signed(url):
        parameters = [each for each in parameters if not _SIGNING.fullmatch(_key(each))]
    chooses = "&".join([(login or "").partition(":")[0], *parameters])
    return f"{scheme}://{rest}{_HIDDEN}{digest_of(chooses.encode(errors='replace'))[:24]}"


def is_whole(name: str) -> bool:
    """Whether `without_secrets` took nothing away, so that the name still leads to its object."""
    return _HIDDEN not in name


def is_signed(url: str) -> bool:
    return any(_SIGNATURE.fullmatch(_key(each)) for each in url.partition("?")[2].split("&"))


def _key(parameter: str) -> str:
    return unquote(parameter.partition("=")[0]).lower()
