"""Zarr spells out the byte order of its arrays, and NumPy then describes them otherwise to C."""

import numpy as np
import pytest
import scipy.sparse
import zarr

import streampca
from streampca._numerics.kernels import fixed, sparse
from tests.oracle import oracle, samples, variance_error


def spelt_out(array):
    return array.view(array.dtype.newbyteorder("<"))


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u2", "i2", "i4"])
@pytest.mark.parametrize("order", "<>")
def test_every_kernel_takes_either_order(order, dtype, solver, tmp_path, monkeypatch):
    monkeypatch.setattr(fixed, "WORTHWHILE", 0)
    x = samples(*((6000, 24) if solver == "covariance" else (200, 1200)), dtype=dtype)
    stored = x.astype(x.dtype.newbyteorder(order))
    zarr.create_array(tmp_path / "x.zarr", data=stored, zarr_format=3 if order == "<" else 2)
    plain = streampca.fit(x, 3, solver=solver, tol=1e-4)
    for data in stored, tmp_path / "x.zarr":
        model = streampca.fit(data, 3, solver=solver, tol=1e-4)
        assert model.info.kernel == plain.info.kernel
        assert variance_error(model, oracle(x)) < 1e-4


def test_the_sparse_kernel_takes_an_order_that_is_spelt_out():
    block = scipy.sparse.random_array((50, 9), density=0.3, format="csr", random_state=0)
    truth, out = (block.T @ block).toarray(), np.zeros((9, 9))
    block.data, block.indices = spelt_out(block.data), spelt_out(block.indices)
    sparse.add_products(out, block)
    np.testing.assert_allclose(np.triu(out), np.triu(truth), rtol=1e-14)
