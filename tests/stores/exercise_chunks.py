"""Random work for the C code that decodes and moves chunks.

As a program it runs under the sanitizers, where imports are slow. So it needs only NumPy.
"""

import importlib.util
import pickle
import sys
from itertools import product
from pathlib import Path

import numpy as np

LAYOUTS = [
    lambda shape, dtype: np.zeros(shape, dtype),
    lambda shape, dtype: np.zeros(shape, dtype, "F"),
    lambda shape, dtype: np.flip(np.zeros(shape, dtype)),
    lambda shape, dtype: np.zeros((*shape[:-1], shape[-1] + 3), dtype)[..., 3:],
]


def check_moves(move):
    """Cut random arrays into chunks, and gather a box of each from all of its chunks."""
    rng = np.random.default_rng(0)
    for rank, dtype, layout in product([1, 2, 3, 4], ["u1", ">i2", "f4", "f8"], LAYOUTS):
        sides = rng.integers(1, [40, 5, 4, 3][:rank])
        counts = rng.integers(1, 5, rank)
        whole = rng.integers(1, 200, sides * counts).astype(dtype)
        corners = rng.permutation(np.indices(counts).reshape(rank, -1).T) * sides
        parts = [whole[tuple(map(slice, corner, corner + sides))].tobytes() for corner in corners]
        data = np.frombuffer(b"".join(b"?" + part for part in parts), np.uint8).copy()
        starts = 1 + np.arange(len(parts)) * (1 + len(parts[0]))
        first = rng.integers(whole.shape) * rng.integers(2, size=rank)
        box = tuple(map(slice, first, first + 1 + rng.integers(2 * np.array(whole.shape))))
        out = layout(whole[box].shape, dtype)
        move(data, starts, np.ascontiguousarray(corners - first), sides, out)
        assert np.array_equal(out, whole[box])


def check_decoding(decode, name, itemsize, raw, expected):
    """Decode a sound chunk, and then many that are cut short, changed, or of the wrong size."""

    def decoded(raw, extra=0):
        # Each buffer is an allocation of its own, so that the sanitizer guards its ends.
        data, out = np.frombuffer(raw, np.uint8).copy(), np.zeros(len(expected) + extra, np.uint8)
        done = decode(name, data, np.array([0]), np.array([len(raw)]), out, itemsize, (0, 0, 0))
        return out.tobytes() if done else None

    is_checksum, rng = name == "fletcher32", np.random.default_rng(0)
    assert decoded(raw) == (bytes(len(expected)) if is_checksum else expected)
    for change in (-40, -1, 1):
        assert is_checksum or decoded(raw, change) is None
    for at in [*range(20), *rng.integers(20, len(raw), 40).tolist()]:
        assert is_checksum or decoded(raw[:at]) is None
        changed = decoded(raw[:at] + bytes([raw[at] ^ rng.integers(1, 256)]) + raw[at + 1 :])
        assert not is_checksum or changed is None


if __name__ == "__main__":
    library, cases = sys.argv[1:]
    module = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("_chunks", library)
    )
    check_moves(module.move)
    for case in pickle.loads(Path(cases).read_bytes()):
        check_decoding(module.decode, *case)
