"""Finds values that are not finite, and refuses them or skips their samples.

A NaN that no step has filled reaches every sum over its sample, so clean data pays for no
search. The sample is then refused or, under `missing="drop"`, skipped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from .._errors import BadValue, InputError
from .._protocols import Block, Matrix
from .blocks import values_of, with_values

FIT_REMEDY = (
    'Use `missing="mean"` or `missing="em"` to fill such values, or `missing="drop"` to skip their '
    "samples."
)


EM = '`missing="em"`'

MOST_FILLED = 0.1  # up to this share of the values, filling with means passes in silence


class NotFinite(BadValue):
    """The data holds NaN or infinity."""


class Overflow(InputError):
    def __str__(self) -> str:
        return "The values are so large that their squares overflow. Scale the data down."


def filled_warnings(missing: str, share: float, of: str = "the values") -> tuple[str, ...]:
    """Return a warning if many values were filled with means.

    `share` is the share of the values that were missing, not counting absent features.
    """
    if missing != "mean" or round(share, 9) <= MOST_FILLED:
        return ()
    return (
        f"{share:.1%} of {of} are missing and are filled with their features' means, which "
        f"shrinks the variances and the scores. Use {EM} to fill them from the components.",
    )


def refuse(start: int, block: Block) -> NoReturn:
    """Raise the error that explains why a sum over the block was not finite."""
    refuse_marked(start, block, ~np.isfinite(values_of(block)))
    raise Overflow


def refuse_infinity(start: int, block: Block, first_feature: int = 0) -> None:
    refuse_marked(start, block, np.isinf(values_of(block)), first_feature=first_feature)


def incomplete(block: Block) -> np.ndarray:
    """Mark the samples that have a NaN."""
    return with_values(block, np.isnan(values_of(block))).sum(axis=1, dtype=bool)


def zeroed(values: np.ndarray, present: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return the values with 0 wherever `present` is false.

    It multiplies their bits, since a masked assignment takes ten times as long.
    """
    return np.multiply(_bits(values), present, out if out is None else _bits(out)).view(
        values.dtype
    )


def replaced(values: np.ndarray, marks: np.ndarray, fills: np.ndarray) -> np.ndarray:
    """Return `np.where(marks, fills, values)` for floats of one type, computed on their bits."""
    result = _bits(fills) - _bits(values)
    result *= marks
    result += _bits(values)
    return result.view(values.dtype)


def _bits(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def dropped(start: int, block: Block, sums: np.ndarray, drops: bool) -> np.ndarray:
    """Mark the samples to skip, given a sum over each sample's values.

    Only a sample with a NaN is skipped, and only if `drops` is true. Any other sum that is not
    finite raises an error.
    """
    marks = ~np.isfinite(sums)
    if np.count_nonzero(marks):
        if not drops:
            refuse(start, block)
        refuse_infinity(start, block)
        if (marks & ~incomplete(block)).any():
            raise Overflow
    return marks


def refuse_marked(
    start: int, block: Block, marks: np.ndarray, why: str = "", first_feature: int = 0
) -> None:
    """Raise an error for the first marked value, if there is one.

    `why` says what is wrong with the value. Without it, the value is refused as not finite.
    """
    if not marks.any():
        return
    at = int(marks.argmax())
    if isinstance(block, np.ndarray):
        sample, feature = divmod(at, block.shape[1])
    else:
        sample, feature = np.searchsorted(block.indptr, at, "right") - 1, block.indices[at]
    place = start + int(sample), first_feature + int(feature)
    raise (BadValue if why else NotFinite)(*place, float(values_of(block).flat[at]), why)


@contextmanager
def locating(
    matrix: Matrix, names: tuple[str, ...] | None, remedy: str = FIT_REMEDY, offset: int = 0
) -> Iterator[None]:
    """Turn a bad value into a message with its file, sample and feature."""
    try:
        yield
    except BadValue as error:
        name, sample = matrix.locate(error.sample)
        feature = f"{error.feature} ({names[error.feature]!r})" if names else error.feature
        if not np.isnan(error.value):
            remedy = "Replace it with a number, or with NaN if the value is missing."
        what = "NaN" if np.isnan(error.value) else "infinity"
        if error.why:
            what, remedy = f"{error.value:g}", error.why
        raise InputError(
            f"{name} has {what} at sample {offset + sample}, feature {feature}. {remedy}"
        ) from None
