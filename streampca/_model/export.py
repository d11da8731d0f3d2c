"""A model in forms that need no streampca: plain arrays, tables, and scikit-learn's objects."""

import json
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from .._errors import InputError, require
from .._output import PathLike, replacing, write_csv
from .._output.dimensions import names_for
from .._output.hdf5_check import CF_VERSION
from .._output.record_contents import CONTENTS
from .._source.projections import renamed_grid_mapping
from .._step import Step, restricted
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
from .schema import Schema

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
    folded = _folded(model)
    model, schema, double = folded.model, folded.schema, np.dtype(np.float64)
    there, back = to_scores(model, double), from_scores(model, double)
    stored = schema.stored.flat_shape[1]
    columns = np.arange(stored) if schema.columns is None else schema.columns
    matrix, fill = np.zeros((stored, model.n_components)), np.zeros(stored)
    np.add.at(matrix, columns, there.matrix)  # a stored model may name a column twice
    fill[columns] = folded.fill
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


def to_sklearn(model: Parameters, normalize: bool = False) -> Any:
    """Return the model as scikit-learn and NumPy objects only, which unpickle without streampca."""
    folded = _folded(model, takes_unit_vectors=True)
    require("sklearn", "sklearn", "`to_sklearn`")
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

    model, steps = folded.model, _before_folded(folded)
    factor, absent = scale_of(model).factor, np.isnan(model.mean)
    scale = 1 / np.where(factor > 0, factor, 1)
    if not folded.steps and (model.missing == "mean" or absent.any()):
        # Unlike SimpleImputer, this has an inverse, which marks the absent features again.
        mark = partial(np.add, np.where(absent, np.nan, 0))
        fill = FunctionTransformer(_filling(folded.fill), mark, check_inverse=False)
        steps.append(("fill", fill))
    if (scale != 1).any():
        # Centring is left to PCA, which does it without making sparse data dense.
        scaler = _fitted(StandardScaler(with_mean=False), model, scale_=scale, var_=scale**2)
        scaler.mean_, scaler.n_samples_seen_ = np.nan_to_num(model.mean), model.n_samples
        steps.append(("scale", scaler))
    steps.append(("pca", _pca(model, scale, factor > 0)))
    if normalize:
        steps.append(("normalize", Normalizer()))
    if names := folded.schema.feature_names:
        vars(steps[0][1]).update(
            feature_names_in_=np.array(names, object), n_features_in_=len(names)
        )
    if folded.schema.columns is not None:
        steps.insert(0, ("columns", _taking(folded.schema.columns)))
    return Pipeline(steps) if len(steps) > 1 else steps[0][1]


def _before_folded(folded: "_Folded") -> list[tuple[str, Any]]:
    """Return the named transformers that stand for the steps that could not be folded."""
    from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

    steps, absent, width = [], np.isnan(folded.model.mean), folded.schema.width
    last = max((at for at, step in enumerate(folded.steps) if step.makes_unit_vectors), default=0)
    for at, step in enumerate(folded.steps):
        if at == last and absent.any():
            # Normalizer refuses NaN. A 0 in its place adds nothing to a sample's length either.
            fill, kept = np.full(width, np.nan), kept_by(folded.steps[at:])
            fill[absent if kept is None else kept[absent]] = 0
            steps.append(("fill", FunctionTransformer(_filling(fill), check_inverse=False)))
        if step.kept is not None:
            transformer, width = _taking(step.kept), len(step.kept)
        elif affine := step.affine:
            transformer, scale = (
                StandardScaler(),
                np.where(affine.deviation > 0, affine.deviation, np.inf),
            )
            vars(transformer).update(mean_=affine.mean.copy(), scale_=scale, n_features_in_=width)
        else:
            transformer = Normalizer()
        steps.append((f"{step.text.partition('=')[0]}_{at + 1}", transformer))
    return steps


def _taking(columns: np.ndarray) -> Any:
    from sklearn.preprocessing import FunctionTransformer

    return FunctionTransformer(
        partial(np.take, indices=columns.copy(), axis=1), check_inverse=False
    )


def _filling(values: np.ndarray) -> Any:
    return partial(np.nan_to_num, nan=values, posinf=np.inf, neginf=-np.inf)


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


@dataclass(frozen=True)
class _Folded:
    """A model whose last steps, as far as they are affine, have become its mean and its scale."""

    schema: Schema
    """The features that are picked from the stored data before any value is changed."""
    steps: tuple[Step, ...]
    """The steps that are left, through which those features go to `model`."""
    model: Parameters
    fill: np.ndarray
    """The value that stands for NaN in each feature of `model`."""


def _folded(model: Parameters, takes_unit_vectors: bool = False) -> _Folded:
    """Fold a model's steps. Refuse one that is not affine, other than "l2" if that is allowed."""
    schema, steps, fill = model._schema, model._schema.steps, fill_of(model).values
    if schema.fill_value is not None:
        raise InputError(
            f"The model was fitted with `fill_value={schema.fill_value:g}`, which an export of "
            "this kind would take for a value. Export it to ONNX, or export a model of data that "
            "has NaN in those places."
        )
    left: list[Step] = []
    for at, step in reversed(list(enumerate(steps))):
        affine = step.affine
        if affine and all(later.picks_features for later in left):
            kept = kept_by(steps[at:])
            affine = affine if kept is None else restricted(affine, kept)
            varying, weights = affine.deviation > 0, scale_of(model).weights
            fill = affine.mean + affine.deviation * fill
            model = replace(
                model,
                mean=affine.mean + affine.deviation * model.mean * model.center,
                std=model.std * affine.deviation,
                scale=model.scale * np.where(varying, affine.deviation, 1),
                feature_weights=varying * (1.0 if weights is None else weights),
                center=True,
            )
        elif affine or step.picks_features or (step.makes_unit_vectors and takes_unit_vectors):
            left.insert(0, step)
        else:
            raise step.refusal(
                "is not an affine map of the features, so an export of this kind cannot repeat it. "
                "ONNX takes most steps. Otherwise use `project`, or export a model that was fitted "
                "to data already prepared."
            )
    picks = tuple(takewhile(lambda step: step.picks_features, left))
    first = replace(schema, steps=picks).final
    return _Folded(first, tuple(left[len(picks) :]), replace(model, _schema=schema.final), fill)
