"""Decompressing a chunk with a codec of numcodecs, and the checks that those codecs leave out."""

from typing import Any

import numpy as np

_UNTOUCHED = b"\xa5streampca\x5a"


def decompress(codec: Any, raw: np.ndarray, out: np.ndarray) -> None:
    """Decompress the bytes `raw` into the bytes `out`. Raise unless they fill `out` exactly."""
    if codec.codec_id == "blosc":
        check_blosc(raw)
    # numcodecs does not say whether it filled `out`. So the end of `out` is marked first, and the
    # mark should be overwritten.
    tail = out.data[-len(_UNTOUCHED) :]
    tail[:] = mark = _UNTOUCHED[: len(tail)]
    codec.decode(raw, out=out)
    if tail == mark and len(codec.decode(raw)) != out.size:
        raise ValueError(f"it decodes to fewer than {out.size:,} bytes")


def check_blosc(raw: np.ndarray) -> None:
    """Raise if a Blosc chunk is shorter than its header says.

    numcodecs trusts the header, and would decode whatever follows the chunk in memory.
    """
    needed = max(16, int.from_bytes(raw[12:16].tobytes(), "little"))
    if raw.size < needed:
        raise ValueError(f"a Blosc chunk is truncated to {raw.size:,} of its {needed:,} bytes")
