"""`variable` chooses from logged counts, in whatever base, and refuses other values."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import streampca
from tests.oracle import oracle, variance_error
from tests.public import refused
from tests.steps.plain import after, counts

X = counts(100, 80)
LOGS = after(X, ["total=1e4", "log1p"])
CHOSEN = after(LOGS, ["variable=15"])
LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])


def saved(table, form, folder):
    if not form.startswith("."):
        return table if form == "object" else iter([table[:50], table[50:]])
    (table.write_zarr if form == ".zarr" else table.write_h5ad)(folder / f"a{form}")
    return folder / f"a{form}"


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("base", [2, None])
@pytest.mark.parametrize("form", ["object", "stream", ".h5ad", ".zarr"])
def test_the_base_that_an_anndata_records_is_used(tmp_path, form, base):
    scale = np.log(base or np.e)
    table = anndata.AnnData(sparse.csr_matrix(LOGS / scale), uns={"log1p": {"base": base}})
    model = streampca.fit(saved(table, form, tmp_path), 3, steps="keep=0:,variable=15")
    assert_allclose(model.mean, CHOSEN.mean(axis=0) / scale)


@pytest.mark.parametrize("log", ["log1p", np.log1p])
def test_the_base_does_not_apply_to_logarithms_that_a_step_takes(log):
    table = anndata.AnnData(LOGS / np.log(2), layers={"counts": X}, uns={"log1p": {"base": 2}})
    steps = ["total=1e4", log, "variable=15"]
    model = streampca.fit(table, 3, dataset="layers/counts", steps=steps)
    assert_allclose(model.mean, CHOSEN.mean(axis=0))


@LAYOUTS
@pytest.mark.parametrize(
    ("values", "before", "message"),
    [
        (X * 900, "", 'at sample 0, feature .*Put "log1p" before it'),
        (X, "total=1e4,", 'Put "log1p" before it'),
        (X.clip(0, 30), "", 'only whole numbers. Put "log1p" before it'),
        (LOGS, "zscore=10,", "centred"),
        (LOGS - LOGS.mean(axis=0), "", "centred"),
        (np.where(X.max() == X, np.inf, LOGS), "", "has infinity"),
    ],
)
def test_values_that_are_not_logged_counts_are_refused(values, before, message, layout):
    for call in (streampca.fit, streampca.accumulate):
        with refused(message):
            call(layout(values), steps=f"{before}variable=15,zscore")


def test_a_doubt_about_the_values_can_be_lifted():
    with pytest.warns(streampca.StreamPCAWarning, match="only whole numbers") as said:
        model = streampca.fit(LOGS.round(), 2, steps="variable=15", strict=False)
    assert len(said) == 1
    assert_allclose(model.mean, after(LOGS.round(), ["variable=15"]).mean(axis=0))


def test_logarithms_that_a_correction_made_negative_pass():
    corrected = LOGS + np.random.default_rng(0).normal(0, 0.7, LOGS.shape)
    model = streampca.fit(corrected, 2, steps="variable=15")
    assert_allclose(model.mean, after(corrected, ["variable=15"]).mean(axis=0))


@LAYOUTS
def test_an_absent_feature_has_no_part_in_the_choice(layout):
    logs = np.delete(LOGS, 4, axis=1)  # an empty feature would have the absent one's mean of 0
    model = streampca.fit(layout(np.c_[logs, np.full(100, np.nan)]), 2, steps="variable=15")
    assert_allclose(model.mean, after(logs, ["variable=15"]).mean(axis=0))


@pytest.mark.parametrize(
    ("values", "count"), [(X, 15), (np.tile(X, 2), 5), (X * (np.arange(80) < 9), 15)]
)
def test_weights_may_be_for_the_features_that_are_left(values, count):
    """As many are left as were asked for, or more that tie, or the fewer that vary."""
    frame, steps = pd.DataFrame(values).add_prefix("g"), f"log1p,variable={count}"
    kept = list(streampca.fit(frame, 2, steps=steps).feature_names)
    weights = pd.Series(np.arange(1.0, len(kept) + 1), kept)
    truth = oracle(np.log1p(frame[kept].to_numpy()), 2, feature_weights=weights.to_numpy())
    for given in (weights.to_numpy(), weights[::-1]):
        model = streampca.fit(frame, 2, steps=steps, feature_weights=given)
        assert variance_error(model, truth) < 1e-10
    with refused("`feature_weights=` has shape"):
        streampca.fit(frame, 2, steps=steps, feature_weights=np.ones(len(kept) + 1))
