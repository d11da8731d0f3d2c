"""Sparse matrices, in memory and on disk."""

import pickle

import h5py
import numpy as np
import pytest
from scipy import sparse

import streampca
from tests.public import refused
from tests.stores.contract import Workspace, check_source, read_all

_rng = np.random.default_rng(0)
COUNTS = _rng.poisson(_rng.exponential(0.3, (120, 1)), (120, 35)).astype("f4")
COUNTS[:7] = COUNTS[50:60] = COUNTS[-3:] = COUNTS[:, :2] = 0


def write(path, matrix, index="i8", **changes):
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        parts = {name: getattr(matrix, name).astype(index) for name in ("indices", "indptr")}
        for name, values in (parts | {"data": matrix.data} | changes).items():
            group.create_dataset(name, data=values, compression="gzip")
    return path


def untidy():
    """Every value in two halves, in falling order of column."""
    tidy = sparse.csr_array(COUNTS[:, ::-1])
    parts = np.repeat(tidy.data / 2, 2), np.repeat(34 - tidy.indices, 2), 2 * tidy.indptr
    return sparse.csr_array(parts, COUNTS.shape)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("streampca._stores.arrays.sparse.PIECE", 256)


@pytest.mark.parametrize(
    "kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix]
)
def test_scipy_matrices_keep_the_contract(kind):
    source = streampca.open(kind(COUNTS))
    assert source.matrix.nonzeros == np.count_nonzero(COUNTS)
    check_source(source, COUNTS)
    check_source(streampca.open(kind(COUNTS), sample_axes=1), COUNTS.T)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("index", ["i4", ">i8", "u2"])
def test_stored_matrices_keep_the_contract_in_both_directions(tmp_path, kind, index):
    path = write(tmp_path / "a.h5", kind(COUNTS), index)
    source = streampca.open(path)
    assert source.matrix.places == ((path.as_posix(), "X"),)
    check_source(source, COUNTS)
    check_source(streampca.open(path, sample_axes=1), COUNTS.T)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_a_matrix_of_zeros_and_scipys_own_files_are_read(tmp_path, kind):
    for values in (COUNTS, 0 * COUNTS):
        sparse.save_npz(tmp_path / "a.npz", kind(values))
        check_source(streampca.open(tmp_path / "a.npz"), values)


def test_unsorted_and_repeated_indices_are_tidied_without_touching_the_input(tmp_path):
    original = untidy()
    check_source(streampca.open(original), COUNTS)
    np.testing.assert_array_equal(original.indices, untidy().indices)
    check_source(streampca.open(write(tmp_path / "a.h5", original)), COUNTS)
    check_source(streampca.open(tmp_path / "a.h5", sample_axes=1), COUNTS.T)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_blocks_are_shorter_where_the_rows_are_fuller(tmp_path, kind):
    values = np.zeros((400, 50), "f4")
    values[:40] = 1
    source = streampca.open(write(tmp_path / "a.h5", kind(values)))
    assert source.matrix.block_end(0, 0, 100) <= 15
    assert source.matrix.block_end(0, 40, 100) == 140


def test_storage_by_feature_is_sorted_once_for_all_blocks_and_tasks(tmp_path):
    path = write(tmp_path / "a.h5", sparse.csc_array(COUNTS))
    source = streampca.open(path)
    first_task, next_task = (pickle.loads(pickle.dumps(source.matrix)) for _ in range(2))
    with Workspace() as workspace:
        first_task.read(slice(0, 10), slice(0, 35), workspace)
    path.unlink()
    with Workspace() as workspace:
        block = next_task.read(slice(60, 120), slice(0, 35), workspace)
        np.testing.assert_array_equal(block.toarray(), COUNTS[60:])


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("part", "harm"),
    [
        ("indices", lambda values: values + 100),
        ("indices", lambda values: values - 30),
        ("indices", lambda values: values.astype("i8") + 2**32),
        ("indices", lambda values: values[:-1]),
        ("indptr", lambda values: values[::-1]),
        ("indptr", lambda values: values * 2),
        ("indptr", lambda values: values[:-1]),
    ],
)
def test_damaged_indices_never_reach_scipy(tmp_path, kind, part, harm):
    matrix = kind(COUNTS)
    write(tmp_path / "a.h5", matrix, **{part: harm(getattr(matrix, part))})
    with refused(match="a.h5:/X is a damaged sparse matrix"):
        read_all(streampca.open(tmp_path / "a.h5"))


def test_sparse_matrices_join_and_select(tmp_path):
    parts = [
        write(tmp_path / "a.h5", sparse.csc_array(COUNTS[:70])),
        sparse.csr_array(COUNTS[70:].astype("i8")),
    ]
    joined = streampca.open(parts, columns=[30, 3, 4])
    assert joined.matrix.nonzeros is not None
    check_source(joined, COUNTS[:, [30, 3, 4]])
    check_source(streampca.open(parts), COUNTS)
    check_source(streampca.open([parts[0], COUNTS[70:]]), COUNTS)


def test_matlab_73_sparse_has_matlabs_orientation(tmp_path):
    columns = sparse.csc_array(COUNTS)
    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        group = file.create_group("S")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(120))
        group.update(
            data=columns.data, ir=columns.indices.astype("u8"), jc=columns.indptr.astype("u8")
        )
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    check_source(streampca.open(path), COUNTS)
