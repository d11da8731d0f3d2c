"""A model's projection as an ONNX graph."""

import json
from functools import partial
from typing import Any

import numpy as np

from .._numerics.scale import reciprocal
from .._output import PathLike, replacing
from .._step import Step
from .._steps import picking_first
from .onnx_graph import recorded
from .parameters import Parameters, centre_of, fill_of, to_scores
from .verb import suits_float32


def to_onnx(model: Parameters, normalize: bool = False) -> Any:
    schema = model._schema
    metadata: dict[str, Any] = {"stored_shape": schema.stored.feature_shape}
    if schema.feature_names:
        columns = np.arange(schema.width) if schema.columns is None else schema.columns
        metadata |= {"feature_names": schema.feature_names, "columns": columns.tolist()}
    return recorded(
        partial(_projected, model, normalize),
        {"X": schema.stored.flat_shape[1], "scores": model.n_components},
        {key: json.dumps(value) for key, value in metadata.items()},
    )


def write_onnx(model: Parameters, path: PathLike, overwrite: bool, normalize: bool = False) -> None:
    proto = to_onnx(model, normalize)
    with replacing(path, overwrite) as draft:
        draft.write_bytes(proto.SerializeToString())


def _projected(model: Parameters, normalize: bool, x: Any) -> Any:
    """Return the scores of a float32 block of all the stored features, as a NumPy expression.

    A graph cannot raise an error, so a sample that `project` would refuse gets NaN.
    """
    schema, refused = model._schema, []
    if schema.columns is not None:
        x = x.take(schema.columns, axis=1)
    if schema.fill_value is not None:
        with np.errstate(over="ignore"):
            x = np.where(x == np.float32(schema.fill_value), np.nan, x)
    for step in picking_first(schema.steps):
        if step.kept is not None:
            x = x.take(step.kept, axis=1)
            continue
        # What a step rounded in float32 would be magnified when the mean is taken out.
        x, (least, most) = x.astype(np.float64), step.domain
        outside = (x < least) | (x > most)
        refused.append(outside.astype(np.float32).sum(axis=1, keepdims=True) > 0)
        x = _after(step, x)
    scores = _scores(model, x)
    if normalize:
        scores = _unit_vectors(scores.astype(np.float64))
    for samples in refused:
        scores = np.where(samples, np.nan, scores)
    return scores


def _after(step: Step, x: Any) -> Any:
    if affine := step.affine:
        return (x - affine.mean) * reciprocal(affine.deviation)
    if step.makes_unit_vectors:
        return _unit_vectors(x)
    if (result := step.formula(x)) is None:
        why = "each sample's time or group" if step.needs_labels else "Python"
        raise step.refusal(
            f"needs {why}, so ONNX cannot express it. Use `project`, or export a model that was "
            "fitted to data already prepared."
        )
    return result


def _scores(model: Parameters, x: Any) -> Any:
    """Centre, fill and multiply. Centring comes first, so that a large mean costs no digits."""
    working = np.dtype(np.float32 if suits_float32(model) else np.float64)
    x = x.astype(np.promote_types(x.dtype, working))
    centre, fill, matrix = centre_of(model), fill_of(model), to_scores(model, working).matrix
    origin = centre.astype(x.dtype)
    z = (x - origin).astype(working)
    if not fill.idle:
        z = np.where(np.isnan(z), fill.values - origin, z)
    return z @ matrix + (origin - centre).astype(working) @ matrix


def _unit_vectors(x: Any) -> Any:
    lengths = np.sqrt(np.nansum(x * x, axis=1, keepdims=True))
    return x / np.where(lengths == 0, 1, lengths)
