"""A batch without samples, as a mask may leave, in every call that takes a batch."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from tests.public import refused
from tests.steps.plain import counts

X = counts(30, 12).clip(0, 2)


def h5ad(x):
    anndata.AnnData(sparse.csr_matrix(x)).write_h5ad(path := f"{len(x)}.h5ad")
    return path


def npy(x):
    np.save(path := f"{len(x)}.npy", x)
    return path


FORMS = {
    "array": np.asarray,
    "csr": sparse.csr_array,
    "csc": sparse.csc_array,
    "frame": pd.DataFrame,
    "iterable": lambda x: iter([x[:0], x, x[:0]]),
    "npy": npy,
    "h5ad": h5ad,
}


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_adds_nothing(empty, full):
    assert empty.n_samples == 0
    for total in (empty + full, full + empty):
        assert total.n_samples == full.n_samples
        assert_allclose([total.mean, total.std], [full.mean, full.std])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("dtype", "missing", "steps"),
    [
        ("f8", "error", ()),
        ("f4", "mean", ()),
        ("f8", "drop", "total=10,log1p"),
        ("u1", "error", ()),
        ("i2", "mean", "snv,keep=2:9"),
        ("?", "drop", ()),
    ],
)
def test_an_empty_batch_gives_moments_that_add_nothing(form, dtype, missing, steps):
    empty, full = (
        streampca.accumulate(FORMS[form](x.astype(dtype)), missing=missing, steps=steps)
        for x in (X[:0], X)
    )
    check_adds_nothing(empty, full)


@pytest.mark.parametrize("missing", ["error", "mean", "drop"])
@pytest.mark.parametrize("n", [0, 5])
def test_so_do_samples_without_weight_and_the_moments_can_be_saved(n, missing):
    streampca.accumulate(X[:n], sample_weights=np.zeros(n), missing=missing).save("empty.h5")
    full = streampca.accumulate(np.c_[X[:, 1:], np.full(30, np.nan)], missing=missing)
    check_adds_nothing(streampca.load("empty.h5"), full)


@pytest.mark.parametrize("form", ["array", "csr"])
@pytest.mark.parametrize(
    "step", ["total", "variable=5", "zscore", "poisson", "binomial", "detrend"]
)
def test_a_step_cannot_learn_from_an_empty_batch_but_can_be_lent_to_one(step, form):
    empty = FORMS[form](X[:0])
    with refused(f'"{step}" learns from the data, but .* has no samples.*`steps=`'):
        streampca.accumulate(empty, steps=step)
    full = streampca.accumulate(X, steps=step)
    check_adds_nothing(streampca.accumulate(empty, steps=full), full)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("missing", "steps"), [("mean", ()), ("em", "log1p,zscore")])
def test_a_model_maps_an_empty_batch_to_an_empty_result(form, missing, steps):
    model, make = streampca.fit(X, 2, missing=missing, steps=steps), FORMS[form]
    assert model.project(make(X[:0])).shape == (0, 2)
    assert model.denoise(make(X[:0])).shape == (0, 12)
    assert model.outliers(make(X[:0])).q.shape == (0,)
    assert model.recover(make(X[:0, :2])).shape == (0, 12)
