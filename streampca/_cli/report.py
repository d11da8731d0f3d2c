"""`streampca report`."""

import re
from typing import TYPE_CHECKING, Literal

import click

from . import options
from .messages import plain, respelt
from .values import Place

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._storage.reading import Reading


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,9}( ?[,x×] ?\d{1,9}){1,2}", text):
        raise click.BadParameter(f"{text!r} is not a shape such as 32,32 or 32,32,3.")
    return tuple(map(int, re.findall(r"\d+", text)))


@click.command("report")
@options.model
@click.argument("data", type=Place(), nargs=-1)
@options.out("The HTML file to write.")
@options.overwrite
@options.truncation
@click.option(
    "--labels", metavar="NAME", help="Colour the scores by a dataset or column beside the data."
)
@click.option(
    "--image-shape",
    type=_shape,
    metavar="H,W[,3]",
    help="Show flat rows as images of this height and width, in grey or colour.",
)
@click.option(
    "--image-order",
    type=click.Choice(["C", "F"]),
    default="C",
    help="How those rows were flattened: row by row (default), or by column as MATLAB does.",
)
@options.reading
@options.resources_without_checkpoint
def command(
    model: str,
    data: tuple[str, ...],
    out: str | None,
    overwrite: bool,
    n_components: int | float | str | None,
    labels: str | None,
    image_shape: tuple[int, ...] | None,
    image_order: Literal["C", "F"],
    reading: "Reading",
    resources: "Resources",
) -> None:
    """Write a page of pictures and tables about a model.

    The page needs no other file. With DATA it also shows scores and recoveries, for which about a
    million samples are read at most.

    \b
    Examples:
      streampca report model.h5 -o report.html
      streampca report model.h5 cells.h5ad --labels cell_type -o report.html
      streampca report model.h5 faces.mat --image-shape 32,32 --image-order F -o report.html
    """
    from .._report.page import page
    from .._report.survey import Survey
    from .._storage.files import shown
    from .._storage.output import check_replaceable, replacing
    from .._storage.reading import Reading
    from ..plot._grid import feature_scales
    from .inputs import load_model

    if out is None or not out.lower().endswith((".html", ".htm")):
        raise click.UsageError("Name the page with -o, as in -o report.html.")
    if not data and (labels is not None or reading != Reading()):
        raise click.UsageError("--labels and the options for reading need DATA.")
    check_replaceable(out, overwrite)
    fitted, survey = load_model(model, n_components, data), None
    feature_scales(fitted._schema, image_shape, image_order)  # refuses a wrong shape before a read
    if data:
        survey = Survey.of(fitted, fitted._schema.open(data, reading), labels, resources)
    html = page(shown(model), fitted, survey, image_shape, image_order, respelt)
    with replacing(out, overwrite) as draft:
        draft.write_text(html, "utf-8", "backslashreplace")
    click.echo(plain(f"Wrote {shown(out)}."))
