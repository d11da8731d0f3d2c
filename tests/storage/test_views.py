"""Joining files, choosing columns, and what lies beside the data."""

import os
import tracemalloc

import h5py
import numpy as np
import pytest
from scipy import sparse

from streampca._errors import InputError
from streampca._storage.columns import resolve_columns
from streampca._storage.opening import open_beside, open_matrix, read_labels
from streampca._storage.reading import Reading
from streampca._storage.views import Selected
from streampca._workspace import Workspace
from tests.storage.contract import check_matrix, read_all
from tests.storage.test_formats import WRITERS
from tests.storage.test_sparse import write as write_sparse

CUBE = np.random.default_rng(0).integers(0, 100, (40, 3, 4))
ROWS = CUBE.reshape(40, -1)
NAMES = ["a", "b,c", "900", "d", "d", "e"]


def test_parts_join_in_order_with_their_types_promoted(tmp_path):
    np.save(tmp_path / "a.npy", CUBE[:3].astype("u1"))
    np.save(tmp_path / "empty.npy", CUBE[:0])
    WRITERS["hdf5"](tmp_path / "b.h5", CUBE[3:30].astype("f4"))
    parts = [tmp_path / "empty.npy", tmp_path / "a.npy", tmp_path / "empty.npy", tmp_path / "b.h5"]
    matrix = open_matrix([*parts, CUBE[30:].astype("i2"), CUBE[:0]], Reading())
    assert (matrix.dtype, matrix.axes.shape) == (np.float32, CUBE.shape)
    assert matrix.locate(3) == (f"{tmp_path}/b.h5:/X", 0)
    check_matrix(matrix, CUBE)


def test_parts_join_along_their_first_sample_axis():
    matrix = open_matrix([CUBE[:, :1], CUBE[:, 1:]], Reading(sample_axes=(1, 2)))
    assert matrix.axes.shape == CUBE.shape
    check_matrix(matrix, ROWS.T)


def test_a_glob_is_in_natural_order_without_unfinished_outputs(tmp_path):
    for name, rows in [("p10", CUBE[20:]), ("p9", CUBE[:20]), ("p3.streampca-partial", CUBE)]:
        WRITERS["npy"](tmp_path / name, rows)
    check_matrix(open_matrix(tmp_path / "p*", Reading()), CUBE)
    WRITERS["npy"](tmp_path / "p[9]", CUBE[:2])
    check_matrix(open_matrix(tmp_path / "p[9]", Reading()), CUBE[:2])


def test_a_file_of_another_shape_is_named(tmp_path):
    np.save(tmp_path / "a.npy", CUBE)
    np.save(tmp_path / "b.npy", CUBE[:, :2])
    with pytest.raises(
        InputError, match=r"b.npy has the shape \(40, 2, 4\).*a.npy has \(40, 3, 4\)"
    ):
        open_matrix(tmp_path / "*.npy", Reading())


def test_many_small_files_share_blocks_and_few_descriptors(tmp_path):
    for at in range(300):
        np.save(tmp_path / f"{at}.npy", np.full((2, 3), at))
    matrix = open_matrix(tmp_path / "*.npy", Reading())
    assert matrix.block_end(0, 0, 101) == 100
    before = os.dup(0)
    os.close(before)
    with Workspace() as workspace:
        block = matrix.read(slice(0, 600), slice(0, 3), workspace)
        descriptors = [os.dup(0) for _ in range(10)]
    for descriptor in descriptors:
        os.close(descriptor)
    assert max(descriptors) < before + 100
    np.testing.assert_array_equal(block[:, 0], np.arange(600) // 2)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([4, -1, 0], [4, 5, 0]),
        (np.array([3, 1]), [3, 1]),
        (range(1, 3), [1, 2]),
        (slice(None, None, 2), [0, 2, 4]),
        ([True, False, False, False, False, True], [0, 5]),
        (["e", range(2), 3], [5, 0, 1, 3]),
        ("b,c", [1]),
        ("900", [2]),
        ("3:5, 0,e", [3, 4, 0, 5]),
        (":-4", [0, 1]),
    ],
)
def test_columns_are_written_in_many_ways(columns, expected):
    assert resolve_columns(columns, 6, NAMES).tolist() == expected


@pytest.mark.parametrize(
    ("columns", "symptom"),
    [
        ([6], "index 6"),
        ("0:7", "outside 0:6"),
        ([], "none"),
        ([0, "a"], "more than once"),
        ([True], "mask of 1"),
        ("d", "Several"),
        ("9000x", "nearest names are '900'"),
        ([1.5], "not 1.5"),
    ],
)
def test_wrong_columns_are_refused(columns, symptom):
    with pytest.raises(InputError, match=symptom):
        resolve_columns(columns, 6, NAMES)


@pytest.mark.parametrize("indices", [[2, 3, 4], [11, 0, 5], [7]])
def test_a_selection_is_outermost_and_keeps_the_contract(tmp_path, indices):
    np.save(tmp_path / "a.npy", CUBE[:9])
    matrix = open_matrix([tmp_path / "a.npy", CUBE[9:]], Reading(columns=indices))
    assert isinstance(matrix, Selected)
    assert (matrix.matrix.shape, matrix.indices.tolist()) == (ROWS.shape, indices)
    check_matrix(matrix, ROWS[:, indices])
    check_matrix(open_matrix(matrix, Reading(columns="::-1")), ROWS[:, indices[::-1]])


@pytest.mark.parametrize("sample_axes", [3, (0, 0), (), "time", 1.5])
def test_wrong_sample_axes_are_refused(sample_axes):
    with pytest.raises(InputError, match="`sample_axes=`"):
        open_matrix(CUBE, Reading(sample_axes=sample_axes))


def test_masks_weights_and_labels_lie_beside_the_data(tmp_path):
    for at, rows in enumerate([slice(0, 15), slice(15, 40)]):
        with h5py.File(tmp_path / f"{at}.h5", "w") as file:
            file["train/X"], file["train/w"] = CUBE[rows], np.arange(40.0)[rows]
            file["name"] = [f"é{sample}" for sample in range(40)][rows]
            file["keep"] = CUBE[0] > 50
    matrix = open_matrix(tmp_path / "*.h5", Reading("/train/X", columns="keep"))
    check_matrix(matrix, ROWS[:, ROWS[0] > 50])
    for name in ("train/w", "w"):
        np.testing.assert_array_equal(read_all(open_beside(matrix, name))[:, 0], np.arange(40))
    assert read_labels(matrix, "name").tolist() == [f"é{sample}" for sample in range(40)]
    with pytest.raises(InputError, match="12 values, but .* 15 samples"):
        read_labels(matrix, "keep")
    with pytest.raises(InputError, match='no dataset "v"'):
        open_beside(matrix, "v")
    with pytest.raises(InputError, match="not in a file"):
        open_beside(open_matrix(CUBE, Reading()), "w")


@pytest.mark.parametrize(
    "writer",
    [
        "hdf5 gzip",
        "hdf5 lzf",
        "zarr 3 sharded",
        "zarr 2 fortran",
        "npy fortran big-endian",
        "sparse",
    ],
)
@pytest.mark.parametrize("columns", [None, "::3"])
def test_the_footprint_covers_what_reading_allocates(tmp_path, writer, columns):
    values = np.random.default_rng(0).random((600, 7, 40), "f4")
    if writer == "sparse":
        write_sparse(tmp_path / "a", sparse.csr_array(values.reshape(600, -1)))
    else:
        WRITERS[writer](tmp_path / "a", values)
    matrix = open_matrix([tmp_path / "a"] * 2, Reading(columns=columns))
    for axis in (0, 1):
        length = matrix.shape[axis] // 2
        box = [slice(0, side) for side in matrix.shape]
        box[axis] = slice(0, matrix.block_end(axis, 0, length))
        tracemalloc.start()
        with Workspace() as workspace:
            matrix.read(*box, workspace)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak <= matrix.footprint(axis, length)
