"""The conventions of Neurodata Without Borders, whose series store counts and their gains."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._errors import InputError
from ..._source.convention import Convention, Meaning
from ..._source.packing import attribute_numbers
from ..._stores.arrays.array import is_real
from ..._stores.tree import Node
from .corrected import Correction, corrected


class Nwb(Convention):
    def marked(self, arrays: Sequence[Node]) -> list[str]:
        matrices = (node for node in arrays if sum(length > 1 for length in node.shape) > 1)
        return [node.name for node in matrices if self._is_series(node)]

    def declared(self, meaning: Meaning) -> Meaning:
        """Read a series as stored · conversion · channel_conversion + offset, in its `unit`."""
        node = meaning.node
        if not meaning.array or not self._is_series(node):
            return meaning
        if unit := node.text("unit"):
            meaning = replace(meaning, node=replace(node, attrs={"units": unit, **node.attrs}))
        conversion, offset = _number(node, "conversion", 1), _number(node, "offset", 0)
        if gains := self.tree.member(node.parent, "channel_conversion"):
            corrections = [self._by_channel(node, gains), Correction(np.add, offset)]
            return corrected(meaning, [0, conversion], corrections)
        return (
            meaning
            if (conversion, offset) == (1, 0)
            else corrected(meaning, [offset, conversion], [])
        )

    def _by_channel(self, node: Node, gains: Node) -> Correction:
        axis = int(_number(gains, "axis", 1))
        # A series of one channel may have no axis for it.
        wanted = node.shape[axis : axis + 1] or (1,)
        if gains.shape != wanted or gains.dtype is None or not is_real(gains.dtype):
            raise InputError(
                f"{self.tree.file.label(gains.name)} should have a number for each of "
                f"{wanted[0]:,} channels, but has the shape {gains.shape}. Make the file again."
            )
        return Correction(np.multiply, self.tree.array(gains), axis if node.shape[axis:] else 0)

    def _is_series(self, node: Node) -> bool:
        group = self.tree.node(node.parent)
        return node.base == "data" and bool(group and "neurodata_type" in group.attrs)


def _number(node: Node, key: str, default: float) -> float:
    numbers = attribute_numbers(node.attrs, key)
    return float(numbers[0]) if numbers and np.isfinite(numbers[0]) else default
