"""Missing values, weights, sample axes and columns: fitted, stored, applied and undone."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import streampca
from tests.oracle import oracle, samples, variance_error

LAND = [0, 5]


@pytest.fixture(params=["covariance", "gram", "krylov"])
def fit(request, tmp_path):
    """Each solver, with the model taken through its file."""

    def fit(*args, **options):
        model = streampca.fit(
            *args,
            solver=request.param,
            tol=1e-12 if options.get("center", True) else 1e-9,
            **options,
        )
        model.save(tmp_path / "model.h5", overwrite=True)
        return streampca.load(tmp_path / "model.h5")

    return fit


@pytest.fixture(
    params=[np.asarray, scipy.sparse.csr_array, np.ma.masked_invalid],
    ids=["dense", "sparse", "masked"],
)
def form(request):
    return request.param


def gappy(scattered=True):
    x = samples(90, 12, offset=100)
    x[:, LAND] = np.nan
    if scattered:
        x[[0, 17, 17, 89], [3, 1, 8, 11]] = np.nan
    return x


def test_features_missing_everywhere_are_left_out_and_come_back_as_nan(fit, form):
    x = gappy(scattered=False)
    sea = np.delete(x, LAND, axis=1)
    model = fit(form(x), standardize=True)
    assert model.n_components == 10
    assert variance_error(model, oracle(sea, standardize=True)) < 1e-10
    assert np.isnan(model.mean[LAND]).all() and not model.components[:, LAND].any()
    np.testing.assert_allclose(model.recover(model.project(form(x))), x)
    with pytest.raises(ValueError, match="uint8 cannot hold"):
        model.denoise(x, dtype="uint8")


def test_mean_fills_gaps(fit, form):
    x = gappy()
    filled = np.delete(x, LAND, axis=1)
    filled = np.where(np.isnan(filled), np.nanmean(filled, axis=0), filled)
    model, truth = (
        fit(form(x), 4, missing="mean", standardize=True),
        oracle(filled, 4, standardize=True),
    )
    assert variance_error(model, truth) < 1e-10
    np.testing.assert_allclose(model.project(form(x)), truth.scores, atol=1e-7)


def test_drop_skips_samples_and_keeps_the_rows_in_line(fit, form):
    x = gappy()
    kept = np.setdiff1d(np.arange(90), [0, 17, 89])
    model, truth = fit(form(x), 4, missing="drop"), oracle(np.delete(x[kept], LAND, axis=1), 4)
    assert model.n_samples == 87
    assert variance_error(model, truth) < 1e-10
    scores = model.project(form(x))
    np.testing.assert_allclose(scores[kept], truth.scores, atol=1e-7)
    assert np.isnan(scores[[0, 17, 89]]).all()
    np.testing.assert_allclose(model.recover(scores), model.denoise(x))
    assert np.isnan(model.recover(scores)[17]).all()


@pytest.mark.parametrize("land", [[], LAND])
@pytest.mark.parametrize("sample", [0, 41])
def test_a_stray_nan_is_located(fit, form, land, sample):
    x = samples(90, 12)
    x[:, land] = x[sample, 7] = np.nan
    with pytest.raises(ValueError, match=f'NaN at sample {sample}, feature 7.*missing="mean"'):
        fit(form(x), 3)


@pytest.mark.parametrize("missing", ["error", "mean", "drop"])
def test_infinity_is_always_an_error(fit, form, missing):
    clean, x = samples(90, 12), samples(90, 12)
    x[41, 7] = -np.inf
    x = x if form is np.ma.masked_invalid else form(x)
    for call in (
        lambda: fit(x, 3, missing=missing),
        lambda: fit(clean, 1, missing=missing).project(x),
    ):
        with pytest.raises(ValueError, match="infinity at sample 41, feature 7"):
            call()


@pytest.mark.parametrize("missing", ["error", "mean", "drop"])
def test_data_with_no_values_says_so(fit, missing):
    with pytest.raises(ValueError, match="Every value .* is missing"):
        fit(np.full((9, 4), np.nan), missing=missing)


def test_nan_deep_in_the_third_file_names_that_file(fit, tmp_path):
    for number in range(4):
        x = samples(50, 6, seed=number)
        x[33, 4] = np.nan if number == 2 else 0
        with h5py.File(tmp_path / f"part_{number}.h5", "w") as file:
            file["X"] = x
    with pytest.raises(ValueError, match="part_2.h5:/X has NaN at sample 33, feature 4"):
        fit(tmp_path / "part_*.h5", 2)


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"center": False}, {"missing": "mean"}]
)
@pytest.mark.parametrize("kind", ["f8", "u1", "sparse"])
def test_a_weight_of_two_equals_a_repeated_row(fit, kind, options):
    x = samples(60, 8, dtype="u1" if kind == "u1" else "f8", offset=50)
    if "missing" in options and kind != "u1":
        x[7, 2] = np.nan
    weights = np.random.default_rng(0).integers(0, 4, 60)
    data = scipy.sparse.csr_array(x) if kind == "sparse" else x
    weighted = fit(data, 4, sample_weights=weights, **options)
    repeated = fit(np.repeat(x, weights, axis=0), 4, **options)
    assert weighted.n_samples == repeated.n_samples
    for name in ("explained_variance", "singular_values", "components", "mean", "std"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), 1e-8, 1e-9)


def test_weights_come_from_the_file_by_name(fit, tmp_path):
    x, each, per = samples(40, 6), np.arange(40) % 3, np.linspace(0.5, 2, 6)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.update(X=x, each=each, per=per)
    model = fit(tmp_path / "x.h5", 3, sample_weights="each", feature_weights="per")
    assert variance_error(model, oracle(np.repeat(x, each, axis=0), feature_weights=per)) < 1e-10


def test_feature_weights_apply_after_scaling_and_are_undone(fit):
    x, weights = samples(80, 12).reshape(80, 3, 4), np.array([[0.5], [1], [3]])
    model = fit(x, standardize=True, feature_weights=weights)
    truth = oracle(x, standardize=True, feature_weights=np.broadcast_to(weights, (3, 4)))
    np.testing.assert_allclose(model.project(x), truth.scores, atol=1e-8)
    np.testing.assert_allclose(model.denoise(x), x, atol=1e-9)


def test_coslat_is_finite_at_the_poles(fit):
    latitude = np.float32([-90, -30, 0, 60, 90])
    values = samples(30, 15).reshape(30, 3, 5)
    field = xr.DataArray(values, dims=("time", "lon", "lat"), coords={"lat": latitude})
    model = fit(field, 9, feature_weights="coslat")
    np.testing.assert_allclose(model.feature_weights[:5] ** 2, [0, 0.75**0.5, 1, 0.5, 0])
    recovered = model.denoise(field)
    np.testing.assert_allclose(recovered[..., 1:4], values[..., 1:4], atol=1e-9)
    np.testing.assert_allclose(recovered[0, :, 0], values[..., 0].mean(axis=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weights": np.ones(9)}, "9 values.*10 samples"),
        ({"sample_weights": np.arange(10) - 1}, "sample 0 has -1"),
        ({"sample_weights": np.full(10, 0.05)}, "add up to more than 1"),
        ({"sample_weights": np.full(10, 0.1 + 1e-15)}, "add up to more than 1"),
        ({"sample_weights": np.ma.masked_equal(np.arange(10), 4)}, "sample 4 has nan"),
        ({"sample_weights": np.zeros(10)}, "add up to more than 1"),
        ({"feature_weights": np.ones(3)}, r"shape \(3,\)"),
        ({"feature_weights": [1, np.nan, 1, 1]}, "feature 1 has nan"),
        ({"feature_weights": "coslat"}, "latitude"),
    ],
)
def test_wrong_weights_are_refused(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit(samples(10, 4), 2, **options)


@pytest.mark.parametrize("axes", [(0, 1), (0, 2), (2,), (1, 2)])
def test_sample_axes_shape_the_scores_and_the_recovery(fit, axes, tmp_path):
    cube = samples(42, 8).reshape(6, 7, 8)
    moved = np.moveaxis(cube, axes, range(len(axes)))
    flat = moved.reshape(np.prod(moved.shape[: len(axes)]), -1)
    model = fit(streampca.open(cube, sample_axes=axes))
    scores = model.project(cube)
    assert scores.shape == (*moved.shape[: len(axes)], model.n_components)
    np.testing.assert_allclose(
        scores.reshape(len(flat), -1)[:, :3], oracle(flat, 3).scores, atol=1e-8
    )
    np.testing.assert_allclose(model.recover(scores), cube, atol=1e-9)
    model.project(cube, out=tmp_path / "s.h5")
    np.testing.assert_allclose(
        model.recover(tmp_path / "s.h5", out=tmp_path / "r.zarr"), cube, atol=1e-9
    )


def test_columns_are_picked_again_when_projecting(fit):
    x, columns = samples(50, 9), [7, 1, 4]
    model, truth = fit(streampca.open(x, columns=columns)), oracle(x[:, columns])
    for data in (x, x[:, columns], streampca.open(x, columns=columns)):
        np.testing.assert_allclose(model.project(data), truth.scores, atol=1e-9)
    np.testing.assert_allclose(model.denoise(x), x[:, columns], atol=1e-9)
    with pytest.raises(ValueError, match="8 features, but the model has 3, chosen from 9"):
        model.project(x[:, :8])


def test_features_are_matched_by_name(fit):
    frame = pd.DataFrame(samples(30, 3), columns=["a", "b", "c"])
    model = fit(frame)
    assert model.feature_names == ("a", "b", "c")
    np.testing.assert_allclose(
        model.project(frame[["c", "a", "b"]].assign(z=1)), model.project(frame)
    )
    with pytest.raises(ValueError, match="lacks 1 of the model's 3 features, such as 'b'"):
        model.project(frame.rename(columns={"b": "B"}))


def test_a_grid_in_another_order_is_not_misread():
    values, coords = samples(20, 9).reshape(20, 3, 3), {"lat": [1, 2, 3], "lon": [4, 5, 6]}
    field = xr.DataArray(values, dims=("time", "lat", "lon"), coords=coords)
    model = streampca.fit(field, 2)
    np.testing.assert_allclose(
        model.project(field.transpose("lat", "lon", "time")), model.project(field)
    )
    for other in (field.sortby("lat", ascending=False), field.transpose("time", "lon", "lat")):
        np.testing.assert_allclose(model.project(other), model.project(field))
