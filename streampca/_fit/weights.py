"""Turning the weights that a caller gives into one number for each sample or feature."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from .._axes import Axes
from .._errors import Doubt, InputError, heed
from .._model import Schema
from .._protocols import Matrix
from .._source.align import Labelled, Match, match
from .._source.features import Features
from .._source.identity import check_places
from .._source.labels import labelled, named_grid
from .._source.objects import object_source
from .._source.samples import Samples
from .._source.source import Source
from .._source.views.rows import rows_at
from .._steps import kept_by, knows_kept

_LATITUDES = ("lat", "latitude", "lats", "nav_lat", "tlat", "xlat")
_NORTH = {"latitude", "degrees_north", "degree_north", "degrees_n", "degree_n"}


def sample_weights_of(source: Source, given: Any) -> Matrix | None:
    """Return the weights as an n × 1 matrix, which passes read block by block beside the data.

    The weights may be given for the samples that `rows` keeps, or for all the samples.
    """
    if given is None:
        return None
    if isinstance(given, str):
        weights = source.samples.column_matrix(given)
        if given in (source.feature_names or ()):
            doubt = Doubt(
                f'{source.name}: column "{given}" holds the weights, but would count as a feature '
                f'too. Leave it out with `columns="~{given}"`.'
            )
            heed([doubt], source.strict)
        return weights
    if not (found := source.samples.before_picking(_count(given))):
        _numbers("sample_weights", given)
        raise InputError(
            f"`sample_weights=` has {_count(given)} values, but {source.name} has "
            f"{source.n_samples} samples. Give one weight for each."
        )
    samples, places = found
    weights = _for_all(samples, given, source.name, source.strict)
    return weights if samples is source.samples else rows_at(weights, places)


def _for_all(samples: Samples, given: Any, name: str, strict: bool) -> Matrix:
    """Return the weights in the order of the samples. There must be one weight for each sample."""
    grid = samples.grid
    is_column = (
        isinstance(given, Source) and given.n_features == 1 and given.matrix.nonzeros is None
    )
    if is_column and match(grid, given.samples.grid) == Match() and given.samples.names() is None:
        return given.matrix
    weights = replace(_numbers("sample_weights", given), strict=strict)
    if weights.grid.feature_names:
        grid = named_grid(samples)
    if (flat := weights.on(grid, "`sample_weights=`", name)) is None:
        raise InputError(
            f"`sample_weights=` has the shape {weights.grid.shape}, but the samples of "
            f"{name} have {grid.shape}. Put its axes in that order."
        )
    return object_source(flat, None, "the array").matrix


def _count(given: Any) -> int:
    return 0 if isinstance(given, str | Mapping) else prod(np.shape(given))


def feature_weights_of(
    schema: Schema, features: Features | None, given: Any, strict: bool
) -> np.ndarray | None:
    """Return the (d,) factors for the centred, scaled features. An absent feature's may be NaN."""
    if given is None:
        return None
    if schema.steps:  # the weights may be for the features after the steps, or before them
        kept = kept_by(schema.steps)
        if not knows_kept(schema.steps) and 0 < _count(given) < schema.width:
            return np.ones(schema.final.width)  # the weights are checked once the steps have learnt
        if schema.final.stored is not schema.stored or (
            _count(given) == schema.final.width != schema.width and not _on_grids(schema, given)
        ):
            return feature_weights_of(schema.final, None, given, strict)
        before = feature_weights_of(replace(schema, steps=()), features, given, strict)
        return before if kept is None or before is None else before[kept]
    weights = _as_numbers(schema, features, given, strict)
    wrong = np.isinf(weights) | (weights < 0)
    if wrong.any() or not (weights > 0).any():
        raise _unusable(weights, wrong)
    return weights


def _for_each_dataset(
    schema: Schema, features: Features | None, given: Any, strict: bool
) -> np.ndarray:
    """Return the weights of joined datasets, found on the grid of each.

    A mapping gives each dataset its own weights. A dataset that it leaves out weighs 1, and so does
    a series of single values, which has no grid.
    """
    weights, names = np.ones(schema.width), [it.name for it in schema.description.variables]
    if not isinstance(given, Mapping):
        gridded = [name for name, it in schema.variables.items() if it.schema.stored.feature_shape]
        given = dict.fromkeys(gridded or names, given)
    for name in (name for name in given if name not in names):
        raise InputError(
            f"`feature_weights=` has {name!r}, but the variables are {', '.join(names)}."
        )
    for name, (own, places) in schema.variables.items():
        if name in given:
            piece = features and features.of_dataset(name)
            try:
                weights[places] = _as_numbers(own, piece, given[name], strict)
            except InputError as error:
                raise InputError(f"For the variable {name!r}: {error}") from None
    return weights


def _as_numbers(schema: Schema, features: Features | None, given: Any, strict: bool) -> np.ndarray:
    """Return a weight for each feature before the steps, given an array, a name or "coslat"."""
    is_flat = _count(given) in (schema.width, schema.stored.flat_shape[1])
    if schema.variables and (not is_flat or _on_grids(schema, given)):
        return _for_each_dataset(schema, features, given, strict)
    if not isinstance(given, str):
        return _per_feature(schema, features, _numbers("feature_weights", given), strict)
    if given == "coslat":
        latitude = _from_file(schema, features, _latitude(schema.stored, features, strict), strict)
        # The cosine of a float32 90° is negative.
        return np.sqrt(np.where(abs(latitude) >= 90, 0, np.cos(np.radians(latitude))))
    if features is None:
        raise InputError(
            f"There is no file in which to find {given!r}. Give the weights as an array."
        )
    stored = _numbers("feature_weights", features.part.stored_feature_labels(given))
    return _from_file(schema, features, stored, strict)


def _on_grids(schema: Schema, given: Any) -> bool:
    """Return whether weights lie along a dimension of one of several joined datasets."""
    dims = set(getattr(given.axes if isinstance(given, Source) else given, "dims", None) or ())
    return any(dims.intersection(it.stored.feature_dims) for it in schema.description.variables)


def _from_file(
    schema: Schema, features: Features | None, labels: Labelled, strict: bool
) -> np.ndarray:
    """Return each feature's value of labels that are stored beside the data."""
    labels = replace(labels, strict=strict)
    if features:
        values = features.in_file.values_of(labels, "`feature_weights=`", broadcast=True)
        if values is not None:
            return values.astype(np.float64)
    return _per_feature(schema, features, labels, strict)


def check_absent(weights: np.ndarray | None, absent: np.ndarray) -> None:
    """Refuse NaN as the weight of a feature that has values."""
    if weights is not None and (wrong := np.isnan(weights) & ~absent).any():
        raise _unusable(weights, wrong)


def _unusable(weights: np.ndarray, wrong: np.ndarray) -> InputError:
    return InputError(
        "`feature_weights=` must be finite, not negative and not all zero; "
        f"feature {wrong.argmax()} has {weights[wrong.argmax()]}."
    )


def _numbers(option: str, given: Any) -> Labelled:
    found = given if isinstance(given, Labelled) else labelled(given)
    if found.values.dtype.kind not in "biuf":
        raise InputError(
            f"`{option}=` must be real numbers or a dataset's name, not {found.values.dtype}."
        )
    return found


def _latitude(axes: Axes, features: Features | None, strict: bool) -> Labelled:
    """Return the coordinate that is declared to be the latitude, or else one named like it."""
    found = {
        dim: Labelled(each.values, Axes(each.values.shape, (), (dim,), {dim: each}), each.attrs)
        for dim, each in axes.coords.items()
    }
    # A curvilinear or unstructured grid keeps its latitudes in a variable of their own.
    names = *_LATITUDES, *map(str.upper, _LATITUDES)
    if features and not any(_declared(each.attrs) for each in found.values()):
        for name in (*features.part.stored_coordinate_names(), *names):
            with suppress(InputError):
                if name not in found and name not in (axes.dims or ()):
                    found[name] = features.part.stored_feature_labels(name)
    if axes.dims:  # another variable of the same file may have a latitude of its own
        found = {key: it for key, it in found.items() if {*(it.grid.dims or ())} <= {*axes.dims}}
    declared = [name for name, each in found.items() if _declared(each.attrs)]
    # If only the names suggest a latitude, prefer a variable on the whole grid. A dimension's
    # coordinate may be a mere index.
    named = sorted(
        (name for name in found if name.lower() in _LATITUDES), key=axes.coords.__contains__
    )
    for name in declared or named:
        latitude = found[name]
        if str(latitude.attrs.get("units")).startswith("rad"):
            latitude = replace(latitude, values=np.degrees(latitude.values))
        if not declared and not _may_be_degrees(latitude.values):
            doubt = Doubt(
                f'`feature_weights="coslat"` needs degrees north, and {name!r} does not look like '
                'them. If it holds them, give it the units "degrees_north".'
            )
            heed([doubt], strict)
        return latitude
    raise InputError(
        '`feature_weights="coslat"` needs a latitude coordinate along the features, and there is '
        "none. Give the weights as an array or as a dataset's name."
    )


def _may_be_degrees(values: np.ndarray) -> bool:
    """Return False for values beyond the poles, and for integers that count up from 0 or 1."""
    steps = values.ravel() - np.arange(values.size)
    counts = values.dtype.kind in "iu" and any((steps == start).all() for start in (0, 1))
    return not counts and not (abs(values) > 90.001).any()


def _declared(attrs: Any) -> bool:
    return bool(_NORTH & {str(attrs.get(key)).lower() for key in ("standard_name", "units")})


def _per_feature(
    schema: Schema, features: Features | None, weights: Labelled, strict: bool
) -> np.ndarray:
    """Return one weight for each feature that `columns` keeps.

    The weights may be given for exactly these features, or for all the stored features.
    """
    grid, columns = (features.stored if features else schema.stored).feature_grid, schema.columns
    flat = weights.values.size == schema.width and weights.values.squeeze().ndim <= 1
    on_grid = len(grid.shape) > 1 and {*(weights.grid.dims or [None])} <= {*(grid.dims or ())}
    if columns is None or (flat and not on_grid):
        grid, columns = schema.axes.feature_grid, None
    weights = replace(weights, strict=strict)
    check_places(weights, schema.stored.feature_grid, schema.description, "`feature_weights=`")
    if (values := weights.on(grid, "`feature_weights=`", "the data", broadcast=True)) is None:
        raise InputError(
            f"`feature_weights=` has shape {weights.grid.shape}, "
            f"but the features have {grid.shape}."
        )
    return (values if columns is None else values[columns]).astype(np.float64)
