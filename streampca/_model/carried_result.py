"""Adds the labels that `carry` names to a result in memory."""

from typing import Any

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._internals import is_instance
from .._source.carried import Carried


def with_carried(result: Any, carried: Carried | None, axes: Axes, alone: bool = False) -> Any:
    """Return a labelled result with the carried labels of its samples.

    They become the coordinates of a DataArray, the first columns of a frame, or more levels of the
    index of a Series. If the result is one sample `alone`, they are single values.
    """
    if carried is None:
        return result
    import pyarrow

    spool = carried.read()
    table = pyarrow.concat_tables([spool.schema.empty_table(), *spool])
    if hasattr(result, "assign_coords"):
        return result.assign_coords(_coordinates(result, _frame(table), axes, alone))
    own = result.index if alone and result.ndim == 1 else getattr(result, "columns", ())
    for name in filter(own.__contains__, carried.columns):
        raise _taken(name)
    if is_instance(result, "polars", "DataFrame"):
        import polars

        return polars.DataFrame(table).hstack(result)
    import pandas

    labels = _frame(table)
    if result.ndim == 2:
        return pandas.concat([labels.set_axis(result.index), result], axis=1)
    if alone:
        return pandas.concat([labels.iloc[0], result]).rename(result.name)
    return result.set_axis(
        labels.set_axis(result.index).set_index(carried.columns, append=True).index
    )


def _frame(table: Any) -> Any:
    """Return Arrow labels as a pandas frame. Integers and booleans with nulls keep their types."""
    import pandas
    from pyarrow import types

    frame = table.to_pandas(ignore_metadata=True)
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if cells.null_count and (types.is_integer(cells.type) or types.is_boolean(cells.type)):
            frame[name] = cells.to_pandas(types_mapper=pandas.ArrowDtype).convert_dtypes()
    return frame


def _coordinates(result: Any, labels: Any, axes: Axes, alone: bool) -> dict[str, Any]:
    """Return the labels as coordinates, leaving out any that the result already has."""
    dims, shape = ((), ()) if alone else (axes.sample_dims, axes.sample_shape)
    coordinates = {}
    for name, cells in labels.items():
        if name in result.coords or (name in result.dims and dims != (name,)):
            if not set(result[name].dims) <= set(dims):
                raise _taken(name)
        elif name in getattr(result, "data_vars", ()):
            raise _taken(name)
        else:
            # Only objects can hold both the digits of a long integer and a missing value.
            is_plain = isinstance(cells.dtype, np.dtype)
            values = cells.to_numpy() if is_plain else cells.to_numpy(object, na_value=None)
            coordinates[name] = dims, values.reshape(shape)
    return coordinates


def _taken(name: str) -> InputError:
    return InputError(
        f'The result has a "{name}" of its own, so `carry=` cannot copy a label of that name. '
        "Leave it out, or rename it in the input."
    )
