"""What a result says of itself beyond its axes: its units, and its auxiliary coordinates."""

from dataclasses import replace

import numpy as np

from .._axes import Axes, Coordinate
from .._output import Target
from .._protocols import Matrix
from .._source.description import Auxiliary, Description, describe
from .._source.labels import first_part
from .._source.sample_coordinates import sample_coordinates
from .._steps.undo import undoable
from .schema import Schema


def of_field(schema: Schema, matrix: Matrix | None, axes: Axes, standardized: bool) -> Description:
    """Of recovered samples with these axes or, with the `matrix` that they were, denoised ones."""
    own = Description() if matrix is None else describe(matrix)
    left = schema.steps[: len(schema.steps) - len(undoable(schema.steps, matrix is not None))]
    said = replace(schema, description=own) if own.attrs else schema
    attrs = {} if standardized else said.attrs_after(left)
    if not axes.dims:
        return Description(attrs)
    if schema.final.columns is not None:
        grid = _of_chosen(schema.description, schema.final, axes)
    elif matrix is not None and own.auxiliary and _same_grid(axes, first_part(matrix).axes):
        grid = own
    else:
        grid = schema.description
    auxiliary = grid.on(axes)
    attrs.update(("grid_mapping", name) for name, each in auxiliary.items() if not each.dims)
    return Description(attrs, auxiliary)


def coordinates_for(target: Target, matrix: Matrix, axes: Axes) -> dict[str, Auxiliary]:
    """Those of the samples, if the target has a place for them."""
    found = sample_coordinates(matrix) if axes.dims and target.names_arrays else {}
    return Description(auxiliary=found).on(axes)


def _same_grid(ours: Axes, theirs: Axes) -> bool:
    return (ours.feature_dims, ours.feature_names) == (theirs.feature_dims, theirs.feature_names)


def _of_chosen(description: Description, schema: Schema, axes: Axes) -> Description:
    """Features that were picked from a grid lie along one axis, each with its place on the grid."""
    grid = schema.stored.feature_grid
    assert schema.columns is not None
    places = dict(zip(grid.dims or (), np.unravel_index(schema.columns, grid.shape), strict=False))
    numbers = {dim: it for dim, it in grid.coords.items() if it.values.dtype.kind != "U"}
    chosen = {
        dim: Auxiliary((dim,), it) for dim, it in numbers.items() if dim not in (axes.dims or ())
    }
    chosen |= description.on(grid)
    for name, each in chosen.items():
        if each.dims:
            values = each.coordinate.values[tuple(places[dim] for dim in each.dims)]
            chosen[name] = Auxiliary(axes.feature_dims, Coordinate(values, each.coordinate.attrs))
    return Description(auxiliary=chosen)
