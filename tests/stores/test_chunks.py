"""Moving chunks into a block, and the C code's handling of chunks that are damaged."""

import os
import pickle
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest

from streampca._stores.arrays import chunks
from tests.stores import exercise_chunks

FILTERS = {
    "lzf": {"compression": "lzf"},
    "shuffle": {"shuffle": True},
    "bitshuffle": hdf5plugin.Bitshuffle(72),
    "fletcher32": {"fletcher32": True},
}
needs_extension = pytest.mark.skipif(not chunks.COMPILED, reason="needs the C extension")


@pytest.mark.parametrize("compiled", [pytest.param(True, marks=needs_extension), False])
def test_chunks_are_moved_into_a_block_of_any_strides(monkeypatch, compiled):
    monkeypatch.setattr(chunks, "COMPILED", compiled)
    exercise_chunks.check_moves(chunks.move)


@needs_extension
@pytest.mark.parametrize(
    "wrong",
    [
        {"starts": np.array([1])},
        {"starts": np.array([-1])},
        {"starts": np.array([0, 0])},
        {"corners": np.zeros((1, 3), np.int64)},
        {"sides": np.array([0, 3])},
        {"sides": np.array([2**62, 4])},
        {"out": np.zeros((2, 3), "i2")},
        {"out": np.broadcast_to(np.uint8(0), (2, 3))},
    ],
)
def test_moving_refuses_arrays_that_do_not_fit(wrong):
    arguments = {
        "data": np.zeros(6, np.uint8),
        "starts": np.array([0]),
        "corners": np.zeros((1, 2), np.int64),
        "sides": np.array([2, 3]),
        "out": np.zeros((2, 3), np.uint8),
    }
    chunks.move(**arguments)
    with pytest.raises(ValueError):
        chunks.move(**arguments | wrong)


def encoded_chunks():
    """Yield the name of a filter, the size of an item, a chunk as HDF5 stores it, and its bytes."""
    rng = np.random.default_rng(0)
    pieces = [np.tile(rng.integers(0, 9, period), 300 // period) for period in (1, 2, 3, 7, 50)]
    values = np.concatenate([*pieces, rng.integers(0, 2**40, 43)])
    with h5py.File("chunks", "w", driver="core", backing_store=False) as file:
        for name, options in FILTERS.items():
            for dtype in map(np.dtype, ["u1", "u2", "u4", "u8", "S3"]):
                data = values.astype(dtype)
                dataset = file.create_dataset(None, data=data, chunks=data.shape, **options)
                skipped, raw = dataset.id.read_direct_chunk((0,))
                assert not skipped
                yield name, dtype.itemsize, raw, data.tobytes()


@needs_extension
def test_the_sanitizers_find_nothing(tmp_path):
    ask = ["gcc", "-print-file-name=libasan.so"]
    runtime = subprocess.check_output(ask, text=True).strip() if shutil.which("gcc") else ""
    source, headers = Path(chunks.__file__).with_name("_chunks.c"), sysconfig.get_path("include")
    if not (Path(runtime).is_absolute() and source.exists() and Path(headers, "Python.h").exists()):
        pytest.skip("needs gcc with libasan, the C source and Python's headers")
    if not subprocess.check_output(["gcc", "-dumpmachine"], text=True).startswith(
        platform.machine()
    ):
        pytest.skip("gcc compiles for another processor than this Python's")
    flags = ["-shared", "-fPIC", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", *flags, "-I", headers, source, "-o", tmp_path / "c.so"], check=True)
    (tmp_path / "cases").write_bytes(pickle.dumps(list(encoded_chunks())))
    command = [
        sys.executable,
        "-P",
        exercise_chunks.__file__,
        tmp_path / "c.so",
        tmp_path / "cases",
    ]
    environment = os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    assert subprocess.run(command, env=environment).returncode == 0
