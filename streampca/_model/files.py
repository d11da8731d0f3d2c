"""Converts models and moments to records and back, and describes the fields of their files.

A record is the attributes and arrays of one file. `schema_record.py` describes the fields for the
features and the steps, and this docstring describes all the others. Arrays are float64 unless
another type is given. k counts the components, and d counts the features that the steps leave.

Attributes of both models and moments:

- `streampca_kind`: "model" or "moments".
- `streampca_version`: the release that wrote the file.
- `format_version`: 3. Version 2 added the steps, `images`, `rotation` and the value "em" of
  `missing`. Version 3 added text among the values that a step stores.
- `streampca_arrays`: a JSON list of the record's own arrays. Any other array in the file is not
  read.
- `missing`: the option of that name.
- `kernel`: the name of the kernel that multiplied the data.

In HDF5, each array has the attribute `crc32`, which is the CRC-32 of its bytes. In Zarr, the
attribute `streampca_crc32` has the CRC-32 of each other attribute, by name.

Attributes of a model:

- `n_samples`: the sum of the samples' weights.
- `total_variance`: the variance of all the components, whether they were kept or not.
- `center`, `standardize`, `whiten`: the options of those names.
- `solver`, `reason`, `passes`, `error_estimate`, `warnings`: as in `Info`. `warnings` is a JSON
  list.
- `gap_blur`, with `quantiles` only: the relative variance that missing values in the fitted samples
  added to the cube root of Q.

Arrays of a model:

- `components` (k, d) and `explained_variance` (k,). A rotated model stores both unrotated.
- `errors` (k,): the estimated relative error of each variance.
- `mean`, `std` (d,): NaN marks a feature that was missing in every sample.
- `scale` (d,): what each feature is divided by.
- `feature_weights` (d,), optional: what each feature is then multiplied by.
- `rotation` (k, k), in a rotated model only: the matrix by which the whitened scores are
  multiplied.
- `spectrum` (k to d values), optional: every variance, if the solver found them all.
- `quantiles` (2, m, 25), optional: the quantiles of T² and then of Q for a new sample, with 1 to m
  components, where m counts the variances above 0. The 25 levels are Φ(−2), Φ(−1.75), … Φ(4), where
  Φ is the standard normal distribution function.

Attributes of moments:

- `count`: the number of samples whose weight is above 0.
- `weight`: the sum of the samples' weights.
- `shards`: a JSON list with [digest, i, n, name] for each part that was added, which was shard i of
  n. The name has no folders. The digest covers the data's path, shape, size and time of change, the
  choice of its rows, columns and axes, and the sample weights. So all the shards of one array must
  be read from the same path.

Arrays of moments:

- `origin`, `offset` (d,): their sum is the mean. Apart, they keep digits that the sum would round
  away.
- `scatter` (d, d): Σ w (x − mean)ᵀ(x − mean), over the samples x with the weights w.
- `absent` (d,) uint8: 1 for a feature that was missing in every sample.
- `files` (m, 6) int64, optional: a line for each file that was read. It has digests of the file's
  path, its dataset and its version, and then the first row that was read, the last row, and the
  count of rows. Versions 1 and 2 lack it, so their moments cannot refuse a file that they hold.
"""

import json
from dataclasses import MISSING, asdict, astuple
from dataclasses import fields as fields_of
from functools import partial
from typing import Any

import numpy as np

from .._errors import InputError
from .._numerics import tiles
from .._numerics.moments import Sums
from .._numerics.quantiles import LEVELS, Quantiles
from .._options import STORED, stored_options
from .._output import PathLike, Record, write_record
from .._steps.function import Function
from .._version import __version__
from .checked_record import FORMAT_VERSION, Fields
from .file_rows import COLUMNS, FileRows
from .parameters import Info, Parameters
from .schema import Schema
from .schema_record import read_schema, schema_fields
from .summary import Shard, Summary


def write_model(path: PathLike, model: Parameters, overwrite: bool) -> None:
    _refuse_functions(model._schema)
    write_record(path, model_record(model), overwrite)


def write_moments(path: PathLike, summary: Summary, overwrite: bool) -> None:
    _refuse_functions(summary.schema)
    tiles.mirror(summary.sums.scatter)  # other programs that read the file expect both triangles
    write_record(path, moments_record(summary), overwrite)


def _refuse_functions(schema: Schema) -> None:
    for step in schema.steps:
        if isinstance(step, Function):
            raise step.refusal(
                "is a function, which no file can hold. Use the built-in steps, or pickle the "
                "model."
            )


def model_record(model: Parameters) -> Record:
    attrs, arrays = schema_fields(model._schema)
    attrs |= _header("model") | asdict(model.info) | stored_options(model)
    attrs |= {
        "warnings": json.dumps(model.info.warnings),
        "n_samples": model.n_samples,
        "total_variance": model.total_variance,
    }
    for field in fields_of(model):
        array = getattr(model, field.name)
        if isinstance(array, np.ndarray):
            arrays[field.name.lstrip("_")] = array
    if model._quantiles:
        quantiles = model._quantiles()
        arrays["quantiles"] = quantiles.table[:, : model.n_components]
        attrs["gap_blur"] = quantiles.gap_blur
    return Record(attrs, arrays)


def read_parameters(fields: Fields) -> dict[str, Any]:
    """Return the keyword arguments that make a `Model`."""
    schema = read_schema(fields)
    components = fields.array("components", (None, schema.final.width), least=-1.001)
    k, d = components.shape
    fields.require("components", 1 <= k <= d, f"has shape {components.shape}")
    mean, std = fields.array("mean", (d,)), fields.array("std", (d,))
    fields.require("mean", not np.isinf(mean).any() and not np.isnan(mean).all())
    fields.require("std", all(np.isnan(mean) | (np.isfinite(std) & (std >= 0))))
    spectrum = fields.optional("spectrum", (None,), least=0)
    fields.require("spectrum", spectrum is None or k <= len(spectrum) <= d)
    with fields.parsing("warnings") as listed:
        warnings = tuple(map(str, listed))
    info = Info(
        solver=fields.text("solver"),
        reason=fields.text("reason"),
        kernel=fields.text("kernel"),
        passes=int(fields.number("passes")),
        error_estimate=float(fields.number("error_estimate")),
        warnings=warnings,
    )
    variances = fields.array("explained_variance", (k,), least=0)
    tiny, varying = np.finfo(float).smallest_subnormal, int(np.count_nonzero(variances))
    table = fields.optional("quantiles", (2, varying, len(LEVELS)), least=tiny)
    fields.require("quantiles", table is None or (varying and (np.diff(table) >= 0).all()))
    quantiles = None if table is None else partial(Quantiles, table, fields.number("gap_blur"))
    return {
        "components": components,
        "explained_variance": variances,
        "total_variance": float(fields.number("total_variance")),
        "mean": mean,
        "std": std,
        "scale": fields.array("scale", (d,), least=tiny),
        "feature_weights": fields.optional("feature_weights", (d,), least=0),
        "n_samples": fields.number("n_samples", least=1),
        **{name: _option(fields, name) for name in STORED},
        "info": info,
        "_schema": schema,
        "_errors": fields.array("errors", (k,), least=0),
        "_spectrum": spectrum,
        "_rotation": fields.optional("rotation", (k, k), least=-1.001),
        "_quantiles": quantiles,
    }


def moments_record(summary: Summary) -> Record:
    """Return the record of moments, in which only the upper triangle of `scatter` counts."""
    sums = summary.sums
    attrs, arrays = schema_fields(summary.schema)
    attrs |= _header("moments") | {
        "count": sums.count,
        "weight": sums.weight,
        "missing": summary.missing,
        "kernel": summary.kernel,
        "shards": json.dumps([astuple(shard) for shard in summary.shards]),
    }
    arrays |= {"origin": sums.origin, "offset": sums.offset, "scatter": sums.scatter}
    if len(summary.files):
        arrays["files"] = summary.files.table
    return Record(attrs, arrays | {"absent": summary.absent.view(np.uint8)})


def read_summary(fields: Fields) -> Summary:
    schema = read_schema(fields)
    d = schema.final.width
    sums = Sums(
        int(fields.number("count")),
        float(fields.number("weight")),
        fields.array("origin", (d,), least=-np.inf),
        fields.array("offset", (d,), least=-np.inf),
        fields.array("scatter", (d, d), least=-np.inf),
    )
    with fields.parsing("shards") as listed:
        shards = tuple(Shard(str(source), i, n, str(name)) for source, i, n, name in listed)
        fields.require(
            "shards",
            shards
            and all(
                type(s.index) is type(s.count) is int and 0 <= s.index < s.count for s in shards
            ),
        )
    absent = fields.array("absent", (d,), "biu") > 0
    missing = _option(fields, "missing")
    table = fields.optional("files", (None, len(COLUMNS)), "i")
    files = FileRows() if table is None else FileRows(table)
    return Summary(sums, absent, schema, shards, missing, fields.text("kernel"), files)


def _header(kind: str) -> dict[str, Any]:
    return {
        "streampca_kind": kind,
        "streampca_version": __version__,
        "format_version": FORMAT_VERSION,
    }


def _option(fields: Fields, name: str) -> Any:
    """Return a stored option. A record may lack an option that has a default in `Parameters`."""
    default = getattr(Parameters, name, MISSING)
    if default is not MISSING and name not in fields.record.attrs:
        return default
    try:
        return STORED[name].checked(name, fields.record.attrs.get(name))
    except InputError:
        raise fields.damaged(name) from None
