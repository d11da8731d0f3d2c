"""The memory and cores that a job may use, from the user's options and the process's limits."""

import os
import re
from dataclasses import dataclass
from math import ceil
from numbers import Integral, Real
from typing import Any

from .. import _system
from .._errors import InputError
from .._system.limits import limits
from .plan import Capacity

_DEFAULT_SHARE = 0.5
# Address space that is mapped and hardly used: by the libraries, and for each core by the stacks,
# heaps and BLAS buffers of its threads.
_MAPPED, _MAPPED_PER_CORE = 400 * 10**6, 200 * 10**6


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
    sizes = [limits().memory // tasks]
    if per_node := _slurm("SLURM_MEM_PER_NODE"):
        sizes.append(per_node * 2**20 // tasks)
    if per_cpu := _slurm("SLURM_MEM_PER_CPU"):
        sizes.append(per_cpu * 2**20 * (_slurm("SLURM_CPUS_PER_TASK") or usable_cores()))
    return min(sizes)


def usable_cores() -> int:
    cores = min(_system.bound_cores() or limits().cores, limits().cores)
    given = _slurm("SLURM_CPUS_PER_TASK") or ceil(_slurm("SLURM_CPUS_ON_NODE") / _slurm_tasks())
    return min(cores, given or cores)


def _address_space() -> list[int]:
    """Return the bytes that `ulimit -v` and `ulimit -d` leave for arrays, for each that is set."""
    return [
        max(limit - _MAPPED - _MAPPED_PER_CORE * usable_cores(), limit // 4)
        for limit in _system.address_limits()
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
