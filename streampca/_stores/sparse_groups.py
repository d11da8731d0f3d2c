"""Recognising a group of three vectors as a sparse matrix, in each library's layout."""

from dataclasses import dataclass

from .._errors import InputError
from .tree import Node, Tree, decoded, plain

BIOM_MATRICES = {"sample/matrix": "csr", "observation/matrix": "csc"}
"""The layout of each of BIOM's two groups, as a matrix of samples × observations."""


@dataclass(frozen=True)
class SparseGroup:
    shape: tuple[int, int]
    major: int  # the axis that `indptr` runs along
    data: Node
    indices: Node
    indptr: Node


def sparse_group(tree: Tree, group: Node) -> SparseGroup | None:
    if group.dtype is not None:
        return None
    matlab = "MATLAB_sparse" in group.attrs
    names = ("jc", "ir", "data") if matlab else ("indptr", "indices", "data")
    if not (indptr := tree.member(group.name, names[0])) or len(indptr.shape) != 1:
        return None
    indices, data = (tree.member(group.name, name) for name in names[1:])
    if not indices or not data:
        return None
    layout = group.text("encoding-type") or group.text("h5sparse_format") or group.text("format")
    shape = plain(group.attrs.get("shape", group.attrs.get("h5sparse_shape")))
    if matlab:
        layout, shape = "csc", [plain(group.attrs["MATLAB_sparse"]), indptr.shape[0] - 1]
    elif group.name in BIOM_MATRICES and "format-url" in tree.root.attrs:
        layout, shape = BIOM_MATRICES[group.name], plain(tree.root.attrs.get("shape"))
        shape = shape[::-1] if isinstance(shape, list) else None
    elif shape is None and (stored := tree.member(group.name, "shape")) and stored.shape == (2,):
        shape = tree.values(stored).tolist()
        if named := tree.member(group.name, "format"):  # written by scipy.sparse.save_npz
            layout = str(decoded(tree.values(named)))
        elif tree.member(group.name, "barcodes"):
            # Cell Ranger stores genes × cells, cell by cell.
            layout, shape = "csr", shape[::-1]
    if not (isinstance(shape, list) and len(shape) == 2):
        return None
    if not layout and shape[0] != shape[1]:
        layout = "csr" if indptr.shape[0] == shape[0] + 1 else "csc"
    if layout[:3] not in ("csr", "csc"):
        return None
    return SparseGroup(
        (int(shape[0]), int(shape[1])), int(layout[:3] == "csc"), data, indices, indptr
    )


def check_parts(group: SparseGroup, name: str) -> None:
    whole = all(part.dtype and part.dtype.kind in "iu" for part in (group.indices, group.indptr))
    if not (
        whole
        and min(group.shape) >= 0
        and len(group.data.shape) == 1
        and group.data.shape == group.indices.shape
        and group.indptr.shape == (group.shape[group.major] + 1,)
    ):
        parts = (group.data, group.indices, group.indptr)
        found = ", ".join(f"{part.base} {part.shape} {part.dtype}" for part in parts)
        raise InputError(
            f"{name} is a damaged sparse matrix: its parts ({found}) do not fit its shape "
            f"{group.shape}. Make it again."
        )
