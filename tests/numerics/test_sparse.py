import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csr_array

from streampca._numerics.kernels import sparse

needs_extension = pytest.mark.skipif(not sparse._COMPILED, reason="not compiled")


@pytest.fixture(params=[pytest.param("sparse", marks=needs_extension), "sparse-scipy"])
def kernel(request, monkeypatch):
    monkeypatch.setattr(sparse, "_COMPILED", request.param == "sparse")
    assert sparse.Sparse.name() == request.param


def scattered(n, d, density):
    random = np.random.default_rng(0)
    return random.normal(size=(n, d)) * (random.random((n, d)) < density)


def products(block, threads=1):
    out = np.full((block.shape[1],) * 2, 3.0)
    sparse.add_products(out, block, threads)
    return np.triu(out)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("n", "d", "density"),
    [
        (0, 4, 1),
        (5, 4, 0),
        (1, 1, 1),
        (9, 7, 1),
        (60, 701, 0.1),
        (40, 900, 0.001),
        (20_000, 9, 0.2),
    ],
)
def test_products_match_the_dense_ones(kernel, n, d, density, index):
    x = scattered(n, d, density)
    block = csr_array(x)
    block.indices, block.indptr = block.indices.astype(index), block.indptr.astype(index)
    for array in (block.data, block.indices, block.indptr):
        array.flags.writeable = False
    np.testing.assert_allclose(products(block), np.triu(3 + x.T @ x), rtol=1e-13, atol=1e-12)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("n", "d", "density"), [(3000, 90, 0.6), (40_000, 6, 0.1), (300, 33, 1)])
def test_products_of_whole_numbers_are_exact_across_groups(kernel, n, d, density, threads):
    x = np.rint(1000 * scattered(n, d, density)).astype(np.int64)
    x[n // 2 : n // 2 + 50] = 0
    found = products(csr_array(x.astype(np.float64)), threads)
    np.testing.assert_array_equal(found, np.triu(3 + x.T @ x))


def test_threads_do_not_change_a_bit(kernel):
    block = csr_array(scattered(200, 701, 0.1))
    np.testing.assert_array_equal(products(block, threads=3), products(block))


def test_a_value_that_is_not_finite_shows_on_the_diagonal(kernel):
    block = csr_array(np.array([[1, np.nan, 0], [0, 0, np.inf]]))
    np.testing.assert_array_equal(np.diag(products(block)), [4, np.nan, np.inf])


@pytest.mark.parametrize(("n", "d", "density"), [(500, 1000, 0.2), (200_000, 5, 0.001)])
def test_a_call_stays_within_its_footprint(kernel, n, d, density):
    block, out = csr_array(scattered(n, d, density)), np.zeros((d, d))
    tracemalloc.start()
    sparse.add_products(out, block)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= sparse.footprint(block.nnz, d)


@needs_extension
@pytest.mark.parametrize(
    ("array", "place", "value"),
    [("indices", 0, -1), ("indices", 1, 3), ("indices", 5, 3), ("indptr", 0, -1), ("indptr", 1, 7)],
)
def test_an_index_out_of_bounds_is_refused(array, place, value):
    block = csr_array(np.ones((2, 3)))
    getattr(block, array)[place] = value
    with pytest.raises(ValueError, match="valid CSR"):
        products(block)


@needs_extension
@pytest.mark.parametrize(
    ("out", "dtype"),
    [(np.zeros((3, 2)), "f8"), (np.zeros((3, 3), "f4"), "f8"), (np.zeros((3, 3)), "f4")],
)
def test_arrays_of_the_wrong_shape_or_type_are_refused(out, dtype):
    with pytest.raises(ValueError, match="float64"):
        sparse.add_products(out, csr_array(np.ones((2, 3), dtype)))
