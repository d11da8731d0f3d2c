"""The error that `missing="em"` reports, and the counts that it refuses."""

import re

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from numpy.testing import assert_array_equal

import streampca
from streampca import StreamPCAWarning
from streampca._numerics.held_out import FindPatterns, HeldOut
from streampca._numerics.solvers import em
from streampca._numerics.weights import SampleWeights
from streampca._workspace import Workspace
from tests.fit.test_gaps import Failing, fit, planted
from tests.oracle import oracle, variance_error

KINDS = "scattered", "runs", "outages"


def with_gaps(x, share, kind, seed=0):
    """Hide single values, a run of features in each sample, or a run of samples in each feature."""
    rng, (n, d) = np.random.default_rng(seed), x.shape
    if kind == "scattered":
        places = rng.random(x.shape)
    elif kind == "runs":
        places = (np.arange(d) / d + rng.random((n, 1))) % 1
    else:
        places = (np.arange(n)[:, None] / n + rng.random(d)) % 1
    return np.where(places < share, np.nan, x)


def curves(seed=0, n=60, d=120):
    """Smooth samples with heavy tails, whose variances fall as steeply as those of spectra."""
    rng, order = np.random.default_rng(seed), np.arange(1, 31)
    distances = np.linspace(0, 1, d) - rng.random((30, 1))
    peaks = np.exp(-25 * distances**2 * order[:, None] ** 1.4)
    return rng.standard_t(3, (n, 30)) / order @ peaks + 1e-3 * rng.standard_normal((n, d))


def read(name, real):
    if name == "spectra":
        return pd.read_csv(real / "gasoline.csv").to_numpy()[:, 1:]
    if name == "faces":
        return scipy.io.loadmat(real / "ORL.mat")["X"][::2, ::3].astype(float)
    if name == "digits":
        with h5py.File(real / "usps.h5") as file:
            return file["train/data"][:400].astype(float)
    with xr.open_dataset(real / "sst_ndjfm_anom.nc") as fields:
        x = fields.sst.values.reshape(50, -1)
    return x[:, ~np.isnan(x[0])]


def named_count(gappy, k, **options):
    with pytest.raises(ValueError, match=r"Keep at most (\d+), with `n_components=\1`") as caught:
        fit(gappy, k, **options)
    return int(re.search(r"at most (\d+)", str(caught.value))[1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["spectra", "faces", "digits", "climate"])
def test_ordinary_jobs_on_real_data_pass_and_are_as_right_as_they_say(name, kind, real):
    x = read(name, real)
    model = fit(with_gaps(x, 0.05 if kind == "runs" else 0.1, kind), 2)
    assert variance_error(model, oracle(x, 2)) < model.info.error_estimate


@pytest.mark.parametrize("kind", KINDS)
def test_a_count_that_the_gaps_cannot_support_is_refused_for_one_that_they_can(kind):
    gappy = with_gaps(x := curves(), 0.2, kind)
    count = named_count(gappy, 16)
    assert variance_error(fit(gappy, count), oracle(x, count)) < 0.25


def test_so_it_is_for_real_spectra(real):
    gappy = with_gaps(x := read("spectra", real), 0.3, "scattered")
    count = named_count(gappy, 10)
    assert count >= 3 and variance_error(fit(gappy, count), oracle(x, count)) < 0.15


def test_the_count_that_is_named_for_too_few_values_is_accepted_too():
    x, gappy = planted(60, 12, hidden=0.25, sizes=(30, 20))
    count = named_count(gappy, 11)
    assert variance_error(fit(gappy, count), oracle(x, count)) < 0.25


def test_a_fit_that_is_not_strict_warns_and_knows_which_variances_are_right():
    gappy = with_gaps(x := curves(), 0.2, "scattered")
    with pytest.warns(StreamPCAWarning, match="held out") as caught:
        model = fit(gappy, 16, strict=False)
    assert len(caught) == 1 and model.info.warnings == (str(caught[0].message),)
    first = model.truncate(1)
    assert variance_error(first, oracle(x, 1)) < first.info.error_estimate < 0.25


def test_damping_keeps_the_factors_out_of_the_gaps(real, monkeypatch):
    gappy = with_gaps(x := read("spectra", real), 0.3, "scattered")
    with pytest.warns(StreamPCAWarning):
        damped = fit(gappy, 8, strict=False)
        monkeypatch.setattr(em, "_LEAST_SUPPORT", 0)
        monkeypatch.setattr(em, "_ASTRAY", np.inf)
        plain = fit(gappy, 8, strict=False)
    assert variance_error(damped, oracle(x, 8)) < variance_error(plain, oracle(x, 8)) / 2


def test_a_large_feature_that_is_mostly_missing_makes_its_variance_unsure():
    rng = np.random.default_rng(0)
    x = np.c_[20 * rng.standard_normal(2000), planted(2000, 20, sizes=(12,))[0]]
    gappy = x.copy()
    gappy[150:, 0] = np.nan
    with pytest.raises(ValueError, match="component 1 may be off"):
        fit(gappy, 1)
    model = fit(gappy, 2)  # its variance is known only as well as its few values give it
    assert variance_error(model, oracle(x, 2)) < model.info.error_estimate


def test_components_of_noise_do_not_come_out_too_large():
    x, gappy = planted(400, 200, hidden=0.15, sizes=(30, 20))
    assert variance_error(fit(gappy, 4), oracle(x, 4)) < 0.04


@pytest.mark.parametrize("seed", range(12))
def test_tiny_data_is_fitted_or_refused_even_if_a_trial_empties_it(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((3 + seed % 2, 7))
    x[rng.random(x.shape) < rng.random(7) ** 2] = np.nan
    try:
        assert fit(x, 2 + seed % 2).info.error_estimate < 0.26
    except streampca.StreamPCAError as error:
        assert re.search("Keep |do not determine one", str(error))


@pytest.mark.parametrize("shape", [(50, 30), (9000, 12)])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_what_is_held_out_does_not_depend_on_the_blocks(shape, form):
    (n, d), gappy = shape, with_gaps(np.ones(shape), 0.2, "runs")
    finding, found = FindPatterns(n, d, SampleWeights()), []
    for rows in (n, n // 7):
        starts = range(0, n, rows)
        patterns = finding.empty()
        for at in starts:
            part = finding.add(finding.empty(), at, form(gappy[at : at + rows]), Workspace())
            patterns = finding.merge(patterns, part)
        held_out = HeldOut.of(patterns, n, np.isnan(gappy).mean(axis=0), 0)
        found.append(np.vstack([held_out.kept(at, min(rows, n - at)) for at in starts]))
    assert_array_equal(*found)
    assert 0.13 < 1 - found[0][~np.isnan(gappy)].mean() < 0.2


def test_a_damped_fit_resumes_in_a_trial_with_the_same_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(em, "_ASTRAY", 0)
    np.save(path := tmp_path / "x.npy", planted(100, 30, hidden=0.2)[1])
    options = {"checkpoint": tmp_path / "kept", "workers": 1}
    expected = fit(streampca.Source.bare(Failing(path)), **options)
    with pytest.raises(KeyboardInterrupt):
        fit(streampca.Source.bare(Failing(path, at=expected.info.passes - 1)), **options)
    model = fit(streampca.Source.bare(rest := Failing(path)), **options)
    assert_array_equal(model.components, expected.components)
    assert model.info.error_estimate == expected.info.error_estimate and rest.reads < 6
