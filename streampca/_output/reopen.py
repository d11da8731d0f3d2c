"""Opens a finished output again with the usual readers. Each function is a `Writer.written`."""

import numpy as np

from .._axes import Axes
from .._source.open import open_unchecked
from .._source.reading import Fitted, Reading
from .._source.source import Source
from .._stores.files import File
from .writer import Extras


def open_named_array(file: File, name: str, axes: Axes, extras: Extras) -> Source:
    """Open one of the arrays of a file that holds arrays by name."""
    return open_unchecked(file, Reading(name, axes.sample_axes))


def open_only_array(file: File, name: str, axes: Axes, extras: Extras) -> Source:
    """Open a file that holds one array."""
    return open_unchecked(file, Reading(None, axes.sample_axes))


def open_columns(file: File, name: str, axes: Axes, extras: Extras) -> Source:
    """Open the columns of a table that hold one array, without the carried columns."""
    if not axes.flat_shape[0]:  # the readers refuse a table that has only a header
        return open_unchecked(np.empty(axes.flat_shape), Reading())
    # Every row and column of an output is data, as it is for a model.
    own = slice(len(extras.carried.columns) if extras.carried else 0, None)
    columns = own if axes.feature_axes else [name]
    return open_unchecked(file, Reading(columns=columns, fitted=Fitted(None, None, 0)))
