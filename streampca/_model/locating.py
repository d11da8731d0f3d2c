"""Words for a value that is not finite."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .._errors import InputError
from .._numerics.gaps import NotFinite
from .._protocols import Matrix

FIT_REMEDY = 'Use `missing="mean"` to fill such values, or `missing="drop"` to skip their samples.'


@contextmanager
def locating(matrix: Matrix, remedy: str = FIT_REMEDY, offset: int = 0) -> Iterator[None]:
    """Turn a value that is not finite into a message with its file, sample and feature."""
    try:
        yield
    except NotFinite as error:
        name, sample = matrix.locate(error.sample)
        names = matrix.axes.feature_names
        feature = f"{error.feature} ({names[error.feature]!r})" if names else error.feature
        if not np.isnan(error.value):
            remedy = "Replace it with a number, or with NaN if the value is missing."
        what = "NaN" if np.isnan(error.value) else "infinity"
        raise InputError(
            f"{name} has {what} at sample {offset + sample}, feature {feature}. {remedy}"
        ) from None
