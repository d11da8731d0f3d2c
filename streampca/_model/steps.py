"""Applying a model's steps to new data before projecting, and undoing them after recovering."""

from dataclasses import replace

import numpy as np

from .._errors import Doubt, heed
from .._protocols import SAMPLES, Demand, Matrix
from .._source.source import Source
from .._step import Step, bound
from .._steps import can_be_narrow, chain, offset_of
from .._steps.undo import Undoing, undoable
from .._steps.values import Cast
from .parameters import Parameters, filling

_DOUBLE = np.dtype(np.float64)


def before_scores(
    model: Parameters, source: Source, narrow: bool = False
) -> tuple[Parameters, tuple[Step, ...]]:
    """Return the model to give to `to_scores`, and the steps that data goes through first."""
    matrix = source.matrix
    if not (own := model._schema.steps):
        return model, filling(model, matrix.dtype)
    narrow = narrow and can_be_narrow(own, matrix)
    steps = chain(bound(own, source), matrix, narrow=narrow, centred=model.center)
    model = replace(model, mean=model.mean - offset_of(steps))
    return model, steps + filling(model, _DOUBLE)


def undoing(model: Parameters, source: Source, with_samples: bool, step_units: bool) -> Undoing:
    """Return the map that undoes the model's steps. `source` holds the samples or the scores.

    With `step_units`, the caller accepts that the map stops at a step that cannot be undone.
    """
    steps = bound(model._schema.steps, source) if with_samples else model._schema.steps
    undone = undoable(steps, with_samples, source)
    if (left := steps[: len(steps) - len(undone)]) and not step_units:
        heed([_not_undone(left)], source.strict)
    if not with_samples:
        return Undoing((), (), undone)
    fills = filling(model, _DOUBLE)
    undone = tuple((at - len(fills), step) for at, step in undone)
    return Undoing((Cast(_DOUBLE), *steps, *fills), (), undone)


def _not_undone(left: tuple[Step, ...]) -> Doubt:
    """Return the message for the steps that are left, which names the hardest one to undo."""
    step = max(reversed(left), key=lambda it: (not it.invertible, it.needs_sample))
    if not step.invertible:
        why, remedy = "", ""
    elif step.needs_sample or step.by_position:
        why, remedy = " from scores alone", " For the data's own values, use `denoise`."
    else:
        why = " without the samples' times or groups"
        remedy = (
            " For the data's own values, use `denoise`, or scores that have those labels, as from "
            "`keep_labels=True` or `carry=`."
        )
    return Doubt(
        f'The step "{step.text}" cannot be undone{why}, so the result is not in the units of the '
        f"data.{remedy} For the values as the step leaves them, say `step_units=True`."
    )


def with_undoing(demand: Demand, matrix: Matrix, view: Matrix, d: int) -> Demand:
    """Return the demand plus the memory of an `Undoing`.

    Its steps need as much for a slice as their views, which end in `view`, would need for a block.
    """
    rows = max(min(demand.rows, matrix.shape[SAMPLES]), 1)
    least, most = (view.footprint(SAMPLES, n) - matrix.footprint(SAMPLES, n) for n in (1, rows))
    per_row = most // rows + 2 * 8 * d  # includes the values that a step subtracts, and a mask
    return replace(demand, per_row=demand.per_row + per_row, state=demand.state + least)
