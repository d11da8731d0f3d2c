"""What projecting, recovering and denoising have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from .._errors import InputError
from .._numerics import maps
from .._protocols import Demand, Matrix, Transform
from .._source.reading import Reading
from .._source.source import Source
from .application import Application
from .parameters import Parameters

_FLOAT32_ABOVE = 1e8  # below this many multiplications, float32 saves no time that matters


@dataclass(frozen=True)
class Verb(ABC):
    """One way to apply a model, with its options."""

    model: Parameters
    dtype: DTypeLike | None = None  # the type of the result, if the caller chose one

    kind: ClassVar[str]
    """The kind of result, which is stored as its attribute `streampca_kind`."""

    takes_samples: ClassVar[bool] = True  # if false, the input is scores
    gives_samples: ClassVar[bool] = True

    def open(self, data: Any, reading: Reading) -> Source:
        return self.model._schema.open(data, reading)

    @abstractmethod
    def job(self, data: Any, reading: Reading, shard: Any = None) -> Application:
        """Return the work for some data, ready to preview or to run."""

    @abstractmethod
    def maps(self, model: Parameters, working: np.dtype) -> tuple[Transform, ...]:
        """Return the maps that come after the steps and before undoing, in the type `working`."""

    def result_type(self, stored: np.dtype) -> np.dtype:
        """Return the type of the result for input of this type. Refuse an unsuitable `dtype`."""
        if self.dtype is None:
            return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)
        try:
            dtype = np.dtype(self.dtype)
        except TypeError:
            dtype = np.dtype(object)
        if dtype.kind not in "iuf" or dtype.itemsize > 8:
            raise InputError(
                f'`dtype=` must be an integer or float type such as "float32", not {self.dtype!r}.'
            )
        if dtype.kind != "f" and self.gives_samples and np.isnan(self.model.mean).any():
            raise InputError(
                f"Features that were missing in every sample are recovered as NaN, which {dtype} "
                "cannot hold. Give `dtype=` a floating-point type."
            )
        return dtype.newbyteorder("=")

    def working_type(self, source: Source, result: np.dtype) -> np.dtype:
        """Return the type to compute in.

        That is float32 for a large job whose input and result fit float32, if the weakest score
        keeps five digits. Otherwise it is float64.
        """
        model = self.model
        is_small = source.n_samples * model.components.size < _FLOAT32_ABOVE
        if is_small or np.result_type(source.dtype, result, "f4") != np.float32:
            return np.dtype(np.float64)
        return np.dtype(np.float32 if suits_float32(model) else np.float64)

    def demand(self, matrix: Matrix, working: np.dtype, reorders: bool = False) -> Demand:
        """Return the memory that the maps take, where `matrix` is what the first of them reads."""
        k, d = self.model.components.shape
        widths = [
            width for width, used in ((k, self.takes_samples), (d, self.gives_samples)) if used
        ]
        constants = len(widths) * (k + 8) * d  # each map's matrix, and the vectors it is made of
        every = (*widths, d) if reorders else tuple(widths)
        return maps.demand(row_values(matrix), every, constants, working.itemsize)


def suits_float32(model: Parameters) -> bool:
    """Return whether the weakest score keeps five digits if samples are multiplied in float32."""
    variances = model.explained_variance
    least, most = variances[-1] * model.scale.min() ** 2, variances[0] * model.scale.max() ** 2
    return bool(variances[0] <= 1e4 * variances[-1] and least > 1e-30 and most < 1e30)


def is_alone(data: Any, source: Source) -> bool:
    """Return whether the data is one sample in memory, given without an axis of samples."""
    if isinstance(data, np.ndarray) and data.ndim == source.ndim:
        return False
    leaf, depth = data, 0
    while isinstance(leaf, list | tuple) and leaf:
        leaf, depth = leaf[0], depth + 1
    if str(getattr(leaf, "dtype", "")).startswith(
        ("object", "list", "fixed_size_list")
    ) and np.ndim(next(iter(leaf), 0)):
        return False  # a column of vectors
    if isinstance(leaf, Real) or (not depth and not isinstance(leaf, Source)):
        return depth + getattr(leaf, "ndim", 0 if depth else np.inf) < source.ndim
    return False


def row_values(matrix: Matrix) -> int:
    """Return the memory of one centred row, counted in values. A sparse row is held four times."""
    n, d = matrix.shape
    return d if matrix.nonzeros is None else 4 * (matrix.nonzeros // max(n, 1) + 1)
