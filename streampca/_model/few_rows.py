"""The short cut for a few rows of a NumPy array.

Opening the rows and starting an engine would take many times as long as mapping them. The result
has the same bits as without the short cut.
"""

from typing import Any

import numpy as np

from .._blas import blas_threads
from .._errors import BadValue
from .._numerics.maps import Chain
from .._workspace import Workspace
from .parameters import filling
from .verb import Verb

_FEW = 2**16  # the most bytes that the samples and their results may take together
_DOUBLE = np.dtype(np.float64)


def mapped_at_once(verb: Verb, data: Any) -> np.ndarray | None:
    """Return the result for a small array that needs no picking, step or filling; else None."""
    if type(data) is not np.ndarray or data.ndim < 2 or not 0 < data.nbytes <= _FEW:
        return None
    model, schema, stored = verb.model, verb.model._schema, data.dtype
    if stored.kind not in "biuf" or stored.itemsize > 8 or not stored.isnative:
        return None
    samples, scores = schema.feature_shape, (model.n_components,)
    is_shuffle = schema.columns is not None and schema.width == schema.stored.flat_shape[1]
    if schema.steps or is_shuffle or schema.stored.sample_axes != (0,):
        return None
    if data.shape[1:] != (samples if verb.takes_samples else scores):
        return None
    if verb.takes_samples and (schema.fill_value is not None or filling(model, stored)):
        return None
    dtype, shape = verb.result_type(stored), samples if verb.gives_samples else scores
    width = model.n_features if verb.gives_samples else model.n_components
    if data.nbytes + len(data) * width * dtype.itemsize > _FEW:
        return None
    transform, block = Chain(verb.maps(model, _DOUBLE), dtype), data.reshape(len(data), -1)
    try:
        with blas_threads(1):
            return transform(0, block, Workspace()).reshape(len(data), *shape).copy()
    except BadValue:  # without the short cut, the error says where the value is
        return None
