"""The step "keep", which picks features as `columns` does."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._errors import InputError
from .._protocols import FEATURES, Block, Matrix
from .._source.features import Features
from .._source.pick import picked, resolve_columns
from .._source.selection_text import leaves_choice_open, name_files
from .._source.source import Source
from .._source.views.columns import Selected
from .._step import Step
from .._workspace import Workspace


@dataclass(frozen=True, eq=False)
class Keep(Step):
    columns: str = ""
    """The selection, without the folders of any file of names."""
    indices: np.ndarray | None = None
    """The indices that `columns` selects among the features that reach this step."""
    given: str | None = field(default=None, compare=False)
    """The selection as the user wrote it, if that had folders."""
    strict: bool = field(default=True, compare=False)
    suiting: Step | None = field(default=None, compare=False)
    """A later step. Of the selected features, only those that suit it are kept."""

    picks_features: ClassVar[bool] = True
    keeps_units: ClassVar[bool] = True
    narrow: ClassVar[bool] = True

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        if not argument:
            raise ValueError("names, indices or ranges, as `columns=` does")
        columns = argument
        for text, path in name_files(argument).items():
            columns = columns.replace(text, path.name)
        if columns == argument:
            return cls(columns)
        return cls(columns, given=argument, text=f"keep={columns}")

    def bound(self, source: Source) -> Self:
        return replace(self, strict=source.strict)

    @property
    def chooses(self) -> bool:
        """Whether the selection says which features to keep, so that no default leaves out more."""
        return not leaves_choice_open(self.given or self.columns)

    @property
    def kept(self) -> np.ndarray | None:
        return self.indices

    def sized(self, matrix: Matrix, features: Features | None) -> Self:
        if self.indices is not None or self.learns:
            return self
        wanted = self.given or self.columns
        try:
            if features is None:  # an earlier function has made new features, which have no names
                indices = resolve_columns(wanted, matrix.shape[1], None)
            else:
                indices = picked(features, wanted, self.strict)
                usual = self.suiting.usual_features(features) if self.suiting else None
                if usual is not None and usual[indices].any():
                    indices = indices[usual[indices]]
            return replace(self, indices=indices, given=None, suiting=None)
        except InputError as error:
            raise InputError(str(error).replace("`columns=", "`keep=")) from None

    def suits(self, d: int) -> bool:
        at = np.asarray(self.indices)
        return (
            at.dtype.kind == "i" and at.ndim == 1 and at.size > 0 and 0 <= at.min() <= at.max() < d
        )

    def view(self, matrix: Matrix) -> Matrix:
        assert self.indices is not None
        return Kept(matrix, self.indices)

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        block = block[:, self.indices]
        return block if isinstance(block, np.ndarray) else block.sorted_indices()

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        """Return the block unchanged, since the dropped features cannot be recovered."""
        return block


class Kept(Selected):
    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix, indices)
        self.feature_numbers = (
            indices if matrix.feature_numbers is None else matrix.feature_numbers[indices]
        )

    def share_of_nonzeros(self, total: int) -> float:
        """Estimate the share from the count of features, without reading any values.

        The values cannot be read, since the earlier steps may not be fitted yet.
        """
        return len(self.indices) / self.matrix.shape[FEATURES]
