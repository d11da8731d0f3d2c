"""Zarr outputs, on a disk and in object storage."""

import json
from unittest import mock

import fsspec
import numpy as np
import pytest
import xarray
import zarr

import streampca
from streampca import StreamPCAError
from tests.output.outputs import DATA, Watched, everywhere, files_near, load, store, user_file
from tests.public import refused


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_chunk_is_stored_and_a_flipped_bit_is_caught(tmp_path, zarr_format):
    path = user_file(tmp_path / "data.zarr", zarr_format=zarr_format)
    store(path, np.zeros((400_000, 6), "u1"), dataset="zeros")
    store(path)
    array = zarr.open_array(path / "zeros", mode="r")
    assert array.metadata.zarr_format == zarr_format
    assert array.nchunks_initialized == array.nchunks > 1
    chunk = path / "scores" / array.metadata.encode_chunk_key((0, 0))
    content = bytearray(chunk.read_bytes())
    content[100] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(RuntimeError, match="checksum"):
        load(path)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("store_path", "zarr_format"), [("disk", 2), ("disk", 3), ("s3", 3)], indirect=["store_path"]
)
def test_consolidated_metadata_shows_the_new_array(store_path, zarr_format):
    user_file(store_path, zarr_format=zarr_format)
    zarr.consolidate_metadata(store_path)
    store(store_path, DATA[:9, :2], dataset="a/scores")
    store(store_path, dataset="a/scores", overwrite=True)
    root = zarr.open_consolidated(store_path, mode="r")
    assert sorted(name for name, _ in root.members(None)) == ["X", "a", "a/scores"]
    assert root["a/scores"].attrs["streampca_components"] == 6
    np.testing.assert_array_equal(root["a/scores"][...], DATA)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_keeps_the_other_members_of_a_group(store_path, zarr_format):
    root = zarr.open_group(store_path, mode="w", zarr_format=zarr_format)
    for name in ("a/old", "b/old"):
        root.create_array(name, data=DATA)
    zarr.consolidate_metadata(store_path)
    store(store_path, dataset="a/new")
    names = [name for name, _ in zarr.open_consolidated(store_path, mode="r").members(None)]
    assert sorted(names) == ["a", "a/new", "a/old", "b", "b/old"]


def test_a_store_is_known_without_its_suffix_and_from_inside(tmp_path):
    root = zarr.open_group(tmp_path / "store", mode="w", zarr_format=2)
    root.create_group("pca")
    zarr.consolidate_metadata(tmp_path / "store")
    store(tmp_path / "store" / "pca")
    np.testing.assert_array_equal(zarr.open_consolidated(tmp_path / "store")["pca/scores"], DATA)


def test_a_bare_array_a_group_and_the_input_are_not_replaced(store_path):
    root = zarr.open_group(user_file(store_path), mode="a")
    root.create_group("group")
    zarr.create_array(store_path + "2.zarr", data=DATA)
    for out, dataset, cause in (
        (store_path + "2.zarr", "scores", "one array"),
        (store_path, "group", "a group"),
        (store_path + "/", "X", "is the input"),
    ):
        with refused(match=cause):
            store(out, streampca.open(store_path, dataset="X"), dataset, overwrite=True)


@everywhere
def test_an_interrupted_overwrite_keeps_the_old_array(store_path):
    store(store_path, -DATA)
    before = files_near(store_path)
    data = Watched(mock.Mock(side_effect=KeyboardInterrupt), np.ones((200_000, 6), "u1"))
    with pytest.raises(KeyboardInterrupt):
        store(store_path, data, overwrite=True, workers=1)
    assert data.unread < len(data.values)  # so some samples had been written
    assert files_near(store_path) == before


def test_in_object_storage_the_later_job_wins_and_the_earlier_says_so(s3):
    path = f"{s3}/two-jobs/out.zarr"
    with refused(match="Another job"):
        store(path, Watched(lambda: store(path), -DATA), "a")
    np.testing.assert_array_equal(load(path), DATA)
    assert not any("partial" in name or "/a/" in name for name in files_near(path))


def test_in_object_storage_stray_chunks_are_cleared_and_other_things_kept(s3):
    path, fs = f"{s3}/strays/out.zarr", fsspec.filesystem("s3", use_listings_cache=False)
    group = json.dumps({"zarr_format": 3, "node_type": "group"}).encode()
    fs.pipe({f"{path}/zarr.json": group, f"{path}/scores/c/9/0": b"?", f"{path}/notes/a.txt": b"!"})
    store(path)
    assert "out.zarr/scores/c/9/0" not in files_near(path)
    with refused(match="other things"):
        store(path, dataset="notes", overwrite=True)


def test_credentials_are_not_shown(s3):
    with refused(match="s3://bucket/out.h5") as caught:
        store("s3://me:hunter2@bucket/out.h5?signature=hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_missing_bucket_is_a_clear_error(s3):
    with pytest.raises(StreamPCAError, match="Cannot write s3://absent/out.zarr: .*bucket"):
        store("s3://absent/out.zarr")


def test_zarr_2_metadata_has_only_the_keys_that_numcodecs_0_12_knows(tmp_path):
    path = user_file(tmp_path / "data.zarr", zarr_format=2)
    store(path, xarray.DataArray(DATA, {"time": range(50)}, ("time", "component")))
    for name in ("scores", "time"):
        metadata = json.loads((path / name / ".zarray").read_text())
        assert metadata["compressor"].keys() == {"id", "level"}
