"""Writes TIFF: a stack of images, or of maps of scores, in ImageJ's conventions.

The file is uncompressed. Above 4 GB or 100,000 planes only the first plane has a directory, as in
ImageJ's own large files. ImageJ and tifffile then read all the planes, but other programs see one.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..._axes import Axes
from ..._errors import InputError, require
from ..._format_table import TIFF_SIGNATURES
from ..._output.publish import publish
from ..._output.raw_sinks import RawSink, hide_signature, reserve
from ..._output.stage import check_room, staging
from ..._output.writer import Destination, Draft, Extras, Layout, Writer, check_whole_file
from ..._source.source import Source
from ..._stores.arrays.array import Folded
from ..._stores.arrays.strided import Strided, dense_strides
from ..._stores.files import File

_TYPES = tuple(map(np.dtype, ("float32", "uint8", "uint16", "int16")))

_MOST_CHANNELS = 4
# Beyond these limits only the first plane gets a directory. Each directory takes about 200 bytes,
# also in memory, and its offsets cannot reach past 4 GiB.
_MOST_DIRECTORIES, _LARGEST = 100_000, 2**32 - 2**26


@dataclass(frozen=True)
class Stack:
    """The arrangement of an array in the file."""

    order: tuple[int, ...]  # the array's axes, in the file's order
    plane: tuple[int, ...]  # the two axes that are Y and X
    shape: tuple[int, ...]  # as ImageJ sees it, with outer axes merged if there are too many
    letters: str  # ImageJ's name for each axis of `shape`


def _check(out: Destination) -> None:
    require("tifffile", "images", f"Writing {out.path}")
    check_whole_file(out, "a TIFF file", lambda head: head.startswith(TIFF_SIGNATURES))


@contextmanager
def _draft(out: Destination, layouts: Mapping[str, Layout]) -> Iterator[Draft]:
    """Begin a file. tifffile writes its structure, and leaves one gap for the sink to fill."""
    import tifffile

    path, (layout,) = out.path, layouts.values()
    axes, stack = layout.axes, _stack(layout.axes, layout.dtype)
    if not layout.nbytes:
        raise InputError(f"There are no samples, and {path} cannot be empty. Check the data.")
    planes = prod(stack.shape[: stack.letters.index("Y")])
    is_stack = stack.order[0] == axes.sample_axes[0] and min(planes, axes.sample_shape[0]) > 1
    if "streampca_shard" in layout.attrs and not is_stack:
        raise InputError(
            f"{path} would not be a stack of several samples, and only such shards of TIFF can be "
            'joined again. End the name in ".h5" or ".zarr".'
        )
    resolution, unit = _calibration(axes, stack.plane)
    metadata: dict[str, Any] = {"axes": stack.letters, "Info": _info(layout.attrs), **unit}
    if axes.feature_names and planes == len(axes.feature_names):
        metadata["Labels"] = list(axes.feature_names)
    if "C" in stack.letters:
        metadata["mode"] = "composite"
    with staging(path) as stage:
        check_room(path, layout.nbytes)
        gap: Any = tifffile.imwrite(
            file := stage / "draft",
            shape=stack.shape,
            dtype=layout.dtype,
            imagej=True,
            photometric="rgb" if "S" in stack.letters else "minisblack",
            resolution=resolution,
            metadata=metadata,
            truncate=planes > _MOST_DIRECTORIES or layout.nbytes > _LARGEST,
            returnoffset=True,
        )
        sign = hide_signature(file)
        reserve(file, file.stat().st_size, path, start=gap[0])

        def commit() -> None:
            sign()
            publish(file, path)

        yield Draft([RawSink(axes, file, gap[0], path, order=stack.order)], commit)


def _written(file: File, name: str, axes: Axes, extras: Extras) -> Source:
    """Open a finished file as an array with the axes that it was written with."""
    import tifffile

    with tifffile.TiffFile(file.path) as tiff:
        page: Any = tiff.pages.first
        offset, dtype = page.dataoffsets[0], page.dtype
    order = _stack(axes, dtype).order
    stored = dense_strides(tuple(axes.shape[axis] for axis in order), dtype.itemsize)
    strides = tuple(stored[at] for at in np.argsort(order))
    array = Strided(
        name=file.name, shape=axes.shape, dtype=dtype, file=file, offset=offset, strides=strides
    )
    return Source.bare(Folded(array, axes), axes)


def _stack(axes: Axes, dtype: np.dtype) -> Stack:
    """Arrange an array as a stack of planes.

    If samples are images, each plane is one sample. Otherwise a plane is one feature of all
    samples.
    """
    samples, features = list(axes.sample_axes), list(axes.feature_axes)
    is_map = len(features) < 2 <= len(samples)
    order = samples[:-2] + features + samples[-2:] if is_map else samples + features
    inner = "YX"
    if len(features) > 2 and axes.shape[features[-1]] == 3 and dtype == np.uint8:
        inner = "YXS"
    elif len(features) > 2 and axes.shape[features[-1]] <= _MOST_CHANNELS:
        # ImageJ keeps any other colours as a plane for each channel.
        inner, order = "CYX", [*order[:-3], order[-1], *order[-3:-1]]
    elif len(features) > 2 and axes.shape[features[-3]] <= _MOST_CHANNELS:
        inner = "CYX"
    sides = [1] * (2 - len(order)) + [int(axes.shape[axis]) for axis in order]
    outer, rest = sides[: -len(inner)], sides[-len(inner) :]
    outer = [prod(outer[:-1]), outer[-1]] if len(outer) > 2 else outer
    plane = order[-3:-1] if inner == "YXS" else order[-2:]
    return Stack(tuple(order), tuple(plane), (*outer, *rest), "TZ"[2 - len(outer) :] + inner)


def _calibration(axes: Axes, plane: tuple[int, ...]) -> tuple[Any, dict[str, str]]:
    """Return the pixels per unit along X and Y, and ImageJ's metadata for the unit.

    There is no calibration unless both axes have even steps in the same unit.
    """
    steps, units = [], set()
    for axis in reversed(plane) if axes.dims else ():
        found = axes.coords.get((axes.dims or ())[axis])
        if found and found.values.dtype.kind in "iuf" and len(found.values) > 1:
            gaps = abs(np.diff(found.values.astype(float)))
            if 1e-9 < gaps[0] < 1e9 and np.allclose(gaps, gaps[0], 1e-3, 0):
                steps.append(gaps.mean())
                units.add(found.attrs.get("units"))
    if len(steps) < 2 or len(units) > 1 or not isinstance(unit := units.pop(), str):
        return None, {}
    # ImageJ reads this text as ASCII, with escapes as in Java.
    escaped = "".join(it if " " <= it <= "~" else f"\\u{ord(it):04X}" for it in unit)
    return (1 / steps[0], 1 / steps[1]), {"unit": escaped}


def _info(attrs: Mapping[str, Any]) -> str:
    """Return the attributes as the text that ImageJ's Show Info displays."""
    lines = (f"{key} = {' '.join(str(value).split())}\n" for key, value in attrs.items())
    return "".join(lines).encode(errors="backslashreplace").decode()


WRITER = Writer(_check, _draft, _written, _TYPES)
