"""The files of 10x Genomics' Cell Ranger: a sparse matrix with its barcodes and its genes."""

from dataclasses import replace

from ..._source.convention import Convention, Meaning, read_labels
from ..._stores.tree import Node


class CellRanger(Convention):
    def refined(self, meaning: Meaning) -> Meaning:
        for name in ("features/name", "gene_names"):  # the second name is used by Cell Ranger 2
            if genes := self.tree.member(meaning.node.name, name):
                return replace(meaning, feature_names=read_labels(self.tree, genes.name))
        return meaning

    def index_node(self, node: Node) -> str | None:
        return f"{node.name}/barcodes".strip("/")
