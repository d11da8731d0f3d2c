"""Classic NetCDF. SciPy reads the header; the values lie uncompressed, at regular places."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from ..._errors import InputError
from ..._workspace import Workspace
from ..arrays.array import Array
from ..arrays.strided import Strided
from ..files import File
from ..tree import Node, Tree


class NetcdfTree(Tree):
    format = "classic NetCDF"

    def __init__(self, file: File, opened: Any) -> None:
        self.file = file
        self._nodes = {"": Node("", dict(opened._attributes))}
        self._arrays: dict[str, Array] = {}
        start = opened._mm_buf.ctypes.data
        offsets = {name: v.data.ctypes.data - start for name, v in opened.variables.items()}
        # From after the count of records, which may grow.
        header = opened._mm_buf[8 : min([1024, *offsets.values()])].tobytes()
        for name, variable in opened.variables.items():
            mapped = variable.data
            self._nodes[name] = Node(
                name,
                dict(variable._attributes),
                mapped.shape,
                mapped.dtype,
                dims=variable.dimensions,
            )
            self._arrays[name] = Strided(
                name=file.label(name),
                shape=mapped.shape,
                dtype=mapped.dtype,
                file=file,
                dataset=name,
                offset=offsets[name],
                strides=mapped.strides,
                header=(8, header),
            )

    def node(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def children(self, name: str) -> list[str]:
        return [] if name else list(self._arrays)

    def array(self, node: Node) -> Array:
        return self._arrays[node.name]

    def values(self, node: Node) -> np.ndarray:
        values = np.empty(node.shape, node.dtype)
        with Workspace() as workspace:
            self.array(node).fill(tuple(slice(0, n) for n in node.shape), values, workspace)
        if values.dtype == "S1" and values.ndim == 2:  # text is a row of characters
            return values.view(f"S{values.shape[1]}")[:, 0]
        return values


@contextmanager
def netcdf_tree(file: File) -> Iterator[Tree]:
    if file.remote:
        raise InputError(f"{file.name} is classic NetCDF, which is read from disk. Download it.")
    with file.open() as stream:
        try:
            opened = netcdf_file(stream, mmap=True)
        except (ValueError, IndexError) as error:
            raise InputError(
                f"{file.name} is a classic NetCDF file that is truncated or damaged ({error}). "
                "Copy or make it again."
            ) from None
        with opened:
            tree = NetcdfTree(file, opened)
    yield tree
