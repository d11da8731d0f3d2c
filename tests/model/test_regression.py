"""Regression and correlation maps, against the covariance of the data with its own scores."""

import numpy as np
import pytest
import xarray as xr

from streampca import accumulate, fit
from tests.oracle import samples

X = samples(50, 12, offset=0.3) * np.arange(1, 13)
FIELD = xr.DataArray(
    X.reshape(50, 3, 4), {"lat": [0.0, 40, 80]}, ("time", "lat", "lon"), attrs={"units": "K"}
)
OPTIONS = {
    "plain": {},
    "standardized and weighted": {"standardize": True, "feature_weights": "coslat"},
    "whitened": {"whiten": True},
    "not centred": {"center": False, "standardize": True},
    "scaled by steps": {"steps": "zscore,keep=1:9,balance"},
    "picked": {"columns": "2:11"},
}


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("case", OPTIONS)
def test_the_maps_relate_each_feature_to_each_standardised_score(case, rotated):
    model = fit(FIELD, 3, **OPTIONS[case])
    model = model.rotate() if rotated else model
    maps, scores = model.to_xarray(), xr.DataArray(model.project(FIELD), dims=("time", "component"))
    kept = maps.components.notnull()
    for name, relate in ("regression", xr.cov), ("correlation", xr.corr):
        wanted = relate(scores / scores.std("time", ddof=1), FIELD, "time").where(kept)
        np.testing.assert_allclose(maps[name], wanted.transpose(*kept.dims), atol=1e-9)
    assert (maps.regression.units, maps.correlation.units) == ("K", "1")


def test_what_has_no_regression_is_nan():
    x = np.c_[X[:, :3], np.ones(50), X[:, 4], np.full(50, np.nan)]
    maps = fit(accumulate(x), 4, feature_weights=[1, 1, 1, 1, 0, 1]).to_xarray()
    assert maps.regression[:3].isnull().all("component").values.tolist() == [0, 0, 0, 0, 1, 1]
    assert maps.correlation[:3].isnull().all("component").values.tolist() == [0, 0, 0, 1, 1, 1]
    assert maps.regression[3].isnull().all()  # a component of no variance


def test_units_are_not_claimed_after_a_step_that_changes_them():
    assert "units" not in fit(abs(FIELD), 2, steps="log1p,zscore").to_xarray().regression.attrs
