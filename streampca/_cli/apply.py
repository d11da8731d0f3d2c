"""The commands that apply a model to data: `project`, `recover`, `denoise` and `outliers`."""

from typing import TYPE_CHECKING, Any

import click

from .._privacy import shown
from .._text import counted, shape_text
from . import options
from .messages import plain, table
from .results import Result, plan_result
from .values import Place, Selection, ShardIndex

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._model import Application, Model, Screening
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
def project(**params: Any) -> Result:
    """Write the scores of samples on a model's components.

    DATA is read with the --sample-axes, --columns and --steps of the fit. The output may be a new
    array in a file that exists, even in the input.

    \b
    Examples:
      streampca project model.h5 faces_*.h5 -d X -o scores.h5
      streampca project model.h5 table.csv -k 2 -o scores.csv
      streampca project model.h5 shard_*.parquet --carry id --normalize -o small.parquet
    """
    return _apply("project", **params)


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
def recover(**params: Any) -> Result:
    """Turn scores back into samples.

    They get the shape and the units of the fitted data. With -k, only the leading scores are used.
    To an integer --dtype, values are rounded and clipped.

    \b
    Examples:
      streampca recover model.h5 scores.h5 -o recovered.zarr
      streampca recover model.h5 scores.h5 --dtype uint8 -o faces.tif
    """
    return _apply("recover", **params)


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
def denoise(**params: Any) -> Result:
    """Keep only what a model's components explain.

    This is `project` and then `recover`, in one pass and with no scores stored.

    \b
    Examples:
      streampca denoise model.h5 spectra.h5 -o clean.h5
      streampca denoise model.h5 spectra.h5 -k 5 -o spectra.h5 --out-dataset clean
    """
    return _apply("denoise", **params)


def _apply(
    name: str, target: "Target", reading: "Reading", resources: "Resources", **params: Any
) -> Result:
    from .inputs import load_model

    whole, k = load_model(params["model"], None, params["data"]), params["n_components"]
    model = whole if k is None else whole.truncate(k)
    job = application(name, model, reading, params, whole.n_components).into(target)
    del whole  # its other components are not in the budget
    if params["dry_run"]:
        return plan_result(job.preview(target, resources))
    job.write(target, resources)
    arrays = [(array, its.axes.shape) for array, its in job.arrays(target)]
    lines = [f"Wrote {array.label}: {shape_text(shape)} {job.dtype}." for array, shape in arrays]
    facts = [array_facts(array, shape, job.dtype.name) for array, shape in arrays]
    return Result({"outputs": facts}, list(map(plain, lines)))


def array_facts(target: "Target", shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
    dataset = target.name if target.names_arrays else None
    return {"file": shown(str(target.path)), "dataset": dataset, "shape": shape, "dtype": dtype}


def application(
    name: str, model: "Model", reading: "Reading", params: dict[str, Any], truncated_from: int
) -> "Application":
    """Return the job that the command `name` runs with these parameters.

    `truncated_from` is the count of the model's components before -k was applied.
    """
    from dataclasses import replace

    from .._model import Denoise, Project, Recover, treating
    from .._output import Extras

    kinds: dict[str, Any] = {"project": Project, "recover": Recover, "denoise": Denoise}
    own = ["normalize"] if name == "project" else ["standardized", "step_units"]
    flags = {flag: params[flag] for flag in own}
    if name == "recover":
        flags["truncated_from"] = truncated_from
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
def outliers(reading: "Reading", resources: "Resources", **params: Any) -> Result:
    """Find the samples that lie far from a model.

    Hotelling's T2 measures a sample within the components, and Q is what they leave over. The
    model's limits hold for data like that of its fit; the empirical ones are quantiles of DATA.
    Without -o, only the limits and the counts above them are shown.

    \b
    Examples:
      streampca outliers model.h5 faces_*.h5 -d X -o outliers.h5
      streampca outliers model.h5 table.csv -k 3 --alpha 0.001 -o outliers.csv
    """
    from .._output import Target
    from .inputs import load_model

    model, out = load_model(params["model"], params["n_components"], params["data"]), params["out"]
    job = screening(model, reading, params)
    group = Target(out, params["out_dataset"], params["overwrite"])
    if params["dry_run"]:
        return plan_result(job.preview(group, resources))
    found = job.run(group, resources)
    facts = {
        "file": out and shown(out),
        **{name: getattr(found, name) for name in ("n_samples", "alpha", "q_method")},
        **{name: getattr(found, name) for name in found.flagged},
        "flagged": dict(found.flagged),
    }
    rows = (
        (name, f"{getattr(found, name):.6g}", f"{count:,}", f"{count / (found.n_samples or 1):.2%}")
        for name, count in found.flagged.items()
    )
    lines = [
        f"{counted(found.n_samples, 'sample')}, alpha {found.alpha:g}, q_method {found.q_method}",
        *table(("limit", "value", "above", "share"), rows, numbers=True),
    ]
    if out is not None:
        lines.append(plain(f"Wrote t2 and q to {shown(out)}."))
    return Result(facts, lines)


def screening(model: "Model", reading: "Reading", params: dict[str, Any]) -> "Screening":
    """Return the job that `outliers` runs with these parameters."""
    from .._model import Screening, treating

    model, carry, shard = treating(model, params["missing"]), params["carry"], params["shard"]
    return Screening.of(model, params["data"], reading, params["alpha"], carry=carry, shard=shard)
