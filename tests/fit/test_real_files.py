"""Fits to files written by other people's tools, against published figures or the oracle."""

import contextlib

import numpy as np
import pytest

import streampca
from tests.oracle import oracle, variance_error


def test_the_two_dimensional_exercise_gives_the_published_figures(real):
    model = streampca.fit(real / "ex7data1.mat", 1, standardize=True)
    scores = model.project(real / "ex7data1.mat")
    np.testing.assert_allclose(model.components, [[0.70710678, 0.70710678]])
    np.testing.assert_allclose(abs(scores[0]), 1.48127391)
    np.testing.assert_allclose(model.recover(scores, standardized=True)[0], -1.04741883)


@pytest.mark.parametrize("name", ["ORL.mat", "COIL20.mat"])
def test_faces_recover_with_the_error_of_the_discarded_variance(real, name):
    source, model = streampca.open(real / name), streampca.fit(real / name, 100)
    error = ((model.denoise(source, dtype="f8") - source[:]) ** 2).sum()
    discarded = model.total_variance - model.explained_variance.sum()
    assert error == pytest.approx((model.n_samples - 1) * discarded, rel=1e-10)
    assert variance_error(model, oracle(source)) < 1e-10


@pytest.mark.parametrize(
    ("name", "reading", "solver"),
    [
        ("usps.h5", {"dataset": "train/data"}, "auto"),
        ("orlraws10P.mat", {}, "auto"),
        ("orlraws10P.mat", {}, "krylov"),
        ("XwindowsDocData.mat", {"dataset": "xtrain"}, "auto"),
        ("10x_v3_filtered_feature_bc_matrix.h5", {}, "auto"),
        ("anndataR_example_csr.h5ad", {}, "gram"),
        ("pbmc68k_reduced.h5ad", {"dataset": "raw/X"}, "covariance"),
        ("pbmc68k_reduced.h5ad", {"dataset": "raw/X"}, "krylov"),
        ("ERA5land_Rwanda_20160101.nc", {"dataset": "t2m"}, "auto"),
    ],
)
def test_variances_match_the_oracle(real, name, reading, solver):
    source = streampca.open(real / name, **reading)
    bound = 1e-6 if solver == "krylov" else 1e-10
    assert variance_error(streampca.fit(source, 10, solver=solver), oracle(source)) < bound


def test_constant_genes_keep_a_scale_of_one(real):
    source = streampca.open(real / "scanpy_10x-10k-subset.zarr")
    model = streampca.fit(source, 10, standardize=True)
    assert np.count_nonzero(model.std == 0) == 285
    assert model.total_variance == pytest.approx(715)
    z = (source[:] - model.mean) / model.scale
    expected = np.linalg.eigvalsh(z.T @ z)[::-1][:10] / 9999
    np.testing.assert_allclose(model.explained_variance, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "ratios"),
    [
        ("ORL.mat", {}, [0.23866763, 0.1420933, 0.0785666]),
        ("sst_ndjfm_anom.nc", {}, [0.46009969, 0.13172726]),
        ("sst_ndjfm_anom.nc", {"feature_weights": "coslat"}, [0.48986294, 0.1291875]),
        ("gasoline.csv", {"columns": "1:"}, [0.72565138, 0.11338019]),
    ],
)
def test_known_ratios(real, name, options, ratios):
    model = streampca.fit(real / name, len(ratios), **options)
    np.testing.assert_allclose(model.explained_variance_ratio, ratios, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "columns", "variance"),
    [
        ("pbmc68k_reduced.h5ad", None, 40.3512),
        ("pbmc68k_reduced.zarr.zip", None, 40.3512),
        ("pbmc68k_reduced.h5ad", "var/highly_variable", 30.9281),
    ],
)
def test_single_cells(real, name, columns, variance):
    model = streampca.fit(real / name, 1, columns=columns)
    assert model.explained_variance[0] == pytest.approx(variance, abs=1e-4)
    assert model.project(real / name).var(ddof=1) == pytest.approx(variance, abs=1e-4)


def test_arrests_give_the_figures_of_prcomp(real):
    model = streampca.fit(real / "USArrests.csv", standardize=True)
    expected = [1.5748783, 0.9948694, 0.5971291, 0.4164494]
    np.testing.assert_allclose(np.sqrt(model.explained_variance), expected, atol=1e-7)


def test_the_certified_mean_and_deviation_of_nist(real):
    model = streampca.fit(np.loadtxt(real / "NumAcc4.txt", skiprows=60))
    assert model.mean[0] == pytest.approx(10000000.2, rel=1e-15)
    assert model.std[0] == pytest.approx(0.1, rel=1e-8)


def test_a_spectral_cube_gives_score_maps(real):
    path = real / "CuZn_EELS_mapping_tutorial.hspy"
    model = streampca.fit(path, 3, sample_axes=(0, 1))
    assert variance_error(model, oracle(streampca.open(path)[:].reshape(2000, 162))) < 1e-10
    assert model.project(path).shape == (50, 40, 3)
    assert model.recover(model.project(path)).shape == (50, 40, 162)


def test_land_is_left_out_and_recovered_as_nan(real):
    recovered = streampca.fit(real / "ostia_monthly.nc", 5).denoise(real / "ostia_monthly.nc")
    assert recovered.shape == (54, 18, 432)
    assert np.isnan(recovered).sum() == np.isnan(recovered).all(axis=0).sum() * 54 == 2055 * 54
    with pytest.raises(ValueError, match="Every value .* is missing"):
        streampca.fit(real / "oisst_land.nc")


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("weighting", ["equal", "latitude", "area"])
def test_the_solutions_of_eofs_are_matched(real, weighting, solver):
    def reference(name):
        return np.load(real / "eofs_reference" / f"{name}.{weighting}.npy")

    weights, path = None, real / "eofs_reference/sst.npy"
    with contextlib.suppress(FileNotFoundError):
        weights = reference("weights")
    k = len(reference("eigenvalues"))
    model = streampca.fit(path, k, feature_weights=weights, solver=solver, tol=1e-11)
    patterns = np.nan_to_num(reference("eofs")).reshape(k, -1)
    signs = np.sign((patterns * model.components).sum(axis=1))
    np.testing.assert_allclose(model.explained_variance, reference("eigenvalues"), rtol=1e-9)
    np.testing.assert_allclose(
        100 * model.explained_variance_ratio, reference("variance"), rtol=1e-9
    )
    np.testing.assert_allclose(model.components * signs[:, None], patterns, atol=1e-9)
    np.testing.assert_allclose(model.project(path) * signs, reference("pcs"), atol=1e-9)
