"""The OME metadata of a TIFF file: which page of which file holds each plane of an image.

tifffile reads this too, and does so for a file that is whole in itself. For a set of files it would
follow any path, but no URL or companion file, and would read absent planes as zeros.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple
from xml.etree import ElementTree

from ..._format_table import TIFF_SIGNATURES
from ..._stores.files import File
from .tiff_page import OpenTiff

_FEW_PLANES = 2**18  # tifffile can list so many missing planes quickly
_ROOT_UUID = re.compile(r"""(<(?:\w+:)?OME\b[^>]*?)\sUUID=["']([^"']*)["']""")


class _Run(NamedTuple):
    """Consecutive planes that lie in consecutive pages of one file."""

    file: str  # "" stands for the file that holds the metadata
    plane: int
    page: int
    length: int | None  # None stands for all the file's pages


@dataclass(frozen=True)
class OmeImage:
    name: str
    axes: str  # T, Z and C, the slowest first
    shape: tuple[int, ...]
    runs: tuple[_Run, ...]

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(run.file for run in self.runs))

    def written(self, pages: Mapping[str, int]) -> tuple[list[int], list[tuple[str, int]]] | None:
        """Return the shape that was written, and the file and the page of each plane in turn.

        `pages` gives each file's count of pages. A recording that was stopped early ends with its
        last whole step along the slowest axis, and the planes of a further step may follow. Return
        None if there are other gaps.
        """
        planes: dict[int, tuple[str, int]] = {}
        left = sum(pages[name] for name in self.files)
        for file, plane, first, count in self.runs:
            numbers = range(first, pages[file])[:count][: prod(self.shape) - plane]
            if (left := left - len(numbers)) < 0:
                return None
            planes.update((plane + at, (file, number)) for at, number in enumerate(numbers))
        slowest = next((axis for axis, length in enumerate(self.shape) if length > 1), 0)
        shape = list(self.shape)
        shape[slowest] = len(planes) // prod(shape[slowest + 1 :])
        if not shape[slowest] or max(planes) >= (shape[slowest] + 1) * prod(shape[slowest + 1 :]):
            return None
        if any(plane not in planes for plane in range(prod(shape))):
            return None
        return shape, [planes[plane] for plane in sorted(planes)]


class _Metadata(NamedTuple):
    images: Mapping[str, Sequence[OmeImage]]  # those that have planes in each file
    files: Mapping[str, str]  # the name of the file that has each UUID
    companion: str | None  # the file that has the metadata, if this one only points to it


@dataclass(frozen=True)
class OmeFile:
    """The images that have planes in one file."""

    file: File
    own_name: str  # what the metadata calls the file, which may have been renamed since
    images: Sequence[OmeImage]
    is_linked: bool  # whether the metadata names a file of any other name
    lacks_companion: bool = False

    @staticmethod
    def of(opened: OpenTiff, file: File) -> "OmeFile":
        text = _text(opened.tiff)
        found, uuid = _parsed(text), _ROOT_UUID.search(text)
        name, pointer = file.split_query()[0].rpartition("/")[2], found.companion
        is_linked = bool(pointer or found.images.keys() - {name, ""})
        if pointer:
            if not (companion := _beside(file, pointer)) or not companion.is_file():
                return OmeFile(file, name, (), is_linked, lacks_companion=True)
            found = _parsed(_companion_text(companion))
        elif len(found.images) == 1:
            name = next(iter(found.images))
        name = found.files.get(uuid[2], name) if uuid else name
        images = [*found.images.get(name, ())]
        if name and not pointer:
            images += [each for each in found.images.get("", ()) if name not in each.files]
        return OmeFile(file, name, images, is_linked)

    def located(self) -> dict[str, File | None]:
        """Return each file that has planes of the images. None stands for one in another folder."""
        names = dict.fromkeys(name for image in self.images for name in image.files)
        own = self.own_name, ""
        return {name: self.file if name in own else _beside(self.file, name) for name in names}

    def others(self) -> list[File]:
        return [file for file in self.located().values() if file and file != self.file]

    @property
    def is_in_a_set(self) -> bool:
        """Whether the file's pages can only be understood together with other files."""
        return self.lacks_companion or any(file != self.file for file in self.located().values())


def _beside(file: File, name: str) -> File | None:
    """Return the file at a relative path, or None if the path leaves the folder of `file`."""
    return None if re.search(r"^/|(^|/)\.\.(/|$)", name) else file.beside(name)


def _text(tiff: Any) -> str:
    return tiff.pages.first.description if tiff.pages.first.is_ome else ""


def _companion_text(file: File) -> str:
    with file.open() as stream:
        if stream.read(4).startswith(TIFF_SIGNATURES):
            return _text(OpenTiff(stream, file.name).tiff)
        stream.seek(0)
        return stream.read().decode(errors="replace")


def _parsed(text: str) -> _Metadata:
    """Parse metadata. Each file of a set repeats it with its own UUID, so that is left out."""
    return _parsed_once(_ROOT_UUID.sub(r"\1", text, count=1))


@lru_cache(2)
def _parsed_once(text: str) -> _Metadata:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError:  # there is no metadata, or tifffile will ignore it too
        return _Metadata({}, {}, None)
    files = {uuid.text or "": uuid.get("FileName", "") for uuid in root.iterfind(".//{*}UUID")}
    images = defaultdict(list)
    for element in root.iterfind("{*}Image"):
        for pixels in element.iterfind("{*}Pixels"):
            image = _image(element.get("Name", ""), pixels)
            for name in image.files:
                images[name].append(image)
    pointer = root.find("{*}BinaryOnly")
    return _Metadata(dict(images), files, None if pointer is None else pointer.get("MetadataFile"))


def _image(name: str, pixels: ElementTree.Element) -> OmeImage:
    axes, channel = pixels.get("DimensionOrder", "XYCZT")[:1:-1], pixels.find("{*}Channel")
    sizes = {axis: int(pixels.get(f"Size{axis}", 1)) for axis in axes}
    if channel is not None:  # SizeC counts the colours of a page too
        sizes["C"] //= max(int(channel.get("SamplesPerPixel", 1)), 1)
    shape, runs = tuple(max(sizes[axis], 1) for axis in axes), []
    for data in pixels.iterfind("{*}TiffData"):
        index = [int(data.get(f"First{axis}", 0)) for axis in axes]
        # ImageJ leaves entries for planes that it has cropped away.
        if all(0 <= at < length for at, length in zip(index, shape, strict=True)):
            plane = sum(at * prod(shape[axis + 1 :]) for axis, at in enumerate(index))
            count = int(data.get("PlaneCount", data.get("NumPlanes", "IFD" in data.attrib)))
            uuid = data.find("{*}UUID")
            file = "" if uuid is None else uuid.get("FileName", "")
            runs.append(_Run(file, plane, abs(int(data.get("IFD", 0))), abs(count) or None))
    return OmeImage(name, axes, shape, tuple(runs))


def overstates_planes(tiff: Any) -> bool:
    """Return whether OME metadata describes far more planes than the file has pages.

    This must be checked before asking for the series, because tifffile then makes a list with an
    entry for each missing page.
    """
    try:
        elements = list(ElementTree.fromstring(tiff.ome_metadata or "").iter())
    except ElementTree.ParseError:  # there is no metadata, or tifffile will ignore it too
        return False
    images = [
        [abs(int(each.get(f"Size{axis}", 1))) for axis in "TZCYX"]
        for each in elements
        if each.tag.endswith("Pixels")
    ]
    counted = sum(abs(int(each.get("PlaneCount", each.get("NumPlanes", 0)))) for each in elements)

    def misses_many(page: Any) -> bool:
        """Return whether too many pages would be missing, if all were like this one."""
        planes = sum(t * z * c * max(1, y * x // page.size) for t, z, c, y, x in images)
        excess = max(planes // page.samplesperpixel, counted) - _FEW_PLANES
        return excess > 0 and excess > len(tiff.pages)

    # Every page is tried, since the first may be a thumbnail.
    return all(misses_many(page.keyframe) for page in tiff.pages)
