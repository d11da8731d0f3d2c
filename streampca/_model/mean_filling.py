"""The check that new data has no more of its values filled with means than the fitted data had.

Filling a share s of a sample's values with means shrinks its scores to about 1 − s of their size.
"""

from math import sqrt

import numpy as np

from .._engine.loop import read
from .._errors import Doubt
from .._numerics.blocks import dense
from .._numerics.missing import EM, MOST_FILLED, filled_warnings
from .._protocols import SAMPLES, Matrix
from .._source.source import Source
from .._step import bound, stepped
from .._steps import chain
from .._workspace import Workspace
from .parameters import Parameters

_LOOK = 2**15  # about this many values are read at each place
_PLACES, _MORE_PLACES = 8, 128  # the places of the first look, and of the one before a refusal


def mean_warnings(model: Parameters, source: Source) -> tuple[str, ...]:
    """Return a message if a few samples show that far more will be filled than in the fit.

    It is a warning if the call itself asked for `missing="mean"`, and otherwise a `Doubt`.
    """
    matrix, schema = source.matrix, model._schema
    if model.missing != "mean" or matrix.dtype.kind != "f" or matrix.lazy() is not None:
        return ()
    # A model of format 1 or 2 does not say how much its fit filled, so it cannot be doubted.
    only_warns = schema.asked_to_fill or schema.reads_as_format_2
    if only_warns and any(EM in warning for warning in model.info.warnings + source.warnings):
        return ()
    view = stepped(matrix, chain(bound(schema.steps, source), matrix))
    share, samples = _share_missing(model, view, 1 if matrix.compressed else _PLACES)
    if samples < source.n_samples and not only_warns and _is_more(share, samples, schema.filled):
        share, samples = _share_missing(model, view, _MORE_PLACES)  # the gaps may lie together
    if not _is_more(share, samples, schema.filled):
        return ()
    what = "the values that were looked at" if samples < source.n_samples else "the values"
    if only_warns:
        return filled_warnings("mean", share, what)
    return (
        Doubt(
            f"In {source.name}, {share:.1%} of {what} are missing, against {schema.filled:.1%} in "
            "the model's fit. Filling them with means, as the fit did, shrinks the scores. Give "
            f'this call {EM} to fit the scores to the present values, or `missing="mean"`.'
        ),
    )


def _share_missing(model: Parameters, view: Matrix, places: int) -> tuple[float, int]:
    """Return the share of missing values at some evenly spread places, and the samples read."""
    (n, d), expected = view.shape, ~np.isnan(model.mean)
    rows, gaps, samples, start = max(_LOOK // d, 1), 0, 0, 0
    with Workspace() as workspace:  # which keeps the files open from place to place
        while start < n:
            some = slice(start, view.block_end(SAMPLES, start, rows))
            block = read(view, SAMPLES, some, workspace)
            gaps += int(np.count_nonzero(np.isnan(dense(block)) & expected))
            samples += block.shape[0]
            start += n // places if n // places > rows else block.shape[0]
    return gaps / max(samples * int(expected.sum()), 1), samples


def _is_more(share: float, samples: int, fitted: float) -> bool:
    """Return whether a share of gaps is well above the fit's, and not by the chance of few samples.

    One sample's share lies between 0 and 1, so its variance is at most fitted · (1 − fitted).
    """
    chance = 2 * sqrt(fitted * (1 - fitted) / max(samples, 1))
    return round(share - fitted, 9) > MOST_FILLED + chance
