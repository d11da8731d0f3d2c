import shlex
from types import SimpleNamespace

import h5py
import pytest

from tests.oracle import samples
from tests.public import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        capsys.readouterr()
        found = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture
def x(tmp_path):
    """The samples in data.h5:/X."""
    values = samples(120, 6, offset=3.0)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["X"] = values
    return values
