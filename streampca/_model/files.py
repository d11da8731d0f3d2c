"""Converts models and moments to records and back. docs/reference.md outlines a record."""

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
