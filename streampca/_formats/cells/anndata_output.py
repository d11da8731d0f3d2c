"""The rules for adding arrays to an AnnData, which MuData and SpatialData may nest in a group."""

import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._output.conventions import Outline, Rules, Storage, no_place, shapes_agree, wrong_shape
from ..._output.paths import groups_above
from ..._output.refusals import not_replaceable
from ..._output.writer import Element, Shape

MADE_BY = "streampca_version"  # a root attribute, which anndata drops when it rewrites the file
INDEX = "_index"


def encoding(kind: str, version: str) -> dict[str, str]:
    """Return the attributes that tell anndata how to read a group or an array."""
    return {"encoding-type": kind, "encoding-version": version}


_ARRAY, _GROUP = encoding("array", "0.2.0"), encoding("dict", "0.1.0")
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
        remedy = 'Use `out_dataset="obsm/X_pca"` for scores, or a name under "layers/" or "uns/"'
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


def _storage(name: str) -> Storage:
    # anndata would read a stored coordinate as one more element.
    return Storage(_ARRAY, _GROUP, named_dimensions=False)


def _scaffolding(file: Outline) -> tuple[str, ...]:
    if MADE_BY not in file.attrs(""):
        return ()
    return f"obs/{INDEX}", f"var/{INDEX}"


RULES = Rules(_check, storage=_storage, scaffolding=_scaffolding)
