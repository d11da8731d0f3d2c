"""The command `streampca run`."""

import sys
from collections.abc import Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._version import __version__
from . import Session, options
from .calls import Call
from .job_log import logging_to_stderr, note, timed
from .results import Result, estimate_result, plan_result, plan_rows
from .values import Place

if TYPE_CHECKING:
    from .._engine.engine import Preview
    from .cluster_table import ClusterTable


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
    journal = Journal.of(job.calls)
    earlier = journal.finished(job.calls, overwrite)
    calls = job.calls[len(earlier) :]
    previews = preflight(calls, job.cluster, path, priced=dry_run)

    tables = []
    for call, facts in zip(job.calls, earlier, strict=False):
        tables.append({"table": call.name, "status": "finished earlier", "result": facts})
        if not session.as_json:
            click.echo(f"[{call.name}] finished in an earlier run.")
    if earlier:
        note(f"Skipping what an earlier run did: {', '.join(it['table'] for it in tables)}.")
    if dry_run:
        return _plan_of(calls, previews, job.cluster, tables)

    for call, preview in zip(calls, previews, strict=True):
        for label, text in plan_rows(preview).items():
            note(f"Plan of [{call.name}], {label}: {text}")
    session.resumable = any(call.params.get("checkpoint") for call in calls)
    if job.cluster and (readers := [call for call in calls if "workers" in call.params]):
        note("Waiting for the cluster.")
        size = readers[0].params["workers"], readers[0].params["memory"]
        session.client = context.with_resource(job.cluster.open(*size))
    for call in calls:
        session.table = call.name
        with timed(f"[{call.name}]"):
            result = journal.make(call, partial(context.invoke, call.command, **call.params))
            if not session.as_json:
                result.show()
        session.table = None
        tables.append({"table": call.name, "status": "finished", "result": result.facts})
    note("The job has finished.")
    return Result({"version": __version__, "tables": tables}, [])


def _plan_of(
    calls: Sequence[Call],
    previews: "Sequence[Preview]",
    cluster: "ClusterTable | None",
    earlier: list[dict[str, Any]],
) -> Result:
    """Return the result of a dry run. `earlier` describes the tables that have finished."""
    from .._engine.price import Price

    tables, lines = list(earlier), []
    for call, plan in zip(calls, map(plan_result, previews), strict=True):
        tables.append({"table": call.name, "status": "planned", "result": plan.facts})
        lines += [f"[{call.name}]", *plan.lines]
    total = estimate_result(sum((preview.price for preview in previews), Price()))
    if previews[1:]:
        lines += ["In all", *total.lines]
    if cluster and cluster.kind:
        lines.append("The time counts from when the workers run. A dry run submits none.")
    elif cluster and cluster.scheduler != "local":
        lines.append("A dry run joins no cluster. Set workers to its threads for a true estimate.")
    return Result({"version": __version__, "tables": tables, **total.facts}, lines)
