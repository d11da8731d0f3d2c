"""The commands that apply a model to data: `project`, `recover`, `denoise` and `outliers`."""

from typing import TYPE_CHECKING, Any

import click

from .._text import counted, shape_text
from . import options
from .messages import plain, show_preview, show_table
from .values import Place, Selection, ShardIndex

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._model import Application, Model
    from .._output import Target
    from .._source.reading import Reading


_carry = click.option(
    "--carry",
    type=Selection(),
    help="Labels of the samples to copy into the output, as in id,batch. "
    "The word index stands for the samples' own names.",
)
_shard = click.option(
    "--shard",
    type=ShardIndex(),
    help="Only part I, from 0, of N nearly equal parts. A glob joins their outputs again.",
)


@click.command("project")
@options.model
@options.data
@options.output("scores")
@_carry
@click.option("--normalize", is_flag=True, help="Scale each sample's scores to unit length.")
@options.truncation
@options.missing
@_shard
@options.reading
@options.resources
def project(**params: Any) -> None:
    """Write the scores of samples on a model's components.

    DATA is read with the --sample-axes, --columns and --steps of the fit. The output may be a new
    array in a file that exists, even in the input.

    \b
    Examples:
      streampca project model.h5 faces_*.h5 -d X -o scores.h5
      streampca project model.h5 table.csv -k 2 -o scores.csv
      streampca project model.h5 shard_*.parquet --carry id --normalize -o small.parquet
    """
    _apply("project", **params)


@click.command("recover")
@options.model
@click.argument("data", metavar="SCORES...", type=Place(), nargs=-1, required=True)
@options.output("recovered")
@_carry
@options.truncation
@options.standardized
@options.step_units
@_shard
@options.reading
@options.resources
def recover(**params: Any) -> None:
    """Turn scores back into samples.

    They get the shape and the units of the fitted data. To an integer --dtype, values are rounded
    and clipped.

    \b
    Examples:
      streampca recover model.h5 scores.h5 -o recovered.zarr
      streampca recover model.h5 scores.h5 --dtype uint8 -o faces.tif
    """
    _apply("recover", **params)


@click.command("denoise")
@options.model
@options.data
@options.output("denoised")
@_carry
@options.truncation
@options.missing
@options.standardized
@options.step_units
@_shard
@options.reading
@options.resources
def denoise(**params: Any) -> None:
    """Keep only what a model's components explain.

    This is `project` and then `recover`, in one pass and with no scores stored.

    \b
    Examples:
      streampca denoise model.h5 spectra.h5 -o clean.h5
      streampca denoise model.h5 spectra.h5 -k 5 -o spectra.h5 --out-dataset clean
    """
    _apply("denoise", **params)


def _apply(
    name: str, target: "Target", reading: "Reading", resources: "Resources", **params: Any
) -> None:
    from .inputs import load_model

    model = load_model(params["model"], params["n_components"], params["data"])
    job = application(name, model, reading, params).into(target)
    if params["dry_run"]:
        show_preview(job.preview(target, resources))
        return
    job.write(target, resources)
    for array, its in job.arrays(target):
        click.echo(plain(f"Wrote {array.label}: {shape_text(its.axes.shape)} {job.dtype}."))


def application(
    name: str, model: "Model", reading: "Reading", params: dict[str, Any]
) -> "Application":
    """Return the job that the command `name` runs with these parameters."""
    from dataclasses import replace

    from .._model import Denoise, Project, Recover, treating
    from .._output import Extras

    kinds: dict[str, Any] = {"project": Project, "recover": Recover, "denoise": Denoise}
    own = ["normalize"] if name == "project" else ["standardized", "step_units"]
    flags = {flag: params[flag] for flag in own}
    verb = kinds[name](treating(model, params.get("missing")), params["dtype"], **flags)
    job = verb.job(params["data"], reading, params["shard"])
    return replace(job, extras=Extras.carrying(job.source, params["carry"]))


@click.command("outliers")
@options.model
@options.data
@options.out("The file that gets t2 and q: .h5, .nc, .zarr, .csv, .tsv or .parquet.")
@click.option(
    "--out-dataset", metavar="NAME", default="", help="The group in that file that gets them."
)
@_carry
@click.option(
    "--alpha",
    type=float,
    default=0.01,
    show_default=True,
    help="The share of good samples that may exceed each limit.",
)
@options.overwrite
@options.dry_run
@options.truncation
@options.missing
@_shard
@options.reading
@options.resources
def outliers(
    model: str,
    data: tuple[str, ...],
    out: str | None,
    out_dataset: str,
    carry: str | None,
    shard: tuple[int, int] | None,
    alpha: float,
    overwrite: bool,
    dry_run: bool,
    n_components: int | float | str | None,
    missing: str | None,
    reading: "Reading",
    resources: "Resources",
) -> None:
    """Find the samples that lie far from a model.

    Hotelling's T2 measures a sample within the components, and Q is what they leave over. The
    model's limits hold for data like that of its fit; the empirical ones are quantiles of DATA.
    Without -o, only the limits and the counts above them are shown.

    \b
    Examples:
      streampca outliers model.h5 faces_*.h5 -d X -o outliers.h5
      streampca outliers model.h5 table.csv -k 3 --alpha 0.001 -o outliers.csv
    """
    from .._model import Screening, treating
    from .._output import Target
    from .._privacy import shown
    from .inputs import load_model

    fitted = treating(load_model(model, n_components, data), missing)
    job = Screening.of(fitted, data, reading, alpha, carry=carry, shard=shard)
    group = Target(out, out_dataset, overwrite)
    if dry_run:
        show_preview(job.preview(group, resources))
        return
    found = job.run(group, resources)
    click.echo(f"{counted(found.n_samples, 'sample')}, alpha {alpha:g}, q_method {found.q_method}")
    rows = (
        (name, f"{getattr(found, name):.6g}", f"{count:,}", f"{count / (found.n_samples or 1):.2%}")
        for name, count in found.flagged.items()
    )
    show_table(("limit", "value", "above", "share"), rows, numbers=True)
    if out is not None:
        click.echo(plain(f"Wrote t2 and q to {shown(out)}."))
