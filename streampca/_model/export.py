"""A model in forms that need no streampca: plain arrays, tables, and scikit-learn's objects."""

import json
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._errors import InputError, require
from .._output import PathLike, replacing, write_csv
from .._output.dimensions import names_for
from .._output.hdf5_check import CF_VERSION
from .._output.record_contents import CONTENTS
from .._source.projections import renamed_grid_mapping
from .._step import restricted
from .._steps import kept_by
from .gaussian import noise_variance
from .parameters import (
    Parameters,
    centre_of,
    component_names,
    fill_of,
    from_scores,
    scale_of,
    to_scores,
)
from .rotation import as_rotated

# A name in NetCDF has no slash or control character, starts with no punctuation but "_", and does
# not end in a space.
_NOT_IN_NETCDF = re.compile(r"[/\x00-\x1f\x7f]|^[^\w\x80-\U0010ffff]| \Z")

_README = """\
Principal components from streampca. X is (samples, features): every stored feature of the fitted
data, in its own units, flattened in C order from `stored_shape`.

    scores = X @ W + b
    recovered = scores @ W_inverse + b_inverse

`recovered` has the features `columns` of X, and is NaN in one that was missing in every sample.

NaN times 0 is NaN, so if X has any NaN, even in a feature that is not used, first set

    X = numpy.where(numpy.isnan(X), fill, X)

`fill` is NaN where the model fills no gap, and such a sample's scores are then NaN.
"""


def affine_arrays(model: Parameters) -> dict[str, Any]:
    model = _folded(model)
    schema, double = model._schema, np.dtype(np.float64)
    there, back = to_scores(model, double), from_scores(model, double)
    stored = schema.stored.flat_shape[1]
    columns = np.arange(stored) if schema.columns is None else schema.columns
    matrix, fill = np.zeros((stored, model.n_components)), np.zeros(stored)
    np.add.at(matrix, columns, there.matrix)  # a stored model may name a column twice
    fill[columns] = fill_of(model).values
    names = {"feature_names": np.array(model.feature_names)} if model.feature_names else {}
    return {
        "W": matrix,
        "b": there.bias - there.origin @ there.matrix,
        "W_inverse": back.matrix,
        "b_inverse": back.bias,
        "fill": fill,
        "columns": columns,
        "stored_shape": np.array(schema.stored.feature_shape, np.int64),
        "explained_variance": as_rotated(model).explained_variance,
        "readme": np.array(_README),
        **names,
    }


def write_affine(model: Parameters, path: PathLike, overwrite: bool) -> None:
    with replacing(path, overwrite) as draft, draft.open("wb") as file:
        np.savez(file, **affine_arrays(model))


def write_netcdf(maps: Any, path: PathLike, overwrite: bool) -> None:
    """Write an xarray Dataset as NetCDF. As CF asks, its coordinates declare no missing values."""
    require("netCDF4", "xarray", "Writing NetCDF")
    maps = _with_netcdf_names(maps)
    maps = maps.assign_attrs(Conventions=CF_VERSION)
    # A later export may overwrite the file only if it still holds nothing but what is listed here.
    maps = maps.assign_attrs({CONTENTS: json.dumps(sorted({*maps.variables, *maps.dims}))})
    unfilled = {name: {**maps[name].encoding, "_FillValue": None} for name in maps.indexes}
    with replacing(path, overwrite) as draft:
        maps.to_netcdf(draft, engine="netcdf4", encoding=unfilled)


def _with_netcdf_names(maps: Any) -> Any:
    """Rename the dimensions and coordinates whose names NetCDF forbids, such as "m/z" to "m_z"."""
    taken = {*maps.variables, *maps.dims}
    renamed = {}
    for name in sorted(filter(_NOT_IN_NETCDF.search, taken)):
        allowed = _NOT_IN_NETCDF.sub("_", next(names_for(name)))
        renamed[name] = next(each for each in names_for(allowed) if each not in taken)
        taken.add(renamed[name])
    maps = maps.rename(renamed)
    for array in maps.data_vars.values():
        if text := array.attrs.get("grid_mapping"):
            array.attrs["grid_mapping"] = renamed_grid_mapping(text, renamed)
    return maps


def write_variance(model: Parameters, path: PathLike, overwrite: bool) -> None:
    model = as_rotated(model)
    shares = model.explained_variance_ratio
    columns = {
        "component": component_names(model),
        "variance": model.explained_variance,
        "share": shares,
        "cumulative": shares.cumsum(),
        "singular_value": model.singular_values,
    }
    write_csv(path, list(columns), zip(*columns.values(), strict=True), overwrite)


def write_loadings(model: Parameters, path: PathLike, overwrite: bool) -> None:
    """Write a CSV row of loadings for each feature, headed by its name or its stored index."""
    model, columns = as_rotated(model), model._schema.final.columns
    labels = model.feature_names or (range(model.n_features) if columns is None else columns)
    rows = ([label, *row] for label, row in zip(labels, model.components.T, strict=True))
    write_csv(path, ["feature", *component_names(model)], rows, overwrite)


def to_sklearn(model: Parameters) -> Any:
    """Return the model as scikit-learn and NumPy objects only, which unpickle without streampca."""
    model = _folded(model)
    require("sklearn", "sklearn", "`to_sklearn`")
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    factor, absent = scale_of(model).factor, np.isnan(model.mean)
    scale = 1 / np.where(factor > 0, factor, 1)
    steps = []
    if model.missing == "mean" or absent.any():
        # Unlike SimpleImputer, this has an inverse, which marks the absent features again.
        fill = partial(np.nan_to_num, nan=fill_of(model).values, posinf=np.inf, neginf=-np.inf)
        mark = partial(np.add, np.where(absent, np.nan, 0))
        steps.append(("fill", FunctionTransformer(fill, mark, check_inverse=False)))
    if (scale != 1).any():
        # Centring is left to PCA, which does it without making sparse data dense.
        scaler = _fitted(StandardScaler(with_mean=False), model, scale_=scale, var_=scale**2)
        scaler.mean_, scaler.n_samples_seen_ = np.nan_to_num(model.mean), model.n_samples
        steps.append(("scale", scaler))
    steps.append(("pca", _pca(model, scale, factor > 0)))
    if model.feature_names:
        steps[0][1].feature_names_in_ = np.array(model.feature_names, object)
    if (columns := model._schema.columns) is not None:
        take = partial(np.take, indices=columns.copy(), axis=1)
        steps.insert(0, ("columns", FunctionTransformer(take, check_inverse=False)))
    return Pipeline(steps) if len(steps) > 1 else steps[0][1]


def _pca(model: Parameters, scale: np.ndarray, used: np.ndarray) -> Any:
    from sklearn.decomposition import PCA

    components = model.components * used
    if model.whiten:  # scikit-learn would divide by a tiny number where streampca gives 0
        components[model.explained_variance == 0] = 0
    return _fitted(
        PCA(model.n_components, whiten=model.whiten),
        model,
        components_=components,
        mean_=centre_of(model) / scale,
        explained_variance_=model.explained_variance.copy(),
        explained_variance_ratio_=model.explained_variance_ratio,
        singular_values_=model.singular_values,
        noise_variance_=noise_variance(model),
        n_components_=model.n_components,
        n_samples_=model.n_samples,
    )


def _fitted(estimator: Any, model: Parameters, **attributes: Any) -> Any:
    vars(estimator).update(attributes, n_features_in_=model.n_features)
    return estimator


def _folded(model: Parameters) -> Parameters:
    """Return a model without steps that gives the same scores. Refuse a step that is not affine."""
    if (fill_value := model._schema.fill_value) is not None:
        raise InputError(
            f"The model was fitted with `fill_value={fill_value:g}`, which an export would take "
            "for a value. Use `project`, or export a model of data that has NaN in those places."
        )
    steps = model._schema.steps
    for at, step in reversed(list(enumerate(steps))):
        if affine := step.affine:
            kept = kept_by(steps[at:])
            affine = affine if kept is None else restricted(affine, kept)
            varying, weights = affine.deviation > 0, scale_of(model).weights
            model = replace(
                model,
                mean=affine.mean + affine.deviation * model.mean * model.center,
                std=model.std * affine.deviation,
                scale=model.scale * np.where(varying, affine.deviation, 1),
                feature_weights=varying * (1.0 if weights is None else weights),
                center=True,
            )
        elif not step.picks_features:
            raise step.refusal(
                "is not an affine map of the features, so an export cannot repeat it. Use "
                "`project`, or export a model that was fitted to data already prepared."
            )
    return replace(model, _schema=model._schema.final) if steps else model
