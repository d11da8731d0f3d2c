"""Listing and loading an HDF5 dataset's filters, and undoing three of them without the GIL.

The three are deflate (gzip), shuffle and the Fletcher-32 checksum.
"""

from collections.abc import Sequence
from typing import Any

import deflate
import h5py
import numpy as np
from h5py.h5z import FILTER_DEFLATE, FILTER_FLETCHER32, FILTER_SHUFFLE

from ..._errors import InputError, require

_OUR_FILTERS = {FILTER_DEFLATE, FILTER_SHUFFLE, FILTER_FLETCHER32}


def filters(dataset: h5py.Dataset) -> tuple[tuple[int, str], ...]:
    """Return the number and the name of each filter, in the order that writing applies them."""
    properties = dataset.id.get_create_plist()
    found = map(properties.get_filter, range(properties.get_nfilters()))
    return tuple((code, name.decode(errors="replace")) for code, _, _, name in found)


def load_filters(dataset: h5py.Dataset, name: str) -> None:
    for code, label in filters(dataset):
        if not h5py.h5z.filter_avail(code):
            what = f"HDF5 filter {code} ({label or 'unnamed'})"
            require("hdf5plugin", "filters", f"{name} is compressed with {what}, so reading it")
            if not h5py.h5z.filter_avail(code):
                raise InputError(
                    f"{name} needs {what}, which hdf5plugin does not have. "
                    "Set HDF5_PLUGIN_PATH to a folder that holds it."
                )


def can_undo(dataset: h5py.Dataset, itemsize: int) -> bool:
    """Return whether `undo_filters` can decode a dataset's chunks.

    Each filter must be one of `_OUR_FILTERS` and be used only once. A shuffle must work on items of
    `itemsize` bytes.
    """
    codes = [code for code, _ in filters(dataset)]
    if len(_OUR_FILTERS.intersection(codes)) < len(codes):
        return False
    if FILTER_SHUFFLE not in codes:
        return True
    _, settings, _ = dataset.id.get_create_plist().get_filter_by_id(FILTER_SHUFFLE)
    return settings == (itemsize,)


def undo_filters(raw: Any, applied: Sequence[int], out: np.ndarray) -> None:
    target = out.reshape(-1).view(np.uint8)
    for at, code in reversed(list(enumerate(applied))):
        if code == FILTER_DEFLATE:
            # NetCDF adds a checksum of 4 bytes before it compresses.
            raw = deflate.zlib_decompress(raw, target.size + 4)
        elif code == FILTER_FLETCHER32:
            from numcodecs import Fletcher32

            raw = Fletcher32().decode(raw)
        elif out.itemsize > 1:
            shuffled = np.frombuffer(raw, np.uint8)
            raw = np.empty_like(shuffled) if at or shuffled.size != target.size else target
            whole = shuffled.size - shuffled.size % out.itemsize
            for byte, plane in enumerate(shuffled[:whole].reshape(out.itemsize, -1)):
                raw[byte : whole : out.itemsize] = plane
            raw[whole:] = shuffled[whole:]
    if raw is not target:
        if len(raw) != target.size:
            raise ValueError(f"it decodes to {len(raw):,} bytes and should have {target.size:,}")
        target[...] = np.frombuffer(raw, np.uint8)
