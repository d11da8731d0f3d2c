"""The command `streampca annotate`."""

from typing import TYPE_CHECKING, Any

import click

from .._privacy import shown
from .._text import shape_text
from . import options
from .apply import array_facts
from .messages import plain
from .results import Result, plan_result
from .values import Place

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._model import Model
    from .._source.reading import Reading


@click.command("annotate")
@options.model
@click.argument("data", type=Place())
@click.option(
    "--out-dataset",
    metavar="NAME",
    help="The key in obsm, varm and uns, in place of X_pca, PCs and pca.",
)
@click.option("--normalize", is_flag=True, help="Scale each cell's scores to unit length.")
@options.dtype
@click.option("--overwrite", is_flag=True, help="Replace the results of an earlier PCA.")
@options.dry_run
@options.truncation
@options.missing
@options.reading
@options.resources
def annotate(reading: "Reading", resources: "Resources", **params: Any) -> Result:
    """Add a model's results to an AnnData file, for scanpy.

    DATA, an .h5ad file or a Zarr store, gets the scores as obsm/X_pca, the loadings as varm/PCs and
    the variances as uns/pca. Nothing else in it changes.

    \b
    Examples:
      streampca annotate model.h5 cells.h5ad
      streampca annotate model.h5 cells.zarr -k 30 --overwrite
    """
    from .inputs import load_model

    model = load_model(params["model"], params["n_components"], [params["data"]])
    work = annotation(model, reading, params)
    if params["dry_run"]:
        return plan_result(work.preview(resources))
    work.run(resources)
    job, (scores, loadings, summary) = work.job, work.paths
    size = f"{shape_text(job.axes.shape)} {job.dtype}"
    line = f"Wrote {scores} ({size}), {loadings} and {summary} to {shown(params['data'])}."
    facts = array_facts(work.target, job.axes.shape, job.dtype.name)
    return Result({"outputs": [facts]}, [plain(line)])


def annotation(model: "Model", reading: "Reading", params: dict[str, Any]) -> Any:
    """Return the job that `annotate` runs with these parameters."""
    from .._format_table import ANNOTATION, load
    from .._model import Project, treating

    verb = Project(treating(model, params["missing"]), params["dtype"], params["normalize"])
    key, overwrite = params["out_dataset"], params["overwrite"]
    return load(ANNOTATION).of(verb, params["data"], reading, key, overwrite)
