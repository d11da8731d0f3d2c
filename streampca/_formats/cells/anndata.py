"""The conventions of AnnData, old and new, whether in HDF5, in Zarr or as an object."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._axes import TEXT
from ..._errors import Doubt
from ..._source.arrow_labels import arrow_array, from_numpy, in_pieces
from ..._source.convention import Convention, Meaning, read_labels
from ..._steps.variable import LOG_BASE
from ..._stores.declared_sizes import check_declared
from ..._stores.tree import Node, Tree
from .gene_names import with_repeats_numbered

_MISSING: dict[str, Any] = {"b": False, "T": "NA"}
_NOT_X = re.compile(r"(^|/)(layers|raw|obsm|obsp|varm|varp|uns)[/.]")


def is_anndata(tree: Tree) -> bool:
    return tree.root.text("encoding-type") == "anndata" or bool(
        tree.node("X") and tree.node("obs") and tree.node("var")
    )


def lacks_layer(tree: Tree, layer: str, main: str) -> Doubt:
    """Return the message for a file that has its `main` matrix, but not a model's layer."""
    return Doubt(
        f'{tree.file.name} has no "{layer}", to which the model was fitted. If its {main} holds '
        f'the same kind of values, say `dataset="{main}"`.'
    )


class AnnData(Convention):
    def format_name(self) -> str | None:
        return f"AnnData ({self.tree.format})" if is_anndata(self.tree) else None

    def default_dataset(self) -> str | None:
        return "X" if is_anndata(self.tree) else None

    def marked(self, arrays: Sequence[Node]) -> list[str]:
        return ["X"] if is_anndata(self.tree) else []

    def in_place_of(self, dataset: str) -> tuple[str | None, tuple[str, ...]] | None:
        if not is_anndata(self.tree) or not (found := _NOT_X.search(dataset)):
            return None
        # The fitted AnnData may have been part of a larger file, and raw/X was raw.X before 0.7.
        own = dataset[found.start(2) :]
        for name in ("raw/X", "raw.X") if own in ("raw/X", "raw.X") else (own,):
            if self.tree.node(name):
                return name, ()
        return None, (lacks_layer(self.tree, dataset, "X"),)

    def refined(self, meaning: Meaning) -> Meaning:
        if (genes := self.gene_names(node := meaning.node)) is None:
            return meaning
        if base := self._log_base(node):
            node = replace(node, attrs={**node.attrs, LOG_BASE: base})
        return replace(meaning, node=node, feature_names=genes)

    def declared(self, meaning: Meaning) -> Meaning:
        return with_repeats_numbered(meaning, by_default=False)

    def gene_names(self, node: Node) -> np.ndarray | None:
        """Return the names along the second axis of X, of a layer or of `raw`."""
        frame = self._genes(node)
        return self.read_labels(_index_of(frame)) if frame else None

    def index_node(self, node: Node) -> str | None:
        frame = self._cells(node)
        return _index_of(frame) if frame else None

    def label_node(self, node: Node, name: str, of_samples: bool) -> str | None:
        frame = self._cells(node) if of_samples else self._genes(node) or self.tree.node("var")
        is_path = name.strip("/").startswith(("obs/", "var/"))
        return f"{frame.name}/{name}" if frame and not is_path else None

    def label_names(self, node: Node, of_samples: bool) -> list[str] | None:
        if not (frame := self._cells(node) if of_samples else self._genes(node)):
            return None
        names = self.tree.children(frame.name) if frame.dtype is None else frame.dtype.names
        return [name for name in names or () if not name.startswith("_")]

    def read_labels(self, path: str) -> np.ndarray | None:
        """Return a column of a frame, with the codes of any categories replaced by their names."""
        tree = self.tree
        frame, _, base = path.rpartition("/")
        if (values := read_labels(tree, path)) is not None:
            # Before version 0.7 the categories were in `uns`, and in 0.7 they were in the frame.
            apart = f"{frame}/__categories/{base}" if tree.node(path) else f"uns/{base}_categories"
            return self._spelt_out(values, apart)
        if (codes := read_labels(tree, f"{path}/codes")) is not None:
            return self._spelt_out(codes, f"{path}/categories")
        values, mask = (read_labels(tree, f"{path}/{part}") for part in ("values", "mask"))
        if values is None or mask is None or not mask.any():
            return values
        return np.where(mask, _MISSING.get(values.dtype.kind, np.nan), values)

    def arrow_labels(self, path: str, count: int) -> Iterable[Any] | None:
        """Return categories as Arrow's dictionaries, and a nullable column with its nulls."""
        import pyarrow

        tree = self.tree
        if not (node := tree.node(path)):
            return None
        if tree.member(node.parent, f"__categories/{node.base}"):
            spelt = self.read_labels(path)
            assert spelt is not None
            return in_pieces(count, lambda rows: arrow_array(spelt[rows]))

        def vector(base: str) -> Any:
            found = tree.member(path, base) if node.dtype is None else None
            fits = found and found.dtype is not None and found.shape == (count,)
            return tree.vector(found) if found and fits else None

        if (codes := vector("codes")) is not None:
            categories = arrow_array(self.read_labels(f"{path}/categories"))
            ordered = bool(node.attrs.get("ordered"))
            pieces = in_pieces(count, lambda rows: from_numpy(own := codes[rows], own < 0))
            from_arrays = pyarrow.DictionaryArray.from_arrays
            return (from_arrays(piece, categories, ordered=ordered) for piece in pieces)
        if (values := vector("values")) is not None and (mask := vector("mask")) is not None:
            return in_pieces(count, lambda rows: arrow_array(values[rows], mask=mask[rows]))
        return None

    def _log_base(self, node: Node) -> float | None:
        """Return the base that scanpy's `log1p` recorded. It records none for natural logs."""
        cells = self._cells(node)
        stored = cells and self.tree.member(cells.parent, "uns/log1p/base")
        if not stored or stored.dtype is None or stored.text("encoding-type") == "null":
            return None
        if stored.dtype.kind not in "iuf" or stored.shape not in ((), (1,)):
            return None
        base = float(self.tree.values(stored).item())
        return base if 1 < base < np.inf else None

    def _cells(self, node: Node) -> Node | None:
        """Return the nearest `obs` above a node. MuData has one in each modality too."""
        group = node.parent
        while not (frame := self.tree.member(group, "obs")) and group:
            group = group.rpartition("/")[0]
        return frame

    def _genes(self, node: Node) -> Node | None:
        if node.base == "raw.X":
            return self.tree.node("raw.var")
        if node.parent.rpartition("/")[2] == "layers":
            return self.tree.member(node.parent.removesuffix("layers"), "var")
        return self.tree.member(node.parent, "var") if node.base == "X" else None

    def _spelt_out(self, codes: np.ndarray, categories: str) -> np.ndarray:
        are_codes = codes.dtype.kind in "iu" and self.tree.node(categories)
        if (names := self.read_labels(categories) if are_codes else None) is None:
            return codes
        names = np.append(names.astype(TEXT), "NA")  # a missing value has the code -1
        size = int(np.strings.str_len(names)[codes].sum())
        label = self.tree.file.label(categories)
        check_declared(label, f"{codes.size:,} texts", size, [self.tree.file])
        return names[codes]


def _index_of(frame: Node) -> str:
    """Return the path of a frame's index.

    Before version 0.7 a frame was an array of records, and its index was the first field.
    """
    fields = frame.dtype.names if frame.dtype is not None else None
    return f"{frame.name}/{frame.text('_index') or (fields[0] if fields else 'index')}"
