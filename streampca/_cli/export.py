"""The command `streampca export`."""

from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from .._errors import InputError
from . import options
from .messages import plain
from .report import layout, pictures_of
from .results import Result

if TYPE_CHECKING:
    from .._model import Model
    from .._output import Places

_KINDS = {
    ".png": "a picture of the leading components",
    ".nc": "the components as maps",
    ".npz": "W and b, for scores = X @ W + b",
    ".onnx": 'the projection from "X" to "scores"',
}
_TABLES = ".csv", ".tsv"
_ENDINGS = (
    ".png for a picture, .csv or .tsv for a table, .nc for maps, .npz for the affine map, or .onnx "
    "for the projection"
)


@click.command("export")
@options.model
@options.out(f"The file to write: {_ENDINGS}.")
@click.option(
    "--table",
    type=click.Choice(["variance", "loadings"]),
    help='Which table. By default the variances, unless the name of the file has "loading" in it.',
)
@options.truncation
@click.option("--normalize", is_flag=True, help="For .onnx: scale the scores to unit length.")
@layout
@options.overwrite
def export(**params: Any) -> Result:
    """Write a model for use without streampca.

    A .png file shows the eigenfaces, maps or curves. An .nc file holds the components and the mean
    on the data's grid, and the variances. An .npz file holds W and b, where scores = X @ W + b, and
    the way back. Its array `readme` says what to do about NaN. An .onnx file takes float32 samples
    through the model's steps to their scores.

    \b
    Examples:
      streampca export model.h5 -o eigenfaces.png
      streampca export model.h5 -o maps.nc
      streampca export model.h5 -o model.npz
      streampca export model.h5 -k 64 --normalize -o model.onnx
      streampca export model.h5 -o variance.csv
      streampca export model.h5 -k 3 --table loadings -o top3.csv
    """
    from .inputs import load_model

    options.check_out(out := params["out"])
    check_export(params)
    what = _write(load_model(params["model"], params["n_components"]), params)
    return Result({"file": out}, [plain(f"Wrote {out}: {what}.")])


def check_export(params: dict[str, Any], inputs: "Places" = ()) -> None:
    """Check the options and the output, which must not replace the model or any of `inputs`."""
    from .._output import check_replaceable
    from .inputs import files_of

    suffix = PurePath(params["out"].lower()).suffix
    if suffix not in (*_KINDS, *_TABLES):
        raise InputError(f"Nothing is exported as {params['out']}. End the name in {_ENDINGS}.")
    uses = {
        "--table": (params["table"], _TABLES),
        "--normalize": (params["normalize"], [".onnx"]),
        "--image-shape": (params["image_shape"], [".png"]),
        "--ordered": (params["ordered"] is not None, [".png"]),
    }
    for flag, (is_given, suffixes) in uses.items():
        if is_given and suffix not in suffixes:
            raise InputError(
                f"A {suffix} file has no use for {flag}. End the name in {' or '.join(suffixes)}, "
                f"or leave out {flag}."
            )
    check_replaceable(params["out"], params["overwrite"], [*files_of([params["model"]]), *inputs])


def _write(model: "Model", params: dict[str, Any]) -> str:
    """Write the file that the name asks for, and return the words for what it holds."""
    from .. import _model
    from .._output import replacing

    out, overwrite, name = params["out"], params["overwrite"], PurePath(params["out"].lower())
    if name.suffix in _TABLES:
        if (params["table"] or ("loadings" if "loading" in name.stem else None)) == "loadings":
            _model.write_loadings(model, out, overwrite)
            return "the loadings"
        _model.write_variance(model, out, overwrite)
        return "the variances"
    if name.suffix == ".png":
        from ..plot._sheet import draw_components

        with replacing(out, overwrite) as draft:
            draw_components(pictures_of(model, params), draft)
    elif name.suffix == ".nc":
        _model.write_netcdf(_model.wrapped(model).to_xarray(), out, overwrite)
    elif name.suffix == ".onnx":
        _model.write_onnx(model, out, overwrite, params["normalize"])
    else:
        _model.write_affine(model, out, overwrite)
    return _KINDS[name.suffix]
