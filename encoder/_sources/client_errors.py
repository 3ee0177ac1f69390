"""Turn the many errors of aiohttp, botocore, s3fs and gcsfs into Python's usual few.

A failure that may pass becomes a `ConnectionError` or a `TimeoutError`, and is tried again. No
error repeats the URL, which may hold secrets.
"""

import errno
import re
from typing import Any

import aiohttp


def error_for(status: int) -> OSError:
    if status in (408, 429) or status >= 500:
        return ConnectionResetError(errno.ECONNRESET, f"the server answered {status}")
    code = {404: errno.ENOENT, 410: errno.ENOENT, 401: errno.EACCES, 403: errno.EACCES}
    return OSError(code.get(status, errno.EIO), f"the server answered {status}")


def plain_error(error: Exception) -> OSError:
    cause: Any = error.__cause__ or error
    kind = type(cause).__name__
    status = None if isinstance(error, aiohttp.ClientError) else getattr(error, "code", None)
    if isinstance(reply := getattr(cause, "response", None), dict):
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if isinstance(status, int) and status >= 300:
        return error_for(status)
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
        return type(error)(*error.args)  # a copy, since its frames hold what was downloaded
    return OSError(errno.EIO, f"the request failed ({kind})")
