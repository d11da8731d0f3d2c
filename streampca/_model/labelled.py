"""Models and results as the labelled objects of xarray, pandas and polars."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._axes import TEXT, Axes, Coordinate, default_dims, is_text
from .._errors import require
from .._internals import is_instance
from .._source.carried import array_name
from .._source.features import Description
from .._source.projections import as_variable, grid_mapping_of
from .._step import Step
from .application import Application
from .coordinates import with_components, with_times
from .parameters import Parameters
from .regression import before_scaling, regression_maps
from .rotation import as_rotated
from .schema import Schema


def maps(model: Parameters, **variances: np.ndarray) -> Any:
    """Return a Dataset of the model's arrays, with `variances` as more variables by component.

    Each of several joined datasets has its own maps, such as `components_u` and `components_v`.
    """
    require("xarray", "xarray", "`to_xarray`")
    schema = model._schema
    shown, (regression, correlation) = as_rotated(model), regression_maps(model)
    every = {
        "components": shown.components,
        "regression": regression,
        "correlation": correlation,
        "mean": model.mean,
        "scale": model.scale if model.standardize else None,
        "feature_weights": model.feature_weights,
    }
    absent = np.isnan(model.mean)
    arrays = {key: np.where(absent, np.nan, it) for key, it in every.items() if it is not None}
    if pieces := schema.final.variables:
        parts = {}
        for name, (own, places) in pieces.items():
            part = _on_grid({key: it[..., places] for key, it in arrays.items()}, own, schema.steps)
            parts[name] = part.rename({key: f"{key}_{array_name(name)}" for key in arrays})
        dataset = _merged(parts)
    else:
        dataset = _on_grid(arrays, schema, schema.steps)
    units = schema.attrs_after(schema.steps).get("units")
    squared = {"units": f"({units})^2"} if units and not model.standardize else {}
    for name, values in {"explained_variance": shown.explained_variance, **variances}.items():
        dataset[name] = "component", values.copy(), squared
    dataset["explained_variance_ratio"] = "component", shown.explained_variance_ratio
    dataset.coords["component"] = _numbered(model.n_components)
    steps = {"steps": ",".join(step.text for step in schema.steps)} if schema.steps else {}
    for name in (*dataset, "component"):  # CF asks that each variable says what it holds
        dataset[name].attrs.setdefault("long_name", name.replace("_", " "))
    return dataset.assign_attrs(n_samples=model.n_samples, **steps)


def _on_grid(arrays: Mapping[str, Any], schema: Schema, steps: tuple[Step, ...]) -> Any:
    """Return a Dataset of some arrays whose last axis has the features of one dataset."""
    import xarray

    def units_after(steps: tuple[Step, ...]) -> dict[str, str]:
        return {key: it for key, it in schema.attrs_after(steps).items() if key == "units"}

    grid, places = _grid_of(schema)
    attrs = {
        "components": {"units": "1"},
        "regression": units_after(before_scaling(steps)),
        "correlation": {"units": "1"},
        "mean": schema.attrs_after(steps),
        "scale": units_after(steps),
    }
    projected = grid_mapping_of(schema.description.on(grid), grid.coords)
    variables = {
        name: (
            ("component",) * (values.ndim - 1) + (grid.dims or ()),
            _placed(values, places, grid),
            attrs.get(name, {}) | projected,
        )
        for name, values in arrays.items()
    }
    return xarray.Dataset(variables, _coords(grid, schema.description))


def _merged(parts: Mapping[str, Any]) -> Any:
    """Merge the Datasets of several variables.

    A dimension or a coordinate that differs from an earlier one gets its variable's name added.
    """
    first, *others = parts
    merged = parts[first]
    for name in others:
        # Renaming a dimension renames its coordinate too, so the coordinates are compared after it.
        part = _renamed(parts[name], parts[name].sizes, merged, name)
        part = _renamed(part, part.coords, merged, name)
        merged = merged.merge(part, compat="override", join="exact")
    return merged


def _renamed(part: Any, keys: Iterable[str], earlier: Any, variable: str) -> Any:
    """Add a variable's name to those dimensions or coordinates that differ from earlier ones."""
    shared = (key for key in keys if key in earlier.coords or key in earlier.sizes)
    differ = [key for key in shared if not part[key].variable.equals(earlier[key].variable)]
    return part.rename({key: f"{key}_{array_name(variable)}" for key in differ})


def labelled_result(values: Any, job: Application, data: Any, schema: Schema) -> Any:
    """Return a result as a frame if it is 2-D without named dimensions, or else as a DataArray.

    The features of several joined datasets come back as a Dataset.
    """
    if job.variables:
        values = values.reshape(job.axes.flat_shape)
        return _merged({name: _one_variable(values, job, name, data) for name in job.variables})
    if is_instance(data, "xarray", "Dataset"):
        data = data.get(job.source.samples.parts[0].variable)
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


def _one_variable(values: Any, job: Application, name: str, data: Any) -> Any:
    """Return a Dataset with one variable's share of a flat result, on its own grid."""
    (schema, places), job = job.variables[name].piece, job.of_variable(name)
    axes = _named(job.axes)
    values = values[:, places].reshape(axes.sample_shape + axes.feature_shape)
    values = values.transpose(np.argsort(axes.sample_axes + axes.feature_axes).tolist())
    own = data.get(name) if is_instance(data, "xarray", "Dataset") else data
    result = labelled_result(values, replace(job, axes=axes), own, schema)
    return result.to_dataset(name=array_name(name))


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
