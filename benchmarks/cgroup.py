"""A limit on the memory of this process and its children, which bounds their page cache too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MEMBERSHIP, MEMORY_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup/memory")


@contextmanager
def memory_limit(size: int) -> Iterator[None]:
    """Move this process into a new control group of `size` bytes, and remove the group at the end.

    The group is made inside the process's present one, whose limits still hold. Only cgroup v1
    allows that. Raises OSError if the group cannot be made.
    """
    parent = _present_group()
    group = parent / f"streampca-bench-{os.getpid()}"
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(size))
        (group / "cgroup.procs").write_text(str(os.getpid()))
        try:
            yield
        finally:
            (parent / "cgroup.procs").write_text(str(os.getpid()))
    finally:
        group.rmdir()


def _present_group() -> Path:
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "memory":
            return MEMORY_GROUPS / group.lstrip("/")
    raise OSError("this system has no memory controller of cgroup v1")
