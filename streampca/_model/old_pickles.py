"""Opens the pickles of the two releases that pickled their private classes.

Such a pickle names each class by the module that held it then. A name that is gone gets a stand-in
here. Unpickling only fills the `__dict__` of a private object, whether its class is a stand-in or
still exists, so this module reads nothing but that `__dict__`. From it, this module builds the
record that the same release would have saved, and the reader of records does the rest.

The names below describe those releases. They must not follow later changes to the package.
"""

import json
import pickle
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

_CLASSES = {
    "_axes": "Axes Coordinate",
    "_labels": "LooseNames",
    "_model.model": "Info",
    "_model.moments": "Shard",
    "_model.parameters": "Info",
    "_model.schema": "Schema",
    "_model.summary": "Shard Summary",
    "_numerics.dominant": "Dominant",
    "_numerics.moments": "Sums",
    "_numerics.spread": "Spread",
    "_numerics.steps.function": "_unpickled",
    "_numerics.steps.keep": "Keep Variable",
    "_numerics.steps.regress": "Anomaly Detrend",
    "_numerics.steps.samples": "L2 Poisson Snv Total",
    "_numerics.steps.standard": "Binomial Zscore",
    "_numerics.steps.values": "Asinh Log1p Sqrt",
    "_storage.description": "Auxiliary Description",
    "_storage.reading": "Conversion",
}
# A model was pickled as these arguments of its class. The first release had no rotation.
_MODEL_ARGUMENTS = (
    *("components", "explained_variance", "total_variance", "mean", "std", "scale"),
    *("feature_weights", "n_samples", "center", "standardize", "whiten", "missing"),
    *("info", "schema", "errors", "spectrum", "rotation"),
)
_STEP_VALUES = "text", "total", "dated", "middle"
_FUNCTION_VALUES = "text", "code", "width", "sparse"
_STEP_ARRAYS = "indices", "mean", "deviation", "roots", "groups", "means", "level", "slope"


def accept_models(model: Any, rotated: Any, moments: Any, unpickle: Callable[..., Any]) -> None:
    """Let old pickles make instances of the classes `Model`, `RotatedModel` and `Moments`."""
    for module, names in _CLASSES.items():
        _provide(module, names)
    construct = model.__init__

    @wraps(construct)
    def init_model(self: Any, *old: Any, **fields: Any) -> None:
        if old:  # only an old pickle gives the fields by position
            vars(self).update(vars(unpickle(_model_state(old))))
        else:
            construct(self, **fields)

    def set_rotated(self: Any, old: dict[str, Any]) -> None:
        vars(self).update(vars(rotated(old["_model"])))

    def set_moments(self: Any, old: dict[str, Any]) -> None:
        vars(self).update(vars(unpickle(_moments_state(old))))

    model.__init__ = init_model
    rotated.__setstate__ = set_rotated
    moments.__setstate__ = set_moments


def accept_estimators(estimator: Any) -> None:
    """Let old pickles make instances of the class `StreamingPCA`."""
    _provide("_fit.batches", "Batches")
    set_state = estimator.__setstate__

    @wraps(set_state)
    def set_any_state(self: Any, state: dict[str, Any]) -> None:
        set_state(self, state if "_format_version" in state else _estimator_state(state))

    estimator.__setstate__ = set_any_state


def _provide(module: str, names: str) -> None:
    """Make a stand-in for the module if it is gone, and for each of the names that it lacks."""
    path = f"streampca.{module}"
    try:
        found = import_module(path)
    except ModuleNotFoundError as error:
        if not f"{path}.".startswith(f"{error.name}."):
            raise
        found = sys.modules[path] = ModuleType(path)
    special = {"LooseNames": _LooseNames, "_unpickled": _function_step}
    for name in names.split():
        vars(found).setdefault(name, special.get(name, _StandIn))


class _StandIn:
    """Stands in for a class that is gone, and receives the fields of its instance."""


class _LooseNames(tuple[str, ...]):
    """Stands in for a class in which some feature names were pickled."""


def _function_step(pickled: bytes) -> SimpleNamespace:
    return SimpleNamespace(**pickle.loads(pickled))


def _model_state(arguments: tuple[Any, ...]) -> dict[str, Any]:
    old = dict(zip(_MODEL_ARGUMENTS, arguments, strict=False))
    state = _new_state("Model", vars(old.pop("schema")))
    old |= vars(old.pop("info"))
    old["warnings"] = json.dumps(old["warnings"])
    _add(state, old)
    return state


def _moments_state(old: dict[str, Any]) -> dict[str, Any]:
    if "_summary" in old:
        old = vars(old["_summary"])
    else:  # the first release kept the fields in `Moments` itself
        old = {name.lstrip("_"): value for name, value in old.items()} | {"sums": old["_spread"]}
    state = _new_state("Moments", vars(old["schema"]))
    shards = [_values(shard, "source", "index", "count", "name") for shard in old["shards"]]
    _add(state, vars(old["sums"]) | {"shards": json.dumps(shards)})
    _add(state, {name: old[name] for name in ("absent", "missing", "kernel")})
    return state | {"error": old.get("error", 0.0)}


def _estimator_state(old: dict[str, Any]) -> dict[str, Any]:
    state = old | {"_format_version": 2}
    batches = getattr(old.get("_fitted"), "__dict__", {})
    if "waiting" in batches:  # otherwise the estimator is unfitted, or holds only a model
        kept = {name: batches[name] for name in ("options", "resources", "summed", "waiting")}
        state["_fitted"] = kept | {"model": batches.get("fitted") or batches.get("model")}
    return state


def _new_state(class_name: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Return the state of a pickle whose record so far holds only the schema."""
    state = {"class": class_name, "attrs": {"format_version": 2}, "arrays": {}, "functions": {}}
    shape, sample_axes, dims, coords = _values(
        schema["stored"], "shape", "sample_axes", "dims", "coords"
    )
    labelled = {axis: vars(coords[dim]) for axis, dim in enumerate(dims or ()) if dim in coords}
    axes = {"shape": shape, "sample_axes": sample_axes, "dims": dims}
    axes["coords"] = {axis: dict(each["attrs"]) for axis, each in labelled.items()}
    fields = {f"coords/{axis}": each["values"] for axis, each in labelled.items()}
    fields["axes"] = json.dumps(axes, default=int)
    fields |= {"columns": schema["columns"], "dataset": schema.get("dataset")}
    if schema["feature_names"]:
        fields["feature_names"] = np.array(schema["feature_names"])
    if "conversion" in schema:
        size, gray = _values(schema["conversion"], "size", "gray")
        fields["images"] = json.dumps({"image_size": size, "gray": gray})
    _add(state, fields)
    if "description" in schema:
        _add_description(state, vars(schema["description"]))
    _add_steps(state, [vars(step) for step in schema.get("steps", ())])
    return state


def _add_description(state: dict[str, Any], description: dict[str, Any]) -> None:
    listed = []
    for at, (name, auxiliary) in enumerate(description["auxiliary"].items()):
        dims, coordinate = _values(auxiliary, "dims", "coordinate")
        values, attrs = _values(coordinate, "values", "attrs")
        state["arrays"][f"auxiliary/{at}"] = values.ravel()
        lengths = dict(zip(dims, values.shape, strict=True))
        listed.append({"name": name, "dims": lengths, "attrs": dict(attrs)})
    attrs = dict(description["attrs"])
    state["attrs"]["description"] = json.dumps({"attrs": attrs, "auxiliary": listed})


def _add_steps(state: dict[str, Any], steps: list[dict[str, Any]]) -> None:
    listed = []
    for at, step in enumerate(steps):
        if "function" in step:
            import cloudpickle

            state["functions"][at] = cloudpickle.dumps(step["function"])
        names = _FUNCTION_VALUES if "function" in step else _STEP_VALUES
        listed.append({name: step[name] for name in names if step.get(name) is not None})
        _add(state, {f"steps/{at}/{name}": step.get(name) for name in _STEP_ARRAYS})
    state["attrs"]["steps"] = json.dumps(listed)


def _add(state: dict[str, Any], fields: dict[str, Any]) -> None:
    """Add each field that is not None to the record's arrays or to its attributes."""
    for name, value in fields.items():
        if value is not None:
            state["arrays" if isinstance(value, np.ndarray) else "attrs"][name] = value


def _values(old: Any, *names: str) -> list[Any]:
    return [vars(old)[name] for name in names]
