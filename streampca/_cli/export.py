"""The command `streampca export`."""

from pathlib import PurePath

import click

from . import options
from .messages import plain


@click.command("export")
@options.model
@options.out(
    "The file to write: .nc for maps, .npz for the affine map, .onnx for the projection, .csv or "
    ".tsv for a table."
)
@click.option(
    "--table",
    type=click.Choice(["variance", "loadings"]),
    help='Which table. By default the variances, unless the name of the file has "loading" in it.',
)
@options.truncation
@click.option("--normalize", is_flag=True, help="For .onnx: scale the scores to unit length.")
@options.overwrite
def export(
    model: str,
    out: str,
    table: str | None,
    n_components: int | float | str | None,
    normalize: bool,
    overwrite: bool,
) -> None:
    """Write a model for use without streampca.

    An .nc file holds the components and the mean on the data's grid, and the variances. An .npz
    file holds W and b, where scores = X @ W + b, and the way back. Its array `readme` says what to
    do about NaN. An .onnx file takes float32 samples through the model's steps to their scores.

    \b
    Examples:
      streampca export model.h5 -o maps.nc
      streampca export model.h5 -o model.npz
      streampca export model.h5 -k 64 --normalize -o model.onnx
      streampca export model.h5 -o variance.csv
      streampca export model.h5 -k 3 --table loadings -o top3.csv
    """
    from .._model import (
        wrapped,
        write_affine,
        write_loadings,
        write_netcdf,
        write_onnx,
        write_variance,
    )
    from .._output import check_replaceable
    from .inputs import files_of, load_model

    options.check_out(out)
    name = PurePath(out.lower())
    if name.suffix in (".csv", ".tsv"):
        table = table or ("loadings" if "loading" in name.stem else "variance")
    elif name.suffix not in (".nc", ".npz", ".onnx") or table:
        raise click.BadParameter(
            "end the name in .csv or .tsv for a table, in .nc for maps, in .npz for the affine "
            "map, or in .onnx for the projection.",
            param_hint="'-o' / '--out'",
        )
    if normalize and name.suffix != ".onnx":
        raise click.UsageError(
            f"A {name.suffix} file cannot scale scores to unit length. End the name in .onnx, or "
            "leave out --normalize."
        )
    fitted = load_model(model, n_components)
    check_replaceable(out, overwrite, files_of([model]))
    if name.suffix == ".nc":
        write_netcdf(wrapped(fitted).to_xarray(), out, overwrite)
        what = "the components as maps"
    elif name.suffix == ".onnx":
        write_onnx(fitted, out, overwrite, normalize)
        what = 'the projection from "X" to "scores"'
    else:
        write, what = {
            None: (write_affine, "W and b, for scores = X @ W + b"),
            "variance": (write_variance, "the variances"),
            "loadings": (write_loadings, "the loadings"),
        }[table]
        write(fitted, out, overwrite)
    click.echo(plain(f"Wrote {out}: {what}."))
