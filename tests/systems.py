"""Marks for the tests that need something which a system, or an emulator of it, lacks."""

import os
import signal
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil
import pytest

WINDOWS = sys.platform == "win32"
EMULATOR = os.environ.get("STREAMPCA_TEST_EMULATOR", "")  # `tests/foreign/run` names it

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
windows_only = pytest.mark.skipif(not WINDOWS, reason="needs Windows")


def not_on_windows(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


def need_dask():
    """Skip the running test where a Dask cluster would hang as it starts."""
    if EMULATOR:
        pytest.skip(f"a Dask cluster does not start under {EMULATOR}")


def need_arrow_zones():
    """Skip the running test under Wine, which lacks the library that gives Arrow its time zones."""
    if EMULATOR == "Wine":
        pytest.skip("Arrow knows no time zones under Wine")


def engine_for(path):
    """The engine with which xarray opens a file. On Windows it cannot guess that of a folder."""
    return "zarr" if str(path).endswith(".zarr") else "netcdf4"


def symlink(path, target):
    """Make a symbolic link, or skip the running test. Windows needs a privilege for that."""
    with suppress(OSError) if WINDOWS else nullcontext():
        Path(path).symlink_to(target)
    if not Path(path).is_symlink():
        pytest.skip("no symbolic link can be made here")


KILL = 9  # SIGKILL. On Windows it ends the process too, and becomes its exit code.


def send(process, number):
    """Signal a process. On Windows a process can send only itself a signal that it may handle."""
    if WINDOWS and number != KILL:
        signal.raise_signal(number)
    else:
        os.kill(process, number)


def status_of(process):
    """The exit status of a `multiprocessing` process, as a POSIX shell gives it."""
    code = process.exitcode
    return 128 + abs(code) if code < 0 or (WINDOWS and code == KILL) else code


def reading(path):
    """Hold a file as libhdf5 does in a process that reads it."""
    handle = path.open("rb")
    if not WINDOWS:
        import fcntl

        fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
    return handle


def open_files():
    """The number of descriptors that this process has open."""
    if not WINDOWS:
        return psutil.Process().num_fds()
    count = 0
    for descriptor in range(8192):  # the most that the C library allows
        with suppress(OSError):
            count += bool(os.fstat(descriptor))
    return count
