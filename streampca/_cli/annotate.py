"""The command `streampca annotate`."""

from typing import TYPE_CHECKING

import click

from .._text import shape_text
from . import options
from .messages import plain, show_preview
from .values import Place

if TYPE_CHECKING:
    from .._engine.resources import Resources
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
def annotate(
    model: str,
    data: str,
    out_dataset: str | None,
    normalize: bool,
    dtype: str | None,
    overwrite: bool,
    dry_run: bool,
    n_components: int | float | str | None,
    missing: str | None,
    reading: "Reading",
    resources: "Resources",
) -> None:
    """Add a model's results to an AnnData file, for scanpy.

    DATA, an .h5ad file or a Zarr store, gets the scores as obsm/X_pca, the loadings as varm/PCs and
    the variances as uns/pca. Nothing else in it changes.

    \b
    Examples:
      streampca annotate model.h5 cells.h5ad
      streampca annotate model.h5 cells.zarr -k 30 --overwrite
    """
    from .._format_table import ANNOTATION, load
    from .._model import Project, treating
    from .._privacy import shown
    from .inputs import load_model

    fitted = treating(load_model(model, n_components, [data]), missing)
    annotation = load(ANNOTATION).of(
        Project(fitted, dtype, normalize), data, reading, out_dataset, overwrite
    )
    if dry_run:
        show_preview(annotation.preview(resources))
        return
    annotation.run(resources)
    job, (scores, loadings, summary) = annotation.job, annotation.paths
    size = f"{shape_text(job.axes.shape)} {job.dtype}"
    click.echo(plain(f"Wrote {scores} ({size}), {loadings} and {summary} to {shown(data)}."))
