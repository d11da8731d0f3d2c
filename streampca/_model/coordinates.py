"""The labels of a result beyond its axes: its units and its auxiliary coordinates."""

from dataclasses import replace

import numpy as np

from .._axes import Auxiliary, Axes, Coordinate, default_dims, is_text
from .._output import Target
from .._source.features import Description
from .._source.part import SAMPLE_TIME, Part
from .._source.projections import grid_mapping_of
from .._source.source import Source
from .._step import Step
from .schema import Schema


def recovered_axes(schema: Schema, samples: Axes) -> Axes:
    if schema.columns is None:
        return schema.axes.with_samples(samples)
    return samples.with_features(schema.width, "feature", schema.feature_names)


def of_field(
    schema: Schema, samples: Source | None, axes: Axes, left: tuple[Step, ...] | None
) -> Description:
    """Return the units and the auxiliary coordinates of recovered or denoised samples.

    `samples` is the input of `denoise`, or None for `recover`. `left` holds the steps that are not
    undone, and is None if the values are standardized.
    """
    own = Description() if samples is None else samples.features.description(samples.attrs)
    said = replace(schema, description=own) if own.attrs else schema
    attrs = {} if left is None else said.attrs_after(left)
    if not axes.dims:
        return Description(attrs)
    if schema.final.columns is not None:
        grid = _of_chosen(schema.description, schema.final, axes)
    elif samples is not None and own.auxiliary and _same_grid(axes, samples.features.part.axes):
        grid = own
    else:
        grid = schema.description
    auxiliary = grid.on(axes)
    return Description(attrs | grid_mapping_of(auxiliary, axes.coords), auxiliary)


def coordinates_for(target: Target, source: Source, axes: Axes) -> dict[str, Auxiliary]:
    """Return the auxiliary coordinates of the samples, if the target has a place for them."""
    found = source.samples.coordinates() if axes.dims and target.names_arrays else {}
    return Description(auxiliary=found).on(axes)


def with_components(axes: Axes) -> Axes:
    """Return the axes of scores with the last one numbered from 1, if the axes have names."""
    if not axes.dims:
        return axes
    dim = "component_2" if "component" in axes.sample_dims else "component"
    numbers = Coordinate(np.arange(1, axes.shape[-1] + 1))
    return replace(axes, dims=(*axes.sample_dims, dim), coords={**axes.coords, dim: numbers})


def with_times(source: Source, axes: Axes) -> tuple[Axes, dict[str, Auxiliary]]:
    """Return the axes of a result, and a coordinate of times if the axes alone do not give them.

    The axes lack the times if these came from bounds, a column, or a single value in each file.
    """
    times, along = source.samples.times(), Part("", axes).times()
    if times is None or (along is not None and along.same_as(times)):
        return axes, {}
    if not axes.dims:
        dims = default_dims("sample", len(axes.sample_axes))
        axes = with_components(replace(axes, dims=(*dims, "component")))
    flat = times.as_coordinate()
    exact = replace(flat, values=flat.values.reshape(axes.sample_shape))
    return axes, {SAMPLE_TIME: Auxiliary(axes.sample_dims, exact)}


def _same_grid(ours: Axes, theirs: Axes) -> bool:
    return (ours.feature_dims, ours.feature_names) == (theirs.feature_dims, theirs.feature_names)


def _of_chosen(description: Description, schema: Schema, axes: Axes) -> Description:
    """Return coordinates that give the position on the original grid of each picked feature."""
    grid = schema.stored.feature_grid
    assert schema.columns is not None
    places = dict(zip(grid.dims or (), np.unravel_index(schema.columns, grid.shape), strict=False))
    numbers = {dim: it for dim, it in grid.coords.items() if not is_text(it.values)}
    chosen = {
        dim: Auxiliary((dim,), it) for dim, it in numbers.items() if dim not in (axes.dims or ())
    }
    chosen |= description.on(grid)
    for name, each in chosen.items():
        if each.dims:
            values = each.coordinate.values[tuple(places[dim] for dim in each.dims)]
            chosen[name] = Auxiliary(axes.feature_dims, Coordinate(values, each.coordinate.attrs))
    return Description(auxiliary=chosen)
