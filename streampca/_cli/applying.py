"""The end that `project`, `recover` and `denoise` have in common."""

import click

from .._engine.resources import Resources
from .._model.apply import Application
from .._storage.files import shown
from .._storage.output import Target
from .._storage.output.target import dataset_name
from .messages import plain
from .tables import shape_text, show_preview


def carry_out(job: Application, target: Target, resources: Resources, dry_run: bool) -> None:
    if dry_run:
        show_preview(job.preview(target, resources))
        return
    job.write(target, resources)
    click.echo(plain(f"Wrote {label(target)}: {shape_text(job.axes.shape)} {job.dtype}."))


def label(target: Target) -> str:
    inside = f":/{dataset_name(target.dataset)}" if names_arrays(target.path) else ""
    return shown(target.path) + inside


def names_arrays(path: object) -> bool:
    """Whether an output of this name holds arrays by name, and not just one."""
    return not str(path).lower().endswith((".npy", ".csv", ".tsv"))
