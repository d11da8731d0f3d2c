"""Output formats and conventions are rows of a table, and their code is imported only on need."""

import subprocess
import sys

import h5py
import pytest

from streampca._format_table import OUTPUT_CONVENTIONS, OUTPUTS, load
from streampca._output.conventions import Rules
from streampca._output.writer import Writer
from tests.output.outputs import DATA

PROGRAM = """
import sys, streampca
model = streampca.fit("x.h5", 2)
model.save("model.h5")
model.project("x.h5", out=sys.argv[1], out_dataset="pca/scores")
is_writer = lambda name: name.startswith("streampca._formats") and name.endswith("_output")
print(*(name.rpartition(".")[2] for name in sys.modules if is_writer(name) or name == "zarr"))
"""


def test_every_row_names_its_code():
    assert all(isinstance(load(row.writer), Writer) for row in OUTPUTS)
    assert all(isinstance(load(row.rules), Rules) for row in OUTPUT_CONVENTIONS)


@pytest.mark.parametrize(
    ("out", "imported"),
    [("new.h5", []), ("x.h5", []), ("new.csv", ["text_output"]), ("map.hspy", ["hyperspy_output"])],
)
def test_only_the_writer_that_is_needed_is_imported(tmp_path, out, imported):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"] = DATA
    with h5py.File(tmp_path / "map.hspy", "w") as file:
        file.attrs["file_format"] = "HyperSpy"
    command = [sys.executable, "-c", PROGRAM, out]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == imported
