"""The rules for adding arrays to an AnnData, which MuData and SpatialData may nest in a group."""

import posixpath
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ..._axes import TEXT
from ..._errors import InputError
from ..._output.conventions import (
    LabelTable,
    Outline,
    Rules,
    Storage,
    no_place,
    shapes_agree,
    wrong_shape,
)
from ..._output.label_arrays import Column, LabelArray, as_numpy
from ..._output.labels import MARK
from ..._output.paths import groups_above
from ..._output.refusals import not_replaceable
from ..._output.writer import Element, Indexes, Shape
from ..._text import shape_text
from .gene_names import numbered

MADE_BY = "streampca_version"  # a root attribute, which anndata drops when it rewrites the file
INDEX = "_index"


def encoding(kind: str, version: str) -> dict[str, str]:
    """Return the attributes that tell anndata how to read a group or an array."""
    return {"encoding-type": kind, "encoding-version": version}


_ARRAY, _GROUP = encoding("array", "0.2.0"), encoding("dict", "0.1.0")
_TEXTS, _FRAME = encoding("string-array", "0.2.0"), encoding("dataframe", "0.2.0")
_NULLABLE = {"b": "boolean", "i": "integer", "u": "integer", "T": "string-array"}
_SCALARS = {"U": encoding("string", "0.2.0"), "b": encoding("numeric-scalar", "0.2.0")}


def as_element(value: Any) -> Element:
    """Return an array, a flag, text, or a mapping of such values, as anndata stores it."""
    if isinstance(value, Mapping):
        return Element({key: as_element(item) for key, item in value.items()}, _GROUP)
    return Element(value, _ARRAY if np.ndim(value) else _SCALARS[np.asarray(value).dtype.kind])


def allowed_shape(name: str, cells: Any = None, genes: Any = None) -> Shape | None:
    """Return the shape that an AnnData allows under a name, or None if the name is not allowed."""
    shapes: dict[str, Shape] = {
        "obsm": (cells, ...),
        "varm": (genes, ...),
        "layers": (cells, genes),
        "obsp": (cells, cells),
        "varp": (genes, genes),
    }
    if name.startswith("uns/"):
        return (...,)
    return shapes.get("layers" if name == "X" else posixpath.dirname(name))


def _check(file: Outline, group: str, name: str, shape: Shape) -> None:
    cells, genes = (_length(file, posixpath.join(group, table)) for table in ("obs", "var"))
    place = f"{file.name}:/{group}" if group else file.name
    name = name.removeprefix(f"{group}/")
    wanted = allowed_shape(name, cells, genes)
    if wanted is None:
        remedy = (
            'Use `out_dataset="obsm/X_pca"` for scores, or a name under "obsm/", "layers/" '
            'or "uns/"'
        )
        raise no_place(place, "an AnnData file", name, remedy)
    if not shapes_agree(shape, wanted):
        raise wrong_shape(place, f"{cells:,} observations and {genes:,} variables", name, shape)
    for above in groups_above(name):
        path = posixpath.join(group, above)
        kind, version = (file.text(path, key) for key in _GROUP)
        # Frames, sparse matrices and later versions of mappings list their members themselves.
        if kind and encoding(kind, version) != _GROUP:
            remedy = f"Its /{above} is a {kind} of version {version}, to which nothing can be added"
            raise no_place(place, "an AnnData file", name, f"{remedy}. Write to another file")


def _length(file: Outline, table: str) -> int:
    """Return the number of rows in `obs` or `var`.

    Before anndata 0.7 a table was an array of records. Now it is a group with a plain, nullable or
    categorical index.
    """
    index = posixpath.join(table, file.text(table, "_index"))
    for path in (table, index, f"{index}/values", f"{index}/codes"):
        if shape := file.shape(path):
            return shape[0]
    raise not_replaceable(f"{file.name}:/{table}", "an AnnData table without an index")


def _indexes(file: Outline, group: str, name: str) -> Indexes:
    tables = (posixpath.join(group, table) for table in ("obs", "var"))
    cells, genes = (f"{table}/{file.text(table, '_index') or 'index'}" for table in tables)
    sides: Any = allowed_shape(name.removeprefix(f"{group}/"), cells, genes) or (...,)
    if sides == (cells, genes):
        return Indexes(cells, genes, numbered)
    return Indexes(None if sides[0] is ... else sides[0])


def _storage(name: str) -> Storage:
    # anndata would read a stored coordinate as one more element.
    return Storage(_ARRAY, _GROUP, named_dimensions=False)


def _scaffolding(file: Outline) -> tuple[str, ...]:
    if MADE_BY not in file.attrs(""):
        return ()
    columns = (f"obs/{name}" for name in file.members("obs"))
    carried = [it for it in columns if all(file.text(it, key) == MARK[key] for key in MARK)]
    parts = (f"{column}/{part}" for column in carried for part in file.members(column))
    return f"obs/{INDEX}", f"var/{INDEX}", *carried, *parts


def _label_table(file: Outline, group: str, shape: tuple[int, ...]) -> LabelTable:
    obs = posixpath.join(group, "obs")
    index = posixpath.join(obs, file.text(obs, "_index"))
    if shape != (cells := _length(file, obs),):
        raise InputError(
            f"{file.name}:/{obs} has {cells:,} rows, so `carry=` cannot add the labels of "
            f"{shape_text(shape)} samples to it. Write to another file, such as an .h5."
        )

    def check(paths: Collection[str]) -> None:
        if {key: file.text(obs, key) for key in _FRAME} != _FRAME:
            raise InputError(
                f"{file.name}:/{obs} is stored as before anndata 0.8, so `carry=` cannot add to "
                "it. Read the file with anndata and write it again."
            )
        for path in {index, f"{obs}/{INDEX}"}.intersection(paths):
            raise not_replaceable(f"{file.name}:/{path}", "the place of the cells' names")

    return LabelTable(obs, index, "column-order", _as_column, check)


def _as_column(column: Column) -> Element:
    """Return a label as anndata stores a column of its type."""
    from pyarrow import types

    if types.is_dictionary(column.type):
        return _as_categories(column)
    if not column.has_nulls or column.dtype.kind == "f":
        return _as_vector(column.as_array())
    values = column.filled(column.dtype, "" if column.dtype == TEXT else 0)
    mask = LabelArray(column.shape, np.dtype(bool), lambda: (it for _, it in column.pieces()))
    members = {"values": _as_vector(values), "mask": _as_vector(mask)}
    return Element(members, encoding(f"nullable-{_NULLABLE[column.dtype.kind]}", "0.1.0"))


def _as_categories(column: Column) -> Element:
    """Return a column of categories. Each of its pieces may have its own list of them."""
    numbers: dict[Any, int] = {}

    def codes() -> Iterator[np.ndarray]:
        listed, own = None, np.empty(0, int)
        for piece in column.arrow_pieces():
            if listed is None or not listed.equals(piece.dictionary):
                names, unnamed = as_numpy(listed := piece.dictionary, times_as_text=True)
                pairs = zip(names.tolist(), unnamed | (names != names), strict=True)
                found = [-1 if gap else numbers.setdefault(it, len(numbers)) for it, gap in pairs]
                own = np.array([*found, -1])
            indices, nulls = as_numpy(piece.indices)
            yield own[np.where(nulls, -1, indices.astype(np.int64))]

    deque(codes(), maxlen=0)  # finds all the categories
    dtype, names = np.min_scalar_type(-len(numbers) - 1), np.array(list(numbers), column.dtype)
    members = {
        "codes": LabelArray(column.shape, dtype, lambda: (it.astype(dtype) for it in codes())),
        "categories": LabelArray(names.shape, names.dtype, lambda: iter([names])),
    }
    attrs = encoding("categorical", "0.2.0") | {"ordered": column.type.ordered}
    return Element({key: _as_vector(it) for key, it in members.items()}, attrs)


def _as_vector(array: LabelArray) -> Element:
    return Element(array, _TEXTS if array.dtype == TEXT else _ARRAY)


RULES = Rules(
    _check, storage=_storage, scaffolding=_scaffolding, label_table=_label_table, indexes=_indexes
)
