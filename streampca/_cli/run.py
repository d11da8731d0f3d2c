"""The command `streampca run`."""

import sys
from collections.abc import Collection, Mapping
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._version import __version__
from . import Session, options
from .job_log import logging_to_stderr, note, timed
from .results import Result, estimate_result, plan_result, plan_rows
from .values import Place

if TYPE_CHECKING:
    from .._engine.engine import Preview
    from .job_file import Job


@click.command("run")
@click.argument("path", metavar="JOB.toml", type=Place())
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the outputs that exist, even those of a finished job.",
)
@options.dry_run
@click.option(
    "--log/--no-log",
    default=None,
    help="Log the plan, the progress and each table's time and memory on stderr. By default only "
    "if that is not a terminal.",
)
@options.progress
@click.pass_context
def run(
    context: click.Context,
    path: str,
    overwrite: bool,
    dry_run: bool,
    log: bool | None,
    progress: bool | None,
) -> Result:
    """Run the commands of a job file.

    Each table is a command, such as [fit] or [project], and its keys are that command's options.
    Paths count from the file's own folder. The job is checked before any work. A [cluster] table
    can hold shell lines for the batch system, so read a job file from elsewhere as you would a
    script.

    \b
    Examples:
      streampca run job.toml --dry-run
      streampca run job.toml

    \b
    where job.toml is:
      data = "faces_*.h5"
      memory = "512MB"
      [fit]
      n_components = 100
      out = "model.h5"
      [project]
      out = "scores.h5"
    """
    session = context.ensure_object(Session)
    if log is None:
        log = not (dry_run or sys.stderr.isatty())
    if log:
        session.until_exit.enter_context(logging_to_stderr(path))

    from .job_file import Job
    from .job_values import read_toml
    from .journal import Journal
    from .preflight import preflight

    flags = {"overwrite": overwrite or None, "progress": progress}
    flags = {key: value for key, value in flags.items() if value is not None}
    document = read_toml(path)
    context.with_resource(chdir(Path(path).parent))
    job = Job.of(document, path, {"progress": True} if log else {}, flags)
    journal = Journal.read(job.calls, str(Path(Path(path).name).resolve()), overwrite)
    earlier = set(journal.results)
    previews = preflight(job, earlier, path, priced=dry_run)
    for at in sorted(earlier):
        note(f"Skipping [{job.calls[at].name}], which has finished.")
        if not session.as_json:
            click.echo(f"[{job.calls[at].name}] finished in an earlier run.")
    if dry_run:
        return _plan_of(job, journal.results, previews)

    for at, preview in previews.items():
        for label, text in plan_rows(preview).items():
            note(f"Plan of [{job.calls[at].name}], {label}: {text}")
    calls = {at: job.calls[at] for at in previews}
    session.resumable = any(call.params.get("checkpoint") for call in calls.values())
    if job.cluster and (readers := [it for it in calls.values() if "workers" in it.params]):
        note("Waiting for the cluster.")
        size = readers[0].params["workers"], readers[0].params["memory"]
        session.client = context.with_resource(job.cluster.open(*size))
    for at, call in calls.items():
        session.table = call.name
        with timed(f"[{call.name}]"):
            result = journal.make(at, partial(context.invoke, call.command, **call.params))
            if not session.as_json:
                result.show()
        session.table = None
    note("The job has finished.")
    return Result(_facts(job, journal.results, earlier, "finished"), [])


def _facts(
    job: "Job", results: Mapping[int, Result], earlier: Collection[int], status: str
) -> dict[str, Any]:
    """Return what --json tells of a job. `status` is that of the calls that are not `earlier`."""
    tables = [
        {
            "table": call.name,
            "status": "finished earlier" if at in earlier else status,
            **results[at].usage,
            "result": results[at].facts,
        }
        for at, call in enumerate(job.calls)
    ]
    return {"version": __version__, "tables": tables}


def _plan_of(job: "Job", earlier: dict[int, Result], previews: "dict[int, Preview]") -> Result:
    """Return the result of a dry run. `earlier` has the results of the calls that have finished."""
    from .._engine.price import Price

    plans, cluster = {at: plan_result(preview) for at, preview in previews.items()}, job.cluster
    lines = [line for at in plans for line in (f"[{job.calls[at].name}]", *plans[at].lines)]
    total = estimate_result(sum((preview.price for preview in previews.values()), Price()))
    if len(plans) > 1:
        lines += ["In all", *total.lines]
    if cluster and cluster.kind:
        lines.append("The time counts from when the workers run. A dry run submits none.")
    elif cluster and cluster.scheduler != "local":
        lines.append("A dry run joins no cluster. Set workers to its threads for a true estimate.")
    return Result(_facts(job, earlier | plans, earlier, "planned") | total.facts, lines)
