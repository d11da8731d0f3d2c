"""Checkpoints and shards belong to one input: its files, and what was chosen from them."""

import os

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose

import streampca
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

X = samples(6, 6) * [1, 1, 1, 10, 10, 10]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    """Finished passes stay in the checkpoints, as they do when a job stops at its very end."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("streampca._engine.checkpoint.clear", lambda *_: None)


def write(path, values):
    with h5py.File(path, "a") as file:
        file.require_dataset("X", values.shape, values.dtype)[...] = values
    os.utime(path, ns=(0, int(abs(values).sum() * 1e6)))  # a clock may not tick between two writes


def virtual(path, source):
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[:] = h5py.VirtualSource(source, "X", X.shape)
        file.create_virtual_dataset("X", layout)


# Each gives one input for 0 and another for 1, which have the same shape and the same first file.


def columns_of_the_second_file(which):
    if not which:
        np.save("a.npy", X)
        np.save("b.npy", X)
    return [streampca.open("a.npy", columns=":3"), streampca.open("b.npy", columns=HALVES[which])]


HALVES = ":3", "3:"


def entries_of_a_vector(which, save=pd.DataFrame.to_parquet):
    if not which:
        save(pd.DataFrame({"v": list(X)}), "a.table")
    return [X[:, :3], streampca.open("a.table", dataset="v", columns=HALVES[which])]


def entries_in_arrow(which):
    return entries_of_a_vector(which, pd.DataFrame.to_feather)


def vectors_in_arrow(which):
    if not which:
        pd.DataFrame({"u": list(X), "v": list(2 * X)}).to_feather("a.arrow")
    return streampca.open("a.arrow", dataset="uv"[which])


def datasets(which):
    if not which:
        np.savez("a.npz", u=X, v=2 * X)
    return streampca.open("a.npz", dataset="uv"[which])


def sample_axes(which):
    if not which:
        np.save("a.npy", X)
    return [X, streampca.open("a.npy", sample_axes=which)]


def source_of_a_source(which):
    write("raw.h5", (1 + which) * X)
    if not which:
        virtual("middle.h5", "raw.h5")
        virtual("a.h5", "middle.h5")
    return streampca.open("a.h5")


def numbered_sources(which):
    write("raw1.h5", (1 + which) * X)
    if not which:
        write("raw0.h5", X)
        space = h5py.h5s.create_simple((0, 6), (h5py.h5s.UNLIMITED, 6))
        space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (6, 1), (6, 6))
        plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plist.set_virtual(space, b"raw%b.h5", b"X", h5py.h5s.create_simple(X.shape))
        with h5py.File("a.h5", "w") as file:
            h5py.h5d.create(file.id, b"X", h5py.h5t.NATIVE_DOUBLE, space, plist)
    return streampca.open("a.h5")


def raw_file_of_a_source(which):
    ((1 + which) * X).tofile("values.raw")
    os.utime("values.raw", (0, which))
    if not which:
        with h5py.File("middle.h5", "w") as file:
            file.create_dataset("X", X.shape, X.dtype, external="values.raw")
        virtual("a.h5", "middle.h5")
    return streampca.open("a.h5")


every_difference = pytest.mark.parametrize(
    "opened",
    [
        columns_of_the_second_file,
        entries_of_a_vector,
        entries_in_arrow,
        vectors_in_arrow,
        datasets,
        sample_axes,
        source_of_a_source,
        numbered_sources,
        raw_file_of_a_source,
    ],
)


@every_difference
def test_a_checkpoint_is_used_only_for_its_own_input(opened, capsys):
    for data in [opened(0)] * 2:
        streampca.fit(data, 2, checkpoint="kept")
    assert "Resuming" in capsys.readouterr().err
    model = streampca.fit(data := opened(1), 2, checkpoint="kept")
    assert variance_error(model, oracle(streampca.open(data)[:], 2)) < 1e-10


@every_difference
def test_shards_of_two_inputs_are_not_joined(opened):
    parts, model = [], None
    for which in range(2):
        data = opened(which)
        model = model or streampca.fit(data, 2)
        parts.append(streampca.accumulate(data, shard=(which, 2)))
        model.project(data, shard=(which, 2), out=f"scores{which}.h5")
    with refused(match="Missing shard|do not match"):
        streampca.fit(parts, 2)
    with refused(match="Missing shard"):
        streampca.open("scores?.h5")


def test_a_checkpoint_does_not_outlive_the_labels_that_a_step_reads():
    root, x = zarr.open_group("a.zarr", mode="w"), samples(40, 4)
    root["X"] = x
    for groups in (np.arange(40) % 2, np.arange(40) // 20):
        root["group"] = groups
        model = streampca.fit("a.zarr", 2, dataset="X", steps="anomaly=group", checkpoint="kept")
        means = np.stack([x[groups == group].mean(0) for group in range(2)])
        assert_allclose(model.explained_variance, oracle(x - means[groups], 2).variance, 1e-6)


def test_a_file_that_holds_an_inputs_values_is_never_replaced():
    np.save("values.npy", X)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("X", X.shape, X.dtype, external=[("values.npy", 128, X.nbytes)])
    with refused(match="is the input"):
        streampca.fit("a.h5", 2).project("a.h5", out="values.npy", overwrite=True)


def test_a_virtual_dataset_that_is_its_own_source_is_refused():
    virtual("a.h5", "b.h5")
    virtual("b.h5", "a.h5")
    with refused(match="among its own sources"):
        streampca.open("a.h5")
