"""Missing values and sample weights: what happens to a block before any arithmetic."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from .._errors import InputError
from .._protocols import Block, Demand, Matrix
from .._workspace import Workspace


class NotFinite(InputError):
    """NaN or infinity in the data. The caller, who knows the files, puts it into words."""

    def __init__(self, sample: int, feature: int, value: float) -> None:
        super().__init__(sample, feature, value)
        self.sample, self.feature, self.value = sample, feature, value


class Overflow(InputError):
    def __str__(self) -> str:
        return "The values are so large that their squares overflow. Scale the data down."


def refuse(start: int, block: Block) -> NoReturn:
    """Find why a sum over the block was not finite. Only a failure pays for this scan."""
    _refuse_any(start, block, ~np.isfinite(_stored(block)))
    raise Overflow


@dataclass(frozen=True)
class Gaps:
    """What to do about NaN. The default does nothing, and a pass then finds NaN in its sums."""

    missing: str = "error"

    absent: np.ndarray | None = None
    """(d,) marks the features that are missing in every sample. They become 0."""

    fill: np.ndarray | None = None
    """(d,) replaces the other gaps, under "mean"."""

    presumed: bool = False
    """`absent` was read off the first sample, so a value there makes that sample's gap real."""

    @property
    def idle(self) -> bool:
        return self.missing == "error" and self.absent is None

    def mend(self, start: int, block: Block) -> tuple[Block, np.ndarray | None]:
        """The block with no NaN in it, and a mask of the samples to keep if some are dropped."""
        if self.idle or block.dtype.kind != "f":
            return block, None
        values = _stored(block)
        finite = np.isfinite(values)
        gaps = ~finite
        _refuse_any(start, block, np.isinf(values))
        if self.absent is not None:
            absent = _along(block, self.absent)
            if (
                self.presumed
                and (seen := self.absent & (_count(block, gaps) < block.shape[0])).any()
            ):
                raise NotFinite(0, int(seen.argmax()), np.nan)
            finite &= ~absent
            gaps &= ~absent
        if self.missing == "error":
            _refuse_any(start, block, gaps)
        if finite.all():
            return block, None
        # A mean in float32 would move the variances by more than rounding does.
        fill = 0 if self.fill is None or not gaps.any() else _along(block, self.fill)
        mended = _with_values(block, np.where(finite, values, fill))
        dropping = self.missing == "drop" and gaps.any()
        return mended, _count(block, gaps, axis=1) == 0 if dropping else None

    def per_row(self, values: int) -> int:
        """The bytes that mending takes for a row that stores so many values."""
        return 0 if self.idle else values * 12


@dataclass(frozen=True)
class Intake:
    """Turns a block as stored into finite values and, if they differ, the samples' weights."""

    gaps: Gaps = Gaps()
    weights: Matrix | None = None

    def __call__(
        self, start: int, block: Block, workspace: Workspace
    ) -> tuple[Block, np.ndarray | None]:
        block, keep = self.gaps.mend(start, block)
        weights = self.weights_of(slice(start, start + block.shape[0]), workspace)
        if keep is None:
            return block, weights
        return block, keep * (1.0 if weights is None else weights)

    def weights_of(self, samples: slice, workspace: Workspace) -> np.ndarray | None:
        if self.weights is None:
            return None
        # The data's block may live in this workspace's buffers.
        own = workspace.opened("weights", Workspace)
        weights = self.weights.read(samples, slice(0, 1), own)[:, 0].astype(np.float64)
        if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
            at = int(wrong.argmax())
            raise InputError(
                f"`sample_weights=` must be finite and not negative; sample {samples.start + at} "
                f"has {weights[at]}."
            )
        return weights


@dataclass(frozen=True)
class Presence:
    weight: np.ndarray  # (d,) of the samples that have each feature
    mean: np.ndarray  # (d,) over those samples

    def gaps(self, missing: str) -> Gaps:
        absent = self.weight == 0
        return Gaps(
            missing, absent if absent.any() else None, self.mean if missing == "mean" else None
        )


@dataclass(frozen=True)
class Census:
    """The pass that finds which features have values at all, and their means."""

    d: int
    intake: Intake

    def demand(self, values: int) -> Demand:
        return Demand(rows=max(16, 2**19 // values), per_row=values * 32, state=80 * self.d)

    def empty(self) -> Presence:
        return Presence(np.zeros(self.d), np.zeros(self.d))

    def add(self, state: Presence, start: int, block: Block, workspace: Workspace) -> Presence:
        weights = self.intake.weights_of(slice(start, start + block.shape[0]), workspace)
        return self.merge(state, presence(start, block, weights))

    def merge(self, left: Presence, right: Presence) -> Presence:
        weight = left.weight + right.weight
        share = right.weight / np.where(weight > 0, weight, 1)
        return Presence(weight, left.mean + share * (right.mean - left.mean))


def presence(start: int, block: Block, weights: np.ndarray | None) -> Presence:
    values = _stored(block)
    _refuse_any(start, block, np.isinf(values))
    gaps = np.isnan(values)
    weights = np.ones(block.shape[0]) if weights is None else weights
    counted = weights > 0
    present = _count(block, gaps, among=counted) < counted.sum()
    weight = present * (weights.sum() - weights @ _with_values(block, gaps.astype(np.float64)))
    divisor = np.where(present, weight, np.inf)
    z = values.astype(np.float64)
    z[gaps] = 0
    mean = weights @ _with_values(block, z) / divisor
    if isinstance(block, np.ndarray):  # a second round takes out the rounding of a large mean
        z -= mean
        z[gaps] = 0
        mean += weights @ z / divisor
    return Presence(weight, mean)


# A sparse block's stored values stand in for a dense block's grid, so that one text serves both.


def _stored(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.data


def _with_values(block: Block, values: np.ndarray) -> Block:
    if isinstance(block, np.ndarray):
        return values
    return type(block)((values, block.indices, block.indptr), shape=block.shape)


def _along(block: Block, by_feature: np.ndarray) -> np.ndarray:
    return by_feature if isinstance(block, np.ndarray) else by_feature[block.indices]


def _count(
    block: Block, marks: np.ndarray, axis: int = 0, among: np.ndarray | slice = slice(None)
) -> np.ndarray:
    return _with_values(block, marks)[among].sum(axis=axis)


def _refuse_any(start: int, block: Block, marks: np.ndarray) -> None:
    if not marks.any():
        return
    at = int(marks.argmax())
    if isinstance(block, np.ndarray):
        sample, feature = divmod(at, block.shape[1])
    else:
        sample, feature = np.searchsorted(block.indptr, at, "right") - 1, block.indices[at]
    raise NotFinite(start + int(sample), int(feature), float(_stored(block).flat[at]))
