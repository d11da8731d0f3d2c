import numpy as np

def decode(
    name: str,
    data: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    out: np.ndarray,
    itemsize: int,
    functions: tuple[int, ...],
    /,
) -> int:
    """Undo an HDF5 filter for some chunks, with the GIL released. Return how many were valid.

    The chunks lie in the bytes `data`, at the int64 `starts` and with the int64 `sizes`. Each must
    fill its row of `out` exactly, and the work stops at the first that does not. `name` is "lzf",
    "shuffle", "bitshuffle" (with LZ4), "gzip", "zstd" or "fletcher32". The last only checks the
    checksums, and writes nothing. `functions` is what `decompressor_functions` gives for the name.
    """

def move(
    data: np.ndarray, starts: np.ndarray, corners: np.ndarray, sides: np.ndarray, out: np.ndarray, /
) -> None:
    """Copy whatever some chunks have in common with `out`, with the GIL released.

    The chunks lie in the bytes `data` at `starts`, in C order and with the shape `sides`. `corners`
    is (chunks, axes), and gives the index in `out` of each chunk's first value, which may be
    negative. Those three are contiguous int64. `out` may have any strides.
    """
