"""`streampca accumulate`."""

from typing import TYPE_CHECKING

import click

from . import options
from .messages import plain
from .values import Shard

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._storage.reading import Reading


@click.command("accumulate")
@options.data
@click.option("--shard", type=Shard(), help="Read only part I, from 0, of N nearly equal parts.")
@options.out("The moments file to write: HDF5, or Zarr if it ends in .zarr.")
@options.overwrite
@options.dry_run
@options.missing
@options.sample_weights
@options.reading
@options.resources
def command(
    data: tuple[str, ...],
    shard: tuple[int, int] | None,
    out: str | None,
    overwrite: bool,
    dry_run: bool,
    missing: str,
    sample_weights: str | None,
    reading: "Reading",
    resources: "Resources",
) -> None:
    """Read data once into moments that `fit` can merge.

    Moments stand in for the data: `fit` adds those of several shards or days, with any -k and
    scaling, and reads nothing else.

    \b
    Examples:
      streampca accumulate data.h5 --shard 0/2 -o part0.h5
      streampca accumulate data.h5 --shard 1/2 -o part1.h5
      streampca fit part*.h5 -k 100 -o model.h5
    """
    from .._fit.accumulate import Accumulation
    from .._numerics.problem import Options
    from .._source import as_matrix
    from .._storage.files import shown
    from .._storage.output import check_record_target
    from .inputs import weights
    from .tables import counted, show_preview

    options.check_out(out)
    if out is not None:
        check_record_target(out, overwrite)
    matrix = as_matrix(data, reading)
    job = Accumulation.of(matrix, Options(missing=missing), weights(sample_weights), shard)
    if dry_run or out is None:
        show_preview(job.preview(resources))
        return
    moments = job.run(resources)
    moments.save(out, overwrite=overwrite)
    size = f"{counted(moments.n_samples, 'sample')} × {counted(moments.n_features, 'feature')}"
    click.echo(plain(f"Wrote {shown(out)}: the moments of {size}."))
