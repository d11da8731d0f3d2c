"""The container of models and moments, and files that only claim to be one."""

import json
import os
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca._errors import InputError
from streampca._storage.output import Record, read_record, record_kind, write_record
from tests.storage.output.outputs import DATA, load, snapshot, store, user_file

RECORD = Record(
    {"streampca_kind": "model", "n": 2**40, "tol": 0.1, "on": True, "no": None, "empty": ""}
    | {"long": "é" * 70_000},
    {
        "components": DATA.T,
        "weights": np.arange(3, dtype="u1"),
        "kept": np.array([True, False]),
        "total": np.array(2.5),
        "none": np.zeros((0, 3)),
        "axes/names": np.array(["é", "", "=1"]),
        "axes/none": np.array([], str),
    },
)
SMALL = Record(
    {"streampca_kind": "model", "n": 1234, "solver": "gram"},
    {"mean": DATA[0], "axes/names": np.array(["a", "é"])},
)


def assert_same(found, record):
    assert {key: (it, type(it)) for key, it in found.attrs.items()} == {
        key: (it, type(it)) for key, it in record.attrs.items()
    }
    assert list(found.arrays) == list(record.arrays)
    for name, array in record.arrays.items():
        np.testing.assert_array_equal(found.arrays[name], array, strict=True)


@pytest.fixture(params=["model.h5", "model.zarr"])
def path(request, tmp_path):
    write_record(tmp_path / request.param, SMALL, False)
    return tmp_path / request.param


def test_a_record_reads_back_with_or_without_streampca(path):
    with pytest.raises(InputError, match="`overwrite=True`"):
        write_record(path, RECORD, False)
    write_record(path, RECORD, True)
    assert record_kind(path) == "model"
    assert_same(read_record(path), RECORD)
    np.testing.assert_array_equal(load(path, "components"), DATA.T)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["model.h5", "model.zarr"])
def test_a_record_goes_to_object_storage(s3, name):
    url = f"{s3}/records/{name}"
    assert record_kind(url) is None
    write_record(url, Record(SMALL.attrs, {"old": DATA}), False)
    with pytest.raises(InputError, match="already exists"):
        write_record(url, SMALL, False)
    write_record(url, SMALL, True)
    assert_same(read_record(url), SMALL)


def test_a_large_array_is_not_copied(path):
    array = np.ones((3000, 4000)).T
    tracemalloc.start()
    write_record(path, Record(SMALL.attrs, {"scatter": array}), True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 4


def test_a_users_data_is_never_replaced_by_a_record(path):
    data = user_file(path.with_stem("data"))
    store(path)
    before = snapshot(path.parent)
    for target, cause in ((data, "not a model"), (path, "also holds scores")):
        with pytest.raises(InputError, match=cause):
            write_record(target, SMALL, True)
    with pytest.raises(InputError, match="part of the model"):
        store(path, dataset="mean", overwrite=True)
    assert snapshot(path.parent) == before
    assert_same(read_record(path), SMALL)


def test_other_things_have_no_kind(tmp_path):
    (tmp_path / "text").write_text("a,b")
    os.mkfifo(tmp_path / "pipe")
    data = [user_file(tmp_path / "data.h5"), user_file(tmp_path / "data.zarr")]
    for path in (*data, tmp_path, tmp_path / "text", tmp_path / "absent", tmp_path / "pipe"):
        assert record_kind(path) is None
        with pytest.raises(InputError, match="not a model or moments|does not exist"):
            read_record(path)


def test_attributes_that_h5py_rewrote_still_read(tmp_path):
    write_record(tmp_path / "model.h5", SMALL, False)
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs.update({"solver": "other", "mine": [1, 2]})
    assert read_record(tmp_path / "model.h5").attrs["solver"] == "other"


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
    write_record(path, SMALL, False)
    with h5py.File(path, "r+") as file:
        del file["mean"]
        trick(file)
    with pytest.raises(InputError, match=cause):
        read_record(path)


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
    write_record(path, SMALL, False)
    zarr.create_array(
        path / "mean", overwrite=True, **{"dtype": "f8", "compressors": None} | options
    )
    with pytest.raises(InputError, match=cause):
        read_record(path)


@pytest.fixture(scope="module", params=["model.h5", "model.zarr"])
def victim(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / request.param
    write_record(path, SMALL, False)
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
        assert_same(read_record(victim), SMALL)
    except InputError as error:
        assert victim.name in str(error)
    finally:
        file.write_bytes(whole)
