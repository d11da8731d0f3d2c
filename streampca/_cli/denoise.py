"""`streampca denoise`."""

from typing import TYPE_CHECKING

import click

from . import options

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._storage.output import Target
    from .._storage.reading import Reading


@click.command("denoise")
@options.model
@options.data
@options.output("denoised")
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
    """Keep only what a model's components explain.

    This is `project` and then `recover`, in one pass and with no scores stored.

    \b
    Examples:
      streampca denoise model.h5 spectra.h5 -o clean.h5
      streampca denoise model.h5 spectra.h5 -k 5 -o spectra.h5 --out-dataset clean
    """
    from .._model.apply import denoising
    from .applying import carry_out
    from .inputs import load_model

    job = denoising(load_model(model, n_components, data), data, reading, dtype, standardized)
    carry_out(job, target, resources, dry_run)
