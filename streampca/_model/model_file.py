"""A model as the attributes and arrays of its file. docs/file-formats.md describes them."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from .._storage.output import Record
from .fields import Fields, header
from .schema import Schema

if TYPE_CHECKING:
    from .model import Model

_FLAGS = ("center", "standardize", "whiten")


def record_of(model: "Model") -> Record:
    attrs, arrays = model._schema.fields()
    attrs |= header("model") | asdict(model.info) | {"warnings": json.dumps(model.info.warnings)}
    attrs |= {
        name: getattr(model, name) for name in ("n_samples", "total_variance", "missing", *_FLAGS)
    }
    for name in (
        "components",
        "explained_variance",
        "mean",
        "std",
        "scale",
        "feature_weights",
        "_errors",
        "_spectrum",
    ):
        if (array := getattr(model, name)) is not None:
            arrays[name.lstrip("_")] = array
    return Record(attrs, arrays)


def arguments_in(fields: Fields) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of `Model`, and those of its `Info`."""
    schema = Schema.read(fields)
    components = fields.array("components", (None, schema.width), least=-1.001)
    k, d = components.shape
    fields.require("components", 1 <= k <= d, f"has shape {components.shape}")
    mean, std = fields.array("mean", (d,)), fields.array("std", (d,))
    fields.require("mean", not np.isinf(mean).any() and not np.isnan(mean).all())
    fields.require("std", all(np.isnan(mean) | (np.isfinite(std) & (std >= 0))))
    spectrum = fields.optional("spectrum", (None,), least=0)
    fields.require("spectrum", spectrum is None or k <= len(spectrum) <= d)
    with fields.parsing("warnings") as listed:
        warnings = tuple(map(str, listed))
    model = {
        "components": components,
        "explained_variance": fields.array("explained_variance", (k,), least=0),
        "total_variance": float(fields.number("total_variance")),
        "mean": mean,
        "std": std,
        "scale": fields.array("scale", (d,), least=np.finfo(float).smallest_subnormal),
        "feature_weights": fields.optional("feature_weights", (d,), least=0),
        "n_samples": fields.number("n_samples", least=1),
        **{name: fields.flag(name) for name in _FLAGS},
        "missing": fields.text("missing", ("error", "mean", "drop")),
        "_schema": schema,
        "_errors": fields.array("errors", (k,), least=0),
        "_spectrum": spectrum,
    }
    info = {
        **{name: fields.text(name) for name in ("solver", "reason", "kernel")},
        "passes": int(fields.number("passes")),
        "error_estimate": float(fields.number("error_estimate")),
        "warnings": warnings,
    }
    return model, info
