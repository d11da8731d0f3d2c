"""The files of 10x Genomics' Cell Ranger: a sparse matrix with its barcodes and its genes."""

from dataclasses import replace

import numpy as np

from ..._format_table import filtered_counts
from ..._source.convention import Convention, Meaning, read_labels
from ..._source.reader import Reader
from ..._source.reading import fold
from ..._stores.detect import Probe, open_file
from ..._stores.sparse_groups import sparse_group
from ..._stores.tree import Node, Tree
from .gene_names import with_repeats_numbered

# The data is the first of these types that a file has. Other types, such as guides, hashtags and
# peaks, count other things on other scales.
_FEATURE_TYPES = "Gene Expression", "Antibody Capture"


class CellRanger(Convention):
    def refined(self, meaning: Meaning) -> Meaning:
        for name in ("features/name", "gene_names"):  # the second name is used by Cell Ranger 2
            if genes := self.tree.member(meaning.node.name, name):
                names = read_labels(self.tree, genes.name)
                return replace(meaning, feature_names=names, usual_features=self._usual(meaning))
        return meaning

    def declared(self, meaning: Meaning) -> Meaning:
        return with_repeats_numbered(meaning, by_default=True)

    def index_node(self, node: Node) -> str | None:
        return f"{node.name}/barcodes".strip("/")

    def _usual(self, meaning: Meaning) -> np.ndarray | None:
        """Return a mask of the genes, or of the antibodies if there are no genes."""
        tree, node = self.tree, meaning.node
        types = read_labels(tree, f"{node.name}/features/feature_type".strip("/"))
        if types is None or not (group := sparse_group(tree, node)):
            return None
        axes = fold(tree.file.label(node.name), group.shape, meaning.sample_axes)
        if axes.feature_axes != (1,) or types.shape != axes.feature_shape:
            return None
        return next((types == usual for usual in _FEATURE_TYPES if usual in types.tolist()), None)


def outs_folder(probe: Probe) -> Tree | Reader:
    """Open the filtered counts in a folder that one of 10x Genomics' pipelines wrote."""
    counts = probe.file.inside(filtered_counts(probe)[0])
    return probe.stack.enter_context(open_file(counts, probe.dataset))
