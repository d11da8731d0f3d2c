"""NumPy's .npy as an output."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from ..._errors import InputError
from .publish import check_plain_file, publish
from .raw import RawSink, reserve
from .target import Draft, Layout, Places


def check(path: Path, overwrite: bool, places: Places) -> None:
    magic = npy_format.MAGIC_PREFIX
    check_plain_file(path, overwrite, places, "a NumPy file", lambda head: head.startswith(magic))


def begin(path: Path, stage: Path, layouts: Mapping[str, Layout]) -> Draft:
    if len(layouts) > 1:
        raise InputError(
            f"{path} can hold one array, not {' and '.join(layouts)}. "
            'End the name in ".h5", ".zarr" or ".csv".'
        )
    (layout,) = layouts.values()
    header, draft = io.BytesIO(), stage / "draft"
    npy_format.write_array_header_1_0(
        header,
        {
            "descr": np.dtype(layout.dtype).str,
            "fortran_order": False,
            "shape": tuple(map(int, layout.axes.shape)),
        },
    )
    reserve(draft, header.tell() + layout.nbytes, path)

    def commit() -> None:
        with draft.open("r+b") as file:  # last, so that what a killed job leaves does not load
            file.write(header.getvalue())
        publish(draft, path, stage)

    return Draft([RawSink(layout.axes, draft, header.tell(), str(path))], commit)
