"""A detector's master file, which links to its frames as `data_000001`, `data_000002` and so on."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from ..._axes import Region
from ..._errors import InputError
from ..._source.convention import Convention, Meaning
from ..._stores.arrays.array import Array, fields_of
from ..._stores.arrays.written import Written
from ..._stores.tree import Node
from ..._workspace import Workspace
from .nexus import Nexus

_NUMBERED = re.compile(r"data_\d{6}")


class DetectorMaster(Convention):
    def marked(self, arrays: Sequence[Node]) -> list[str]:
        """Mark the first link of each group, if the file marks no signal."""
        groups = dict.fromkeys(node.parent for node in arrays if self._is_link(node))
        if Nexus(self.tree).marked(arrays):
            return []
        return [self._links(it)[0].name for it in groups if not self.tree.member(it, "data")]

    def declared(self, meaning: Meaning) -> Meaning:
        """Read the frames of all the links in turn, unless the caller named one link."""
        node, tree = meaning.node, self.tree
        if meaning.is_named or not meaning.array or not self._is_link(node):
            return meaning
        links = self._links(node.parent)
        for link in links:
            if link.fault:
                raise InputError(
                    f"{tree.file.label(link.name)} cannot be read: {link.fault}. Put that file "
                    "beside the master file, or give the data files that you have as a glob."
                )
            if not link.shape or (link.shape[1:], link.dtype) != (node.shape[1:], node.dtype):
                raise InputError(
                    f"{tree.file.label(link.name)} has frames unlike those of {node.base}. "
                    f'Choose one of them, as in `dataset="{node.name}"`.'
                )
        frames = _frames([tree.array(link) for link in links], tree.file.label(node.parent))
        return replace(meaning, node=replace(node, shape=frames.shape), array=frames)

    def _is_link(self, node: Node) -> bool:
        group = self.tree.node(node.parent) if _NUMBERED.fullmatch(node.base) else None
        return bool(group and group.text("NX_class") == "NXdata")

    def _links(self, group: str) -> list[Node]:
        return sorted(filter(self._is_link, self.tree.members(group)), key=lambda it: it.name)


def _frames(parts: list[Array], name: str) -> Array:
    starts = (0, *accumulate(part.shape[0] for part in parts))
    shape = starts[-1], *parts[0].shape[1:]
    fields = fields_of(parts[0])
    fields.update(name=name, shape=shape, written=None)
    if records := [part.written for part in parts if part.written]:
        firsts, lasts, fill = [], [], records[0].fill
        for part, start in zip(parts, starts, strict=False):
            first, last = (part.written or Written.whole(part.shape, fill)).boxes()
            first[:, 0] += start
            last[:, 0] += start
            firsts.append(first)
            lasts.append(last)
        fields["written"] = Written.of_boxes(shape, np.vstack(firsts), np.vstack(lasts), fill)
    return _Frames(**fields, parts=tuple(parts), starts=starts)


class _OpenPart(ExitStack):
    """The one part that a worker has open, since a scan may have thousands of files."""

    part: Array | None = None

    def workspace_for(self, part: Array) -> Workspace:
        if part is not self.part:
            self.close()
            self.part, self._workspace = part, self.enter_context(Workspace())
        return self._workspace


@dataclass(frozen=True, kw_only=True, eq=False)
class _Frames(Array):
    """An array with the frames of each part in turn."""

    parts: tuple[Array, ...]
    starts: tuple[int, ...]  # the first frame of each part, and then the count of all frames

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        frames, opened = region[0], workspace.opened("frames", _OpenPart)
        start = frames.start
        while start < frames.stop:
            at = bisect_right(self.starts, start) - 1
            first, stop = self.starts[at], min(frames.stop, self.starts[at + 1])
            box = slice(start - first, stop - first), *region[1:]
            place = out[start - frames.start : stop - frames.start]
            self.parts[at].fill(box, place, opened.workspace_for(self.parts[at]))
            start = stop

    def scratch(self, size: int) -> int:
        return max(part.scratch(size) for part in self.parts)

    def stamp(self) -> str:
        return "+".join(part.stamp() for part in self.parts)

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        return tuple(place for part in self.parts for place in part.places)
