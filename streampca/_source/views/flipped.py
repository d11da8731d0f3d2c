"""Genotypes in which some variants count their other allele."""

from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from ..._protocols import Block
from ..._step import Step
from ..._workspace import Workspace


@dataclass(frozen=True, eq=False)
class Flip(Step):
    """A step that turns each count x of the swapped variants into ploidy − x."""

    swapped: np.ndarray  # (d,) a mask
    ploidy: int

    @property
    def keeps_zeros(self) -> bool:
        return False

    @property
    def stamp(self) -> str:
        return f" flipped {sha256(self.swapped.tobytes()).hexdigest()}"

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        swapped = self.swapped[features]
        result = workspace.buffer("result", block.shape, block.dtype)
        np.multiply(block, np.where(swapped, -1, 1).astype(block.dtype), out=result)
        result += (self.ploidy * swapped).astype(block.dtype)
        return result
