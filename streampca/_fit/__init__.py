"""Fitting a model to data, to a stream or to moments."""

from .accumulate import prepare_sum
from .accumulation import adds_up
from .batches import Batches
from .fit import prepare
from .from_data import Fitting
from .from_moments import MomentsFitting, moments_suffice
from .inputs import split

__all__ = [
    "Batches",
    "Fitting",
    "MomentsFitting",
    "adds_up",
    "moments_suffice",
    "prepare",
    "prepare_sum",
    "split",
]
