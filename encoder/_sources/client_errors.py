"""Turn the many errors of aiohttp, botocore, s3fs and gcsfs into Python's usual few.

A failure that may pass becomes a `ConnectionError` or a `TimeoutError`, and is tried again. No
error repeats the URL, which may hold secrets.
"""

import copy
import errno
import re
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp

from dataurl_cache.cache import clock
from dataurl_cache.cache.interruptions import ignoring


class Throttled(ConnectionRefusedError):
    """The server asks for a pause: of `seconds`, if it has said how long."""

    seconds = 0.0


class Redirected(Exception):
    """To this scheme, which is not fetched. aiohttp would wrap an `OSError` in one of its own."""


def error_for(status: int, retry_after: str | None = None) -> OSError:
    if status in (429, 503):
        throttled = Throttled(errno.ECONNREFUSED, f"the server answered {status}")
        throttled.seconds = _seconds_in(retry_after or "")
        return throttled
    if status == 408 or status >= 500:
        return ConnectionResetError(errno.ECONNRESET, f"the server answered {status}")
    code = {404: errno.ENOENT, 410: errno.ENOENT, 401: errno.EACCES, 403: errno.EACCES}
    return OSError(code.get(status, errno.EIO), f"the server answered {status}")


def plain_error(error: Exception) -> OSError:
    if "requester pays" in str(error):
        advice = 'set FSSPEC_GS=\'{"requester_pays": true, "project": "YOURS"}\' to accept that'
        return PermissionError(errno.EACCES, f"the bucket is requester pays; {advice}")
    cause: Any = error.__cause__ or error
    kind = type(cause).__name__
    headers: dict[str, str] = {}
    status = None if isinstance(error, aiohttp.ClientError) else getattr(error, "code", None)
    reply = getattr(cause, "response", None)
    if isinstance(reply, dict):
        about = reply.get("ResponseMetadata", {})
        status = about.get("HTTPStatusCode")
        headers = about.get("HTTPHeaders", {})
    if isinstance(status, int) and status >= 300:
        return error_for(status, headers.get("retry-after"))
    if isinstance(error, Redirected | aiohttp.NonHttpUrlRedirectClientError):
        scheme = str(error).partition(":")[0]
        return PermissionError(errno.EACCES, f"it redirects to {scheme}://, which is not fetched")
    if isinstance(error, aiohttp.TooManyRedirects):
        return OSError(errno.ELOOP, "it redirects too many times")
    if isinstance(error, TimeoutError) or "Timeout" in kind:
        return TimeoutError(errno.ETIMEDOUT, "the server did not answer in time")
    if "Credentials" in kind or (type(error) is OSError and str(error).startswith("Forbidden")):
        return PermissionError(errno.EACCES, f"access was refused ({kind})")
    if isinstance(error, aiohttp.ClientError) or re.search("Connect|Stream|Incomplete", kind):
        may_pass = not isinstance(error, aiohttp.InvalidURL | aiohttp.ClientSSLError)
        code = errno.ECONNRESET if may_pass else errno.EIO
        return OSError(code, f"the request failed ({type(error).__name__})")
    if isinstance(error, FileNotFoundError) and not error.errno:
        return FileNotFoundError(errno.ENOENT, "there is no such object")
    if isinstance(error, OSError):
        return copy.copy(error)  # a copy, since its frames hold what was downloaded
    return OSError(errno.EIO, f"the request failed ({kind})")


def time_in(header: str) -> float:
    """HTTP's dates are in UTC, also in the old form that does not say so."""
    date = parsedate_to_datetime(header)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def _seconds_in(retry_after: str) -> float:
    """The header holds a number of seconds, or a date."""
    with ignoring(ValueError, OverflowError):
        if retry_after.strip().isdecimal():
            return float(retry_after)
        return time_in(retry_after) - clock.now()
    return 0
