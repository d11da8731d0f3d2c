"""The weights that say how much each sample counts in a fit."""

from dataclasses import dataclass

import numpy as np

from .._errors import InputError
from .._protocols import Block, Matrix
from .._workspace import Workspace
from .blocks import values_of, with_values
from .missing import incomplete


@dataclass(frozen=True)
class SampleWeights:
    given: Matrix | None = None
    """The user's weights (n, 1), which are read block by block beside the data."""
    drops: bool = False
    """Whether a sample with a NaN has the weight 0."""

    def weigh(
        self, start: int, block: Block, workspace: Workspace
    ) -> tuple[Block, np.ndarray | None]:
        """Return the block and its samples' weights, or None for the weights if all are 1.

        A dropped sample gets the weight 0, and 0 in place of each NaN.
        """
        weights = self.read(slice(start, start + block.shape[0]), workspace)
        if not self.drops or not (marks := incomplete(block)).any():
            return block, weights
        values = values_of(block)
        block = with_values(block, np.where(np.isnan(values), 0, values))
        return block, ~marks * (1.0 if weights is None else weights)

    def read(self, samples: slice, workspace: Workspace) -> np.ndarray | None:
        """Return the user's weights for these samples, or None if there are none."""
        if self.given is None:
            return None
        column = self.given.read(samples, slice(0, 1), workspace.part("weights"))
        weights = column[:, 0].astype(np.float64)
        if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
            at = int(wrong.argmax())
            raise InputError(
                f"`sample_weights=` must be finite and not negative; sample {samples.start + at} "
                f"has {weights[at]}."
            )
        return weights

    def per_row(self, values: int) -> int:
        """Return the bytes that weighting takes for a row that stores `values` numbers."""
        vectors = 4 * 8  # the weight as stored and in float64, its share and its root
        return vectors + self.drops * values * (8 + 1)  # a copy of each value, and its mark
