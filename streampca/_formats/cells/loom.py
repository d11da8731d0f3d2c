"""The conventions of Loom files, which store genes × cells."""

import html
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._axes import TEXT
from ..._source.convention import Convention, Meaning, read_labels
from ..._stores.arrays.array import reverse
from ..._stores.tree import Node
from .anndata import lacks_layer
from .gene_names import with_repeats_numbered

# The paths that may name the cells and the genes. anndata writes the second of each.
CELLS = "col_attrs/CellID", "col_attrs/obs_names"
GENES = "row_attrs/Gene", "row_attrs/var_names"


class Loom(Convention):
    def marked(self, arrays: Sequence[Node]) -> list[str]:
        return ["matrix"]

    def in_place_of(self, dataset: str) -> tuple[str | None, tuple[str, ...]] | None:
        is_layer = "layers" in dataset.split("/")[:-1]
        return (None, (lacks_layer(self.tree, dataset, "matrix"),)) if is_layer else None

    def refined(self, meaning: Meaning) -> Meaning:
        if not meaning.array or (meaning.node.name != "matrix" and meaning.node.parent != "layers"):
            return meaning
        return replace(meaning, array=reverse(meaning.array), feature_names=self._genes())

    def declared(self, meaning: Meaning) -> Meaning:
        return with_repeats_numbered(meaning, by_default=False)

    def index_node(self, node: Node) -> str | None:
        has_cells = node.name == "matrix" or node.parent in ("layers", "col_attrs")
        return next(filter(self.tree.node, CELLS), None) if has_cells else None

    def _genes(self) -> np.ndarray | None:
        """Return the names of the genes. Loom escapes characters outside ASCII as XML does."""
        for path in GENES:
            if (genes := read_labels(self.tree, path)) is not None:
                return np.array([html.unescape(str(gene)) for gene in genes], TEXT)
        return None
