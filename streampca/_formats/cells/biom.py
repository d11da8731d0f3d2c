"""BIOM 2 tables of observations × samples, which hold one sparse matrix in both orders."""

from collections.abc import Sequence
from dataclasses import replace

from ..._source.convention import Convention, Meaning, read_labels
from ..._stores.sparse_groups import BIOM_MATRICES
from ..._stores.tree import Node


class Biom(Convention):
    def format_name(self) -> str | None:
        return f"BIOM ({self.tree.format})"

    def marked(self, arrays: Sequence[Node]) -> list[str]:
        return ["sample/matrix"]

    def refined(self, meaning: Meaning) -> Meaning:
        if meaning.node.name not in BIOM_MATRICES:
            return meaning
        return replace(meaning, feature_names=read_labels(self.tree, "observation/ids"))

    def index_node(self, node: Node) -> str | None:
        return "sample/ids" if node.name in BIOM_MATRICES else None

    def label_node(self, node: Node, name: str, of_samples: bool) -> str | None:
        return f"{'sample' if of_samples else 'observation'}/metadata/{name}"
