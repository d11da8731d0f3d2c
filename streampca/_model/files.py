"""Models and moments as the attributes and arrays of a file, as docs/file-formats.md describes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING, asdict, astuple, dataclass, replace
from dataclasses import fields as fields_of
from math import isfinite
from typing import Any

import numpy as np

from .._axes import Axes, Coordinate
from .._errors import InputError
from .._numerics import tiles
from .._numerics.moments import Sums
from .._options import STORED, stored_options
from .._output import Record
from .._source.align import LooseNames
from .._source.description import Auxiliary, Description
from .._source.reading import Conversion
from .._step import Step, stored_fields
from .._steps import Function, parse_steps
from .._version import __version__
from .parameters import Info, Parameters
from .schema import Schema
from .summary import Shard, Summary

FORMAT_VERSION = 2
"""A file that needs nothing of it is written as version 1, which all releases open."""


@dataclass(frozen=True)
class Fields:
    """The contents of a file, each checked as it is taken."""

    name: str
    record: Record

    def __post_init__(self) -> None:
        if (version := self.number("format_version", least=1)) > FORMAT_VERSION:
            raise InputError(
                f"{self.name} has format version {version}, and this streampca ({__version__}) "
                f"reads up to version {FORMAT_VERSION}. Upgrade streampca."
            )

    def damaged(self, field: str, fault: str = "is not valid") -> InputError:
        return InputError(f"{self.name} is damaged: its {field} {fault}. Get another copy of it.")

    def require(self, field: str, sound: object, fault: str = "is not valid") -> None:
        if not sound:
            raise self.damaged(field, fault)

    def text(self, field: str) -> str:
        value = self.record.attrs.get(field)
        self.require(field, isinstance(value, str))
        return str(value)

    def number(self, field: str, least: float = 0) -> Any:
        value = self.record.attrs.get(field)
        self.require(
            field, isinstance(value, int | float) and least <= value < 1e308 and isfinite(value)
        )
        return value

    def choice(self, field: str, choices: tuple[Any, ...]) -> Any:
        value = self.record.attrs.get(field)
        self.require(field, value in choices)
        return choices[choices.index(value)]

    def array(
        self,
        field: str,
        shape: tuple[int | None, ...],
        kinds: str = "f",
        least: float | None = None,
    ) -> np.ndarray:
        """None in `shape` is any length. With `least`, every value is finite and no smaller."""
        self.require(field, field in self.record.arrays, "is missing")
        array = self.record.arrays[field]
        fits = array.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=False)
        )
        expected = str(shape).replace("None", "any")
        self.require(field, fits, f"has shape {array.shape} where {expected} belongs")
        self.require(field, array.dtype.kind in kinds, f"has type {array.dtype}")
        if least is not None and array.size:
            low, high = array.min(), array.max()
            self.require(field, low >= least and np.isfinite([low, high]).all(), "is out of range")
        return array.astype(np.float64, copy=False) if kinds == "f" else array

    def optional(
        self,
        field: str,
        shape: tuple[int | None, ...],
        kinds: str = "f",
        least: float | None = None,
    ) -> np.ndarray | None:
        return self.array(field, shape, kinds, least) if field in self.record.arrays else None

    @contextmanager
    def parsing(self, field: str) -> Iterator[Any]:
        """Yield an attribute's JSON. Whatever its shape makes go wrong counts as damage."""
        try:
            yield json.loads(self.text(field))
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self.damaged(field) from None


def model_record(model: Parameters) -> Record:
    attrs, arrays = _schema_fields(model._schema)
    attrs |= _header("model", model._schema) | asdict(model.info) | stored_options(model)
    attrs |= {
        "warnings": json.dumps(model.info.warnings),
        "n_samples": model.n_samples,
        "total_variance": model.total_variance,
    }
    if model._rotation is not None or model.missing == "em":
        attrs["format_version"] = 2
    for field in fields_of(model):
        if isinstance(array := getattr(model, field.name), np.ndarray):
            arrays[field.name.lstrip("_")] = array
    return Record(attrs, arrays)


def read_parameters(fields: Fields) -> dict[str, Any]:
    schema = _read_schema(fields)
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
    return {
        "components": components,
        "explained_variance": fields.array("explained_variance", (k,), least=0),
        "total_variance": float(fields.number("total_variance")),
        "mean": mean,
        "std": std,
        "scale": fields.array("scale", (d,), least=np.finfo(float).smallest_subnormal),
        "feature_weights": fields.optional("feature_weights", (d,), least=0),
        "n_samples": fields.number("n_samples", least=1),
        **{name: _option(fields, name) for name in STORED},
        "info": info,
        "_schema": schema,
        "_errors": fields.array("errors", (k,), least=0),
        "_spectrum": spectrum,
        "_rotation": fields.optional("rotation", (k, k), least=-1.001),
    }


def moments_record(summary: Summary) -> Record:
    sums = summary.sums
    tiles.mirror(sums.scatter)
    attrs, arrays = _schema_fields(summary.schema)
    attrs |= _header("moments", summary.schema) | {
        "count": sums.count,
        "weight": sums.weight,
        "missing": summary.missing,
        "kernel": summary.kernel,
        "shards": json.dumps([astuple(shard) for shard in summary.shards]),
    }
    arrays |= {"origin": sums.origin, "offset": sums.offset, "scatter": sums.scatter}
    return Record(attrs, arrays | {"absent": summary.absent.view(np.uint8)})


def read_summary(fields: Fields) -> Summary:
    schema = _read_schema(fields)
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
    return Summary(sums, absent, schema, shards, missing, fields.text("kernel"))


def _header(kind: str, schema: Schema) -> dict[str, Any]:
    return {
        "streampca_kind": kind,
        "streampca_version": __version__,
        "format_version": 2 if schema.steps or schema.conversion else 1,
    }


def _option(fields: Fields, name: str) -> Any:
    """Older files lack an option whose field of `Parameters` has a default."""
    default = getattr(Parameters, name, MISSING)
    if default is not MISSING and name not in fields.record.attrs:
        return default
    try:
        return STORED[name].checked(name, fields.record.attrs.get(name))
    except InputError:
        raise fields.damaged(name) from None


def _schema_fields(schema: Schema) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """As a file's attributes and arrays."""
    stored, dims = schema.stored, schema.stored.dims or ()
    labelled = {axis: stored.coords[dim] for axis, dim in enumerate(dims) if dim in stored.coords}
    axes = {
        "shape": stored.shape,
        "sample_axes": stored.sample_axes,
        "dims": stored.dims,
        "coords": {axis: dict(coordinate.attrs) for axis, coordinate in labelled.items()},
    }
    arrays = {f"coords/{axis}": coordinate.values for axis, coordinate in labelled.items()}
    if schema.columns is not None:
        arrays["columns"] = schema.columns
    if schema.feature_names:
        arrays["feature_names"] = np.array(schema.feature_names)
    attrs = {"axes": json.dumps(axes, default=int)}
    if isinstance(schema.feature_names, LooseNames):
        attrs["loose_names"] = "true"
    if schema.dataset is not None:
        attrs["dataset"] = schema.dataset
    if schema.conversion:
        size, gray = astuple(schema.conversion)
        attrs["images"] = json.dumps({"image_size": size, "gray": gray})
    if schema.description:
        attrs["description"] = json.dumps(_description_fields(schema.description, arrays))
    if schema.steps:
        attrs["steps"] = json.dumps(
            [_step_fields(*each, arrays) for each in enumerate(schema.steps)]
        )
    return attrs, arrays


def _read_schema(fields: Fields) -> Schema:
    with fields.parsing("axes") as axes:
        shape, at = tuple(axes["shape"]), tuple(axes["sample_axes"])
        dims = axes["dims"] and tuple(map(str, axes["dims"]))
        fields.require(
            "axes", all(type(n) is int and n >= 0 for n in shape + at) and len(shape) <= 32
        )
        fields.require("axes", at == tuple(sorted({*at})) and at[-1] < len(shape))
        fields.require("axes", not dims or len(dims) == len(shape))
        coords = {
            dims[int(axis)]: Coordinate(
                fields.array(f"coords/{axis}", (shape[int(axis)],), "biufU"), dict(attrs)
            )
            for axis, attrs in axes["coords"].items()
        }
    stored = Axes(shape, at, dims or None, coords)
    columns = fields.optional("columns", (None,), "iu")
    if columns is not None:
        fields.require(
            "columns", all((columns >= 0) & (columns < min(stored.flat_shape[1], 2**62)))
        )
    width = stored.flat_shape[1] if columns is None else len(columns)
    names = fields.optional("feature_names", (width,), "U")
    dataset = fields.text("dataset") if "dataset" in fields.record.attrs else None
    kind = LooseNames if "loose_names" in fields.record.attrs else tuple
    feature_names = None if names is None else kind(names.tolist())
    steps, description = _read_steps(fields, width), _read_description(fields)
    conversion = _read_conversion(fields)
    return Schema(stored, columns, feature_names, steps, dataset, description, conversion)


def _read_conversion(fields: Fields) -> Conversion:
    if "images" not in fields.record.attrs:
        return Conversion()
    with fields.parsing("images") as said:
        try:
            return Conversion.of(said["image_size"], said["gray"])
        except InputError:
            raise fields.damaged("images") from None


def _description_fields(description: Description, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """The values of its coordinates are put among `arrays`."""
    listed = []
    for at, (name, each) in enumerate(description.auxiliary.items()):
        arrays[f"auxiliary/{at}"] = each.coordinate.values.ravel()
        sides = dict(zip(each.dims, each.coordinate.values.shape, strict=True))
        listed.append({"name": name, "dims": sides, "attrs": dict(each.coordinate.attrs)})
    return {"attrs": dict(description.attrs), "auxiliary": listed}


def _read_description(fields: Fields) -> Description:
    if "description" not in fields.record.attrs:
        return Description()
    with fields.parsing("description") as said:
        auxiliary = {}
        for at, each in enumerate(said["auxiliary"]):
            values = fields.array(f"auxiliary/{at}", (None,), "biuf")
            coordinate = Coordinate(values.reshape([*each["dims"].values()]), dict(each["attrs"]))
            auxiliary[str(each["name"])] = Auxiliary(tuple(each["dims"]), coordinate)
        return Description({key: str(text) for key, text in said["attrs"].items()}, auxiliary)


def _step_fields(at: int, step: Step, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Its text, and the numbers that it learnt. Its arrays are put among `arrays`."""
    if isinstance(step, Function):
        raise step.refusal(
            "is a function, which no file can hold. Use the built-in steps, or pickle the model."
        )
    plain, unfitted = {"text": step.text}, stored_fields(*parse_steps(step.text))
    for name, value in stored_fields(step).items():
        if isinstance(value, np.ndarray):
            arrays[f"steps/{at}/{name}"] = value
        elif value != unfitted[name]:
            plain[name] = value
    return plain


def _read_steps(fields: Fields, d: int) -> tuple[Step, ...]:
    if "steps" not in fields.record.attrs:
        return ()
    steps = []
    with fields.parsing("steps") as listed:
        for at, plain in enumerate(listed):
            try:
                (step,) = parse_steps(plain.pop("text"))
            except InputError:
                raise fields.damaged("steps") from None
            prefix, arrays = f"steps/{at}/", fields.record.arrays
            own: dict[str, Any] = {
                key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)
            }
            sound = all(map(isfinite, plain.values())) and {*plain, *own} <= {*stored_fields(step)}
            step = replace(step, **plain, **own)
            fields.require("steps", sound and step.suits(d))
            d = len(own.get("indices", range(d)))
            steps.append(step)
    return tuple(steps)
