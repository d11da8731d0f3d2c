"""What an array that is added to an HDF5 file or a Zarr store must respect there.

The file must stay readable by the library that made it. Each of `_RULES` knows one convention.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from .._errors import InputError
from .._stores.tree import plain
from .paths import groups_above
from .record_contents import listed_arrays
from .refusals import not_replaceable
from .writer import Shape

ANNDATA_ARRAY = {"encoding-type": "array", "encoding-version": "0.2.0"}
ANNDATA_GROUP = {"encoding-type": "dict", "encoding-version": "0.1.0"}

_SPARSE_PARTS = "data", "indices", "indptr"


@dataclass(frozen=True)
class Outline:
    """What an HDF5 file or a Zarr store holds. Each function takes a path; the root is ""."""

    name: str
    attrs: Callable[[str], Mapping[str, Any]]  # empty for what is absent
    shape: Callable[[str], tuple[int, ...] | None]  # None unless it is an array
    members: Callable[[str], Collection[str]]  # empty unless it is a group

    def text(self, path: str, attribute: str) -> str:
        value = plain(self.attrs(path).get(attribute))
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        return value if isinstance(value, str) else ""

    def has(self, group: str, *names: str) -> bool:
        return set(names) <= set(self.members(group))


def check_conventions(file: Outline, name: str, shape: Shape) -> None:
    for rule in _RULES:
        rule(file, name, shape)


def _may_be(shape: Shape, wanted: Shape) -> bool:
    """Whether two shapes agree as far as both are known."""
    for side, other in zip((*shape, None), (*wanted, None), strict=False):
        if ... in (side, other):
            return True
        if side != other:
            return False
    return True


def _no_place(file: str, what: str, name: str, remedy: str) -> InputError:
    return InputError(f"{file} is {what}, which has no place for /{name}. {remedy}.")


def _wrong_shape(file: str, sizes: str, name: str, shape: Shape) -> InputError:
    sides = " × ".join(f"{side:,}" for side in shape if side is not ...)
    return InputError(
        f"{file} has {sizes}, so /{name} cannot hold an output of {sides}. Write to another file."
    )


def _check_record(file: Outline, name: str, _shape: Shape) -> None:
    for group in ("", *groups_above(name)):
        if name.removeprefix(f"{group}/") in listed_arrays(file.attrs(group)):
            raise not_replaceable(f"{file.name}:/{name}", "part of the model or moments there")


def anndata_above(file: Outline, name: str) -> str | None:
    """The innermost group above a name that is an AnnData. MuData and SpatialData nest them."""
    for group in reversed(("", *groups_above(name))):
        kind = file.text(group, "encoding-type")
        # Before version 0.8 a file did not say what it was.
        if kind in ("anndata", "MuData") or (not group and file.has("", "X", "obs", "var")):
            return group
    return None


def anndata_slot(name: str, cells: Any = None, genes: Any = None) -> Shape | None:
    """The shape that an AnnData allows under a name; None if it has no place for the name."""
    slots: dict[str, Shape] = {
        "obsm": (cells, ...),
        "varm": (genes, ...),
        "layers": (cells, genes),
        "obsp": (cells, cells),
        "varp": (genes, genes),
    }
    if name.startswith("uns/"):
        return (...,)
    return slots.get("layers" if name == "X" else posixpath.dirname(name))


def check_anndata_shape(file: str, name: str, shape: Shape, cells: int, genes: int) -> None:
    wanted = anndata_slot(name, cells, genes)
    if wanted is None:
        remedy = 'Use `out_dataset="obsm/X_pca"` for scores, or a name under "layers/" or "uns/"'
        raise _no_place(file, "an AnnData file", name, remedy)
    if not _may_be(shape, wanted):
        raise _wrong_shape(file, f"{cells:,} observations and {genes:,} variables", name, shape)


def _check_anndata(file: Outline, name: str, shape: Shape) -> None:
    if (group := anndata_above(file, name)) is not None:
        sizes = (_length(file, posixpath.join(group, table)) for table in ("obs", "var"))
        place = f"{file.name}:/{group}" if group else file.name
        check_anndata_shape(place, name.removeprefix(f"{group}/"), shape, *sizes)


def _length(file: Outline, table: str) -> int:
    """A table is records (before version 0.7), or has a plain, nullable or categorical index."""
    index = posixpath.join(table, file.text(table, "_index"))
    for path in (table, index, f"{index}/values", f"{index}/codes"):
        if shape := file.shape(path):
            return shape[0]
    raise not_replaceable(f"{file.name}:/{table}", "an AnnData table without an index")


def is_loom(file: Outline) -> bool:
    return file.has("", "row_attrs", "col_attrs") and len(file.shape("matrix") or ()) == 2


def is_loom_layer(file: Outline, name: str) -> bool:
    """Whether a name is stored as genes × cells, though it is read and given as cells × genes."""
    return (name == "matrix" or posixpath.dirname(name) == "layers") and is_loom(file)


def _check_loom(file: Outline, name: str, shape: Shape) -> None:
    own = ("layers", "row_attrs", "col_attrs", "row_graphs", "col_graphs", "attrs", "matrix")
    if name.partition("/")[0] not in own or not is_loom(file):
        return
    genes, cells = file.shape("matrix") or ()
    slots: dict[str, Shape] = {"col_attrs": (cells, ...), "row_attrs": (genes, ...)}
    wanted = (cells, genes) if is_loom_layer(file, name) else slots.get(posixpath.dirname(name))
    if wanted is None:
        remedy = 'Use `out_dataset="col_attrs/X_pca"` for scores, or a name under "layers/"'
        raise _no_place(file.name, "a Loom file", name, remedy)
    if not _may_be(shape, wanted):
        raise _wrong_shape(file.name, f"{cells:,} cells and {genes:,} genes", name, shape)


def _check_hyperspy(file: Outline, name: str, shape: Shape) -> None:
    """HyperSpy takes any `data` for a signal, and whatever lies in an axis for its settings."""
    if file.text("", "file_format") != "HyperSpy":
        return
    is_signal = re.fullmatch(r"Experiments/[^/]+/data", name)
    if is_signal and _may_be(shape, file.shape(name) or ()):
        return
    if re.match(r"(Experiments/[^/]+/(data|axis-\d+)|Analysis/models)(/|$)", name):
        remedy = 'Use a name outside its signals, such as `out_dataset="pca/denoised"`'
        raise _no_place(file.name, "a HyperSpy file", name, remedy)


def _check_10x(file: Outline, name: str, _shape: Shape) -> None:
    """In a file of Cell Ranger 2, readers take each member of the root for a genome."""
    members = file.members("")
    if len(members) == 1 and name.partition("/")[0] not in members:
        (genome,) = members
        if file.has(genome, "barcodes", "genes", "indptr"):
            raise _no_place(file.name, "a file of Cell Ranger 2", name, "Write to another file")


def _check_part(file: Outline, name: str, shape: Shape) -> None:
    """An array that has a meaning only together with others is not replaced alone."""
    stored, place = file.shape(name), f"{file.name}:/{name}"
    if stored is None or "streampca_kind" in file.attrs(name):
        return
    parent, leaf = posixpath.split(name)
    if leaf in _SPARSE_PARTS and file.has(parent, *_SPARSE_PARTS):
        raise not_replaceable(place, "part of a sparse matrix")
    for group in ("", *groups_above(name)):
        attrs = file.attrs(group)
        if "pandas_type" in attrs:
            raise not_replaceable(place, "part of a pandas table")
        has_axes = file.text(group, "NX_class") == "NXdata" or {"multiscales", "ome"} & {*attrs}
        if has_axes and not _may_be(shape, stored):
            raise not_replaceable(place, "part of NeXus or OME-Zarr data of another shape")


_RULES = _check_record, _check_anndata, _check_loom, _check_hyperspy, _check_10x, _check_part
