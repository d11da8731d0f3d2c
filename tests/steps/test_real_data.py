"""Steps on real files, against the results of scanpy, xarray, NumPy and plink2."""

import numpy as np
import pytest

import streampca

TENX = "10x_v3_filtered_feature_bc_matrix.h5"


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize(
    ("name", "options", "variances"),
    [
        (TENX, {"steps": "total=1e4,log1p,zscore=10"}, [5.917056, 2.395955, 2.092044]),
        (TENX, {"steps": "total=1e4,log1p,variable=100,zscore=10"}, [2.788368, 1.877509, 1.54419]),
        ("gasoline.csv", {"steps": "snv", "columns": "-401:"}, [0.508366, 0.057334, 0.032511]),
    ],
)
def test_variances(real, name, options, variances, solver):
    model = streampca.fit(real / name, 3, solver=solver, **options)
    np.testing.assert_allclose(model.explained_variance, variances, rtol=1e-6, atol=5e-7)


def test_sea_temperatures_without_their_seasons(real):
    model = streampca.fit(real / "ostia_monthly.nc", 3, steps="anomaly=month")
    expected = [1674.260709, 354.217411, 116.758466]
    np.testing.assert_allclose(model.explained_variance, expected, rtol=1e-6)


def test_poisson_scaling_of_a_spectrum_image(real):
    path = real / "CuZn_EELS_mapping_tutorial.hspy"
    model = streampca.fit(path, 4, sample_axes=(0, 1), steps="poisson", center=False)
    np.testing.assert_allclose(model.singular_values, [1, 0.078032, 0.006596, 0.006366], atol=6e-7)


def test_genotypes(real):
    packed = np.fromfile(real / "hapmap3_chr1.bed", np.uint8, offset=3).reshape(1129, -1, 1)
    codes = (packed >> np.arange(0, 8, 2) & 3).reshape(1129, -1)[:, :957]
    genotypes = np.array([2, np.nan, 1, 0])[codes.T]
    model = streampca.fit(genotypes, 3, steps="binomial", missing="mean")
    np.testing.assert_allclose(model.explained_variance, [33.081044, 29.604486, 9.217672], 1e-6)
