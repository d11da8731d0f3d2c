"""The conventions of OME-Zarr, which keeps an image at several resolutions."""

from collections.abc import Sequence

from ..._source.convention import Convention
from ..._stores.tree import Node
from ..._stores.zarr.tree import ome_levels


class OmeZarr(Convention):
    def marked(self, arrays: Sequence[Node]) -> list[str]:
        return ome_levels(self.tree.root.attrs)[:1]  # the finest resolution
