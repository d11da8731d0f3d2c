"""Small values as AnnData stores them, in h5py's groups or in Zarr's."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._output.conventions import ANNDATA_ARRAY, ANNDATA_GROUP

_ENCODINGS = {
    "U": {"encoding-type": "string", "encoding-version": "0.2.0"},
    "b": {"encoding-type": "numeric-scalar", "encoding-version": "0.2.0"},
}


def write_element(
    group: Any, name: str | None, value: Any, create: Callable[[Any, str | None, Any], Any]
) -> Any:
    """An array, a flag, text or a mapping of those. `create` makes an array in a group."""
    if isinstance(value, Mapping):
        node, encoding = group.create_group(name), ANNDATA_GROUP
        for key, item in value.items():
            write_element(node, key, item, create)
    else:
        node = create(group, name, value)
        encoding = ANNDATA_ARRAY if np.ndim(value) else _ENCODINGS[np.asarray(value).dtype.kind]
    node.attrs.update(encoding)
    return node
