"""`streampca fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import InputError, warn
from . import options
from .messages import plain
from .values import Count

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._numerics.problem import Options
    from .._storage.reading import Reading


def choices_of(
    n_components: Any,
    center: bool,
    standardize: bool,
    whiten: bool,
    missing: str,
    solver: str,
    passes: int | str,
    precision: str,
    tol: float,
    seed: int,
) -> "Options":
    from .._numerics.problem import Options

    return Options(
        n_components, center, standardize, whiten, missing, solver, passes, precision, tol, seed
    )


@click.command("fit")
@options.data
@click.option(
    "-k",
    "--n-components",
    type=Count(),
    help="How many to keep: a count, a fraction of the variance such as 0.95, or a rule "
    "(mle, gavish-donoho). By default all.",
)
@options.out("The model file to write: HDF5, or Zarr if it ends in .zarr.")
@options.overwrite
@options.dry_run
@click.option("--center/--no-center", default=True, help="Subtract each feature's mean (default).")
@click.option("--standardize", is_flag=True, help="Divide each feature by its standard deviation.")
@click.option("--whiten", is_flag=True, help="Scale scores to unit variance.")
@options.missing
@options.sample_weights
@click.option(
    "--feature-weights",
    metavar="NAME|FILE|coslat",
    help="A factor for each feature: a dataset, a file of numbers, or √cos(latitude).",
)
@click.option(
    "--solver",
    type=click.Choice(["auto", "covariance", "gram", "krylov"]),
    default="auto",
    help="By default the quickest that fits in memory.",
)
@click.option(
    "--passes",
    type=click.Choice(["auto", 1, 2]),
    default="auto",
    help="With 2, means and standard deviations get a read of their own.",
)
@click.option(
    "--precision",
    type=click.Choice(["auto", "float32", "float64"]),
    default="auto",
    help="Of the products. By default float32 only where the error stays below 1e-6.",
)
@click.option(
    "--tol",
    default=1e-6,
    show_default=True,
    help="The relative error at which the Krylov solver stops.",
)
@click.option("--seed", default=0, show_default=True, help="Of the Krylov solver's start.")
@options.as_one("choices", choices_of)
@options.reading
@options.resources
def command(
    data: tuple[str, ...],
    out: str | None,
    overwrite: bool,
    dry_run: bool,
    sample_weights: str | None,
    feature_weights: str | None,
    choices: "Options",
    reading: "Reading",
    resources: "Resources",
) -> None:
    """Find the principal components of data of any size.

    DATA is files, globs or URLs, whose samples are joined in order; or the moments files that
    `accumulate` wrote. Without -o the variance explained is shown and nothing is saved.

    \b
    Examples:
      streampca fit table.csv --standardize
      streampca fit faces_*.h5 -d X -k 100 --memory 512MB -o model.h5
      streampca fit sst.nc -k 0.95 --feature-weights coslat -o model.h5
      streampca fit part*.h5 -k 100 -o model.h5
    """
    from .._fit.fit import prepare
    from .._storage.files import shown
    from .._storage.output import check_record_target
    from .inputs import weights
    from .tables import counted, show_preview, show_variance

    _notice_slips(data, out)
    if out is not None:
        check_record_target(out, overwrite)
    job = prepare(
        data, reading, choices, weights(sample_weights), weights(feature_weights), resources
    )
    if dry_run:
        show_preview(job.preview())
        return
    model = job.run()
    if out is not None:
        model.save(out, overwrite=overwrite)
    show_variance(model.explained_variance.tolist(), model.explained_variance_ratio.tolist())
    summary = (
        f"{counted(model.n_components, 'component')} of {counted(model.n_samples, 'sample')} × "
        f"{counted(model.n_features, 'feature')}"
    )
    click.echo(plain(f"Wrote {shown(out)}: {summary}." if out else f"Found {summary}."))


def _notice_slips(data: tuple[str, ...], out: str | None) -> None:
    """In Python the count follows the data, and `export` writes the formats that `fit` does not."""
    if data[1:] and data[-1].replace(".", "", 1).isdecimal() and not Path(data[-1]).exists():
        raise InputError(
            f"{data[-1]} is not a file. For components, use `n_components={data[-1]}`."
        )
    if out and out.lower().endswith((".csv", ".tsv", ".npy", ".npz")):
        warn(
            "A model is saved as HDF5, though this name says otherwise. Name it .h5, and use "
            "`streampca export` for a table or an .npz file."
        )
