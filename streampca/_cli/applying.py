"""The end that `project`, `recover` and `denoise` have in common."""

import click

from .._apply import Application
from .._engine.resources import Resources
from .._storage.output import Target
from .._storage.output.target import shown
from .messages import plain
from .tables import shape_text, show_preview


def carry_out(job: Application, target: Target, resources: Resources, dry_run: bool) -> None:
    if dry_run:
        show_preview(job.preview(target, resources))
        return
    job.run(target, resources)
    is_plain = str(target.path).lower().endswith((".npy", ".csv", ".tsv"))
    place = shown(target.path) + ("" if is_plain else f":/{target.dataset.strip('/')}")
    click.echo(plain(f"Wrote {place}: {shape_text(job.axes.shape)} {job.dtype}."))
