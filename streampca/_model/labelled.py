"""Models and results as the labelled objects of xarray, pandas and polars."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._axes import TEXT, Axes, Coordinate, default_dims, is_text
from .._errors import require
from .._internals import is_instance
from .._source.features import Description
from .._source.projections import as_variable, grid_mapping_of
from .application import Application
from .coordinates import with_components, with_times
from .parameters import Parameters
from .schema import Schema


def maps(model: Parameters, **variances: np.ndarray) -> Any:
    """Return a Dataset of the model's arrays, with `variances` as more variables by component."""
    xarray, schema = require("xarray", "xarray", "`to_xarray`"), model._schema
    grid, places = _grid_of(schema)
    dims, absent = grid.dims or (), np.isnan(model.mean)
    stated = schema.attrs_after(schema.steps)
    units = {"units": stated["units"]} if "units" in stated else {}
    squared = {"units": f"({units['units']})^2"} if units and not model.standardize else {}
    on_grid = {"components": (model.components, {"units": "1"}), "mean": (model.mean, stated)}
    if model.standardize:
        on_grid["scale"] = model.scale, units
    if model.feature_weights is not None:
        on_grid["feature_weights"] = model.feature_weights, {}

    projected = grid_mapping_of(schema.description.on(grid), grid.coords)

    def as_map(values: np.ndarray, attrs: Mapping[str, str]) -> Any:
        placed = _placed(np.where(absent, np.nan, values), places, grid)
        return ("component",) * (values.ndim - 1) + dims, placed, {**attrs, **projected}

    variables = {name: as_map(*each) for name, each in on_grid.items()}
    for name, values in {"explained_variance": model.explained_variance, **variances}.items():
        variables[name] = "component", values.copy(), squared
    variables["explained_variance_ratio"] = "component", model.explained_variance_ratio
    coords = _coords(grid, schema.description) | {"component": _numbered(model.n_components)}
    steps = {"steps": ",".join(step.text for step in schema.steps)} if schema.steps else {}
    dataset = xarray.Dataset(variables, coords, {"n_samples": model.n_samples, **steps})
    for name in (*variables, "component"):  # CF asks that each variable says what it holds
        dataset[name].attrs.setdefault("long_name", name.replace("_", " "))
    return dataset


def labelled_result(values: Any, job: Application, data: Any, schema: Schema) -> Any:
    """Return a result as a frame if it is 2-D without named dimensions, or else as a DataArray."""
    axes = job.axes
    values = values.reshape(axes.shape)
    if len(axes.shape) == 2 and not axes.dims and isinstance(values, np.ndarray):
        return _frame(values.T if axes.sample_axes == (1,) else values, job, schema, data)
    xarray = require("xarray", "xarray", "`keep_labels=True`")
    if job.kind == "scores":
        axes = with_components(replace(axes, dims=(*axes.sample_dims, "component")))
        coords = _coords(axes, Description())
    else:
        if schema.final.columns is not None and len(schema.final.stored.feature_dims) > 1:
            grid, places = _grid_of(schema)
            values = _placed(values, places, grid)
            axes = grid.stacked(0).with_samples(axes)
            axes = replace(axes, dims=job.axes.sample_dims + (grid.dims or ()))
        axes = _named(axes)
        coords = _coords(axes, schema.description)
    if job.keeps_times:
        coords |= _coords(axes, Description(auxiliary=with_times(job.source, axes)[1]))
    if len(axes.sample_axes) == 1 and (names := job.source.samples.names()) is not None:
        coords.setdefault(axes.sample_dims[0], names.tolist())
    result = xarray.DataArray(values, coords, axes.dims, job.kind, dict(job.attrs))
    result.attrs.pop("coordinates", None)  # xarray manages this attribute itself
    if isinstance(data, xarray.DataArray):
        result = _with_coords_of(data, result, job)
    return result.squeeze(axes.sample_dims, drop=True) if job.alone else result


def concatenated(results: list[Any], dim: str) -> Any:
    """Join the labelled results of a stream's blocks. Default row numbers are counted afresh."""
    first = results[0]
    if is_instance(first, "polars", "DataFrame"):
        import polars

        return polars.concat(results)
    if is_instance(first, "pandas", "DataFrame"):
        import pandas

        numbered = all(each.index.equals(pandas.RangeIndex(len(each))) for each in results)
        return pandas.concat(results, ignore_index=numbered)
    import xarray

    return xarray.concat(results, dim, coords="minimal", join="outer", compat="override")


def _with_coords_of(data: Any, result: Any, job: Application) -> Any:
    """Give the result the coordinate objects of the input DataArray.

    They keep what a file cannot hold, such as an index with two levels.
    """
    taken, whole = _taken(job), job.source.samples.parts[0]
    dims = set(job.axes.sample_dims)
    if job.kind == "denoised" and set(result.dims) <= set(data.dims):
        dims |= {dim for dim in result.dims if _same_labels(data, result, dim)}
    if taken is not None:
        if len(whole.axes.sample_axes) > 1 or not dims <= set(data.dims):
            return result
        data = data.isel({job.axes.sample_dims[0]: taken})
    kept = data.isel(dict.fromkeys(set(data.dims) - dims, 0), drop=True).coords
    result = result.drop_vars([name for name in kept if name in result.coords])
    return result.assign_coords(kept).rename(data.name if job.kind == "denoised" else job.kind)


def _same_labels(data: Any, result: Any, dim: str) -> bool:
    if data.sizes[dim] != result.sizes[dim]:
        return False
    return list(map(str, data[dim].values)) == list(map(str, result[dim].values))


def _frame(values: np.ndarray, job: Application, schema: Schema, data: Any) -> Any:
    names, samples, taken = job.axes.feature_names, job.source.samples, _taken(job)
    if is_instance(data, "polars", "DataFrame"):
        import polars

        return polars.DataFrame(values, names and list(names), orient="row")
    pandas, index = require("pandas", "xarray", "`keep_labels=True`"), samples.pandas_index()
    columns: Any = names or (None if job.kind == "scores" else schema.final.columns)
    if isinstance(data, pandas.DataFrame):
        features = data.axes[1 - samples.parts[0].axes.sample_axes[0]]
        # A frame's own column labels need not be text.
        own = dict(zip(map(str, features), features, strict=True))
        columns = names and [own.get(name, name) for name in names]
    elif isinstance(data, pandas.Series):
        index = pandas.Index([data.name]) if job.alone else data.index
        index = index if taken is None else index[taken]
    if index is None:
        index = taken if (texts := samples.names()) is None else texts.tolist()
    frame = pandas.DataFrame(values, index, columns, copy=False)
    return frame.iloc[0] if job.alone else frame


def _taken(job: Application) -> np.ndarray | None:
    """Return the index of each sample in the data, or None if all were read in order."""
    samples = job.source.samples
    if samples.is_whole or samples.picked_from is None:
        return None
    return [places for _, places in samples.picks()][-1]


def _grid_of(schema: Schema) -> tuple[Axes, np.ndarray | None]:
    """Return the grid of one stored sample, and the indices of the model's features on it.

    Every axis of the grid has a name. The indices are None if the model has all the features.
    """
    # If only the features that were read have names, the grid is made of these alone.
    if schema.feature_names and not schema.stored.coords:
        schema = replace(schema, stored=schema.axes, columns=None)
    final = schema.final
    grid = _named(final.stored.feature_grid)
    # The data may have its own dimension "component", as a wind field does.
    if "component" in (dims := grid.dims or ()):
        new = {"component": "feature_component"}
        coords = {new.get(dim, dim): each for dim, each in grid.coords.items()}
        grid = replace(grid, dims=tuple(new.get(dim, dim) for dim in dims), coords=coords)
    return grid, final.columns


def _placed(values: Any, places: np.ndarray | None, grid: Axes) -> Any:
    """Lay the last axis out on the grid, with NaN outside `places`. A Dask array stays lazy."""
    if places is not None:
        source = np.full(grid.flat_shape[1], -1)
        source[places] = np.arange(len(places))
        values = np.where(source < 0, np.float32("nan"), values[..., source])
    return values.reshape(values.shape[:-1] + grid.shape)


def _named(axes: Axes) -> Axes:
    """Return the axes with a name for each, and with the feature names as a coordinate."""
    dims, count = axes.dims, len(axes.feature_axes)
    if not dims:
        names = axes.sample_dims + default_dims("feature", count)
        dims = tuple(names[at] for at in np.argsort(axes.sample_axes + axes.feature_axes))
    coords = dict(axes.coords)
    if axes.feature_names and count == 1:
        coords.setdefault(
            dims[axes.feature_axes[0]], Coordinate(np.array(axes.feature_names, TEXT))
        )
    return replace(axes, dims=dims, coords=coords)


def _coords(axes: Axes, description: Description) -> dict[str, Any]:
    own = {
        dim: _variable((dim,), axes.coords[dim]) for dim in axes.dims or () if dim in axes.coords
    }
    return own | {
        name: _variable(each.dims, as_variable(each).coordinate)
        for name, each in description.on(axes).items()
    }


def _variable(dims: tuple[str, ...], coordinate: Coordinate) -> Any:
    """Return a coordinate as an xarray Variable, with times as dates if xarray can decode them."""
    import xarray

    values = coordinate.values.astype(
        object if is_text(coordinate.values) else coordinate.values.dtype
    )
    variable = xarray.Variable(dims, values, dict(coordinate.attrs))
    with suppress(ValueError):
        variable = xarray.coders.CFDatetimeCoder().decode(variable).load()
    return variable


def _numbered(k: int) -> np.ndarray:
    return np.arange(1, k + 1)
