"""`streampca recover`."""

from typing import TYPE_CHECKING

import click

from . import options
from .values import Place

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._storage.output import Target
    from .._storage.reading import Reading


@click.command("recover")
@options.model
@click.argument("data", metavar="SCORES...", type=Place(), nargs=-1, required=True)
@options.output("recovered")
@options.truncation
@options.standardized
@options.reading
@options.resources
def command(
    model: str,
    data: tuple[str, ...],
    target: "Target",
    dtype: str | None,
    dry_run: bool,
    n_components: int | float | str | None,
    standardized: bool,
    reading: "Reading",
    resources: "Resources",
) -> None:
    """Turn scores back into samples.

    They get the shape and the units of the fitted data. To an integer --dtype, values are rounded
    and clipped.

    \b
    Examples:
      streampca recover model.h5 scores.h5 -o recovered.zarr
      streampca recover model.h5 scores.h5 --dtype uint8 -o faces.npy
    """
    from .._model.apply import recovery
    from .applying import carry_out
    from .inputs import load_model

    job = recovery(load_model(model, n_components, data), data, reading, dtype, standardized)
    carry_out(job, target, resources, dry_run)
