"""Finds the memory and cores of the machine, and of the container that a process runs in."""

import os
from functools import lru_cache
from math import ceil
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Limits(NamedTuple):
    """The machine's memory and cores, within the limits of this process's control groups."""

    memory: int
    cores: int


def limits() -> Limits:
    """Return the memory and cores that this process may use.

    Finding them takes longer than a small job, so they are cached for up to a minute.
    """
    return _read_limits(_MEMBERSHIP, _CGROUPS, int(monotonic() // 60))


@lru_cache(maxsize=1)
def _read_limits(membership: Path, root: Path, minute: int) -> Limits:
    folders = []  # this process's control groups and their parents, in cgroup v1 or v2
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        inside = Path(group.lstrip("/"))
        folders += [root / controllers / folder for folder in (inside, *inside.parents)]
    memory, cores = [psutil.virtual_memory().total], [os.cpu_count() or 1]
    for folder in folders:
        sizes = _words(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
        memory += [int(size) for size in sizes if size.isdigit()]
        match _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                cores.append(ceil(int(quota) / int(period)))
    return Limits(min(memory), min(cores))


def _words(folder: Path, *names: str) -> list[str]:
    files = [folder / name for name in names if os.access(folder / name, os.R_OK)]
    return [word for file in files for word in file.read_text().split()]
