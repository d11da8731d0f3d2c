"""Zarr outputs: chunks, resuming and object storage."""

import json
import pickle
from math import prod

import fsspec
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca._axes import Axes
from streampca._errors import InputError, StreamPCAError
from streampca._storage.output import Layout, Target, check_target, staged, zarr_array
from streampca._storage.output.zarr_array import CHUNK_BYTES, chunking
from streampca._workspace import Workspace
from tests.storage.output.outputs import DATA, fill, layout_of, load, reading, store, user_file

LAYOUT = layout_of(DATA, rows=25)


everywhere = pytest.mark.parametrize("path", ["disk", "s3"], indirect=True)


@pytest.fixture
def path(request, tmp_path):
    remote = getattr(request, "param", None) == "s3"
    folder = f"{request.getfixturevalue('s3')}/{tmp_path.name}" if remote else tmp_path
    return f"{folder}/out.zarr"


def files_near(path):
    fs, folder = fsspec.url_to_fs(path.rpartition("/")[0], use_listings_cache=False)
    return {at.removeprefix(folder + "/"): fs.cat_file(at) for at in fs.find(folder)}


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
    with staged(Target(path, "scores"), layout_of(cube, sample_axes=(0, 2)), []) as sink:
        for start in range(0, 75, 11):
            sink.write(start, cube.swapaxes(1, 2).reshape(75, 4)[start : start + 11], Workspace())
    np.testing.assert_array_equal(load(path), cube)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_chunk_is_stored_and_a_flipped_bit_is_caught(tmp_path, zarr_format):
    path = user_file(tmp_path / "data.zarr", zarr_format=zarr_format)
    store(path, np.zeros((50, 6), "u1"), dataset="zeros")
    store(path)
    array = zarr.open_array(path / "zeros", mode="r")
    assert (array.metadata.zarr_format, array.nchunks_initialized) == (zarr_format, 7)
    chunk = path / "scores" / array.metadata.encode_chunk_key((0, 0))
    content = bytearray(chunk.read_bytes())
    content[100] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(RuntimeError, match="checksum"):
        load(path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("path", "zarr_format"), [("disk", 2), ("disk", 3), ("s3", 3)], indirect=["path"]
)
def test_consolidated_metadata_shows_the_new_array(path, zarr_format):
    user_file(path, zarr_format=zarr_format)
    zarr.consolidate_metadata(path)
    store(path, DATA[:9], dataset="a/scores", rows=25)
    store(path, dataset="a/scores", overwrite=True, attrs={"k": 6}, rows=25)
    root = zarr.open_consolidated(path, mode="r")
    assert sorted(name for name, _ in root.members(None)) == ["X", "a", "a/scores"]
    assert root["a/scores"].attrs["k"] == 6
    np.testing.assert_array_equal(root["a/scores"][...], DATA)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_keeps_the_other_members_of_a_group(path, zarr_format):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for name in ("a/old", "b/old"):
        root.create_array(name, data=DATA)
    zarr.consolidate_metadata(path)
    store(path, dataset="a/new")
    names = [name for name, _ in zarr.open_consolidated(path, mode="r").members(None)]
    assert sorted(names) == ["a", "a/new", "a/old", "b", "b/old"]


def test_a_store_is_known_without_its_suffix_and_from_inside(tmp_path):
    root = zarr.open_group(tmp_path / "store", mode="w", zarr_format=2)
    root.create_group("pca")
    zarr.consolidate_metadata(tmp_path / "store")
    store(tmp_path / "store" / "pca")
    np.testing.assert_array_equal(zarr.open_consolidated(tmp_path / "store")["pca/scores"], DATA)


def test_a_bare_array_a_group_and_the_input_are_not_replaced(path):
    root = zarr.open_group(user_file(path), mode="a")
    root.create_group("group")
    zarr.create_array(path + "2.zarr", data=DATA)
    for target, cause in (
        (Target(path + "2.zarr", "scores", True), "one array"),
        (Target(path, "group", True), "a group"),
        (Target(path + "/", "X", True), "is the input"),
    ):
        with pytest.raises(InputError, match=cause):
            check_target(target, reading(path))


@everywhere
def test_the_same_job_goes_on_where_it_stopped(path):
    token = interrupted(path, "job")
    assert not any(name.endswith("zarr.json") for name in files_near(path))
    with staged(Target(path, "scores"), LAYOUT, [], "job") as sink:
        assert sink.token == token
        sink.write(25, DATA[25:], Workspace())
    np.testing.assert_array_equal(load(path), DATA)
    assert all(name.startswith("out.zarr/") for name in files_near(path))


def test_another_job_or_other_chunks_start_afresh(path):
    tokens = [
        interrupted(path, "job"),
        interrupted(path, "other"),
        interrupted(path, "other", layout_of(DATA, rows=30)),
        interrupted(path, None),
        interrupted(path, "job", error=InputError),
    ]
    assert len(set(tokens)) == 5
    assert not files_near(path)


def test_chunks_that_never_came_are_an_error_and_are_not_resumed(path):
    together = staged(Target(path, "scores"), LAYOUT, [], "job")
    with pytest.raises(StreamPCAError, match="Only 1 of the 2 chunks"), together as sink:
        sink.write(0, DATA[:25], Workspace())
    assert not any(name.startswith("out.zarr/") for name in files_near(path))
    assert interrupted(path, "job") != sink.token


@everywhere
def test_an_interrupted_overwrite_keeps_the_old_array(path):
    store(path, -DATA, rows=25)
    before = files_near(path)
    interrupted(path, None)
    assert files_near(path) == before


def test_in_object_storage_the_later_job_wins_and_the_earlier_says_so(s3):
    path = f"{s3}/two-jobs/out.zarr"
    with (
        pytest.raises(InputError, match="Another job"),
        staged(Target(path, "a"), LAYOUT, []) as sink,
    ):
        store(path, rows=25)
        fill(sink, -DATA, LAYOUT)
    np.testing.assert_array_equal(load(path), DATA)
    assert not any("partial" in name or "/a/" in name for name in files_near(path))


def test_in_object_storage_stray_chunks_are_cleared_and_other_things_kept(s3):
    path, fs = f"{s3}/strays/out.zarr", fsspec.filesystem("s3", use_listings_cache=False)
    group = json.dumps({"zarr_format": 3, "node_type": "group"}).encode()
    fs.pipe({f"{path}/zarr.json": group, f"{path}/scores/c/9/0": b"?", f"{path}/notes/a.txt": b"!"})
    store(path, rows=25)
    assert "out.zarr/scores/c/9/0" not in files_near(path)
    with pytest.raises(InputError, match="other things"):
        store(path, dataset="notes", overwrite=True)


def test_credentials_are_neither_shown_nor_stored(s3):
    path = f"{s3}/secrets/out.zarr"
    sink = store(path, rows=25)
    assert b"dummy-secret" not in b"".join([pickle.dumps(sink), *files_near(path).values()])
    with pytest.raises(InputError, match="s3://bucket/out.h5") as caught:
        check_target(Target("s3://me:hunter2@bucket/out.h5?signature=hunter2", "scores"), [])
    assert "hunter2" not in str(caught.value)


def test_a_missing_bucket_is_a_clear_error(s3):
    with pytest.raises(StreamPCAError, match="Cannot write s3://absent/out.zarr: .*bucket"):
        store("s3://absent/out.zarr")
