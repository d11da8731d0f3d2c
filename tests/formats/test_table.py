"""Each format and convention that is read is a row of one table, and is imported only on need."""

import subprocess
import sys

import h5py
import numpy as np

from streampca._format_table import ANNOTATION, CONVENTIONS, FILES, IMAGES, OBJECTS, load
from streampca._source.convention import Convention

PROGRAM = """
import sys, streampca
streampca.fit("x.h5", 2).project("x.h5", out="scores.h5")
print(*(name for name in sys.modules if name.startswith("streampca._formats")))
"""


def test_every_row_names_its_code():
    assert all(callable(load(row.opener)) for row in (*FILES, *OBJECTS))
    assert all(issubclass(load(row.convention), Convention) for row in CONVENTIONS)
    assert all(map(callable, map(load, (IMAGES.gather, ANNOTATION))))


def test_a_plain_hdf5_file_needs_the_code_of_no_field(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"] = np.random.default_rng(0).normal(size=(20, 4))
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == []
