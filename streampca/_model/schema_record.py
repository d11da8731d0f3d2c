"""How a record holds a `Schema`: the features, their labels, and the steps.

Models and moments both have the fields below, of which only `axes` is always present. `files.py`
describes their other fields. Here d counts the features that `columns` keeps, before any steps.

Attributes:

- `axes`: JSON with the data's `shape`, in which the `sample_axes` have the length 0; its `dims`, or
  null; and `coords`, the attributes of each labelled feature axis, by the axis's number.
- `dataset`: the dataset that the user named, or the variable with named dimensions that the fit
  read from a file. The model reads it from any later file that has it.
- `fitted_dataset`: the array that the fit read from its first file, even if the user named none. It
  is only shown, and does not decide what is read later.
- `fill_value`: the option of that name, as text.
- `images`: JSON with the options `image_size`, as [height, width] or null, and `gray`.
- `text_options`: JSON with whichever of `delimiter`, `decimal`, `header` and `encoding` were given.
- `ploidy`: the ploidy of genotypes. It comes with the array `alleles`.
- `filled`: the share of the values that `missing="mean"` filled. A sum of moments has the largest
  share of any of its parts.
- `reads_as_format_2`: present if the fit was first stored in version 1 or 2. Its data is then read
  without the gains, bands and missing values that only version 3 applies.
- `description`: JSON with `attrs`, the data's `units`, `long_name` and `standard_name`; `levels`,
  its one pressure level by name; and `auxiliary`, a list of its other coordinates and its map
  projection. Each item of that list has a `name`, `dims` with their lengths, and `attrs`.
- `variables`: a JSON list of the arrays whose features were joined. Each has a `name`; `attrs`,
  which are attributes from this list; and `is_dataset`, which is false for a file of named
  features. `axes` then has one axis of features.
- `steps`: a JSON list with an object for each step, in order. See below.

Arrays:

- `columns` (d,) integers: the flat indices of the chosen features.
- `feature_names` (d,) UTF-8 text.
- `alleles` (d, 2) integers: the CRC-32 of each variant's counted allele and of its other allele, in
  capitals, or 0 if the allele is unknown.
- `coords/N`: the labels along axis N.
- `auxiliary/N`: the flattened values of item N of the description's `auxiliary`.
- `variables/N/…`: the arrays from this list that belong to item N of `variables`.
- `steps/N/…`: the arrays that step N learnt. N counts from 0 throughout.

A step's object has its `text`, and each number or text that differs from what the `text` alone
gives. A step that learns nothing has only its `text`. With m features reaching the step:

- "total" without an argument stores the number `total`.
- "keep" and "variable" store the array `indices`, of integers below m.
- "zscore", "binomial" and "balance" store the arrays `mean` and `deviation` (m,). A deviation of 0
  gives the value 0. "binomial" also stores `ploidy`, unless that is 2.
- "poisson" stores the array `roots` (m,), the square root of each feature's sum.
- "anomaly" stores the arrays `groups` (g,), as text in ascending order, and `means` (g, m), with
  NaN where a group had no value. `dated` says whether the groups came from the samples' times.
- "detrend" stores the arrays `level` and `slope` (m,) of the line level + slope · (t − `middle`).
  If `dated` is true, t counts the days of its `calendar`, as cftime's `toordinal` does. Version 2
  has no `calendar`, and counts in the coordinate's own unit if that has no fixed length. If `dated`
  is false, t is the sample's number in the fit, and a range of rows that the fit read began at
  sample `first` of `whole`. `middle`, `first` and `whole` are left out if they are 0.
- "anomaly" and "detrend" may also store `bounded`. It is true if time bounds changed the fit, so
  that later data must not lack the bounds that it names. It is false if the step ignores bounds, as
  every step of version 2 does.
"""

import json
from collections.abc import Sequence
from dataclasses import astuple, replace
from math import isfinite
from typing import Any, get_args, get_type_hints

import numpy as np

from .._axes import Auxiliary, Axes, Coordinate
from .._errors import InputError
from .._output.record_contents import MOST_PADDING, Record
from .._source.alleles import Alleles
from .._source.features import Description, Variable
from .._source.reading import TEXT_OPTIONS, Conversion
from .._step import Step, stored_fields
from .._steps import parse_steps
from .._steps.function import Function
from .._stores.tree import decoded
from .checked_record import Fields
from .schema import Schema


def schema_fields(schema: Schema) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the attributes and the arrays that describe a schema."""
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
        arrays["feature_names"] = _padded(schema.feature_names)
    attrs: dict[str, Any] = {"axes": json.dumps(axes, default=int)}
    if schema.alleles:
        arrays["alleles"], attrs["ploidy"] = schema.alleles.codes, schema.alleles.ploidy
    if schema.dataset is not None:
        attrs["dataset"] = schema.dataset
    if schema.fitted_dataset:
        attrs["fitted_dataset"] = schema.fitted_dataset
    if schema.conversion:
        size, gray = astuple(schema.conversion)
        attrs["images"] = json.dumps({"image_size": size, "gray": gray})
    if schema.fill_value is not None:
        attrs["fill_value"] = repr(schema.fill_value)
    if schema.filled:
        attrs["filled"] = schema.filled
    if schema.reads_as_format_2:
        attrs["reads_as_format_2"] = "true"
    if schema.text_options:
        attrs["text_options"] = json.dumps(dict(schema.text_options))
    if schema.description:
        attrs["description"] = json.dumps(_description_fields(schema.description, arrays))
    if variables := schema.description.variables:
        listed = [_variable_fields(*each, arrays) for each in enumerate(variables)]
        attrs["variables"] = json.dumps(listed)
    if schema.steps:
        attrs["steps"] = json.dumps(
            [_step_fields(*each, arrays) for each in enumerate(schema.steps)]
        )
    return attrs, {name: _storable(array) for name, array in arrays.items()}


def _variable_fields(at: int, variable: Variable, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the attributes of one joined variable, and add its arrays to `arrays`."""
    attrs, own = schema_fields(Schema.of_variable(variable))
    arrays.update((f"variables/{at}/{name}", array) for name, array in own.items())
    return {"name": variable.name, "is_dataset": variable.is_dataset, "attrs": attrs}


def _read_variables(fields: Fields, width: int) -> tuple[Variable, ...]:
    if "variables" not in fields.record.attrs:
        return ()
    variables = []
    with fields.parsing("variables") as listed:
        for at, each in enumerate(listed):
            prefix, arrays = f"variables/{at}/", fields.record.arrays
            attrs = {**each["attrs"], "format_version": fields.number("format_version")}
            own = {
                key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)
            }
            it = read_schema(replace(fields, record=Record(attrs, own), functions={}))
            name, is_dataset = str(each["name"]), bool(each["is_dataset"])
            variables.append(
                Variable(name, it.stored, it.columns, it.feature_names, it.description, is_dataset)
            )
    fields.require("variables", sum(each.width for each in variables) == width)
    kinds, names = {it.is_dataset for it in variables}, {it.name for it in variables}
    fields.require(
        "variables", kinds == {False} or (kinds == {True} and len(names) == len(variables))
    )
    return tuple(variables)


def _storable(array: np.ndarray) -> np.ndarray:
    return _padded(array.tolist()) if array.dtype.kind == "T" else array


def _padded(labels: Sequence[str]) -> np.ndarray:
    """Return labels as a record holds them, each padded to the longest."""
    lengths = list(map(len, labels))
    if len(lengths) * max(lengths, default=0) > MOST_PADDING * sum(n + 4 for n in lengths):
        raise InputError(
            f"The model cannot be stored, because one label has {max(lengths):,} characters, "
            f"over {MOST_PADDING:,} times as many as the average. Shorten it and fit again."
        )
    return np.array(labels, str)


def read_schema(fields: Fields) -> Schema:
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
                decoded(fields.array(f"coords/{axis}", (shape[int(axis)],), "biufU")), dict(attrs)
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
    fitted = fields.text("fitted_dataset") if "fitted_dataset" in fields.record.attrs else ""
    codes = fields.optional("alleles", (width, 2), "iu")
    feature_names = None if names is None else tuple(names.tolist())
    steps, description = _read_steps(fields, width), _read_description(fields)
    description = replace(description, variables=_read_variables(fields, stored.flat_shape[1]))
    return Schema(
        stored,
        columns,
        feature_names,
        steps,
        dataset,
        description,
        _read_conversion(fields),
        _read_fill_value(fields),
        fields.number("format_version") < 3 or "reads_as_format_2" in fields.record.attrs,
        None if codes is None else Alleles(codes, int(fields.number("ploidy", least=1))),
        text_options=_read_text_options(fields),
        filled=float(fields.number("filled")) if "filled" in fields.record.attrs else 0.0,
        fitted_dataset=fitted,
    )


def _read_text_options(fields: Fields) -> dict[str, Any]:
    if "text_options" not in fields.record.attrs:
        return {}
    with fields.parsing("text_options") as options:
        kinds = {name: int if name == "header" else str for name in TEXT_OPTIONS}
        fields.require("text_options", all(isinstance(options[it], kinds[it]) for it in options))
        return dict(options)


def _read_fill_value(fields: Fields) -> float | None:
    try:
        return float(fields.text("fill_value")) if "fill_value" in fields.record.attrs else None
    except ValueError:
        raise fields.damaged("fill_value") from None


def _read_conversion(fields: Fields) -> Conversion:
    if "images" not in fields.record.attrs:
        return Conversion()
    with fields.parsing("images") as said:
        try:
            return Conversion.of(said["image_size"], said["gray"])
        except InputError:
            raise fields.damaged("images") from None


def _description_fields(description: Description, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return a description as JSON values, and add the values of its coordinates to `arrays`."""
    listed = []
    for at, (name, each) in enumerate(description.auxiliary.items()):
        arrays[f"auxiliary/{at}"] = each.coordinate.values.ravel()
        sides = dict(zip(each.dims, each.coordinate.values.shape, strict=True))
        listed.append({"name": name, "dims": sides, "attrs": dict(each.coordinate.attrs)})
    return {
        "attrs": dict(description.attrs),
        "auxiliary": listed,
        "levels": dict(description.levels),
    }


def _read_description(fields: Fields) -> Description:
    if "description" not in fields.record.attrs:
        return Description()
    with fields.parsing("description") as said:
        auxiliary = {}
        for at, each in enumerate(said["auxiliary"]):
            values = fields.array(f"auxiliary/{at}", (None,), "biuf")
            coordinate = Coordinate(values.reshape([*each["dims"].values()]), dict(each["attrs"]))
            auxiliary[str(each["name"])] = Auxiliary(tuple(each["dims"]), coordinate)
        attrs = {key: str(text) for key, text in said["attrs"].items()}
        levels = {name: float(level) for name, level in said.get("levels", {}).items()}
        return Description(attrs, auxiliary, levels)


def _step_fields(at: int, step: Step, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return a step's text and the plain values that it learnt, and add its arrays to `arrays`."""
    if isinstance(step, Function):  # only a pickle can hold the function itself
        return {"text": step.text, "code": step.code, "width": step.width, "sparse": step.sparse}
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
    steps: list[Step] = []
    with fields.parsing("steps") as listed:
        for at, plain in enumerate(listed):
            if at in fields.functions:
                steps.append(Function(fields.functions[at], **plain))
                d = plain["width"]
                continue
            try:
                (step,) = parse_steps(plain.pop("text"))
            except InputError:
                raise fields.damaged("steps") from None
            prefix, arrays = f"steps/{at}/", fields.record.arrays
            own: dict[str, Any] = {
                key.removeprefix(prefix): decoded(arrays[key])
                for key in arrays
                if key.startswith(prefix)
            }
            fields.require("steps", {*plain, *own} <= {*stored_fields(step)})
            fields.require("steps", all(_has_its_type(step, *each) for each in plain.items()))
            step = replace(step, **plain, **own)
            fields.require("steps", step.suits(d))
            if fields.number("format_version") < 3:
                step = step.of_format_2()
            d = len(own.get("indices", range(d)))
            steps.append(step)
    return tuple(steps)


def _has_its_type(step: Step, name: str, value: Any) -> bool:
    """Return whether a value is text for a step's text field, or a finite number for any other."""
    declared = get_type_hints(type(step), localns={"Schema": Schema})[name]
    if str in (declared, *get_args(declared)):
        return isinstance(value, str)
    return isinstance(value, int | float) and isfinite(value)
