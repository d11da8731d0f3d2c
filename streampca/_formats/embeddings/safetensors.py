"""Reading tensors in Hugging Face's safetensors format.

The library reads and checks the header. The values are plain bytes, and `Strided` reads them, since
the library would map them into memory.
"""

import os
import re
import tempfile
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from ..._errors import require
from ..._stores.arrays.array import BFLOAT16, Array
from ..._stores.arrays.strided import Strided, dense_strides
from ..._stores.detect import Probe
from ..._stores.tree import Node, Tree
from ..._system import allocate

_LONGEST_HEADER = 10**8  # bytes; the library refuses a longer one
_SMALL_FLOATS = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


class SafetensorsTree(Tree):
    format = "safetensors"

    def __init__(self, probe: Probe) -> None:
        self.file, stream = probe.file, probe.stream
        self._head = probe.head
        size = stream.seek(0, os.SEEK_END)
        path = _stand_in(probe, size) if self.file.remote else self.file.path
        library = require("safetensors", "tensors", f"Reading {self.file.name}")
        with library.safe_open(path, "numpy") as opened:
            tensors = {name: opened.get_slice(name) for name in opened.offset_keys()}
            self._nodes = {name: self._node(name, tensor) for name, tensor in tensors.items()}
            sizes = [
                prod(each.get_shape()) * _bits(each.get_dtype()) // 8 for each in tensors.values()
            ]
        # The library has checked that the tensors leave no gaps, and end where the file does.
        self._offsets = dict(
            zip(tensors, accumulate(sizes, initial=size - sum(sizes)), strict=False)
        )

    def node(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def children(self, name: str) -> list[str]:
        return [] if name else sorted(self._nodes)

    def array(self, node: Node) -> Array:
        assert node.dtype
        return Strided(
            name=self.file.label(node.name),
            shape=node.shape,
            dtype=node.dtype,
            file=self.file,
            dataset=node.name,
            offset=self._offsets[node.name],
            strides=dense_strides(node.shape, node.dtype.itemsize),
            header=(0, self._head),
        )

    def _node(self, name: str, tensor: Any) -> Node:
        code, shape = tensor.get_dtype(), tuple(tensor.get_shape())
        if code in ("BF16", "BOOL"):
            return Node(name, {}, shape, BFLOAT16 if code == "BF16" else np.dtype(bool))
        if re.fullmatch(r"[FIUC](8|16|32|64)", code):
            return Node(name, {}, shape, np.dtype(f"<{code[0].lower()}{_bits(code) // 8}"))
        if code in _SMALL_FLOATS:
            types = require("ml_dtypes", "tensors", f"Reading {self.file.label(name)}")
            return Node(name, {}, shape, np.dtype(getattr(types, _SMALL_FLOATS[code])))
        fault = f"its type is {code}. Save it as bfloat16 or float32"
        return Node(name, {}, shape, np.dtype(object), fault=fault)


def _bits(code: str) -> int:
    """Return the bits in a value of a type such as BF16 or F8_E4M3. BOOL has 8."""
    found = re.search(r"\d+", code)
    return int(found[0]) if found else 8


def _stand_in(probe: Probe, size: int) -> str:
    """Return the path of a temporary file with a remote file's header and size, but no values.

    The library needs it to check the header, since it opens only local paths.
    """
    copy = probe.stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
    probe.stream.seek(0)
    copy.write(
        probe.stream.read(8 + min(int.from_bytes(probe.head[:8], "little"), _LONGEST_HEADER))
    )
    copy.flush()
    allocate(copy.fileno(), size, size)
    return copy.name
