"""From the ways to give weights to one number for each sample or feature."""

from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from .._axes import Axes
from .._errors import InputError, warn
from .._model import Schema
from .._protocols import SAMPLES, Matrix
from .._source.align import Labelled, Match, match
from .._source.labels import coordinates_beside, first_part, labelled, open_beside, sample_names
from .._source.open import open_matrix, selection
from .._source.reading import Reading
from .._source.source import Source, matrix_of
from .._source.views.rows import Rows, rows_at
from .._steps import kept_by

_LATITUDES = ("lat", "latitude", "lats", "nav_lat", "tlat", "xlat")
_NORTH = {"latitude", "degrees_north", "degree_north", "degrees_n", "degree_n"}


def sample_weights_of(matrix: Matrix, given: Any) -> Matrix | None:
    """An n × 1 matrix, which passes read block by block beside the data."""
    if given is None:
        return None
    if isinstance(matrix, Rows) and _count(given) == matrix.matrix.shape[SAMPLES] != len(
        matrix.indices
    ):
        whole = sample_weights_of(matrix.matrix, given)  # they are for the samples before `rows`
        return whole and rows_at(whole, matrix.indices)
    grid, beside = matrix.axes.sample_grid, isinstance(given, str)
    given = Source(open_beside(matrix, given)) if beside else given
    if isinstance(given, Source) and given.n_features == 1:
        column = matrix_of(given)
        in_place = match(grid, column.axes.sample_grid) == Match()
        if in_place and column.nonzeros is None and (beside or not sample_names(column)):
            return column
    weights = _numbers("sample_weights", given)
    if weights.values.size != matrix.shape[SAMPLES]:
        raise InputError(
            f"`sample_weights=` has {weights.values.size} values, but {matrix.name} has "
            f"{matrix.shape[SAMPLES]} samples. Give one weight for each."
        )
    if weights.grid.feature_names:
        grid = replace(grid, feature_names=sample_names(matrix))
    if (flat := weights.on(grid, "`sample_weights=`", matrix.name)) is None:
        raise InputError(
            f"`sample_weights=` has the shape {weights.grid.shape}, but the samples of "
            f"{matrix.name} have {grid.shape}. Put its axes in that order."
        )
    return open_matrix(flat, Reading())


def _count(given: Any) -> int:
    return 0 if isinstance(given, str) else prod(np.shape(given))


def feature_weights_of(schema: Schema, matrix: Matrix | None, given: Any) -> np.ndarray | None:
    """(d,) factors for the centred, scaled features. Those of absent features may be NaN."""
    if given is None:
        return None
    if schema.steps:  # they are for the features that the steps leave, or for those that they get
        kept = kept_by(schema.steps)
        if (
            schema.final.stored is not schema.stored
            or _count(given) == schema.final.width != schema.width
        ):
            return feature_weights_of(schema.final, None, given)
        before = feature_weights_of(replace(schema, steps=()), matrix, given)
        return before if kept is None or before is None else before[kept]
    if not isinstance(given, str):
        weights = _per_feature(schema, matrix, _numbers("feature_weights", given))
    elif given == "coslat":
        latitude = _per_feature(schema, matrix, _latitude(schema.stored, matrix))
        # The cosine of a float32 90° is negative.
        weights = np.sqrt(np.where(abs(latitude) >= 90, 0, np.cos(np.radians(latitude))))
    elif matrix is None:
        raise InputError(
            f"There is no file in which to find {given!r}. Give the weights as an array."
        )
    else:
        weights = _per_feature(schema, matrix, labelled(_beside_first(matrix, given)))
    wrong = np.isinf(weights) | (weights < 0)
    if wrong.any() or not (weights > 0).any():
        raise _unusable(weights, wrong)
    return weights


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
    found = labelled(matrix_of(given) if isinstance(given, Source) else given)
    if found.values.dtype.kind not in "biuf":
        raise InputError(
            f"`{option}=` must be real numbers or a dataset's name, not {found.values.dtype}."
        )
    return found


def _beside_first(matrix: Matrix, name: str) -> Matrix:
    """The first of several files speaks for all."""
    return open_beside(first_part(matrix), name)


def _latitude(axes: Axes, matrix: Matrix | None) -> Labelled:
    """The coordinate that declares itself the latitude, or else one that is named like it."""
    found: dict[str, tuple[Any, Labelled | Matrix]] = {
        dim: (each.attrs, Labelled(each.values, Axes(each.values.shape, (), (dim,), {dim: each})))
        for dim, each in axes.coords.items()
    }
    # A curvilinear or unstructured grid keeps its latitudes in a variable of their own.
    names = *_LATITUDES, *map(str.upper, _LATITUDES)
    if matrix and not any(_declared(attrs) for attrs, _ in found.values()):
        for name in (*coordinates_beside(matrix), *names):
            with suppress(InputError):
                if name not in found and name not in (axes.dims or ()):
                    variable = _beside_first(matrix, name)
                    found[name] = variable.attrs, variable
    declared = [name for name, (attrs, _) in found.items() if _declared(attrs)]
    # Of two that are only named so, one on the whole grid is likelier than a dimension's index.
    named = sorted(
        (name for name in found if name.lower() in _LATITUDES), key=axes.coords.__contains__
    )
    for name in declared or named:
        attrs, stored = found[name]
        latitude = stored if isinstance(stored, Labelled) else labelled(stored)
        if str(attrs.get("units")).startswith("rad"):
            latitude = replace(latitude, values=np.degrees(latitude.values))
        counts = np.array_equal(latitude.values, np.arange(latitude.values.size))
        if not declared and (counts or (abs(latitude.values) > 90.001).any()):
            warn(
                f'`feature_weights="coslat"` took {name!r} for degrees north, which it may not be.'
            )
        return latitude
    raise InputError(
        '`feature_weights="coslat"` needs a latitude coordinate along the features, and there is '
        "none. Give the weights as an array or as a dataset's name."
    )


def _declared(attrs: Any) -> bool:
    return bool(_NORTH & {str(attrs.get(key)).lower() for key in ("standard_name", "units")})


def _per_feature(schema: Schema, matrix: Matrix | None, weights: Labelled) -> np.ndarray:
    """Weights are for the features that `columns` keeps if they are as many, and else for all."""
    picked = selection(matrix) if matrix else None
    grid, columns = (picked[0] if picked else schema.stored).feature_grid, schema.columns
    flat = weights.values.size == schema.width and weights.values.squeeze().ndim <= 1
    on_grid = len(grid.shape) > 1 and {*(weights.grid.dims or [None])} <= {*(grid.dims or ())}
    if columns is None or (flat and not on_grid):
        grid, columns = schema.axes.feature_grid, None
    if (values := weights.on(grid, "`feature_weights=`", "the data", broadcast=True)) is None:
        raise InputError(
            f"`feature_weights=` has shape {weights.grid.shape}, "
            f"but the features have {grid.shape}."
        )
    return (values if columns is None else values[columns]).astype(np.float64)
