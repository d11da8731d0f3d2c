"""`streampca export`."""

from pathlib import PurePath

import click

from . import options


@click.command("export")
@options.model
@options.out("The file to write: .npz for the affine map, .csv or .tsv for a table.")
@click.option(
    "--table",
    type=click.Choice(["variance", "loadings"]),
    help='Which table. By default the variances, unless the name of the file has "loading" in it.',
)
@options.truncation
@options.overwrite
def command(
    model: str, out: str, table: str | None, n_components: int | float | str | None, overwrite: bool
) -> None:
    """Write a model for use without streampca.

    An .npz file holds W and b, where scores = X @ W + b, and the way back. Its array `readme` says
    what to do about NaN.

    \b
    Examples:
      streampca export model.h5 -o model.npz
      streampca export model.h5 -o variance.csv
      streampca export model.h5 -k 3 --table loadings -o top3.csv
    """
    from .._model import export
    from .inputs import load_model
    from .messages import plain

    options.check_out(out)
    name = PurePath(out.lower())
    if name.suffix in (".csv", ".tsv"):
        table = table or ("loadings" if "loading" in name.stem else "variance")
    elif name.suffix != ".npz" or table:
        raise click.BadParameter(
            "end the name in .csv or .tsv for a table, or in .npz for the affine map.",
            param_hint="'-o' / '--out'",
        )
    write, what = {
        None: (export.write_affine, "W and b, for scores = X @ W + b"),
        "variance": (export.write_variance, "the variances"),
        "loadings": (export.write_loadings, "the loadings"),
    }[table]
    write(load_model(model, n_components), out, overwrite)
    click.echo(plain(f"Wrote {out}: {what}."))
