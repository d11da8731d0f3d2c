"""A step changes the values between reading a block and multiplying it.

Steps are applied by the view `Stepped`, so each reaches every solver and projection.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from ._errors import BadValue, InputError
from ._protocols import FEATURES, SAMPLES, Block, Matrix, View, stack_blocks
from ._workspace import Workspace

if TYPE_CHECKING:
    from ._model import Schema
    from ._source.features import Features
    from ._source.source import Source

T = TypeVar("T")

# The most values to read at once if a step needs whole samples but few features are wanted.
_SLAB = 2**19

LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True)
class Standardizing:
    """The map from x to (x − mean) / deviation, where a deviation of 0 gives 0."""

    mean: np.ndarray  # (d,)
    deviation: np.ndarray  # (d,)
    near_zero: bool
    """Whether x is known to be small enough to be centred in float32, as genotypes are."""


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """A frozen value that describes one change to the values, such as taking their logarithm.

    A model file stores the fields, which are arrays, numbers, text or None. An array of floats has
    an entry for each feature along its last axis. A field that is declared with `compare=False`
    describes the current data, and is not stored.

    A new step is a frozen dataclass with an `apply`, listed in `_steps.STEPS`. It overrides each
    member below whose default is untrue of it, since other code asks these and not for its class.
    Derive from `Learner` to learn from the data, or from `BySample` to measure whole samples.
    """

    text: str = field(default="", kw_only=True)
    """The step as the user wrote it, such as "total=1e4"."""

    learnt_on: "Schema | None" = field(default=None, kw_only=True, compare=False)
    """The features that the step must get, if it is the first of the steps of an earlier model."""

    needs_sample: ClassVar[bool] = False
    """Whether undoing the step needs the original sample, so that scores alone are not enough."""

    needs_labels: ClassVar[bool] = False
    """Whether the step depends on each sample's time or group, which `bound` supplies."""

    picks_features: ClassVar[bool] = False
    """Whether the step does nothing but keep some of the features."""

    keeps_units: ClassVar[bool] = False
    """Whether the step's result has the same units as its input."""

    makes_unit_vectors: ClassVar[bool] = False
    """Whether the step does nothing but scale each sample to unit length."""

    narrow: ClassVar[bool] = False
    """Whether the step may run in float32, because that adds only a random, relative rounding."""

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        """Make the step from the text after its "=", which is None if there is no "=".

        For a wrong argument, raise a ValueError whose message says what the step takes.
        """
        if argument is not None:
            raise ValueError("no argument")
        return cls()

    @property
    def keeps_zeros(self) -> bool:
        """Whether 0 stays 0. If not, a sparse block is made dense before `apply` gets it."""
        return True

    @property
    def whole_samples(self) -> bool:
        """Whether `apply` must get every feature of its samples."""
        return False

    @property
    def learns(self) -> bool:
        """Whether the step is a `Learner` that has not yet learnt from the data."""
        return False

    @property
    def keeps_sparse(self) -> bool:
        """Whether the step turns a sparse block into a sparse block."""
        return self.keeps_zeros

    @property
    def by_position(self) -> bool:
        """Whether a sample's result may depend on its position among the other samples."""
        return False

    @property
    def needs_times(self) -> bool:
        """Whether the step may use the samples' times as its labels."""
        return False

    @property
    def keeps_times(self) -> bool:
        """Whether results must keep the exact times, so that the step can be applied or undone."""
        return False

    @property
    def stamp(self) -> str:
        """The text that the step adds to the data's stamp, if it is no part of a fit's options."""
        return ""

    def usual_features(self, features: "Features") -> np.ndarray | None:
        """Return a mask of the features that suit the step, for a fit without `columns`."""
        return None

    def of_format_2(self) -> Self:
        """Return a step that was read from format 2, with the fields that this format implies."""
        return self

    @property
    def label(self) -> str | None:
        """The name of the column of labels that the step may read, if there is one."""
        return None

    @property
    def kept(self) -> np.ndarray | None:
        """The indices of the features that the step keeps, if it picks features and knows which."""
        return None

    @property
    def new_width(self) -> int | None:
        """The count of the features that the step returns, if it may make new features."""
        return None

    @property
    def affine(self) -> Standardizing | None:
        """The step as one map for all samples, or None unless the fitted step only standardises."""
        return None

    @property
    def domain(self) -> tuple[float, float]:
        """The least and the greatest value that the step takes. It refuses any other."""
        return -LARGEST, LARGEST

    def formula(self, x: Any) -> Any:
        """Return the fitted step's result for dense float64 samples, as one NumPy expression.

        The export to ONNX records the expression, so it may use only the functions that
        `_model/onnx_graph.py` lists. A step that `kept`, `affine` or `makes_unit_vectors` describes
        needs no formula. The result is None if the step needs more than the values.
        """
        return None

    @property
    def left_out(self) -> np.ndarray | float:
        """The constant that the step from `for_centring` leaves out of its result."""
        return 0.0

    def for_centring(self) -> Self:
        """Return a step for sparse data that will be centred, which may leave out a constant."""
        return self

    def sized(self, matrix: Matrix, features: "Features | None") -> Self:
        """Return the step, completed with what it needs to know about the features of its input."""
        return self

    def bound(self, source: "Source") -> Self:
        """Return the step, completed with the labels that it needs of the source's samples."""
        return self

    def finds_labels(self, source: "Source") -> bool:
        """Return whether a source has the times or the groups that the step needs, if any."""
        return True

    def view(self, matrix: Matrix) -> Matrix:
        return Stepped(matrix, self)

    def dtype(self, given: np.dtype) -> np.dtype:
        """Return the type of the result. A block that needs no change may keep a narrower type."""
        return given

    def per_value(self, given: np.dtype) -> int:
        """Return the bytes that `apply` needs for each value of a block, including its result."""
        return self.dtype(given).itemsize

    @abstractmethod
    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        """Return the new values of a block, which holds these samples and features.

        The block is never written to, but it may be returned.
        """

    def of_samples(self, start: int, block: Block) -> np.ndarray | None:
        """Return the numbers that the step computes from each whole sample, such as its total.

        The result has a row for each sample. It is None if the step computes no such numbers.
        """
        return None

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        """Map a block of the step's output back to its input.

        `block` may be overwritten. `taken` is what `of_samples` returned for the input.
        """
        raise NotImplementedError

    @property
    def invertible(self) -> bool:
        return type(self).undo is not Step.undo

    def agrees(self, other: "Step") -> bool:
        """Return whether both steps do the same, apart from rounding in what they learnt."""
        if type(other) is not type(self):
            return False
        ours, theirs = stored_fields(self), stored_fields(other)
        return all(_close(ours[name], theirs[name]) for name in ours if name != "text")

    def suits(self, d: int) -> bool:
        """Return whether the step is fitted, and to `d` features.

        This checks a step from a file.
        """
        arrays = [each for each in stored_fields(self).values() if np.ndim(each)]
        sound = all(
            a.shape == (d,) and a.dtype.kind == "f" and np.isfinite(a).all() for a in arrays
        )
        return sound and not self.learns

    def refusal(self, why: str) -> InputError:
        return InputError(f'The step "{self.text}" {why}')


def stored_fields(step: Step) -> dict[str, Any]:
    return {each.name: getattr(step, each.name) for each in fields(step) if each.compare}


def _close(ours: Any, theirs: Any) -> bool:
    a, b = np.asarray(ours), np.asarray(theirs)
    if a.shape != b.shape or a.dtype.kind != "f" or b.dtype.kind != "f":
        return np.array_equal(a, b)
    return np.allclose(a, b, 1e-9, 1e-13 * np.nanmax(abs(a)), equal_nan=True)


def without_samples(step: Step) -> Step:
    """Return the step as a model keeps it, without the fields that describe the current data."""
    about = (each.name for each in fields(step) if not each.compare and each.default is None)
    return replace(step, **dict.fromkeys(about))  # type: ignore[arg-type]


def restricted(value: T, kept: np.ndarray) -> T:
    """Return a step, or a learner's statistics, for only the features that are `kept`."""
    arrays = {
        name: array[..., kept]
        for name, array in stored_fields(value).items()  # type: ignore[arg-type]
        if isinstance(array, np.ndarray) and array.dtype.kind == "f"
    }
    return replace(value, **arrays)  # type: ignore[type-var]


def applied(
    step: Step, block: Block, samples: slice, features: slice, workspace: Workspace
) -> Block:
    if not (step.keeps_zeros or isinstance(block, np.ndarray)):
        block = block.toarray()
    return step.apply(block, samples, features, workspace)


def trace(error: Exception, feature_numbers: np.ndarray | None) -> None:
    """Change a `BadValue` to name its feature by the index from before any step picked features."""
    if isinstance(error, BadValue) and not error.traced:
        error.feature = (
            error.feature if feature_numbers is None else int(feature_numbers[error.feature])
        )
        error.traced = True


@contextmanager
def tracing(feature_numbers: np.ndarray | None) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        trace(error, feature_numbers)
        raise


def bound(steps: Iterable[Step], source: "Source") -> tuple[Step, ...]:
    return tuple(step.bound(source) for step in steps)


def stepped(matrix: Matrix, steps: Iterable[Step]) -> Matrix:
    """Return a view of the matrix that applies each of the steps in turn."""
    return reduce(lambda before, step: step.view(before), steps, matrix)


class Stepped(View):
    """A view that applies one step to each block as it is read."""

    def __init__(self, matrix: Matrix, step: Step) -> None:
        super().__init__(matrix)
        self.step, self.dtype = step, step.dtype(matrix.dtype)
        self.nonzeros = matrix.nonzeros if step.keeps_zeros else None
        self.resident += sum(getattr(value, "nbytes", 0) for value in vars(step).values())
        if step.whole_samples:
            self.chunks = matrix.chunks[SAMPLES], max(self.shape[FEATURES], 1)

    def stamp(self) -> str:
        return self.matrix.stamp() + self.step.stamp

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        if not self.step.whole_samples:
            return self._read(samples, features, workspace)
        whole = slice(0, self.matrix.shape[FEATURES])
        if features == slice(0, self.shape[FEATURES]) or samples.start == samples.stop:
            return self._read(samples, whole, workspace)
        starts = range(samples.start, samples.stop, self._slab)
        slabs = (slice(start, min(start + self._slab, samples.stop)) for start in starts)
        return stack_blocks(
            [self._read(slab, whole, workspace)[:, features].copy() for slab in slabs]
        )

    def _read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        block = self.matrix.read(samples, features, workspace)
        with tracing(self.matrix.feature_numbers):
            own = workspace.part(("step", self.depth))
            return applied(self.step, block, samples, features, own)

    @property
    def _slab(self) -> int:
        return max(_SLAB // max(self.matrix.shape[FEATURES], 1), 1)

    def footprint(self, axis: int, length: int) -> int:
        matrix = self.matrix
        # Count one slab of whole samples, the pieces cut from the slabs, and their join.
        if axis == FEATURES and self.step.whole_samples:
            pieces = Matrix.footprint(self, axis, min(length, self.shape[axis]))
            return self.footprint(SAMPLES, self._slab) + 3 * pieces
        per_value = self.step.per_value(matrix.dtype)
        values = min(length, self.shape[axis]) * matrix.shape[1 - axis]
        if self.nonzeros is not None:
            values = min(values, self.most_values(axis, length))
        elif matrix.nonzeros is not None:
            per_value += matrix.dtype.itemsize  # for the dense copy of a sparse block
        return matrix.footprint(axis, length) + values * per_value

    def lazy(self) -> Any:
        if (whole := self.matrix.lazy()) is None:
            return None
        chunks = whole.chunks
        if self.step.whole_samples:
            whole = whole.rechunk({FEATURES: -1}, method="tasks")
            chunks = whole.chunks[SAMPLES], (self.shape[FEATURES],)
        function = partial(_apply_to_chunk, self.step, self.matrix.feature_numbers)
        return whole.map_blocks(function, chunks=chunks, meta=np.empty((0, 0), self.dtype))


def _apply_to_chunk(
    step: Step, feature_numbers: np.ndarray | None, chunk: np.ndarray, block_info: Any = None
) -> np.ndarray:
    samples, features = (slice(*ends) for ends in block_info[0]["array-location"])
    with tracing(feature_numbers):
        result = step.apply(chunk, samples, features, Workspace())
    return result.astype(block_info[None]["dtype"], copy=False)
