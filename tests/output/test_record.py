"""Files of models and moments, and files that only claim to be one."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca
from tests.output.outputs import DATA, load, other_things, snapshot, store, user_file
from tests.public import refused

MODEL = streampca.fit(pandas.DataFrame(DATA, columns=list("aébcde")), 2)


def assert_same(found, model):
    """Compares every stored field, as the bytes of the files that the two would make."""
    with TemporaryDirectory() as folder:
        first, second = Path(folder, "first.h5"), Path(folder, "second.h5")
        found.save(first)
        model.save(second)
        assert first.read_bytes() == second.read_bytes()


@pytest.fixture(params=["model.h5", "model.zarr"])
def path(request, tmp_path):
    MODEL.save(tmp_path / request.param)
    return tmp_path / request.param


def test_only_overwrite_replaces_a_model(path):
    other = streampca.fit(DATA, 3)
    with refused(match="`overwrite=True`"):
        other.save(path)
    other.save(path, overwrite=True)
    assert_same(streampca.load(path), other)
    np.testing.assert_array_equal(load(path, "components"), other.components)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["model.h5", "model.zarr"])
def test_a_record_goes_to_object_storage(s3, name):
    url = f"{s3}/records/{name}"
    streampca.accumulate(DATA).save(url)
    with refused(match="already exists"):
        MODEL.save(url)
    MODEL.save(url, overwrite=True)
    assert_same(streampca.load(url), MODEL)


def test_a_users_data_is_never_replaced_by_a_record(path):
    data = user_file(path.with_stem("data"))
    store(path)
    before = snapshot(path.parent)
    for target, cause in ((data, "not a model"), (path, "also holds scores")):
        with refused(match=cause):
            MODEL.save(target, overwrite=True)
    with refused(match="part of the model"):
        store(path, dataset="mean", overwrite=True)
    assert snapshot(path.parent) == before
    assert_same(streampca.load(path), MODEL)


def test_other_things_do_not_load(tmp_path):
    for path in other_things(tmp_path):
        with refused(match="not a model or moments|does not exist"):
            streampca.load(path)


def test_attributes_that_h5py_rewrote_still_read(tmp_path):
    MODEL.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs.update({"solver": "other", "mine": [1, 2]})
    assert streampca.load(tmp_path / "model.h5").info.solver == "other"


def virtual(file):
    layout = h5py.VirtualLayout((6,), "f8")
    layout[:] = h5py.VirtualSource("other.h5", "X", (6,))
    file.create_virtual_dataset("mean", layout)


HDF5_TRICKS = {
    "missing": (lambda file: None, "missing"),
    "unwritten": (lambda file: file.create_dataset("mean", (2**40,), "f8"), "declares"),
    "chunked": (lambda file: file.create_dataset("mean", (2**50,), "f8", chunks=(9,)), "declares"),
    "gzip": (lambda file: file.create_dataset("mean", data=DATA, compression=9), "compressed"),
    "link": (lambda file: file.update(mean=h5py.ExternalLink("other.h5", "X")), "link"),
    "virtual": (virtual, "another file"),
    "external": (
        lambda file: file.create_dataset("mean", (6,), "f8", external="x"),
        "another file",
    ),
    "opaque": (lambda file: file.update(mean=np.void(b"\x80\x04.")), "neither"),
    "group": (lambda file: file.create_group("mean"), "not an array"),
    "many": (lambda file: file.attrs.update(streampca_arrays=json.dumps(["a"] * 999)), "more than"),
    "outside": (lambda file: file.attrs.update(streampca_arrays='["../x"]'), "outside"),
}


@pytest.mark.parametrize(("trick", "cause"), HDF5_TRICKS.values(), ids=HDF5_TRICKS)
def test_hdf5_past_the_limits_is_refused(tmp_path, trick, cause):
    path = tmp_path / "model.h5"
    MODEL.save(path)
    with h5py.File(path, "r+") as file:
        del file["mean"]
        trick(file)
    with refused(match=cause):
        streampca.load(path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": (2**50,), "chunks": (1,)}, "declares"),
        ({"shape": (6,), "chunks": (2**40,)}, "declares"),
        ({"shape": (2**40,), "chunks": (2**40,), "dtype": str}, "declares"),
        ({"shape": (6,), "compressors": "auto"}, "compressed"),
        ({"shape": (6,), "dtype": "c8"}, "neither"),
    ],
)
def test_zarr_past_the_limits_is_refused(tmp_path, options, cause):
    path = tmp_path / "model.zarr"
    MODEL.save(path)
    zarr.create_array(
        path / "mean", overwrite=True, **{"dtype": "f8", "compressors": None} | options
    )
    with refused(match=cause):
        streampca.load(path)


@pytest.fixture(scope="module", params=["model.h5", "model.zarr"])
def victim(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / request.param
    MODEL.save(path)
    return path


@settings(max_examples=60)
@given(seed=st.integers(0, 2**32), kind=st.sampled_from(["bit", "zeros", "noise", "cut"]))
def test_damage_is_refused_or_changes_nothing(victim, seed, kind):
    random = np.random.default_rng(seed)
    file = random.choice([at for at in (victim, *sorted(victim.rglob("*"))) if at.is_file()])
    whole = file.read_bytes()
    content, at = bytearray(whole), random.choice(np.flatnonzero(np.frombuffer(whole, "u1")))
    if kind == "bit":
        content[at] ^= 1 << int(random.integers(8))
    elif kind == "cut":
        del content[at:]
    else:
        content[at : at + 16] = bytes(16) if kind == "zeros" else random.bytes(16)
    file.write_bytes(content)
    try:
        assert_same(streampca.load(victim), MODEL)
    except streampca.StreamPCAError as error:
        assert isinstance(error, ValueError)
        assert victim.name in str(error)
    finally:
        file.write_bytes(whole)


WITH_GARBAGE = """
import gc, sys, fsspec.spec, h5py, streampca

def readinto(self, buffer, read=fsspec.spec.AbstractBufferedFile.readinto):
    gc.collect(0)
    cycle = [h5py.h5s.create(h5py.h5s.SCALAR)]
    cycle.append(cycle)
    del cycle
    return read(self, buffer)

fsspec.spec.AbstractBufferedFile.readinto = readinto
gc.set_threshold(100)
print(streampca.load(sys.argv[1]).n_components)
print(streampca.open(sys.argv[1], dataset="components").shape)
print(gc.isenabled())
"""


def test_garbage_of_h5py_cannot_stall_a_read_from_object_storage(s3):
    """Freeing it takes h5py's lock, whose holder is waiting for the thread that would free it."""
    url = f"{s3}/among-garbage.h5"
    streampca.fit(np.random.default_rng(0).random((20, 5)), 2).save(url)
    command = [sys.executable, "-c", WITH_GARBAGE, url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert done.stdout == "2\n(2, 5)\nTrue\n", done.stderr
