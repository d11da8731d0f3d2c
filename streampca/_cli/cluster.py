"""The cluster that --scheduler or a job's [cluster] table asks for."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any

from .._engine.connect import KINDS, cluster_class, connect, launch
from .._engine.resources import usable_memory
from .._errors import InputError
from .jobs.toml import suggestion
from .values import MOST_WORKERS

_PROCESS = 100_000_000  # bytes that a worker takes before it has any work
_OWN_KEYS = ("scheduler", "kind", "workers")
_MOST_CORES = 4096  # of one batch job


def joined(scheduler: str, workers: int | None, memory: str | None) -> AbstractContextManager[Any]:
    if scheduler == "local" and workers and workers * _PROCESS > usable_memory():
        raise InputError(
            f"This machine has too little memory for {workers:,} processes. Give `workers=` fewer."
        )
    return connect(scheduler, workers, memory)


@dataclass(frozen=True)
class Cluster:
    """Either a scheduler to join, or the kind of batch system in which to start workers."""

    scheduler: str | None
    kind: str | None
    workers: int | None
    settings: dict[str, Any]  # for dask-jobqueue

    @staticmethod
    def of(table: dict[str, Any], place: str) -> "Cluster":
        settings = {key.replace("-", "_"): value for key, value in table.items()}
        scheduler, kind, workers = (settings.pop(key, None) for key in _OWN_KEYS)
        if kind is not None and not (isinstance(kind, str) and kind in KINDS):
            advice = 'Use scheduler = "local".' if kind == "local" else suggestion(str(kind), KINDS)
            raise InputError(f"{place} has the unknown kind {kind!r}. {advice}")
        known = {*_OWN_KEYS, *(_settings_of(kind) if kind else ())}
        for key in sorted(settings.keys() - known):
            raise InputError(f'{place} has the unknown key "{key}". {suggestion(key, known)}')
        if (scheduler is None) == (kind is None) or not isinstance(kind or scheduler, str):
            raise InputError(
                f'{place} needs either scheduler ("local", an address or a scheduler file) '
                f"or kind ({', '.join(KINDS)})."
            )
        if workers is not None and scheduler not in (None, "local"):
            raise InputError(f"{place} joins a cluster as it is, so it takes no workers.")
        if kind or workers is not None:
            _check_count(place, "workers", workers, MOST_WORKERS)
        for key in sorted(settings.keys() & {"cores", "processes"}):
            _check_count(place, key, settings[key], _MOST_CORES)
        return Cluster(scheduler, kind, workers, settings)

    def open(self, workers: int | None, memory: str | None) -> AbstractContextManager[Any]:
        """`workers` and `memory` are the job's own, by which a local cluster is sized."""
        if self.kind and self.workers:
            return launch(self.kind, self.workers, self.settings)
        return joined(str(self.scheduler), self.workers or workers, memory)


def _check_count(place: str, key: str, value: Any, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        given = "" if value is None else f", not {value!r}"
        raise InputError(f"{place} needs {key} from 1 to {most:,}{given}.")


def _settings_of(kind: str) -> set[str]:
    """The keywords of dask-jobqueue's cluster and job, less those that `launch` must control."""
    cluster = cluster_class(kind)
    return {
        name
        for owner in (cluster, *cluster.job_cls.__mro__[:-1])
        for name, parameter in signature(owner).parameters.items()
        if parameter.default is not Parameter.empty
    } - {"n_workers", "asynchronous", "loop", "job_cls", "scheduler_cls"}
