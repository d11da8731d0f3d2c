"""Steps and rows from the shell, in jobs and in pictures."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import streampca
import streampca.plot
from tests.oracle import oracle, variance_error
from tests.steps.plain import after, counts

X = counts()
RECIPE = "total=1e4,log1p,variable=12,zscore=3"


@pytest.fixture(autouse=True)
def data(cli):
    pd.DataFrame(X).add_prefix("g").to_csv("x.csv", index=False)


def test_a_fit_is_previewed_run_and_described(cli):
    fit = f"fit x.csv -k 3 --steps {RECIPE} --rows 10: -o m.h5"
    assert "learning variable=12 and zscore=3; 1 for the" in cli(f"{fit} --dry-run").out
    cli(fit)
    assert (
        variance_error(streampca.load("m.h5"), oracle(after(X[10:], RECIPE.split(",")), 3)) < 1e-10
    )
    assert RECIPE.replace(",", ", ") in cli("info m.h5").out
    assert json.loads(cli("info m.h5 --json").out)["steps"] == RECIPE.split(",")
    cli("report m.h5 x.csv --rows 0:50 -o r.html")
    assert RECIPE.replace(",", ", ") in Path("r.html").read_text("utf-8")
    assert "not an affine map" in cli("export m.h5 -o m.npz", 2).err
    assert "--steps has the unknown step" in cli("fit x.csv --steps lgo1p -o bad.h5", 2).err
    assert not [*Path().glob("*.npz"), *Path().glob("bad*")]


def test_shards_take_the_steps_of_the_first(cli):
    cli(f"accumulate x.csv --steps {RECIPE} --shard 0/2 -o p0.h5")
    second = "accumulate x.csv --steps p0.h5 --shard 1/2 -o"
    assert "learning" not in cli(f"{second} p1.h5 --dry-run").out
    cli(f"{second} p0.h5 --overwrite", 2)
    cli(f"{second} p1.h5")
    cli("fit p0.h5 p1.h5 -k 3 -o m.h5")
    assert variance_error(streampca.load("m.h5"), oracle(after(X, RECIPE.split(",")), 3)) < 1e-10


def test_an_export_folds_in_affine_steps_and_a_query_may_lack_features(cli):
    cli("fit x.csv -k 3 --steps zscore,keep=g9,g2,10:20 -o m.h5")
    cli("export m.h5 -o m.npz")
    model, arrays = streampca.load("m.h5"), np.load("m.npz")
    np.testing.assert_allclose(X @ arrays["W"] + arrays["b"], model.project(X), atol=1e-10)
    assert "lacks 2 of" in cli("project m.h5 x.csv --columns 2: --missing mean -o s.npy").err
    np.testing.assert_allclose(np.load("s.npy"), model.project(X), atol=1e-10)


def test_a_job_projects_the_rows_that_its_fit_left_out(cli):
    Path("job.toml").write_text(
        'data = "x.csv"\n[fit]\nk = 2\nsteps = ["l2"]\nrows = "0:50"\nout = "m.h5"\n'
        '[project]\nout = "s.npy"\n'
    )
    cli("run job.toml")
    expected = streampca.fit(X[:50], 2, steps="l2").project(X)
    np.testing.assert_allclose(np.load("s.npy"), expected, atol=1e-10)


@pytest.mark.parametrize("steps", ["anomaly=month,detrend", "snv,keep=3:28"])
def test_a_report_on_maps(cli, steps):
    grid = {"time": pd.date_range("2000", periods=120, freq="MS"), "y": range(5), "x": range(6)}
    xr.DataArray(X.reshape(120, 5, 6), grid, name="t").to_netcdf("x.nc")
    cli(f"fit x.nc -k 1 --steps {steps} -o m.h5")
    assert not cli("report m.h5 x.nc -o r.html").err
    assert "their recoveries" in Path("r.html").read_text("utf-8")


def test_a_picture_of_recoveries_is_in_the_original_units():
    model = streampca.fit(x := np.tile(X, 2), 20, steps="total,log1p,keep=5:55,detrend")
    ax = streampca.plot.recoveries(model, x, k=20, samples=[40], ax=Figure().add_subplot())
    original, recovered = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(original, x[40, 5:55])
    np.testing.assert_allclose(recovered, model.denoise(x)[40], atol=1e-9)
