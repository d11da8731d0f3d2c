"""The convention by which R's package rhdf5 stores NA among integers and logicals."""

from dataclasses import replace

import numpy as np

from ..._source.convention import Convention, Meaning
from ..._source.packing import attribute_numbers


class Rhdf5(Convention):
    def declared(self, meaning: Meaning) -> Meaning:
        """Mark the least value of the type as missing. R's NA among floats is a NaN already."""
        node = meaning.node
        if node.dtype is None or node.dtype.kind != "i":
            return meaning
        # R has no narrower integers, so in those the least value is an ordinary one.
        if node.dtype.itemsize < 4 and node.text("storage.mode") != "logical":
            return meaning
        markers = [*attribute_numbers(node.attrs, "missing_value"), np.iinfo(node.dtype).min]
        return replace(meaning, node=replace(node, attrs={**node.attrs, "missing_value": markers}))
