"""From the ways to give weights to one number for each sample or feature."""

from typing import Any

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._model.schema import Schema
from .._protocols import Matrix
from .._source import Source
from .._storage.opening import open_beside, open_matrix
from .._storage.reading import Reading
from .._storage.views import Joined, Selected

_LATITUDES = ("lat", "latitude", "lats", "nav_lat", "tlat", "xlat")


def sample_weights_of(matrix: Matrix, given: Any) -> Matrix | None:
    """An n × 1 matrix, which passes read block by block beside the data."""
    if given is None:
        return None
    if isinstance(given, str):
        given = Source(open_beside(matrix, given))
    if isinstance(given, Source) and given.n_features == 1 and given._matrix.nonzeros is None:
        weights = given._matrix
    else:
        weights = open_matrix(_numbers("sample_weights", given).reshape(-1), Reading())
    if weights.shape[0] != matrix.shape[0]:
        raise InputError(
            f"`sample_weights=` has {weights.shape[0]} values, but {matrix.name} has "
            f"{matrix.shape[0]} samples. Give one weight for each."
        )
    return weights


def feature_weights_of(schema: Schema, matrix: Matrix | None, given: Any) -> np.ndarray | None:
    """(d,) factors by which the centred, scaled features are multiplied."""
    if given is None:
        return None
    if not isinstance(given, str):
        weights = _per_feature(
            schema, _numbers("feature_weights", given), getattr(given, "dims", None)
        )
    elif given == "coslat":
        # The cosine of a float32 90° is negative.
        latitude = _per_feature(schema, *_latitude(schema.stored, matrix))
        weights = np.sqrt(np.where(abs(latitude) < 90, np.cos(np.radians(latitude)), 0))
    elif matrix is None:
        raise InputError(
            f"There is no file in which to find {given!r}. Give the weights as an array."
        )
    else:
        weights = _per_feature(schema, *_dataset(matrix, given))
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any() or not weights.any():
        raise InputError(
            "`feature_weights=` must be finite, not negative and not all zero; "
            f"feature {wrong.argmax()} has {weights[wrong.argmax()]}."
        )
    return weights


def _numbers(option: str, given: Any) -> np.ndarray:
    values = (
        np.ma.filled(given.astype(float), np.nan) if np.ma.is_masked(given) else np.asarray(given)
    )
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"`{option}=` must be real numbers or a dataset's name, not {values.dtype}."
        )
    return values


def _dataset(matrix: Matrix, name: str) -> tuple[np.ndarray, tuple[str, ...] | None]:
    while isinstance(matrix, Selected | Joined):  # the first of several files speaks for all
        matrix = matrix.parts[0] if isinstance(matrix, Joined) else matrix.matrix
    found = open_beside(matrix, name)
    return np.asarray(Source(found)), found.axes.dims


def _latitude(axes: Axes, matrix: Matrix | None) -> tuple[np.ndarray, tuple[str, ...] | None]:
    for name, coordinate in axes.coords.items():
        hints = name, coordinate.attrs.get("standard_name"), coordinate.attrs.get("units")
        if {str(hint).lower() for hint in hints} & {*_LATITUDES, "degrees_north", "degree_north"}:
            return coordinate.values, (name,)
    # A curvilinear or unstructured grid keeps its latitudes in a variable of their own.
    for name in (*_LATITUDES, *map(str.upper, _LATITUDES)) if matrix else ():
        try:
            return _dataset(matrix, name)  # type: ignore[arg-type]
        except InputError:
            continue
    raise InputError(
        '`feature_weights="coslat"` needs a latitude coordinate along the features, and there is '
        "none. Give the weights as an array or as a dataset's name."
    )


def _per_feature(schema: Schema, values: np.ndarray, dims: tuple[str, ...] | None) -> np.ndarray:
    """Spread values over the features: by the names of their axes, flat, or as NumPy broadcasts."""
    stored, values = schema.stored, values.astype(np.float64)
    shape, names = (
        stored.feature_shape,
        [stored.dims[axis] for axis in stored.feature_axes] if stored.dims else [],
    )
    if dims and set(dims) <= set(names):
        values = values.transpose([dims.index(name) for name in names if name in dims])
        values = np.expand_dims(
            values, [axis for axis, name in enumerate(names) if name not in dims]
        )
    elif values.size == schema.width and values.squeeze().ndim <= 1:
        return values.ravel()
    elif values.size == stored.flat_shape[1] and values.squeeze().ndim <= 1:
        values = values.reshape(shape)
    try:
        flat = np.broadcast_to(values, shape).flatten()
    except ValueError:
        raise InputError(
            f"`feature_weights=` has shape {values.shape}, but the features have {shape}."
        ) from None
    return flat if schema.columns is None else flat[schema.columns]
