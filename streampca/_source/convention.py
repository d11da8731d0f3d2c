"""A convention says what the arrays of a tree mean: which is the data, and where its labels are.

`_format_table.CONVENTIONS` lists them. Each overrides only the methods for which it has a rule.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from .._axes import Coordinate
from .._format_table import CONVENTIONS, load
from .._stores.arrays.array import Array
from .._stores.tree import Node, Tree, decoded
from .alleles import Alleles
from .packing import Unpack
from .reading import SampleAxes

T = TypeVar("T")


@dataclass(frozen=True)
class Meaning:
    """How to read one stored array as a matrix. Each convention may refine it in turn."""

    node: Node
    array: Array | None  # None if the matrix is sparse, or is the caller's own object
    sample_axes: SampleAxes | None
    feature_names: np.ndarray | None = None
    # If None, the arrays that are named after the dimensions are used.
    coords: Mapping[str, Coordinate] | None = None
    unpack: Unpack | None = None  # if None, the node's attributes decide
    warnings: tuple[str, ...] = ()
    # A mask of the features that are the data unless `columns` picks others.
    usual_features: np.ndarray | None = None
    alleles: Alleles | None = None
    fitted_names: tuple[str, ...] | None = None  # of the model's features, if a model is reading
    is_named: bool = False  # whether the caller named this very array, and not its file or group


@dataclass(frozen=True)
class Convention:
    """The rules of one community for its files.

    Each method's default means that there is no rule. A new convention overrides the methods for
    which it has a rule, and gets a row in `CONVENTIONS`. It needs a row in `OUTPUT_CONVENTIONS` too
    if an array that is added to such a file must respect it. A new scale or missing value belongs
    in `declared`, so that models of formats 1 and 2 keep their scores.
    """

    tree: Tree

    def format_name(self) -> str | None:
        """Return the name that `streampca info` shows in place of the format's, if any."""
        return None

    def default_dataset(self) -> str | None:
        """Return the name that the data must have, if the convention fixes one."""
        return None

    def marked(self, arrays: Sequence[Node]) -> list[str]:
        """Return the names of the arrays that the file marks as its data."""
        return []

    def without_labels(self, arrays: Sequence[Node]) -> Sequence[Node]:
        """Return the arrays, leaving out any that only describe other arrays."""
        return arrays

    def in_place_of(self, dataset: str) -> tuple[str | None, tuple[str, ...]] | None:
        """Return the dataset to read if the file lacks a model's `dataset`, and any warnings."""
        return None

    def annotated(self, node: Node) -> Node:
        """Return the node with its axis names and packing, if the file stores these elsewhere."""
        return node

    def refined(self, meaning: Meaning) -> Meaning:
        return meaning

    def declared(self, meaning: Meaning) -> Meaning:
        """Apply what the file declares and models of formats 1 and 2 passed over, such as gains.

        This comes after every convention's `refined`, and is left out for data of such a model.
        """
        return meaning

    def label_node(self, node: Node, name: str, of_samples: bool) -> str | None:
        """Return the path at which a label of a node's samples or features would be kept."""
        return None

    def label_names(self, node: Node, of_samples: bool) -> list[str] | None:
        """Return the names of the labels of a node's samples or features, for a message."""
        return None

    def index_node(self, node: Node) -> str | None:
        """Return the path of the labels that name a node's samples."""
        return None

    def read_labels(self, path: str) -> np.ndarray | None:
        """Return the labels at a path, if the convention has its own way to encode them."""
        return None

    def arrow_labels(self, path: str, count: int) -> Iterable[Any] | None:
        """Return the same labels as `read_labels`, but as Arrow arrays of their stored type."""
        return None

    def coordinate_names(self, node: Node) -> list[str]:
        """Return the names of a node's coordinates, other than the dimensions' own."""
        return []

    def pointed_to(self, node: Node, role: str) -> Node | None:
        """Return the array that a node names in an attribute such as "bounds"."""
        return None


@dataclass(frozen=True)
class Conventions:
    """All the conventions that may apply to some arrays of a tree."""

    tree: Tree
    each: tuple[Convention, ...]

    @staticmethod
    def of(tree: Tree, nodes: Sequence[Node] = ()) -> "Conventions":
        rows = (row for row in CONVENTIONS if row.may_apply(tree, nodes))
        return Conventions(tree, tuple(load(row.convention)(tree) for row in rows))

    def first(self, ask: Callable[[Convention], T | None]) -> T | None:
        """Return the first answer that is not None."""
        return next((answer for it in self.each if (answer := ask(it)) is not None), None)

    def annotated(self, node: Node) -> Node:
        for convention in self.each:
            node = convention.annotated(node)
        return node


def read_labels(tree: Tree, path: str) -> np.ndarray | None:
    """Return all of a small array, or one field of an array of records, or None if it is absent."""
    parent, _, base = path.rpartition("/")
    records = tree.node(parent)
    if records and records.dtype and base in (records.dtype.names or ()):
        return decoded(tree.values(records)[base])
    node = tree.node(path)
    return (
        decoded(tree.values(node)) if node and node.dtype is not None and not node.fault else None
    )
