"""Spell a URL without its secrets."""

import functools
import hashlib
import re
from urllib.parse import unquote

from dataurl_cache.cache.keys import digest_of

_URL = re.compile(
    r"([a-z][a-z0-9+.-]*)://"
    r"(?:([^/?#]*|[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*)@)?"  # a password may have a bare slash in it
    r"([^?]*)(?:\?(.*))?",
    re.IGNORECASE | re.DOTALL,
)
_V4 = "{0}-algorithm {0}-credential {0}-date {0}-expires {0}-signedheaders {0}-signature".format
_AZURE = "st se sp si sip spr ses sdd skoid sktid skt ske sks skv saoid suoid scid"
# Each provider's signature: the parameters that it always has, and those that it may have. They
# change with every signing, while the object stays the same.
_SIGNATURES = [
    (set(always.split()), set(perhaps.split()))
    for always, perhaps in (
        (_V4("x-amz"), "x-amz-security-token x-amz-content-sha256"),
        (_V4("x-goog"), ""),
        ("awsaccesskeyid expires signature", "x-amz-security-token"),
        ("googleaccessid expires signature", ""),
        ("key-pair-id expires signature", ""),  # CloudFront's two forms
        ("key-pair-id policy signature", ""),
        ("sv sr sig", _AZURE),
        ("sv ss srt sig", _AZURE),
    )
]
_HIDDEN = "?..."
_PATH_PARAMETER = re.compile(r";[\w.-]+=")  # such as Java's `;jsessionid=`
# In a text that is no tidy URL: a login, with or without a scheme, and all from a parameter on.
_LOGIN = re.compile(r"(:[/\\]+)(?:[^/?#]*|[^/?#:]*:[^@]*)@|(?<![^\s/:@])[^\s/:@]+:[^\s/@]+@")
_PARAMETERS = re.compile(r"[?#;][\w.%-]+=.*", re.DOTALL)
_QUERY = re.compile(r"[?#].*", re.DOTALL)


def scheme_of(text: str) -> str | None:
    """A URL's scheme in lower case. None for a path or a `file://` URL."""
    url = _URL.match(text) if "://" in text[:40] else None
    return url[1].lower() if url and url[1].lower() != "file" else None


def without_secrets(url: str) -> str:
    """A name that is safe to log and to store, and the same only for the same object.

    The login and the parameters can choose the object, so a hash stands in for them. A provider's
    signature and the fragment cannot, and are dropped.
    """
    parts = _URL.match(url)
    assert parts, "only a URL has secrets"
    scheme = parts[1].lower()
    login = parts[2]
    rest = parts[3]
    query = parts[4]
    in_path = []
    if scheme not in ("s3", "gs"):  # an object's key may hold `#` and `;`
        if "#" in url[parts.start(3) :]:
            return without_secrets(url[: url.index("#", parts.start(3))])
        if found := _PATH_PARAMETER.search(rest):
            rest, in_path = rest[: found.start()], [rest[found.start() :]]
    if login is None and query is None and not in_path:
        return f"{scheme}://{rest}"
    user, _, password = (login or "").partition(":")
    chooses = "&".join([user + _slow_hash(password), *in_path, *_unsigned(query or "")])
    return f"{scheme}://{rest}{_HIDDEN}{digest_of(chooses.encode(errors='replace'))[:24]}"


def redacted(text: str) -> str:
    """Any text, without what would be secret if it were a URL, however untidy."""
    if "@" in text:
        text = _LOGIN.sub(r"\1...@", text)
    scheme, mark, rest = text.partition(":/")
    return _PARAMETERS.sub(_HIDDEN, scheme + mark + _QUERY.sub(_HIDDEN, rest))


def is_whole(name: str) -> bool:
    """Whether `without_secrets` took nothing away, so that the name still leads to its object."""
    return _HIDDEN not in name


def _unsigned(query: str) -> list[str]:
    """A query's parameters, less those that together are a provider's whole signature."""
    parameters = [(unquote(each.partition("=")[0]).lower(), each) for each in query.split("&")]
    keys = {key for key, _ in parameters}
    signature = next((always | perhaps for always, perhaps in _SIGNATURES if always <= keys), ())
    return [each for key, each in parameters if key not in signature]


@functools.lru_cache(256)
def _slow_hash(password: str) -> str:
    """A hash that is slow on purpose, since a short password can be guessed from a quick one."""
    secret = password.encode(errors="replace")
    return password and ":" + hashlib.pbkdf2_hmac("sha256", secret, b"dataurl", 100_000).hex()
