"""Listing an HDF5 dataset's filters, and loading the plugins that the library needs for them."""

import h5py

from ..._errors import InputError, require

NAMES = {
    1: "gzip",
    2: "shuffle",
    3: "fletcher32",
    32000: "lzf",
    32001: "blosc",
    32008: "bitshuffle",
    32015: "zstd",
}
"""The names of the common filters, by their numbers."""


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
