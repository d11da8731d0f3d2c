"""What every matrix promises, whatever stores it."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import sparse

from streampca._workspace import Workspace


def check_matrix(matrix, expected):
    """`expected` is (samples, features), or N-d with the samples first; NaN where missing."""
    expected = np.asarray(expected)
    expected = expected.reshape(len(expected), np.prod(expected.shape[1:], dtype=int))
    assert matrix.shape == expected.shape
    assert matrix.dtype.kind in "biuf"
    assert matrix.dtype.isnative
    assert matrix.name
    assert matrix.stamp() == matrix.stamp()
    n, d = matrix.shape

    def check(matrix, boxes):
        with Workspace() as workspace:
            for box in boxes:
                block = matrix.read(*box, workspace)
                assert block.dtype == matrix.dtype
                np.testing.assert_array_equal(_dense(matrix, block), expected[box], strict=False)
                assert block.shape == expected[box].shape

    rows = [(part, slice(0, d)) for part in _blocks(matrix, 0, n // 3 + 1)]
    columns = [(slice(0, n), part) for part in _blocks(matrix, 1, d // 3 + 1)]
    rng = np.random.default_rng(0)
    boxes = [(_range(rng, n), _range(rng, d)) for _ in range(4 if n else 0)]
    check(matrix, rows + columns + boxes)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(check, [matrix] * 2, [rows, rows[::-1]]))
    if matrix.portable:
        copy = pickle.loads(pickle.dumps(matrix))
        assert copy.stamp() == matrix.stamp()
        check(copy, rows)


def read_all(matrix):
    """The whole matrix as a dense array."""
    with Workspace() as workspace:
        block = matrix.read(*(slice(0, length) for length in matrix.shape), workspace)
        return np.array(_dense(matrix, block))


def _blocks(matrix, axis, length):
    assert matrix.footprint(axis, length) >= 0
    start = 0
    while start < matrix.shape[axis]:
        stop = matrix.block_end(axis, start, length)
        assert start < stop <= min(start + length, matrix.shape[axis])
        yield slice(start, stop)
        start = stop


def _range(rng, length):
    start = int(rng.integers(length))
    return slice(start, int(rng.integers(start, length)) + 1)


def _dense(matrix, block):
    if matrix.nonzeros is None:
        assert type(block) is np.ndarray
        return block
    assert isinstance(block, sparse.csr_array)
    fresh = sparse.csr_array((block.data, block.indices, block.indptr), shape=block.shape)
    assert fresh.has_canonical_format
    return block.toarray()
