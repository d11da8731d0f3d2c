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
from ._protocols import FEATURES, SAMPLES, Block, Matrix, View
from ._workspace import Workspace

if TYPE_CHECKING:
    from ._source.features import Features
    from ._source.source import Source

T = TypeVar("T")

_SLAB = 2**19  # values of whole samples from which a few features are wanted


@dataclass(frozen=True)
class Standardizing:
    """The map from x to (x − mean) / deviation, where a deviation of 0 gives 0."""

    mean: np.ndarray  # (d,)
    deviation: np.ndarray  # (d,)
    near_zero: bool
    """Whether x is known to lie so near 0 that float32 can centre it, as genotypes do."""


@dataclass(frozen=True, eq=False)
class Step(ABC):
    """A frozen value. Its fields are what a file stores of it: arrays, numbers, text or None.

    An array of floats has an entry for each feature along its last axis. A field that is declared
    with `compare=False` is about the samples at hand, and is not stored.
    """

    text: str = field(default="", kw_only=True)
    """As the user wrote it."""

    learnt_on: tuple[int, tuple[str, ...] | None] | None = field(
        default=None, kw_only=True, compare=False
    )
    """The count and names of the features that it must get, if it was taken from a model."""

    needs_sample: ClassVar[bool] = False
    """Whether it cannot be undone from scores alone."""

    needs_labels: ClassVar[bool] = False
    """Whether it depends on each sample's time or group, which `bound` gives it."""

    picks_features: ClassVar[bool] = False
    """Whether all it does is to keep some of the features."""

    keeps_units: ClassVar[bool] = False
    """Whether its result is in the units of its input."""

    narrow: ClassVar[bool] = False
    """Whether float32 costs it only a rounding that is random, and relative to each value."""

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        """From what follows the "=" in its text. It raises a ValueError that says what it takes."""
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
        """Whether it has yet to be fitted, as a `Learner` is."""
        return False

    @property
    def keeps_sparse(self) -> bool:
        """Whether it gives a sparse block for a sparse block."""
        return self.keeps_zeros

    @property
    def by_position(self) -> bool:
        """Whether a sample's result may depend on its place among the other samples."""
        return False

    @property
    def needs_times(self) -> bool:
        """Whether the labels that it needs may be the samples' times."""
        return False

    @property
    def label(self) -> str | None:
        """The name of the column of labels that it may ask for."""
        return None

    @property
    def kept(self) -> np.ndarray | None:
        """The indices of the features that it keeps, once a step that picks features knows them."""
        return None

    @property
    def new_width(self) -> int | None:
        """The count of the features that it gives, if they need not be the ones that it gets."""
        return None

    @property
    def affine(self) -> Standardizing | None:
        """The same map for every sample, if that is all that the fitted step does."""
        return None

    @property
    def left_out(self) -> np.ndarray | float:
        """The constant that `for_centring` has left out of its result."""
        return 0.0

    def for_centring(self) -> Self:
        """Return a step for sparse data that will be centred, which may leave out a constant."""
        return self

    def sized(self, matrix: Matrix, features: "Features | None") -> Self:
        """Return the step with what it must know of the features that reach it."""
        return self

    def bound(self, source: "Source") -> Self:
        """Return the step with what it must know of these samples besides their values."""
        return self

    def finds_labels(self, source: "Source") -> bool:
        """Return whether a source has the times or the groups that the step needs, if any."""
        return True

    def view(self, matrix: Matrix) -> Matrix:
        return Stepped(matrix, self)

    def dtype(self, given: np.dtype) -> np.dtype:
        """Of its result. A block that it leaves as it is may keep a narrower type."""
        return given

    def per_value(self, given: np.dtype) -> int:
        """The bytes that `apply` takes for each value of a block, its result included."""
        return self.dtype(given).itemsize

    @abstractmethod
    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        """The new values at these places. It never writes to `block`, but may return it."""

    def of_samples(self, start: int, block: Block) -> np.ndarray | None:
        """What it takes from each whole sample of its input, if anything: (samples, numbers)."""
        return None

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        """From its output back to its input, given what `of_samples` took. It may write `block`."""
        raise NotImplementedError

    @property
    def invertible(self) -> bool:
        return type(self).undo is not Step.undo

    def agrees(self, other: "Step") -> bool:
        """Whether both do the same, but for the rounding of what they learnt."""
        if type(other) is not type(self):
            return False
        ours, theirs = stored_fields(self), stored_fields(other)
        return all(_close(ours[name], theirs[name]) for name in ours if name != "text")

    def suits(self, d: int) -> bool:
        """Whether it is fitted, to so many features. What a file says is checked with this."""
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
    """The step as a model keeps it, with nothing that is about the samples it last met."""
    about = (each.name for each in fields(step) if not each.compare and each.default is None)
    return replace(step, **dict.fromkeys(about))  # type: ignore[arg-type]


def restricted(value: T, kept: np.ndarray) -> T:
    """A step or some statistics, for only these of their features."""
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
    """Have a bad value name its feature by the number that it had before any step chose some."""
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
    """The matrix after each of the steps in turn."""
    return reduce(lambda before, step: step.view(before), steps, matrix)


class Stepped(View):
    def __init__(self, matrix: Matrix, step: Step) -> None:
        super().__init__(matrix)
        self.step, self.dtype = step, step.dtype(matrix.dtype)
        self.nonzeros = matrix.nonzeros if step.keeps_zeros else None
        self.resident += sum(getattr(value, "nbytes", 0) for value in vars(step).values())
        if step.whole_samples:
            self.chunks = matrix.chunks[SAMPLES], max(self.shape[FEATURES], 1)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        if not self.step.whole_samples:
            return self._read(samples, features, workspace)
        whole = slice(0, self.matrix.shape[FEATURES])
        if features == slice(0, self.shape[FEATURES]) or samples.start == samples.stop:
            return self._read(samples, whole, workspace)
        starts = range(samples.start, samples.stop, self._slab)
        slabs = (slice(start, min(start + self._slab, samples.stop)) for start in starts)
        pieces = [self._read(slab, whole, workspace)[:, features].copy() for slab in slabs]
        if self.nonzeros is None:
            return np.concatenate(pieces)
        from scipy import sparse

        return sparse.vstack(pieces, format="csr")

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
        if axis == FEATURES and self.step.whole_samples:  # a slab; the pieces, and their join
            pieces = Matrix.footprint(self, axis, min(length, self.shape[axis]))
            return self.footprint(SAMPLES, self._slab) + 3 * pieces
        per_value = self.step.per_value(matrix.dtype)
        values = min(length, self.shape[axis]) * matrix.shape[1 - axis]
        if self.nonzeros is not None:
            values = min(values, self.most_values(axis, length))
        elif matrix.nonzeros is not None:
            per_value += matrix.dtype.itemsize  # it is made dense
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
