"""MATLAB 7.3: HDF5 in which every array has its axes reversed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ..arrays.array import Array, reverse
from ..files import File
from ..tree import Node, Tree
from .hdf5 import Hdf5Tree
from .hdf5_file import open_hdf5

_NUMERIC = ("double", "single", "logical", "int", "uint")


class MatlabHdf5Tree(Hdf5Tree):
    format = "MATLAB 7.3"

    def node(self, name: str) -> Node | None:
        node = super().node(name)
        if not node or node.dtype is None or not (kind := node.text("MATLAB_class")):
            return node
        if "MATLAB_empty" in node.attrs:  # what is stored is its shape
            return None
        # Text is stored as uint16, and objects such as tables as uint32.
        dtype = node.dtype if kind.startswith(_NUMERIC) else np.dtype(object)
        return replace(
            node, shape=node.shape[::-1], chunks=node.chunks and node.chunks[::-1], dtype=dtype
        )

    def children(self, name: str) -> list[str]:
        return [child for child in super().children(name) if not child.startswith("#")]

    def array(self, node: Node) -> Array:
        return reverse(super().array(node)) if "MATLAB_class" in node.attrs else super().array(node)

    def values(self, node: Node) -> np.ndarray:
        values = super().values(node).T
        if node.text("MATLAB_class") == "cell":
            return np.array([_text(self._opened[reference][()]) for reference in values.flat])
        if node.text("MATLAB_class") == "char":
            return np.array([_text(row).rstrip() for row in values])
        return values


@contextmanager
def matlab_hdf5_tree(file: File) -> Iterator[Tree]:
    with open_hdf5(file) as opened:
        yield MatlabHdf5Tree(file, opened)


def _text(values: np.ndarray) -> str:
    if values.dtype == np.uint16:
        return values.tobytes().decode("utf-16-le", errors="replace")
    return " ".join(map(str, values.flat))
