"""The command `streampca run`."""

from contextlib import chdir
from pathlib import Path

import click

from . import Session, options
from .messages import show_preview, show_price
from .values import Place


@click.command("run")
@click.argument("path", metavar="JOB.toml", type=Place())
@click.option("--overwrite", is_flag=True, help="Replace the outputs that exist.")
@options.dry_run
@options.progress
@click.pass_context
def run(
    context: click.Context, path: str, overwrite: bool, dry_run: bool, progress: bool | None
) -> None:
    """Run the steps of a job file.

    Its tables are [accumulate], [fit], [project], [recover] and [report]. Their keys are the
    options of those commands, and its paths count from its own folder. All is
    checked before any work. A [cluster] table can hold shell lines for the batch system, so read
    a job file from elsewhere as you would a script.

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
    from .._engine.price import Price
    from .job_file import COMMANDS, Job, read_toml
    from .journal import Journal
    from .preflight import preflight

    flags = {"overwrite": overwrite or None, "progress": progress}
    document = read_toml(path)
    context.with_resource(chdir(Path(path).parent))
    job = Job.of(document, path, {key: value for key, value in flags.items() if value is not None})
    journal = Journal.of(Path(path).name, job.calls)
    finished = journal.finished(job.calls)
    calls = job.calls[finished:]
    previews = preflight(calls, job.cluster, path, priced=dry_run)

    for call in job.calls[:finished]:
        click.echo(f"[{call.name}] finished in an earlier run.")
    if dry_run:
        for call, preview in zip(calls, previews, strict=True):
            click.echo(f"[{call.name}]")
            show_preview(preview)
        if previews[1:]:
            click.echo("In all")
            show_price(sum((preview.price for preview in previews), Price()))
        if job.cluster and job.cluster.kind:
            click.echo("The time counts from when the workers run. A dry run submits none.")
        elif job.cluster and job.cluster.scheduler != "local":
            click.echo("A dry run joins no cluster. Set workers to its threads to price it.")
        return

    session = context.ensure_object(Session)
    session.resumable = journal.path is not None
    if job.cluster and calls:
        size = calls[0].params["workers"], calls[0].params["memory"]
        session.client = context.with_resource(job.cluster.open(*size))
    for call in calls:
        with journal.noting(call):
            context.invoke(COMMANDS[call.name], **call.params)
    journal.clear()
