"""A user's own function as a step."""

import marshal
import os
import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, ClassVar

import numpy as np

from .._numerics.blocks import dense
from .._protocols import FEATURES, Block, Matrix
from .._source.features import Features
from .._step import Step, Stepped
from .._workspace import Workspace


@dataclass(frozen=True, eq=False)
class Function(Step):
    """A step that calls a user's function on each block.

    The function gets a copy of a block of whole samples, in float64. The block is sparse if the
    data is.
    """

    function: Callable[[Block], Block] = field(compare=False)
    code: str = ""
    """A hash of the function, so that a checkpoint is not reused after the function changes."""
    width: int = 0
    sparse: bool = False
    """Whether the function returned a sparse block when `sized` tried it."""

    needs_sample: ClassVar[bool] = True

    @staticmethod
    def of(function: Callable[[Block], Block]) -> "Function":
        import cloudpickle

        try:
            code = cloudpickle.dumps(function) + marshal.dumps(getattr(function, "__code__", None))
        except Exception:
            # A change in this function cannot be detected, so its hash must never match.
            code = os.urandom(8)
        name = getattr(function, "__name__", type(function).__name__)
        return Function(function, sha256(code).hexdigest(), text=name)

    def sized(self, matrix: Matrix, features: Features | None) -> "Function":
        """Call the function on pairs of made-up samples, to learn the width and kind of its result.

        A function is refused if a sample's result changes with the other sample of its pair.
        """
        if self.width:
            return self
        from scipy import sparse

        samples = 1 + np.random.default_rng(0).random((3, matrix.shape[FEATURES]))
        results = []
        for pair in ([0, 1], [0, 2], [2, 1]):
            block = samples[pair] if matrix.nonzeros is None else sparse.csr_array(samples[pair])
            with warnings.catch_warnings(action="ignore"):
                result = self.function(block)
            if np.ndim(result) != 2 or np.shape(result)[0] != 2 or not np.shape(result)[1]:
                raise self._misshapen(2, result)
            results.append(np.array(result.toarray() if sparse.issparse(result) else result, float))
        both, first, second = results
        if not (_alike(both[0], first[0]) and _alike(both[1], second[1])):
            raise self.refusal(
                "gives a sample other values when the samples beside it change, so its result "
                "would depend on the size of the blocks. Make each row depend only on its own "
                'sample. For statistics of all the samples, use a step such as "zscore".'
            )
        return replace(self, width=both.shape[1], sparse=sparse.issparse(result))

    @property
    def whole_samples(self) -> bool:
        return True

    @property
    def keeps_sparse(self) -> bool:
        return self.sparse

    @property
    def new_width(self) -> int | None:
        return self.width

    def agrees(self, other: Step) -> bool:
        return isinstance(other, Function) and (
            self.function is other.function or self.code == other.code
        )

    def view(self, matrix: Matrix) -> Matrix:
        view = Stepped(matrix, self)
        view.nonzeros = matrix.nonzeros if self.sparse else None
        if self.width != matrix.shape[FEATURES]:
            view.shape, view.feature_numbers = (matrix.shape[0], self.width), None
        return view

    def per_value(self, given: np.dtype) -> int:
        return 4 * 8  # the copy, the result, and a guess at the function's temporary arrays

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        result = self.function(block.copy())
        if np.shape(result) != (block.shape[0], self.width):
            raise self._misshapen(block.shape[0], result)
        if self.sparse and not isinstance(block, np.ndarray):
            result = type(block)(result, dtype=block.dtype)
            result.sum_duplicates()
            return result
        return np.asarray(dense(result) if hasattr(result, "toarray") else result, block.dtype)

    def _misshapen(self, rows: int, result: Any) -> Exception:
        return self.refusal(
            f"gave the shape {np.shape(result)} for {rows} samples. A function must give a row "
            "for each, always of one length."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the step with cloudpickle, so that even a lambda can reach a Dask worker."""
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(vars(self)),)


def _alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Return whether two rows differ by no more than arithmetic in float32 could explain."""
    slack = 1e-5 * abs(ours[np.isfinite(ours)]).max(initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, slack, equal_nan=True)


def _unpickled(fields: bytes) -> Function:
    return Function(**pickle.loads(fields))
