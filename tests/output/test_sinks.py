"""What the engine relies on in a sink: any order of writes, pickles, memory, and resuming."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from math import prod

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca import StreamPCAError
from streampca._axes import Axes
from streampca._errors import InputError
from streampca._format_table import OUTPUTS
from streampca._output import Layout, Target, zarr_array
from streampca._output.zarr_array import CHUNK_BYTES, chunking
from streampca._workspace import Workspace
from tests.output.outputs import (
    DATA,
    KINDS,
    assert_holds,
    everywhere,
    files_near,
    foldings,
    load,
    staged,
    traced,
    user_file,
)


def layout_of(array, rows=8, attrs=None, **axes):
    return Layout(Axes(array.shape, **axes), array.dtype, attrs or {}, rows)


LAYOUT = layout_of(DATA, rows=25)


def flattened(array, axes):
    return array.transpose(axes.sample_axes + axes.feature_axes).reshape(axes.flat_shape)


def fill(sink, array, layout):
    """Write spans that respect the sink's alignment, from several threads, last first."""
    flat = flattened(array, layout.axes)
    span = -(-layout.rows // sink.alignment) * sink.alignment

    def write_span(first):
        with Workspace() as workspace:
            stop = min(first + span, len(flat))
            for start in range(first, stop, layout.rows):
                sink.write(start, flat[start : min(start + layout.rows, stop)], workspace)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write_span, reversed(range(0, len(flat), span))))


def write(path, array=DATA, overwrite=False, **options):
    target = Target(path, "scores", overwrite)
    array = array.astype(target.dtype(array.dtype, asked=False))
    layout = layout_of(array, **options)
    with staged(target, layout, []) as sink:
        fill(sink, array, layout)
    return sink


@pytest.mark.parametrize("name", [None, "out.h5", "out.zarr"])
@pytest.mark.parametrize(("start", "block"), [(1, DATA), (-1, DATA[:1]), (0, np.tile(DATA, 2))])
def test_a_block_that_lies_outside_the_array_is_refused(name, start, block, tmp_path):
    with (
        pytest.raises(StreamPCAError, match="does not fit an output"),
        staged(Target(name and tmp_path / name, "scores"), LAYOUT, []) as sink,
        Workspace() as workspace,
    ):
        sink.write(start, block, workspace)
    assert not any(tmp_path.iterdir())


def test_the_contract_is_tested_on_every_format():
    tested = {"." + kind.name.partition(".")[2] for kind in KINDS.values()}
    assert tested >= {row.suffixes[0] for row in OUTPUTS if not row.container}


@pytest.mark.parametrize(
    ("path", "label", "names_arrays", "is_table"),
    [
        ("out.nc", "out.nc:/pca/scores", True, False),
        ("memory://me:secret@bucket/out.zarr", "memory://bucket/out.zarr:/pca/scores", True, False),
        ("out.NPY", "out.NPY", False, False),
        ("out.tsv", "out.tsv", False, True),
    ],
)
def test_a_target_knows_what_its_format_holds(path, label, names_arrays, is_table):
    target = Target(path, "/pca/scores")
    assert (target.label, target.names_arrays, target.is_table) == (label, names_arrays, is_table)


@settings(max_examples=6)
@given(folding=foldings(), rows=st.integers(2, 30))
def test_what_is_written_in_any_order_reads_back(kind, tmp_path_factory, folding, rows):
    array, sample_axes = folding
    path = kind.path(tmp_path_factory.mktemp("out"))
    write(path, array, rows=rows, sample_axes=sample_axes)
    assert_holds(path, array, sample_axes)


@given(folding=foldings(), rows=st.integers(2, 30))
def test_memory_gets_the_same(folding, rows):
    array, sample_axes = folding
    sink = write(None, array, rows=rows, sample_axes=sample_axes)
    np.testing.assert_array_equal(sink.array, array, strict=True)


def test_no_samples_make_an_empty_array(kind, tmp_path):
    path = kind.path(tmp_path)
    if path.suffix == ".tif":
        with pytest.raises(InputError, match="cannot be empty"):
            write(path, DATA[:0])
        return
    write(path, DATA[:0])
    if path.suffix in (".csv", ".tsv"):
        assert len(path.read_text().splitlines()) == 1
    else:
        assert load(path).shape == (0, 6)


def test_sinks_pickle_and_only_zarr_is_for_other_processes(kind, tmp_path):
    path, layout = kind.path(tmp_path), layout_of(values := DATA.astype("f4"))
    with staged(Target(path, "scores", False), layout, []) as sink:
        assert sink.portable == (path.suffix == ".zarr")
        fill(pickle.loads(pickle.dumps(sink)), values, layout)
    np.testing.assert_array_equal(load(path).astype("f4"), values)
    assert write(path, overwrite=True).token != sink.token


def test_credentials_are_neither_pickled_nor_stored(s3):
    path = f"{s3}/secrets/out.zarr"
    sink = write(path, rows=25)
    assert b"dummy-secret" not in b"".join([pickle.dumps(sink), *files_near(path).values()])


@pytest.mark.parametrize("name", ["hdf5", "into hdf5", "npy", "csv", "parquet", "tiff", "zarr"])
@pytest.mark.parametrize(
    ("shape", "sample_axes", "rows"),
    [((3000, 100), (0,), 1000), ((100, 3000), (1,), 1000), ((6, 500, 100), (0, 1), 1200)],
    ids=["rows", "columns", "two sample axes"],
)
def test_a_write_takes_no_more_than_the_planner_allows(tmp_path, name, shape, sample_axes, rows):
    """That is three times the slice. Zarr holds unfinished chunks, and one as it is encoded."""
    # Random bits, which do not compress.
    array = np.random.default_rng(0).integers(0, 2**32, shape, "u4").view("f4")
    layout = layout_of(array, rows, sample_axes=sample_axes)
    flat = np.ascontiguousarray(flattened(array, layout.axes))
    target = Target(KINDS[name].path(tmp_path), "scores")
    with pytest.raises(KeyboardInterrupt), staged(target, layout, []) as sink:
        sink.write(0, flat[:rows], Workspace())  # imports the codec
        with traced() as peak, Workspace() as workspace:
            sink.write(0, flat[: rows // 2], workspace)  # half fills a chunk
            for start in range(rows // 2, len(flat), rows):
                sink.write(start, flat[start : start + rows], workspace)
        raise KeyboardInterrupt  # the commit is not measured here
    assert peak() <= 3 * flat[:rows].nbytes


@pytest.mark.parametrize("name", ["hdf5", "into hdf5", "npy", "csv", "parquet", "zarr"])
def test_a_commit_holds_only_a_piece_of_the_array(tmp_path, name):
    # Text is slow to make, and takes many times the memory of its numbers.
    array = np.random.default_rng(0).normal(size=(600 if name == "csv" else 20_000, 100))
    path, layout = KINDS[name].path(tmp_path), replace(layout_of(array, rows=5000), memory=2**24)
    write(tmp_path / f"first{path.suffix}")  # imports the libraries
    with ExitStack() as job:
        fill(job.enter_context(staged(Target(path, "scores"), layout, [])), array, layout)
        with traced() as peak:
            job.close()
    assert peak() < 5 * 2**20


def test_attributes_take_the_types_that_netcdf_has(tmp_path):
    attrs = {"made_by": "é", "k": 3, "whiten": True, "tol": 0.5, "seed": None, "input": "\udcff"}
    write(user_file(tmp_path / "data.h5"), attrs=attrs)
    with h5py.File(tmp_path / "data.h5") as file:
        found = dict(file["scores"].attrs)
    assert found == {"made_by": "é", "k": 3, "whiten": 1, "tol": 0.5, "input": r"\udcff"}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_round_trip_through_text(tmp_path, dtype):
    bits = np.random.default_rng(0).integers(0, 256, 8 * 30_000, "u1").view(dtype)
    values = np.r_[bits[np.isfinite(bits)], np.nan, np.inf].astype(dtype)[:, None]
    write(tmp_path / "out.csv", values, rows=10_000)
    np.testing.assert_array_equal(load(tmp_path / "out.csv").astype(dtype), values)


def interrupted(path, key, layout=LAYOUT, error=KeyboardInterrupt):
    with pytest.raises(error), staged(Target(path, "scores", True), layout, [], key) as sink:
        sink.write(0, DATA[:25], Workspace())
        raise error
    return sink.token


@settings(max_examples=100)
@given(
    samples=st.lists(st.integers(1, 15), min_size=1, max_size=3),
    features=st.lists(st.sampled_from([1, 7, 1024, 100_003]), max_size=2),
    rows=st.integers(1, 500),
)
def test_chunks_are_bounded_and_none_straddles_the_alignment(samples, features, rows):
    axes = Axes((*samples, *features), tuple(range(len(samples))))
    chunks, alignment = chunking(Layout(axes, np.dtype("f4"), {}, rows))
    assert 4 * prod(chunks) <= CHUNK_BYTES
    grid = np.indices(samples).reshape(len(samples), -1).T // chunks[: len(samples)]
    owners = np.column_stack([grid, np.arange(len(grid)) // alignment])
    assert len(np.unique(owners, axis=0)) == len(np.unique(grid, axis=0))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("most", [16, 100, 1000])
def test_writes_need_not_follow_the_chunks(tmp_path, monkeypatch, zarr_format, most):
    monkeypatch.setattr(zarr_array, "CHUNK_BYTES", most)
    path, cube = user_file(tmp_path / "data.zarr", zarr_format=zarr_format), DATA.reshape(5, 4, 15)
    flat, workspace = cube.swapaxes(1, 2).reshape(75, 4), Workspace()
    with staged(Target(path, "scores"), layout_of(cube, sample_axes=(0, 2)), []) as sink:
        for start in range(0, 75, 11):
            sink.write(start, flat[start : start + 11], workspace)
        sink.write(0, flat[:11], Workspace())  # by a worker that comes back, and then stops
    np.testing.assert_array_equal(load(path), cube)


@everywhere
def test_the_same_job_goes_on_where_it_stopped(store_path):
    token = interrupted(store_path, "job")
    assert not any(name.endswith("zarr.json") for name in files_near(store_path))
    with staged(Target(store_path, "scores"), LAYOUT, [], "job") as sink:
        assert sink.token == token
        sink.write(25, DATA[25:], Workspace())
    np.testing.assert_array_equal(load(store_path), DATA)
    assert all(name.startswith("out.zarr/") for name in files_near(store_path))


def test_another_job_or_other_chunks_start_afresh(store_path):
    tokens = [
        interrupted(store_path, "job"),
        interrupted(store_path, "other"),
        interrupted(store_path, "other", layout_of(DATA, rows=30)),
        interrupted(store_path, None),
        interrupted(store_path, "job", error=InputError),
    ]
    assert len(set(tokens)) == 5
    assert not files_near(store_path)


def test_chunks_that_never_came_are_an_error_and_are_not_resumed(store_path):
    together = staged(Target(store_path, "scores"), LAYOUT, [], "job")
    with pytest.raises(StreamPCAError, match="Only 1 of the 2 chunks"), together as sink:
        sink.write(0, DATA[:25], Workspace())
    assert not any(name.startswith("out.zarr/") for name in files_near(store_path))
    assert interrupted(store_path, "job") != sink.token
