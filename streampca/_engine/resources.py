"""What a job may use: as the user said it, and as this process really has it."""

import os
import re
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from .._errors import InputError

_DEFAULT_SHARE = 0.5


@dataclass(frozen=True)
class Resources:
    """The options of every call that reads data."""

    memory: str | float | None = None
    workers: int | None = None
    client: Any = None
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.memory is not None:
            parse_size(self.memory)
        if self.workers is not None and not (
            isinstance(self.workers, Integral) and self.workers >= 1
        ):
            raise InputError(f"`workers=` must be a count of 1 or more, not {self.workers!r}.")
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise InputError(f"`checkpoint=` must be a folder's path, not {self.checkpoint!r}.")

    @property
    def budget(self) -> int:
        if self.memory is None:
            return int(_DEFAULT_SHARE * usable_memory())
        return parse_size(self.memory)

    @property
    def threads(self) -> int:
        """Of this process. With a client, `workers` counts the cluster's threads."""
        return int(self.workers if self.workers and self.client is None else usable_cores())


def parse_size(size: str | float) -> int:
    """Bytes from a number, or from text such as "512MB", "2 GiB" or "4g"."""
    match = re.fullmatch(
        r"(\d*\.?\d+(?:e\+?\d{1,2})?) ?(?:([kmgtp])(i?))?b?", str(size).strip().lower()
    )
    if not match or not isinstance(size, str | Real) or float(match[1]) == 0:
        raise InputError(f'`memory=` must be a size such as "512MB" or "2GiB", not {size!r}.')
    power = "kmgtp".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def usable_memory() -> int:
    """The least of the machine's memory and the limits set by a container or by Slurm.

    Free memory is not asked: it varies, and with it would vary the plan and the last bits.
    """
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for words in _cgroup_settings("memory.max") + _cgroup_settings("memory.limit_in_bytes"):
        limits += [int(word) for word in words if word.isdigit()]
    per_cpu = _slurm("SLURM_MEM_PER_CPU") * (_slurm("SLURM_CPUS_PER_TASK") or usable_cores())
    limits += [size * 2**20 for size in (_slurm("SLURM_MEM_PER_NODE"), per_cpu) if size]
    return min(limits)


def usable_cores() -> int:
    bound = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    limits = [len(bound) or os.cpu_count() or 1]
    quotas = _cgroup_settings("cpu.max") + [
        quota + period
        for quota, period in zip(
            _cgroup_settings("cpu.cfs_quota_us"),
            _cgroup_settings("cpu.cfs_period_us"),
            strict=False,
        )
    ]
    limits += [-(-int(quota) // int(period)) for quota, period in quotas if quota.isdigit()]
    return min(*limits, _slurm("SLURM_CPUS_PER_TASK") or _slurm("SLURM_CPUS_ON_NODE") or limits[0])


def _slurm(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdigit() else 0


_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _cgroup_settings(name: str) -> list[list[str]]:
    """A setting's words in this process's control group and each above it, in cgroup v1 or v2."""
    found = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        inside = Path(group.lstrip("/"))
        for folder in (inside, *inside.parents):
            setting = _CGROUPS / controllers / folder / name
            if os.access(setting, os.R_OK):
                found.append(setting.read_text().split())
    return found
