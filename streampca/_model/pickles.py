"""Converts models and moments to the plain dictionaries that their pickles hold, and back.

A pickle holds the record of a file, and beside it the few things that no file keeps. It names no
private class, so those classes are free to change.

The pickle is one call of `streampca._unpickle`, whose argument is a dictionary with these keys:

- `class`: "Model", "RotatedModel" or "Moments".
- `attrs`, `arrays`: the fields that `files.py` and `schema_record.py` describe, by name. Only the
  upper triangle of `scatter` counts.
- `functions`: cloudpickle's bytes of each step that is a function, by its place among the steps.
  Its object in the attribute `steps` has its `text`, a digest of its `code`, the `width` of its
  result, and whether that result is `sparse`.
- `error`, for moments only: the relative error of the variances that an audit of the kernel found.

A function that can be imported is stored by its name. A lambda is stored as its code, which only
the same version of Python can load. A newer `format_version` is refused, but the values are not
checked, since a pickle must be trusted anyway.
"""

import pickle
from dataclasses import replace
from importlib import import_module
from typing import Any

from .._output import Record
from .._steps.function import Function
from . import files
from .checked_record import Fields
from .parameters import Parameters
from .schema import Schema
from .summary import Summary


def reduced(state: dict[str, Any]) -> tuple[Any, ...]:
    """Return the result of `__reduce__`: a call of the one loader that every pickle names."""
    return import_module("streampca")._unpickle, (state,)


def model_state(model: Parameters, class_name: str) -> dict[str, Any]:
    """Return what the pickle of a `Model` or a `RotatedModel` holds."""
    return _state(class_name, files.model_record(model), model._schema)


def moments_state(summary: Summary) -> dict[str, Any]:
    """Return what the pickle of `Moments` holds."""
    state = _state("Moments", files.moments_record(summary), summary.schema)
    return state | {"error": summary.error}


def read_parameters(state: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments that make the pickled `Model`."""
    return files.read_parameters(_fields(state))


def read_summary(state: dict[str, Any]) -> Summary:
    return replace(files.read_summary(_fields(state)), error=state["error"])


def _state(class_name: str, record: Record, schema: Schema) -> dict[str, Any]:
    functions = {}
    for at, step in enumerate(schema.steps):
        if isinstance(step, Function):
            import cloudpickle  # unlike pickle, it can store a lambda

            functions[at] = cloudpickle.dumps(step.function)
    return {
        "class": class_name,
        "attrs": dict(record.attrs),
        "arrays": dict(record.arrays),
        "functions": functions,
    }


def _fields(state: dict[str, Any]) -> Fields:
    functions = {at: pickle.loads(pickled) for at, pickled in state["functions"].items()}
    record = Record(state["attrs"], state["arrays"])
    return Fields("The pickle", record, functions, trusted=True)
