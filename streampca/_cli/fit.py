"""The commands `streampca fit` and `streampca accumulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._errors import InputError
from .._options import OPTIONS, STORED, Options
from .._text import counted
from . import options
from .messages import plain, variance_table
from .records import model_facts, moments_facts
from .results import Result, plan_result
from .values import ShardIndex

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._fit.summing import Summing
    from .._source.reading import Reading


_fade = click.option(
    "--fade",
    type=float,
    default=1.0,
    metavar="FACTOR",
    help="Multiply the weights of the moments among DATA, as by 0.9, before new data is added.",
)


@click.command("fit")
@options.data
@options.declared("n_components")
@options.out("The model file to write: HDF5, or Zarr if it ends in .zarr.")
@options.overwrite
@options.dry_run
@options.declared(*STORED)
@click.option("--rotate", is_flag=True, help="Rotate the components by varimax.")
@options.sample_weights
@click.option(
    "--feature-weights",
    metavar="NAME|FILE|coslat",
    help="A factor for each feature: a dataset, a file of numbers, or √cos(latitude).",
)
@_fade
@options.declared(*(name for name in OPTIONS if name not in {"n_components", *STORED}))
@options.reading
@options.resources
def fit(
    data: tuple[str, ...],
    out: str | None,
    overwrite: bool,
    dry_run: bool,
    rotate: bool,
    reading: "Reading",
    resources: "Resources",
    **params: Any,
) -> Result:
    """Find the principal components of data of any size.

    DATA is files, globs or URLs, whose samples are joined in order. Some or all may be moments that
    `accumulate` wrote. Without -o the variance explained is shown and nothing is saved.

    \b
    Examples:
      streampca fit table.csv --standardize
      streampca fit faces_*.h5 -d X -k 100 --memory 512MB -o model.h5
      streampca fit sst.nc -k 0.95 --feature-weights coslat -o model.h5
      streampca fit raw.h5ad -k 50 --steps total=1e4,log1p,variable=2000,zscore=10 -o model.h5
      streampca fit part*.h5 -k 100 -o model.h5
    """
    from .._output import check_record_target
    from .._privacy import shown
    from .inputs import files_of

    _refuse_count(data)
    if out is not None:
        inputs = files_of(
            data, params["sample_weights"], params["feature_weights"], params["steps"]
        )
        check_record_target(out, overwrite, inputs)
    job = prepare_fit(data, reading, params, resources)
    if dry_run:
        return plan_result(job.preview())
    model = job.run()
    result = model.rotate() if rotate else model
    if out is not None:
        result.save(out, overwrite=overwrite)
    facts: dict[str, Any] = {"file": out and shown(out), **model_facts(result)}
    variances = variance_table(facts["explained_variance"], facts["explained_variance_ratio"])
    summary = (
        f"{counted(model.n_components, 'rotated component' if rotate else 'component')} of "
        f"{counted(model.n_samples, 'sample')} × {counted(model.n_features, 'feature')}"
    )
    line = f"Wrote {shown(out)}: {summary}." if out else f"Found {summary}."
    return Result(facts, [*variances, plain(line)])


def prepare_fit(
    data: tuple[str, ...], reading: "Reading", params: dict[str, Any], resources: "Resources"
) -> Any:
    """Check and plan a fit. `params` holds its options and the names of its weights."""
    from .._fit import prepare
    from .inputs import weights

    both = weights(params["sample_weights"]), weights(params["feature_weights"])
    return prepare(data, reading, Options.of(params), *both, resources, params["fade"])


def _refuse_count(data: tuple[str, ...]) -> None:
    """Refuse a count of components that follows the data, as it would in a Python call."""
    if data[1:] and data[-1].replace(".", "", 1).isdecimal() and not Path(data[-1]).exists():
        raise InputError(
            f"{data[-1]} is not a file. For components, use `n_components={data[-1]}`."
        )


@click.command("accumulate")
@options.data
@click.option(
    "--shard", type=ShardIndex(), help="Read only part I, from 0, of N nearly equal parts."
)
@options.out("The moments file to write: HDF5, or Zarr if it ends in .zarr.")
@options.overwrite
@options.dry_run
@options.declared("steps", "missing")
@options.sample_weights
@_fade
@options.reading
@options.resources
def accumulate(
    data: tuple[str, ...],
    out: str | None,
    overwrite: bool,
    dry_run: bool,
    reading: "Reading",
    resources: "Resources",
    **params: Any,
) -> Result:
    """Read data into moments, or add it to some.

    Moments stand in for the data: `fit` takes them with any -k and scaling. If DATA has moments
    among its files, only the other files are read, in the way that the moments' data was.

    \b
    Examples:
      streampca accumulate january.h5 -o old.h5
      streampca accumulate old.h5 february.h5 --fade 0.9 -o new.h5
      streampca accumulate data.h5 --shard 0/2 -o part0.h5
      streampca accumulate data.h5 --shard 1/2 -o part1.h5
      streampca fit part*.h5 -k 100 -o model.h5
    """
    from .._model import Moments
    from .._output import check_record_target
    from .._privacy import shown
    from .inputs import files_of

    options.check_out(out)
    if out is not None:
        inputs = files_of(data, params["sample_weights"], params["steps"])
        check_record_target(out, overwrite, inputs)
    job = prepare_accumulate(data, reading, params, resources)
    if dry_run or out is None:
        return plan_result(job.preview(resources))
    moments = Moments(job.run(resources))
    moments.save(out, overwrite=overwrite)
    size = f"{counted(moments.n_samples, 'sample')} × {counted(moments.n_features, 'feature')}"
    facts = {"file": shown(out), **moments_facts(moments)}
    return Result(facts, [plain(f"Wrote {shown(out)}: the moments of {size}.")])


def prepare_accumulate(
    data: tuple[str, ...], reading: "Reading", params: dict[str, Any], resources: "Resources"
) -> "Summing":
    """Check and plan an accumulation. `params` holds its options and the name of its weights."""
    from .._fit import prepare_sum
    from .inputs import weights

    given, fade, shard = weights(params["sample_weights"]), params["fade"], params["shard"]
    return prepare_sum(data, reading, Options.of(params), given, resources, fade, shard)
