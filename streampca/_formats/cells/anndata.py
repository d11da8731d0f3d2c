"""Single-cell files: AnnData, old and new, Loom, and 10x Genomics' Cell Ranger."""

import html
from typing import Any

import numpy as np

from ..._stores.declared_sizes import check_texts
from ..._stores.tree import Node, Tree, decoded

_MISSING: dict[str, Any] = {"b": False, "U": "NA"}


def is_anndata(tree: Tree) -> bool:
    return tree.root.text("encoding-type") == "anndata" or bool(
        tree.node("X") and tree.node("obs") and tree.node("var")
    )


def cell_index(tree: Tree) -> str:
    """The path of the column that names the cells."""
    obs = tree.node("obs")
    return f"obs/{(obs and obs.text('_index')) or 'index'}"


def gene_names(tree: Tree, node: Node) -> np.ndarray | None:
    """The names along the second axis of a matrix."""
    if node.dtype is None and tree.member(node.name, "barcodes"):
        stored = tree.member(node.name, "features/name") or tree.member(node.name, "gene_names")
        return decoded(tree.values(stored)) if stored else None
    if node.base == "raw.X":
        frame = tree.node("raw.var")
    elif node.parent.rpartition("/")[2] == "layers":
        frame = tree.member(node.parent.removesuffix("layers"), "var")
    elif node.base == "X":
        frame = tree.member(node.parent, "var")
    else:
        return None
    if not frame:
        return None
    index = frame.text("_index") or (frame.dtype and frame.dtype.names and frame.dtype.names[0])
    return column(tree, f"{frame.name}/{index}") if index else None


def loom_genes(tree: Tree) -> np.ndarray | None:
    """Loom stores what is not ASCII as XML's character references."""
    for name in ("Gene", "var_names"):  # the second is anndata's
        if (genes := column(tree, f"row_attrs/{name}")) is not None:
            return np.array([html.unescape(str(gene)) for gene in genes])
    return None


def column(tree: Tree, name: str) -> np.ndarray | None:
    """A small array, or a column of an AnnData frame with its categories spelled out."""
    frame_name, _, base = name.rpartition("/")
    frame = tree.node(frame_name)
    if frame and frame.dtype and base in (frame.dtype.names or ()):  # before anndata 0.7
        return _with_categories(tree, tree.values(frame)[base], tree.node(f"uns/{base}_categories"))
    if not (node := tree.node(name)) or node.fault:
        return None
    if node.dtype is not None:  # anndata 0.7 kept categories aside
        return _with_categories(
            tree, tree.values(node), tree.member(frame_name, f"__categories/{base}")
        )
    if codes := tree.member(name, "codes"):
        return _with_categories(tree, tree.values(codes), tree.member(name, "categories"))
    values, mask = column(tree, f"{name}/values"), column(tree, f"{name}/mask")
    if values is None or mask is None or not mask.any():
        return values
    return np.where(mask, _MISSING.get(values.dtype.kind, np.nan), values)


def _with_categories(tree: Tree, codes: np.ndarray, categories: Node | None) -> np.ndarray:
    names = column(tree, categories.name) if categories and codes.dtype.kind in "iu" else None
    if names is None or not categories:
        return decoded(codes)
    names = np.append(names.astype(str), "NA")  # a missing value has the code -1
    check_texts(tree.file.label(categories.name), codes.size, names.itemsize // 4, [tree.file])
    return names[codes]
