"""MATLAB files of version 7.3, which are HDF5."""

import posixpath
from dataclasses import replace

import h5py
import numpy as np

from ..._stores.arrays.array import Array, reverse
from ..._stores.arrays.strided import Strided
from ..._stores.declared_sizes import text_array
from ..._stores.detect import Probe
from ..._stores.hdf5.tree import Hdf5Tree
from ..._stores.tree import Node, Tree

_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


def matlab_tree(probe: Probe) -> Tree:
    return MatlabHdf5Tree(probe.file, probe.hdf5)


class MatlabHdf5Tree(Hdf5Tree):
    """A MATLAB 7.3 file as a tree.

    MATLAB stores every array with its axes reversed, and this class reverses them back.
    """

    format = "MATLAB 7.3"

    def node(self, name: str) -> Node | None:
        node = super().node(name) or self._absent_vector(name)
        if not node or node.dtype is None or not (kind := node.text("MATLAB_class")):
            return node
        if "MATLAB_empty" in node.attrs:  # an empty array stores its shape in place of values
            return None
        # Text is stored as uint16, and objects such as tables as uint32.
        dtype = node.dtype if kind.startswith(_MATLAB_NUMBERS) else np.dtype(object)
        return replace(
            node, shape=node.shape[::-1], chunks=node.chunks and node.chunks[::-1], dtype=dtype
        )

    def children(self, name: str) -> list[str]:
        return [child for child in super().children(name) if not child.startswith("#")]

    def array(self, node: Node) -> Array:
        if node.name not in self._opened:
            assert node.dtype
            return Strided(
                name=self.file.label(node.name),
                shape=node.shape,
                dtype=node.dtype,
                file=self.file,
                dataset=node.name,
                offset=0,
                strides=(node.dtype.itemsize,),
            )
        return reverse(super().array(node)) if "MATLAB_class" in node.attrs else super().array(node)

    def values(self, node: Node) -> np.ndarray:
        values = super().values(node).T
        if node.text("MATLAB_class") == "cell":

            def text(cell: h5py.Dataset) -> str:
                stored = Node(node.name, {}, cell.shape, cell.dtype, cell.chunks)
                return _matlab_text(self.read_whole(stored, lambda: cell[()]))

            texts = (text(self._opened[reference]) for reference in values.flat)
            return text_array(texts, self.file.label(node.name), [self.file])
        if node.text("MATLAB_class") == "char":
            return np.array([_matlab_text(row).rstrip() for row in values])
        return values

    def _absent_vector(self, name: str) -> Node | None:
        """Return an empty node for the `data` or `ir` of a sparse matrix that has only zeros.

        MATLAB does not store those two vectors for such a matrix.
        """
        parent, base = posixpath.split(name)
        group = super().node(parent) if base in ("data", "ir") else None
        if not group or "MATLAB_sparse" not in group.attrs:
            return None
        return Node(name, shape=(0,), dtype=np.dtype(np.float64 if base == "data" else np.uint64))


def _matlab_text(values: np.ndarray) -> str:
    if values.dtype == np.uint16:
        return values.tobytes().decode("utf-16-le", errors="replace")
    return " ".join(map(str, values.flat))
