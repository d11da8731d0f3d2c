import dataclasses
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
from sklearn.datasets import load_digits

import streampca
from tests.oracle import oracle, samples, variance_error


@pytest.fixture(scope="module")
def digits():
    return load_digits().images.astype(np.uint8)


@pytest.fixture(scope="module")
def model(digits):
    return streampca.fit(digits, 20)


def test_digits_recover_with_the_error_of_the_discarded_variance(digits, model):
    assert variance_error(model, oracle(digits)) < 1e-12
    recovered = model.recover(model.project(digits, dtype="f8"))
    assert recovered.shape == (1797, 8, 8)
    discarded = model.total_variance - model.explained_variance.sum()
    assert ((recovered - digits) ** 2).sum() == pytest.approx(1796 * discarded, rel=1e-10)


@pytest.mark.parametrize(
    ("given", "result"),
    [
        ("?", "f4"),
        ("u1", "f4"),
        ("i2", "f4"),
        ("f2", "f4"),
        ("f4", "f4"),
        ("i4", "f8"),
        ("f8", "f8"),
    ],
)
def test_outputs_are_float32_for_narrow_input(digits, model, given, result):
    scores = model.project(digits[:5].astype(given))
    assert scores.dtype == model.recover(scores).dtype == result


@pytest.mark.parametrize("offset", [0, 1e4])
def test_float32_maps_stay_close_whatever_the_offset(offset, monkeypatch):
    monkeypatch.setattr("streampca._model.verb._FLOAT32_ABOVE", 0)
    x = samples(2000, 40, dtype="f4", offset=offset)
    np.testing.assert_allclose(streampca.fit(x, 8).project(x), oracle(x, 8).scores, atol=3e-6)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i8", "u8"])
def test_integers_are_rounded_and_clipped(dtype):
    model = streampca.fit(np.array([[-1.0], [1.0]]))
    recovered = model.recover(np.array([[-1e30], [2.6], [1e30]]), dtype=dtype).ravel()
    assert recovered[:2].tolist() == [np.iinfo(dtype).min, 3]
    assert recovered[2] == pytest.approx(np.iinfo(dtype).max, rel=1e-15)


def test_standardized_recovery_leaves_out_scale_and_mean():
    x = samples(50, 4, offset=9)
    model = streampca.fit(x, standardize=True, whiten=True)
    standard = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    np.testing.assert_allclose(model.recover(model.project(x), standardized=True), standard)


def test_results_go_back_into_the_input_file_with_their_provenance(digits, model, tmp_path):
    path = tmp_path / "digits.h5"
    with h5py.File(path, "w") as file:
        file["X"] = digits
    scores = model.project(path, out=path)
    model.recover(path, out=path)
    np.testing.assert_array_equal(scores, model.project(path))
    with h5py.File(path) as file:
        assert sorted(file) == ["X", "recovered", "scores"]
        np.testing.assert_array_equal(file["X"], digits)
        assert file["scores"].attrs["streampca_source"].endswith("digits.h5:/X")
    with pytest.raises(ValueError, match="overwrite=True"):
        model.project(path, out=path)
    with pytest.raises(ValueError, match="another model"):
        streampca.fit(digits[:900], 20).recover(scores)


@pytest.mark.parametrize("name", ["s.h5", "s.zarr", "s.npy", "s.csv"])
def test_scores_in_any_file_recover_alike(digits, model, name, tmp_path):
    expected = model.denoise(digits)
    scores = model.project(digits, out=tmp_path / name)
    for given in (scores, tmp_path / name):
        np.testing.assert_allclose(model.recover(given), expected, atol=1e-4)


def test_a_name_that_would_mislead_is_refused(digits, model, tmp_path):
    with pytest.raises(ValueError, match="the format that .xlsx promises"):
        model.project(digits, out=tmp_path / "scores.xlsx")
    for write in (model.save, lambda out: model.project(digits, out=out)):
        with pytest.raises(ValueError, match="it is a folder"):
            write(tmp_path)


def test_no_samples_give_no_scores(digits, model):
    assert model.project(digits[:0]).shape == (0, 20)


@pytest.mark.parametrize("rows", [0, 1, 7])
@pytest.mark.parametrize("verb", ["project", "denoise"])
def test_a_few_rows_get_the_bits_that_the_engine_gives(digits, model, verb, rows):
    at_once, by_engine = (
        getattr(model, verb)(digits[:rows], **how) for how in ({}, {"workers": 1})
    )
    np.testing.assert_array_equal(at_once, by_engine, strict=True)


def test_a_gap_in_a_few_rows_is_located_as_the_engine_does(digits, model):
    rows = digits[:3].astype(float)
    rows[2, 1, 4] = np.nan
    messages = set()
    for how in ({}, {"workers": 1}):
        with pytest.raises(ValueError, match="NaN") as refusal:
            model.project(rows, **how)
        messages.add(str(refusal.value))
    assert len(messages) == 1


def test_a_result_too_large_for_the_budget_is_sent_to_a_file(model):
    with pytest.raises(ValueError, match="result takes 256 MB.*`out=`"):
        model.recover(np.broadcast_to(np.float32(0), (10**6, 20)), memory="50MB")


def test_truncating_equals_fitting_fewer(digits, model):
    for wanted in (5, 0.5):
        fewer, direct = model.truncate(wanted), streampca.fit(digits, wanted)
        np.testing.assert_array_equal(fewer.components, direct.components)
        np.testing.assert_array_equal(
            fewer.explained_variance_ratio, direct.explained_variance_ratio
        )
    for wanted in (21, 0.99):
        with pytest.raises(ValueError, match="more than the model's 20"):
            model.truncate(wanted)


def test_a_model_never_changes(model):
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.mean = None
    for each in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="read-only"):
            each.components[0] = 0


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones((1, 4)), {}, "1 sample, and PCA needs at least 2"),
        (np.ones((5, 0)), {}, "no features"),
        (np.eye(4), {"n_components": 0}, "1 or more"),
        (np.eye(4), {"n_components": 1.5}, "fraction"),
        (np.eye(4), {"n_components": True}, "not True"),
        (np.eye(4, 6), {"n_components": 5}, "at most 4"),
        (np.array([["a", "b"]] * 3), {}, "real numbers"),
        (np.eye(4) * 1j, {}, "complex"),
        (np.eye(4) * 1e200, {}, "overflow"),
        (np.eye(4), {"solver": "svd"}, "'auto', 'covariance', 'gram', 'krylov'"),
        (np.eye(4), {"passes": 3}, "passes"),
        (np.eye(4), {"passes": 1, "solver": "gram"}, "reads twice"),
        (np.eye(4), {"passes": 1, "missing": "mean"}, "read of its own"),
        (np.eye(4), {"tol": 0}, "tol"),
        (np.eye(4), {"workers": 0}, "workers"),
        (np.eye(4), {"memory": "lots"}, "512MB"),
        (np.eye(400), {"memory": "10kB"}, "needs .* the budget is 10 kB"),
    ],
)
def test_a_wrong_call_names_its_cause(data, options, message):
    with pytest.raises(ValueError, match=message) as refusal:
        streampca.fit(data, **options)
    assert isinstance(refusal.value, streampca.StreamPCAError)


def test_another_feature_count_is_refused_with_both(model):
    with pytest.raises(ValueError, match="63 features, but the model has 64"):
        model.project(np.ones((3, 63)))
    with pytest.raises(ValueError, match="3 scores .* 20 components"):
        model.recover(np.ones((3, 3)))


def test_heavy_libraries_load_only_when_used():
    program = """
import sys, streampca
assert "numpy" not in sys.modules
streampca.fit([[1, 2], [3, 5], [4, 4]]).project([[1, 1]])
print(*{"dask", "distributed", "zarr", "matplotlib", "sklearn", "pandas"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"
