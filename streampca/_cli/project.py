"""`streampca project`."""

from typing import TYPE_CHECKING

import click

from . import options

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._storage.output import Target
    from .._storage.reading import Reading


@click.command("project")
@options.model
@options.data
@options.output("scores")
@options.truncation
@options.reading
@options.resources
def command(
    model: str,
    data: tuple[str, ...],
    target: "Target",
    dtype: str | None,
    dry_run: bool,
    n_components: int | float | str | None,
    reading: "Reading",
    resources: "Resources",
) -> None:
    """Write the scores of samples on a model's components.

    DATA is read with the --sample-axes and --columns of the fit. The output may be a new array in
    a file that exists, even in the input.

    \b
    Examples:
      streampca project model.h5 faces_*.h5 -d X -o scores.h5
      streampca project model.h5 table.csv -k 2 -o scores.csv
      streampca project model.h5 cells.h5ad -o cells.h5ad --out-dataset obsm/X_pca
    """
    from .._model.apply import projection
    from .applying import carry_out
    from .inputs import load_model

    job = projection(load_model(model, n_components, data), data, reading, dtype)
    carry_out(job, target, resources, dry_run)
