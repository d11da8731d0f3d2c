"""The time that `--dry-run` would have predicted for the jobs that a contender runs."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from io import StringIO
from typing import Any
from unittest.mock import patch


@contextmanager
def estimating() -> Iterator[Callable[[], float]]:
    """Record each job as it starts, and yield a function that sums the jobs' estimated seconds.

    Call that function after the timing has ended, since estimating takes time too.
    """
    from streampca._fit import Fitting
    from streampca._model import Application

    previews: list[Callable[[], Any]] = []
    fit, write = Fitting.run, Application.write

    def noted_fit(job: Fitting) -> Any:
        previews.append(job.preview)
        return fit(job)

    def noted_write(job: Application, target: Any, resources: Any) -> Any:
        if job.into(target) is job:  # otherwise `write` calls itself, and that call is recorded
            previews.append(lambda: job.preview(replace(target, overwrite=True), resources))
        return write(job, target, resources)

    with patch.object(Fitting, "run", noted_fit), patch.object(Application, "write", noted_write):
        yield lambda: sum(preview().price.seconds for preview in previews)


def dry_run_seconds(arguments: Sequence[object]) -> float:
    """Return the seconds that a command prints as its estimate under `--dry-run`."""
    from streampca._cli import main

    with redirect_stdout(StringIO()) as shown:
        main([*map(str, arguments), "--dry-run", "--json"])
    return json.loads(shown.getvalue())["seconds"]
