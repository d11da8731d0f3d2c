"""The name by which version 0.1.0 pickled the sums of `Moments` and `StreamingPCA`."""

from .moments import Sums as Spread

__all__ = ["Spread"]
