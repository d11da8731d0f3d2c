"""Writes NumPy's .npy files."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from numpy.lib import format as npy_format

from .._stores.npy import NPY_ATTRS
from .publish import publish
from .raw_sinks import RawSink, hide_signature, reserve
from .reopen import open_only_array
from .stage import staging
from .writer import Destination, Draft, Layout, Writer, check_whole_file

_LIKE_DATA = "denoised", "recovered"


def _check(out: Destination) -> None:
    magic = npy_format.MAGIC_PREFIX
    check_whole_file(out, "a NumPy file", lambda head: head.startswith(magic))


@contextmanager
def _draft(out: Destination, layouts: Mapping[str, Layout]) -> Iterator[Draft]:
    (layout,) = layouts.values()
    path, header = out.path, io.BytesIO()
    npy_format.write_array_header_1_0(
        header,
        {
            "descr": np.dtype(layout.dtype).str,
            "fortran_order": False,
            "shape": tuple(map(int, layout.axes.shape)),
        },
    )
    with staging(path) as stage:
        file = stage / "draft"
        file.write_bytes(header.getvalue())
        reserve(file, header.tell() + layout.nbytes, path)
        # A glob must be able to tell shards, and values in the data's own shape, from the data.
        if "streampca_shard" in layout.attrs or layout.attrs.get("streampca_kind") in _LIKE_DATA:
            with file.open("ab") as handle:  # NumPy ignores what follows the values
                handle.write(NPY_ATTRS + json.dumps(dict(layout.attrs)).encode())
        sign = hide_signature(file)

        def commit() -> None:
            sign()
            publish(file, path)

        yield Draft([RawSink(layout.axes, file, header.tell(), path)], commit)


WRITER = Writer(_check, _draft, open_only_array)
