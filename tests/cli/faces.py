"""Data for the example job files."""

import h5py
import numpy as np

from tests.oracle import samples


def write_faces(path, count):
    """Bytes in the shape of the demo's faces."""
    with h5py.File(path, "w") as file:
        file["X"] = samples(count, 1024, dtype=np.uint8).reshape(count, 32, 32)
