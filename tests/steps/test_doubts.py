"""A step's result is refused if it is known to be wrong, and ordinary data passes in silence."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from streampca import StreamPCAWarning, plot
from tests.oracle import oracle, samples, variance_error
from tests.public import main, refused
from tests.steps.plain import after

X = np.random.default_rng(0).poisson(np.linspace(5, 30, 6), (36, 6)).astype(float)
MONTHS = pd.date_range("2000-01-01", periods=36, freq="MS")
FIELD = xr.DataArray(X, {"time": MONTHS}, ("time", "x"), name="v")


@pytest.mark.parametrize(
    ("step", "remedy"),
    [
        *((step, "use `denoise`\\.") for step in ("total=50", "l2", "snv", "poisson")),
        *((step, "`keep_labels=True`") for step in ("anomaly=month", "detrend")),
    ],
)
def test_other_units_than_the_datas_must_be_asked_for(step, remedy, tmp_path):
    model = streampca.fit(FIELD, steps=[step, "asinh=2"])
    scores = model.project(FIELD)
    with refused(f'"{step}" cannot be undone.*{remedy}.*`step_units=True`'):
        model.recover(scores, out=tmp_path / "out.npy")
    assert not list(tmp_path.iterdir())
    found = model.recover(scores, step_units=True)
    # A trend in time differs a little from one in the samples' numbers, as months vary in length.
    assert_allclose(found, after(X, [step], MONTHS.month), atol=0.01 if step == "detrend" else 1e-8)
    with pytest.warns(StreamPCAWarning, match="cannot be undone"):
        assert_allclose(model.recover(scores, strict=False), found)
    assert_allclose(model.denoise(FIELD, step_units=True), X, atol=1e-6)


def test_the_refusal_names_the_step_that_labels_would_not_help():
    model = streampca.fit(FIELD, 2, steps="l2,detrend")
    with refused('"l2" cannot be undone from scores alone'):
        model.recover(model.project(FIELD))


@pytest.mark.parametrize(
    ("step", "own", "wanted"),
    [("l2", "", None), ("l2", "step_units = true", after(X, ["l2"])), ("anomaly=month", "", X)],
)
def test_a_job_is_refused_before_it_starts_if_it_cannot_recover(tmp_path, step, own, wanted):
    FIELD.to_netcdf(tmp_path / "field.nc")
    (job := tmp_path / "job.toml").write_text(
        f"""data = "field.nc"
        fit = {{steps = ["{step}"], n_components = 6, out = "model.h5"}}
        project.out = "scores.h5"
        [recover]
        out = "recovered.npy"
        {own}"""
    )
    code = main(["run", str(job)])
    if wanted is None:
        assert code and not (tmp_path / "model.h5").exists()
    else:
        assert_allclose(np.load(tmp_path / "recovered.npy"), wanted, atol=1e-8)


@pytest.mark.parametrize("step", ["poisson", "detrend", np.cbrt])
def test_points_and_their_principal_axes_are_drawn_in_the_same_units(step):
    x, ax = X[:, :2], Figure().subplots()
    plot.principal_axes(streampca.fit(x, steps=[step]), x, ax=ax)
    points = step(x) if callable(step) else after(x, [step])
    assert_allclose(ax.collections[0].get_offsets(), points, atol=1e-10)
    assert_allclose(ax.texts[0].xyann, points.mean(axis=0), atol=1e-10)
    assert ax.get_xlabel() == "Feature 0, after the steps"


@pytest.mark.parametrize(
    ("data", "by"),
    [
        (FIELD[:12], "month"),
        (FIELD[:15], "month"),
        (FIELD.assign_coords(share=("time", np.linspace(0, 1, 36))), "share"),
    ],
)
def test_samples_that_are_mostly_alone_in_their_groups_are_refused(data, by):
    for call in (streampca.fit, streampca.accumulate):
        with refused("each is alone in its group.*`strict=False`"):
            call(data, steps=f"anomaly={by}")


def test_a_few_lone_samples_pass_and_so_do_new_samples_of_known_groups():
    days = pd.date_range("1999-01-01", "2001-12-31")
    x = samples(len(days), 4)
    model = streampca.fit(frame := pd.DataFrame(x, days), 2, steps="anomaly=dayofyear")
    assert variance_error(model, oracle(after(x, ["anomaly=day"], days.dayofyear), 2)) < 1e-10
    assert_allclose(model.project(frame[:9]), model.project(frame)[:9])
    assert streampca.accumulate(frame[:9], steps=model).n_samples == 9


@pytest.mark.parametrize(
    ("function", "layout"),
    [
        (lambda x: x - x.mean(axis=0), np.asarray),
        (lambda x: np.cumsum(x, axis=0), np.asarray),
        (lambda x: x[::-1], np.asarray),
        (lambda x: x / x.max(), sparse.csr_array),
    ],
)
def test_a_function_that_mixes_samples_is_refused(function, layout):
    with refused("depend only on its own sample"):
        streampca.fit(layout(X), 2, steps=[function])
