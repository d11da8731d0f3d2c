"""`streampca outliers`."""

from typing import TYPE_CHECKING

import click

from . import options

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._storage.reading import Reading


@click.command("outliers")
@options.model
@options.data
@options.out("The file to which to add the arrays t2 and q: .zarr, .csv, .tsv, and otherwise HDF5.")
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
@options.reading
@options.resources
def command(
    model: str,
    data: tuple[str, ...],
    out: str | None,
    alpha: float,
    overwrite: bool,
    dry_run: bool,
    n_components: int | float | str | None,
    reading: "Reading",
    resources: "Resources",
) -> None:
    """Find the samples that lie far from a model.

    Hotelling's T2 measures a sample within the components, and Q is what they leave over. The
    textbook limits hold for Gaussian data; the empirical ones are quantiles of DATA. Without -o,
    only the limits and the counts above them are shown.

    \b
    Examples:
      streampca outliers model.h5 faces_*.h5 -d X -o outliers.h5
      streampca outliers model.h5 table.csv -k 3 --alpha 0.001 -o outliers.csv
    """
    from .._model.outliers import Screening
    from .._storage.files import shown
    from .inputs import load_model
    from .messages import plain
    from .tables import counted, show_preview, show_table

    job = Screening.of(load_model(model, n_components, data), data, reading, alpha)
    if dry_run:
        show_preview(job.preview(out, overwrite, resources))
        return
    found = job.run(out, overwrite, resources)
    click.echo(f"{counted(found.n_samples, 'sample')}, alpha {alpha:g}, q_method {found.q_method}")
    rows = (
        (name, f"{getattr(found, name):.6g}", f"{count:,}", f"{count / (found.n_samples or 1):.2%}")
        for name, count in found.flagged.items()
    )
    show_table(("limit", "value", "above", "share"), rows, numbers=True)
    if out is not None:
        click.echo(plain(f"Wrote t2 and q to {shown(out)}."))
