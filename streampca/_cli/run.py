"""`streampca run`."""

from contextlib import chdir
from pathlib import Path

import click

from . import options
from .session import Session
from .values import Place


@click.command("run")
@click.argument("path", metavar="JOB.toml", type=Place())
@click.option("--overwrite", is_flag=True, help="Replace the outputs that exist.")
@options.dry_run
@options.progress
@click.pass_context
def command(
    context: click.Context, path: str, overwrite: bool, dry_run: bool, progress: bool | None
) -> None:
    """Run the fit, project and recover steps of a job file.

    Its keys are the options of those commands, and its paths count from its own folder. All is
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
    from .jobs.job import COMMANDS, Job
    from .jobs.journal import Journal
    from .jobs.rehearsal import rehearse
    from .tables import show_preview

    flags = {"overwrite": overwrite or None, "progress": progress}
    job = Job.read(path, {key: value for key, value in flags.items() if value is not None})
    context.with_resource(chdir(Path(path).parent))
    journal = Journal.of(Path(path).name, job.steps)
    finished = journal.finished(job.steps)
    steps = job.steps[finished:]
    previews = rehearse(steps, path)

    for step in job.steps[:finished]:
        click.echo(f"[{step.name}] finished in an earlier run.")
    if dry_run:
        for step, preview in zip(steps, previews, strict=True):
            click.echo(f"[{step.name}]")
            show_preview(preview)
        if job.cluster:
            click.echo("These plans are for this machine: a dry run starts and joins no cluster.")
        return

    session = context.ensure_object(Session)
    session.resumable = journal.path is not None
    if job.cluster and steps:
        size = steps[0].params["workers"], steps[0].params["memory"]
        session.client = context.with_resource(job.cluster.open(*size))
    for count, step in enumerate(steps, finished + 1):
        context.invoke(COMMANDS[step.name], **step.params)
        journal.note(job.steps[:count])
    journal.clear()
