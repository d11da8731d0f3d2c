"""An AnnData object as a tree, with the names that its parts have in a file."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..._internals import is_instance
from ..._stores.arrays.array import Array, block_dtype
from ..._stores.arrays.memory import Copied
from ..._stores.files import File
from ..._stores.tree import Node, Tree
from ..tables.frames import labels_of

_SLOTS = "X", "layers", "raw", "obs", "var", "obsm"
_INDEX = "_index"


class AnnDataTree(Tree):
    format = "an object"
    file = File("", "the AnnData")

    def __init__(self, cells: Any) -> None:
        # Parts are cached, since a view of an AnnData copies its matrix at each access.
        self._parts = {"": cells}

    def node(self, name: str) -> Node | None:
        if (part := self._part(name)) is None:
            return None
        if _members(part) is not None:
            return Node(name, {_INDEX: _INDEX} if name else {"encoding-type": "anndata"})
        dtype = getattr(part, "dtype", None)
        dtype = dtype if isinstance(dtype, np.dtype) else np.dtype(object)
        return Node(name, shape=getattr(part, "shape", ()), dtype=dtype)

    def children(self, name: str) -> list[str]:
        return list(_members(self._part(name)) or ())

    def array(self, node: Node) -> Array:
        values, name = self.values(node), self.file.label(node.name)
        dtype = block_dtype(values.dtype, name)
        return Copied(name=name, shape=values.shape, dtype=dtype, values=values)

    def values(self, node: Node) -> np.ndarray:
        part = self._part(node.name)
        return labels_of(part) if is_instance(part, "pandas", "Series", "Index") else part[...]

    def held(self, node: Node) -> Any:
        part = self._part(node.name)
        # A backed sparse matrix is read through its group in the file.
        return getattr(part, "group", part) if len(node.shape) > 1 else None

    def _part(self, name: str) -> Any:
        if name not in self._parts:
            group, _, base = name.rpartition("/")
            fetch = (_members(self._part(group)) or {}).get(base)
            self._parts[name] = fetch and fetch()
        return self._parts[name]


def _log_base(cells: Any) -> dict[str, Any] | None:
    """Return the one entry of `uns` that is read, if it is there. The others may be any objects."""
    logged = getattr(cells, "uns", {}).get("log1p")
    base = logged.get("base") if isinstance(logged, Mapping) else None
    return None if base is None else {"log1p": {"base": np.asarray(base)}}


def _members(part: Any) -> dict[str, Callable[[], Any]] | None:
    """Return a function that fetches each member of a part, by the member's name.

    Return None unless anndata would write the part as a group.
    """
    if is_instance(part, "anndata", "AnnData", "Raw"):
        slots = {slot: partial(getattr, part, slot, None) for slot in _SLOTS}
        return {**slots, "uns": partial(_log_base, part)}
    if is_instance(part, "pandas", "Series") and part.dtype.name == "category":
        return {name: partial(getattr, part.cat, name) for name in ("codes", "categories")}
    if hasattr(part, "columns"):
        columns = {str(key): partial(part.__getitem__, key) for key in part.columns}
        return {**columns, _INDEX: lambda: part.index}
    if isinstance(part, Mapping):  # X is among the layers too, under the key None
        return {key: partial(part.__getitem__, key) for key in part if key is not None}
    return None
