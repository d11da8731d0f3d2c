"""What depends on the operating system lies in one package, and behaves alike on each system."""

import ast
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

import streampca
from streampca import _system
from streampca._system.locks import try_lock
from tests.oracle import oracle, samples, variance_error
from tests.output.outputs import DATA, load, store, user_file
from tests.public import refused

PACKAGE = Path(streampca.__file__).parent


def test_no_other_module_asks_which_system_it_runs_on():
    asks = re.compile(r"sys\.platform|os\.name\b|import (platform|fcntl|resource|msvcrt)\b")
    modules = (path for path in PACKAGE.rglob("*.py") if path.parent.name != "_system")
    assert [path.name for path in modules if asks.search(path.read_text("utf-8"))] == []


def test_both_sides_have_the_same_functions():
    def signatures(side):
        tree = ast.parse((PACKAGE / "_system" / side).read_text("utf-8"))
        functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        return {it.name: ast.unparse(it.args) for it in functions if not it.name.startswith("_")}

    assert signatures("windows.py") == signatures("posix.py") != {}


def test_threads_read_and_write_one_file_and_leave_its_position(tmp_path):
    content = np.random.default_rng(0).integers(0, 256, (400, 1000), np.uint8)
    found = np.zeros_like(content)

    def write_and_read(row):
        _system.write_at(file.fileno(), content[row].data, 1000 * row)
        return _system.read_at(file.fileno(), found[row].data, 1000 * row)

    with (tmp_path / "shared").open("w+b", buffering=0) as file, ThreadPoolExecutor(4) as threads:
        file.seek(7)
        assert set(threads.map(write_and_read, range(400))) == {1000}
        assert file.tell() == 7
    np.testing.assert_array_equal(found, content)
    assert (tmp_path / "shared").read_bytes() == content.tobytes()


def test_allocated_space_reads_as_zeros_after_what_was_there(tmp_path):
    (path := tmp_path / "file").write_bytes(b"\r\n\x1a")  # text mode would change or end at these
    with path.open("r+b") as file:
        _system.allocate(file.fileno(), 3, 5000)
    descriptor = os.open(path, _system.PEEKING)
    assert os.read(descriptor, 10**4) == b"\r\n\x1a" + bytes(4997)
    os.close(descriptor)


def test_a_lock_is_held_until_its_file_is_closed(tmp_path):
    with (tmp_path / "lock").open("wb") as second:
        with (tmp_path / "lock").open("wb") as first:
            assert (try_lock(first.fileno()), try_lock(second.fileno())) == (True, False)
        assert try_lock(second.fileno())


@pytest.mark.parametrize("storage", [{}, {"chunks": (20, 5), "compression": "gzip"}])
def test_a_file_that_the_caller_is_writing_is_fitted_and_added_to(tmp_path, storage):
    x = samples(100, 5)
    with h5py.File(path := tmp_path / "données 温度.h5", "w") as file:
        model = streampca.fit(file.create_dataset("X", data=x, **storage))
        model.project(file["X"], out=path)
        file["later"] = x  # libhdf5 must still know where it is in the file
    assert variance_error(model, oracle(x)) < 1e-10
    for name, values in {"X": x, "later": x, "scores": model.project(x)}.items():
        np.testing.assert_allclose(load(path, name), values, atol=1e-10)


def test_the_input_is_not_replaced_under_a_name_in_another_case(tmp_path):
    path = user_file(tmp_path / "data.zarr")
    if not (path / "x").exists():
        pytest.skip("this disk tells X from x")
    with refused(match="is the input"):
        store(path, streampca.open(path, dataset="X"), "x", overwrite=True)
    np.testing.assert_array_equal(load(path, "X"), DATA + 1)
