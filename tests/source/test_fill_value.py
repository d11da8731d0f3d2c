"""`fill_value` makes a number missing, in every kind of data."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import streampca
from tests.oracle import oracle, samples, variance_error
from tests.public import main, refused

WHOLE = np.round(10 * samples(40, 6))
GAPS = np.zeros(WHOLE.shape, bool)
GAPS[[3, 17, 30], [0, 2, 5]] = True
KEPT = WHOLE[~GAPS.any(axis=1)]


def saved(values):
    np.save("x.npy", values)
    return "x.npy"


def as_text(values):
    pd.DataFrame(values, columns=[*"abcdef"]).to_csv("x.csv", index=False)
    return "x.csv"


FORMS = {
    "array": (-9999, lambda x: x),
    "integers": (-9999, lambda x: x.astype(np.int16)),
    "float32": (-999.9, lambda x: x.astype(np.float32)),
    "file": (1e20, saved),
    "text": (-999.9, as_text),
    "sparse": (-9999, scipy.sparse.csr_array),
    "dask": (-9999, lambda x: da.from_array(x, (7, 4))),
    "list": (-9999, lambda x: np.split(x, 4)),
    "iterable": (-9999, lambda x: iter(np.split(x, 4))),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_the_value_is_missing_in_the_fit_and_for_its_model(form):
    fill, make = FORMS[form]
    values = np.where(GAPS, fill, WHOLE)
    with refused("NaN at sample 3"):
        streampca.fit(make(values), 2, fill_value=fill)
    streampca.fit(make(values), 2, fill_value=fill, missing="drop").save("model.h5")
    model = streampca.load("model.h5")
    assert variance_error(model, oracle(KEPT, 2)) < 1e-6
    assert (np.isnan(np.asarray(model.project(make(values)))[:, 0]) == GAPS.any(axis=1)).all()


def test_a_few_rows_and_the_estimator_heed_it_too():
    values = np.where(GAPS, -1e4, WHOLE)
    estimator = streampca.StreamingPCA(2, fill_value=-1e4, missing="drop").fit(values)
    assert np.isnan(estimator.transform(values[3:4])).all()
    assert np.isnan(estimator.model_.project(values[3:4])).all()
    assert np.isfinite(estimator.model_.project(values[3:4], fill_value=np.nan)).all()


def test_zeros_of_sparse_data_can_be_missing():
    source = streampca.open(scipy.sparse.csr_array(np.eye(3)), fill_value=0)
    np.testing.assert_array_equal(source[:], np.where(np.eye(3), 1, np.nan))


def test_the_flag_is_taken_and_shown(capsys):
    saved(np.where(GAPS, -9999, WHOLE))
    assert main(["fit", "x.npy", "--fill-value", "-9999", "--missing", "drop", "-o", "m.h5"]) == 0
    assert streampca.load("m.h5").n_samples == len(KEPT)
    assert main(["info", "m.h5"]) == 0 and "--fill-value -9999" in capsys.readouterr().out


@pytest.mark.parametrize(
    "options", [{"fill_value": "NA"}, {"fill_value": [1, 2]}, {"strict": "no"}]
)
def test_other_values_of_the_options_are_refused(options):
    with refused(f"`{next(iter(options))}=` must be"):
        streampca.open(WHOLE, **options)


def test_a_model_remembers_the_value_of_any_part_and_is_not_exported_without_it():
    values = np.where(GAPS, -9999, WHOLE)
    parts = [WHOLE, streampca.open(values, fill_value=-9999)]
    for data in (parts, [streampca.accumulate(part, missing="drop") for part in parts]):
        model = streampca.fit(data, 2, missing="drop")
        assert np.isnan(model.project(values[3:4])).all()
    with refused("`fill_value=-9999`, which an export"):
        model.to_sklearn()
