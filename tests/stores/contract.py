"""What every source promises, whatever stores it.

The tests open data through the public calls. This is where they reach the matrix behind a source.
"""

import io
import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
from scipy import sparse

import streampca
from streampca._workspace import Workspace
from tests.public import main

# Python's own objects, and NumPy's buffers for casting, which no estimate counts.
UNCOUNTED = 2**18


def info(path):
    """What `streampca info --json` prints."""
    with redirect_stdout(io.StringIO()) as printed:
        assert main(["info", str(path), "--json"]) == 0
    return json.loads(printed.getvalue())


def arrays_in(path):
    return [
        (found["name"], tuple(found["shape"]), np.dtype(found["dtype"]))
        for found in info(path)["arrays"]
    ]


def warnings_of(source):
    """What a fit of it would warn of."""
    return source.warnings


def beside(source, name):
    """What `sample_weights=name` reads."""
    return streampca.Source.bare(source.samples.column_matrix(name))


def labels(source, name):
    """What a plot reads for labels of this name."""
    return source.samples.column(name)


def check_source(source, expected):
    check_matrix(source.matrix, expected)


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


def check_memory(matrix, axis, length, uncounted=UNCOUNTED):
    """A worker that reads block after block takes no more than the matrix says.

    It tells only on large data, so `test_memory.py` calls it for every format and view.
    """
    box = [slice(0, side) for side in matrix.shape]
    tracemalloc.start()
    try:
        with Workspace() as workspace:
            for part in _blocks(matrix, axis, length):
                box[axis] = part
                matrix.read(*box, workspace)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    estimate = matrix.footprint(axis, length) + matrix.resident
    assert peak <= estimate + uncounted


def read_all(source):
    """All of it in one block, as a dense array of samples × features."""
    matrix = source.matrix
    with Workspace() as workspace:
        block = matrix.read(*(slice(0, length) for length in matrix.shape), workspace)
        return np.array(_dense(matrix, block))


def _blocks(matrix, axis, length):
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
