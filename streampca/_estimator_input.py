"""Decides how `StreamingPCA` takes its input.

Plain arrays and frames go through scikit-learn's checks. Streampca opens everything else itself,
since those checks would load it whole, refuse it or misread it.
"""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from ._fit import split
from ._internals import is_instance
from ._source.open import open, open_unchecked
from ._source.reading import Reading
from ._source.source import Source
from ._source.streams import blocks_of, is_stream

# Nothing is cast or copied, and streampca finds NaN as it reads.
_AS_IT_IS: dict[str, Any] = {"accept_sparse": True, "dtype": "numeric", "ensure_all_finite": False}


def reading_options(estimator: Any) -> dict[str, Any]:
    """Return the estimator's options of `open`, apart from `dataset` and `rows`."""
    names = "join", "sample_axes", "columns", "image_size", "gray", "fill_value", "strict"
    return {name: getattr(estimator, name) for name in names}


def checked(estimator: Any, X: Any, reset: bool) -> Any:
    """Return `X` checked or opened. With `reset`, its features become the estimator's."""
    reading = reading_options(estimator)
    if split(X, Reading(estimator.dataset, strict=estimator.strict))[0]:
        return X
    if is_stream(X):
        opens = _has_reading_options(estimator)
        return (
            open(block, **reading) if opens else block for block in blocks_of(X, estimator.strict)
        )
    given = estimator.sample_axes, estimator.columns, estimator.fill_value
    if _is_ours(X) or any(each is not None for each in given):
        return _opened(
            estimator, X, dataset=estimator.dataset if _has_datasets(X) else None, **reading
        )
    if reset and hasattr(X, "columns"):
        validate_data(estimator, X, skip_check_array=True)
        if hasattr(estimator, "feature_names_in_"):  # open it, so that the model has the names too
            return _opened(estimator, X, strict=estimator.strict)
    names = {*getattr(estimator, "feature_names_in_", ())}
    if names and names < {*getattr(X, "columns", ())}:  # the fit may have left out an "id"
        return X
    return validate_data(estimator, X, reset=reset, **_AS_IT_IS)


def _opened(estimator: Any, X: Any, **reading: Any) -> Source:
    """Open `X`. If `rows` is to pick from a table later, none of the table's rows is left out."""
    if estimator.rows is None:
        return open(X, **reading)
    source = open_unchecked(X, Reading.of(reading))
    return open(X, rows=":", **reading) if source.features.part.is_table else source


def for_model(estimator: Any, X: Any) -> Any:
    """Return `X` as the fitted model should get it.

    Where possible `X` is left unopened. The model then reads it as it read the fitted data,
    whatever the order of its axes.
    """
    if _is_ours(X) and not _has_reading_options(estimator):
        return X
    return checked(estimator, X, reset=False)


def checked_scores(X: Any) -> Any:
    return X if _is_ours(X) else check_array(X, **_AS_IT_IS)


def in_fitted_order(estimator: Any, X: Any) -> Any:
    """Reorder a frame that has the columns of the earlier batches. Return other data unchanged."""
    names = list(getattr(estimator, "feature_names_in_", ()))
    is_frame = hasattr(X, "columns") and not _is_ours(X) and estimator.columns is None
    return X[names] if is_frame and Counter(X.columns) == Counter(names) else X


def _has_reading_options(estimator: Any) -> bool:
    given = estimator.dataset, estimator.sample_axes, estimator.columns, estimator.image_size
    return estimator.gray or any(each is not None for each in (*given, estimator.fill_value))


def _first(X: Any) -> Any:
    return X[0] if isinstance(X, list | tuple) and X else X


def _has_datasets(X: Any) -> bool:
    first = _first(X)
    is_cells = is_instance(first, "anndata", "AnnData")
    return is_cells or isinstance(first, str | os.PathLike | Mapping) or hasattr(first, "columns")


def _is_ours(X: Any) -> bool:
    """Return whether scikit-learn's call of `np.asarray` would load, refuse or misread `X`."""
    first = _first(X)
    if isinstance(first, str | os.PathLike | Source | Mapping) or np.ma.isMaskedArray(X):
        return True
    if hasattr(type(first), "chunks") or hasattr(first, "column_names") or is_stream(X):
        return True
    if is_instance(first, "anndata", "AnnData"):
        return True
    if hasattr(X, "columns") and hasattr(X, "dtypes"):  # a frame, which may have labels or lists
        return not all(map(_is_number, X.dtypes))
    kind = str(getattr(X, "dtype", getattr(X, "type", ""))).lower()
    if any(word in kind for word in ("bfloat16", "float8", "list", "array", "tensor")):
        return True
    if kind == "object" and X.ndim == 1 and np.ndim(next(iter(X), 0)):  # a column of vectors
        return True
    return len(getattr(first, "shape", ())) > (2 if first is X else 1)


def _is_number(dtype: Any) -> bool:
    """Return whether the type of a pandas or polars column is numeric."""
    return dtype.kind in "biuf" if hasattr(dtype, "kind") else dtype.is_numeric()


def shape_of(data: Any) -> tuple[int, int] | None:
    """Return the shape of checked data, or None for a stream or moments."""
    if isinstance(data, Source):
        return data.n_samples, data.n_features
    return getattr(data, "shape", None)
