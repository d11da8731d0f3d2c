"""The command `streampca report`."""

import re
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from .._errors import InputError
from . import options
from .messages import plain, respelt
from .results import Result
from .values import Place, Selection

if TYPE_CHECKING:
    from .._engine.resources import Resources
    from .._model import Model, Schema
    from .._source.reading import Reading
    from .._source.source import Source
    from ..plot._report import Report


def _shape(given: Any) -> tuple[int, ...] | None:
    """Parse an image's shape from text, or from a job file's list."""
    if given is None:
        return None
    text = ",".join(map(str, given)) if isinstance(given, list) else str(given)
    if not re.fullmatch(r"\d{1,9}( ?[,x×] ?\d{1,9}){1,2}", text):
        raise InputError(f"`image_shape=` must be a shape such as 32,32 or 32,32,3, not {text!r}.")
    return tuple(map(int, re.findall(r"\d+", text)))


layout = options.together(
    click.option(
        "--ordered/--unordered",
        default=None,
        help="Whether flat features lie along an axis, as in a spectrum. By default the model "
        "decides.",
    ),
    click.option(
        "--image-shape",
        type=Selection(),
        metavar="H,W[,3]",
        help="Show flat rows as images of this height and width, in grey or colour.",
    ),
    click.option(
        "--image-order",
        type=click.Choice(["C", "F"]),
        default="C",
        help="How those rows were flattened: row by row (default), or by column as MATLAB does.",
    ),
)
"""The flags that say how the features are laid out in a picture."""


def pictures_of(model: "Model", params: dict[str, Any]) -> "Report":
    """Return the pictures of a model, laid out as the flags of `layout` say."""
    from ..plot._report import Report

    report = Report(model, _shape(params["image_shape"]), params["image_order"], params["ordered"])
    _ = [each.grid for each in report.variables]  # refuses a wrong shape before a read
    return report


@click.command("report")
@options.model
@click.argument("data", type=Place(), nargs=-1)
@options.out("The HTML file to write.")
@options.overwrite
@options.truncation
@click.option(
    "--labels",
    metavar="NAME|FILE[:NAME]",
    help="Colour the scores by a dataset or column beside the data, or in a file of its own.",
)
@click.option(
    "--categorical/--continuous",
    default=None,
    help="Whether labels that are numbers stand for classes. By default their values decide.",
)
@layout
@options.reading
@options.resources_without_checkpoint
def command(reading: "Reading", resources: "Resources", **params: Any) -> Result:
    """Write a page of pictures and tables about a model.

    The page needs no other file. With DATA it also shows scores and recoveries, for which about a
    million samples are read at most. It then holds some samples and their names, so share it only
    as you would the data.

    \b
    Examples:
      streampca report model.h5 -o report.html
      streampca report model.h5 cells.h5ad --labels cell_type -o report.html
      streampca report model.h5 vectors.parquet --labels topics.csv:topic -o report.html
      streampca report model.h5 faces.mat --image-shape 32,32 --image-order F -o report.html
    """
    from .._model import schema_of
    from .._output import replacing
    from .._privacy import shown
    from ..plot._page import page
    from ..plot._report import SampledScores
    from .inputs import load_model

    model, data, out = params["model"], params["data"], params["out"]
    check_report(params, reading)
    fitted = load_model(model, params["n_components"], data)
    report = pictures_of(fitted, params)
    if data:
        source = schema_of(fitted).open(data, reading)
        running = {
            key: getattr(resources, key) for key in ("memory", "workers", "client", "progress")
        }
        sampled = SampledScores.of(
            fitted, source, params["labels"], params["categorical"], **running
        )
        report = replace(report, sampled=sampled)
    html = page(PurePath(shown(model)).name, report, respelt)
    with replacing(out, params["overwrite"]) as draft:
        draft.write_text(html, "utf-8", "backslashreplace")
    return Result({"file": shown(out)}, [plain(f"Wrote {shown(out)}.")])


def check_report(
    params: dict[str, Any], reading: "Reading", schema: "Schema | None" = None
) -> "Source | None":
    """Check a report's options without its model, which a job may have yet to fit.

    If the model's `schema` is given, the data is opened, checked and returned.
    """
    from .._output import check_replaceable
    from .._source.reading import Reading
    from ..plot._given_labels import labels_for
    from .inputs import files_of, name_files_of

    out, data, labels = params["out"], params["data"], params["labels"]
    if out is None or not out.lower().endswith((".html", ".htm")):
        raise InputError("Name the page with -o, as in -o report.html.")
    if not data and (labels is not None or reading != Reading()):
        raise InputError("--labels and the options for reading need DATA.")
    inputs = files_of([params["model"], *data, *name_files_of(params)])
    check_replaceable(out, params["overwrite"], inputs)
    if schema:
        check_layout(params, schema)
    if not (schema and data):
        return None
    source = schema.open(data, reading)
    if labels is not None:
        labels_for(source, labels)
    return source


def check_layout(params: dict[str, Any], schema: "Schema") -> None:
    """Refuse an image shape that does not fit the features, unless steps may change their count."""
    if (shape := _shape(params["image_shape"])) and not schema.steps:
        from ..plot._grid import feature_axes

        feature_axes(schema, shape, params["image_order"])
