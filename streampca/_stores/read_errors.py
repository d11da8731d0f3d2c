"""Turning errors of reading into messages that tell bad input from a temporary fault.

Damage can be found only where the format has a checksum. A .npy file has none, and nor has Zarr's
default codec, zstd, unless its writer asked for one. The index of an HDF5 file's chunks has one
only if the file was written with `libver="latest"`.
"""

import errno
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import InputError, StreamPCAError
from .._privacy import safe_cause

# s3fs raises EBUSY for the status 503, and EREMOTEIO for 500, which macOS has no name for.
_PASSING_CODES = {
    *(errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EBUSY),
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, getattr(errno, "EREMOTEIO", -1)),
}
# aiohttp and botocore have their own errors for a failed connection, which are matched by name.
_PASSING_CLASSES = {
    *("ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError"),
    *("HTTPClientError", "IncompleteReadError"),
}


@contextmanager
def faults(name: str) -> Iterator[None]:
    """Turn whatever a library raises while reading into an error that mentions `name`.

    Every kind of exception is caught, since codecs raise many kinds.
    """
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        raise_if_passing(name, error)
        reason, cause = _reason(error), safe_cause(error)
        if isinstance(error, FileNotFoundError):
            raise InputError(f"{name} does not exist. Check the path.") from None
        if isinstance(error, PermissionError):
            raise InputError(
                f"{name} may not be read: {reason}. Check your access, and that no program has "
                "locked it."
            ) from cause
        remote = "Check the URL and your credentials. " if "://" in name else ""
        raise InputError(
            f"{name} cannot be read: {reason}. {remote}If it is damaged or incomplete, copy or "
            "make it again."
        ) from cause


def raise_if_passing(name: str, error: BaseException) -> None:
    """Raise a `StreamPCAError` if the error is a temporary fault of disk, network or server.

    The causes of the error count too: fsspec reports a web server's 503 as a missing file.
    """
    cause: BaseException | None = error
    while cause:
        status = getattr(cause, "status", None) or getattr(cause, "code", None)
        if isinstance(response := getattr(cause, "response", None), dict):  # an error of botocore
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if (
            getattr(cause, "errno", None) in _PASSING_CODES
            or any(kind.__name__ in _PASSING_CLASSES for kind in type(cause).__mro__)
            or status in (408, 429, 500, 502, 503, 504)
        ):
            message = f"Reading {name} failed: {_reason(cause)}. Try again."
            raise StreamPCAError(message) from safe_cause(error)
        # zipfile raises BadZipFile for a read that failed, with the real error as its context.
        cause = cause.__context__ if isinstance(cause, zipfile.BadZipFile) else cause.__cause__


def _reason(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__


def truncated(name: str, size: int, needed: int) -> InputError:
    return InputError(
        f"{name} is truncated: the file has {size:,} bytes and needs {needed:,}. "
        "Copy or make it again."
    )


def changed(name: str) -> InputError:
    return InputError(f"{name} has changed since it was opened. Open it again.")
