"""Fitting a model to data, to a stream or to moments."""

from .accumulate import Accumulation
from .batches import Batches
from .fit import moments_in, prepare
from .from_data import Fitting
from .from_moments import adds_up, moments_suffice

__all__ = [
    "Accumulation",
    "Batches",
    "Fitting",
    "adds_up",
    "moments_in",
    "moments_suffice",
    "prepare",
]
