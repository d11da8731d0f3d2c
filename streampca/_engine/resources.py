"""The memory and cores that a job may use, from the user's options and the process's limits."""

import os
import re
import resource
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from numbers import Integral, Real
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from .._errors import InputError
from .plan import Capacity

_DEFAULT_SHARE = 0.5
# Address space that is mapped and hardly used: by the libraries, and for each core by the stacks,
# heaps and BLAS buffers of its threads.
_MAPPED, _MAPPED_PER_CORE = 400 * 10**6, 200 * 10**6
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Resources:
    """The options of every call that reads data."""

    memory: str | float | None = None
    workers: int | None = None
    client: Any = None
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool = False
    planned: Capacity | None = None
    """The capacity to plan with, when a preview is for a cluster that has not started."""

    def __post_init__(self) -> None:
        if self.memory is not None:
            parse_size(self.memory)
        if self.workers is not None and not (
            isinstance(self.workers, Integral) and self.workers >= 1
        ):
            raise InputError(f"`workers=` must be a count of 1 or more, not {self.workers!r}.")
        folder = self.checkpoint
        if not isinstance(folder, str | os.PathLike | None) or "://" in str(folder):
            raise InputError(f"`checkpoint=` must be a local folder's path, not {folder!r}.")

    @property
    def budget(self) -> int:
        if self.memory is None:
            return int(_DEFAULT_SHARE * min([usable_memory(_slurm_tasks()), *_address_space()]))
        return parse_size(self.memory)

    @property
    def threads(self) -> int:
        """Return how many threads this process may use.

        With a client, `workers` counts the cluster's threads, and so is ignored here.
        """
        return int(self.workers if self.workers and self.client is None else usable_cores())


def parse_size(size: str | float) -> int:
    """Return the bytes in a size given as a number, or as text such as "512MB", "2 GiB" or "4g"."""
    match = re.fullmatch(
        r"(\d*\.?\d+(?:e\+?\d{1,2})?) ?(?:([kmgtp])(i?))?b?", str(size).strip().lower()
    )
    if not match or not isinstance(size, str | Real) or float(match[1]) == 0:
        raise InputError(f'`memory=` must be a size such as "512MB" or "2GiB", not {size!r}.')
    power = "kmgtp".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def usable_memory(tasks: int = 1) -> int:
    """Return the least of the machine's memory and the limits set by a container or by Slurm.

    `tasks` counts the processes that share the memory equally. Free memory is ignored: it varies,
    and the plan and the last bits would vary with it.
    """
    limits = [_system().memory // tasks]
    if per_node := _slurm("SLURM_MEM_PER_NODE"):
        limits.append(per_node * 2**20 // tasks)
    if per_cpu := _slurm("SLURM_MEM_PER_CPU"):
        limits.append(per_cpu * 2**20 * (_slurm("SLURM_CPUS_PER_TASK") or usable_cores()))
    return min(limits)


def usable_cores() -> int:
    bound = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    cores = min(len(bound) or _system().cores, _system().cores)
    given = _slurm("SLURM_CPUS_PER_TASK") or ceil(_slurm("SLURM_CPUS_ON_NODE") / _slurm_tasks())
    return min(cores, given or cores)


def _address_space() -> list[int]:
    """Return the bytes that `ulimit -v` and `ulimit -d` leave for arrays, for each that is set."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return [
        max(limit - _MAPPED - _MAPPED_PER_CORE * usable_cores(), limit // 4)
        for limit in limits
        if limit != resource.RLIM_INFINITY
    ]


def _slurm(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdigit() else 0


def _slurm_tasks() -> int:
    """Return how many tasks `srun` started on this node.

    Slurm's "4(x2),3" means 4 on each of two nodes, and 3 on a third. A batch script counts as one
    process, however many tasks its job may start.
    """
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    nodes = 0
    for tasks, repeats in runs:
        nodes += int(repeats or 1)
        if _slurm("SLURM_NODEID") < nodes:
            return max(int(tasks), 1)
    return 1


class _System(NamedTuple):
    """The machine's memory and cores, within the limits of this process's control groups."""

    memory: int
    cores: int


def _system() -> _System:
    """Return the system's limits.

    Finding them takes longer than a small job, so they are cached for up to a minute.
    """
    return _read_system(_MEMBERSHIP, _CGROUPS, int(monotonic() // 60))


@lru_cache(maxsize=1)
def _read_system(membership: Path, root: Path, minute: int) -> _System:
    folders = []  # this process's control groups and their parents, in cgroup v1 or v2
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        inside = Path(group.lstrip("/"))
        folders += [root / controllers / folder for folder in (inside, *inside.parents)]
    memory, cores = (
        [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")],
        [os.cpu_count() or 1],
    )
    for folder in folders:
        sizes = _words(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
        memory += [int(size) for size in sizes if size.isdigit()]
        match _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                cores.append(ceil(int(quota) / int(period)))
    return _System(min(memory), min(cores))


def _words(folder: Path, *names: str) -> list[str]:
    files = [folder / name for name in names if os.access(folder / name, os.R_OK)]
    return [word for file in files for word in file.read_text().split()]
