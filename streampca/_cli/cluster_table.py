"""The [cluster] table of a job file."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from inspect import Parameter, signature
from typing import Any

from .._engine.dask.connect import KINDS, cluster_class, connect, launch
from .._errors import InputError
from .job_values import suggestion
from .values import MOST_WORKERS

_OWN_KEYS = ("scheduler", "kind", "workers")
_MOST_CORES = 4096  # the most cores of one batch job


@dataclass(frozen=True)
class ClusterTable:
    """Either a scheduler to join, or a batch system to start workers in."""

    scheduler: str | None
    kind: str | None
    workers: int | None
    settings: dict[str, Any]  # for dask-jobqueue

    @staticmethod
    def of(table: dict[str, Any], place: str) -> "ClusterTable":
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
        return ClusterTable(scheduler, kind, workers, settings)

    def open(self, workers: int | None, memory: str | None) -> AbstractContextManager[Any]:
        """Start or join the cluster, and return a context that gives its client.

        `workers` and `memory` are the job's own, and set the size of a local cluster.
        """
        if self.kind and self.workers:
            return launch(self.kind, self.workers, self.settings)
        return connect(str(self.scheduler), self.workers or workers, memory)


def _check_count(place: str, key: str, value: Any, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        given = "" if value is None else f", not {value!r}"
        raise InputError(f"{place} needs {key} from 1 to {most:,}{given}.")


def _settings_of(kind: str) -> set[str]:
    """Return the keywords that dask-jobqueue takes, except those that `launch` must control."""
    cluster = cluster_class(kind)
    return {
        name
        for owner in (cluster, *cluster.job_cls.__mro__[:-1])
        for name, parameter in signature(owner).parameters.items()
        if parameter.default is not Parameter.empty
    } - {"n_workers", "asynchronous", "loop", "job_cls", "scheduler_cls"}
