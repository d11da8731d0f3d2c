"""Undoing steps, to turn the values that a model recovers back into the data's own units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._protocols import Block, Transform
from .._source.source import Source
from .._step import Step, applied, restricted, tracing
from .._workspace import Workspace
from . import kept_by


@dataclass(frozen=True)
class Undoing:
    """A transform that applies `maps` to a block, and then undoes steps from the last to the first.

    If the input is samples and not scores, `steps` are applied before the maps. Each step then
    records what it needs in order to be undone, such as the sum of each sample.
    """

    steps: tuple[Step, ...]
    maps: tuple[Transform, ...]
    undone: tuple[tuple[int, Step], ...]
    """The steps to undo, in that order, each with its negative index among the model's steps."""

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        samples, taken = slice(start, start + block.shape[0]), {}
        for at, step in enumerate(self.steps):
            with tracing(kept_by(self.steps[:at])):
                taken[at - len(self.steps)] = step.of_samples(start, block)
                own = workspace.part(("undone step", at))
                block = applied(step, block, samples, slice(0, block.shape[1]), own)
        with tracing(kept_by(self.steps)):
            for each in self.maps:
                block = each(start, block, workspace)
        with np.errstate(over="ignore"):
            for at, step in self.undone:
                block = step.undo(block, samples, taken.get(at))
        return block


def undoable(
    steps: Sequence[Step], with_samples: bool, scores: Source | None = None
) -> tuple[tuple[int, Step], ...]:
    """Return the last steps that can be undone, in the form of `Undoing.undone`.

    Without the samples, a step that needs labels is undone only if the `scores` have them.
    """
    undone = []
    for at in range(-1, -len(steps) - 1, -1):
        if not (step := steps[at]).invertible:
            break
        if not with_samples:
            if step.needs_sample or (
                step.needs_labels and (scores is None or not step.finds_labels(scores))
            ):
                break
            step = step if scores is None else step.bound(scores)
        kept = kept_by(steps[at:])
        undone.append((at, step if kept is None else restricted(step, kept)))
    return tuple(undone)
