"""Pickles hold a versioned record and lose nothing, and those of every release open."""

import copy
import pickle
import pickletools
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import h5py
import joblib
import numpy as np
import PIL
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import streampca
from streampca import StreamingPCA
from streampca._fit import Batches
from tests.model.pickled_cases import (
    CASES,
    FIELD,
    GAPPY,
    SINCE_VERSION_1,
    X,
    scores,
    waiting,
    write_inputs,
)
from tests.oracle import oracle

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"
PICKLES = [
    "v1/cases.pickle",
    "v1/cases.joblib",
    "v2/cases.pickle",
    "v2/cases.joblib",
    "v3/cases.pickle",
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()


def stored(name):
    path = STORED / name
    return joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())


def pickled(made):
    return pickle.loads(pickle.dumps(made))


def through_joblib(made):
    joblib.dump(made, "made.joblib")
    return joblib.load("made.joblib", mmap_mode="r")


def contents(value):
    """Return every field of an object, private ones too, in a form that `==` compares exactly."""
    if isinstance(value, np.ndarray):
        return (
            value.dtype,
            value.shape,
            value.tolist() if value.dtype.kind in "OT" else value.tobytes(),
        )
    if isinstance(value, StreamingPCA):
        return contents(vars(value))
    if isinstance(value, Batches):
        return value.rows, contents(value.state())
    if isinstance(value, streampca.Model) and callable(value._quantiles):
        return contents(replace(value, _quantiles=value._quantiles()))
    if is_dataclass(value):
        return type(value), contents({f.name: getattr(value, f.name) for f in fields(value)})
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), list(map(contents, value))
    return value


def names_in(data):
    """Return the classes and functions that a pickle of protocol 3 names, also in inner pickles."""
    names = set()
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "GLOBAL":
            names.add(argument.replace(" ", "."))
        elif isinstance(argument, bytes) and b"streampca" in argument:
            names.add("streampca in an inner pickle")
    return names


@pytest.mark.parametrize("case", CASES)
def test_a_pickle_names_no_private_class(case):
    names = names_in(pickle.dumps(CASES[case][0](), 3))
    ours = {name for name in names if name.startswith("streampca")}
    assert ours and ours <= {"streampca._unpickle", "streampca.estimator.StreamingPCA"}


@pytest.mark.parametrize("case", CASES)
def test_a_copy_has_every_field_and_the_same_scores(case):
    make, data = CASES[case]
    made = make()
    before = contents(made)
    copies = [way(made) for way in (pickled, copy.deepcopy, copy.copy, through_joblib)]
    assert contents(made) == before
    for copied in copies:
        assert contents(copied) == before
        np.testing.assert_array_equal(scores(copied, data), scores(made, data))


@pytest.mark.parametrize("read", [streampca.fit, streampca.accumulate])
def test_a_pickle_holds_the_record_of_the_file(read):
    made = read(FIELD, steps="zscore")
    made.save("made.h5")
    _, (state,) = made.__reduce__()
    with h5py.File("made.h5") as file:
        assert {*file.attrs} == {*state["attrs"], "streampca_arrays"}
        assert file.attrs["format_version"] == state["attrs"]["format_version"]
        for name, array in state["arrays"].items():
            assert file[name].shape == array.shape


@pytest.mark.parametrize("way", [pickled, copy.deepcopy, through_joblib])
def test_the_arrays_of_a_copy_are_read_only(way):
    model = way(streampca.fit(X, 2))
    assert not any(a.flags.writeable for a in (model.components, model.mean, model.scale))


def test_a_lambda_is_pickled_although_no_file_can_hold_it():
    steps = [lambda block: block[:, 1:] ** 2, "zscore"]
    model, moments = streampca.fit(X, 2, steps=steps), streampca.accumulate(X, steps=steps)
    np.testing.assert_array_equal(pickled(model).project(X), model.project(X))
    assert (pickled(moments) + streampca.accumulate(X, steps=moments)).n_samples == 2 * len(X)
    for made in (model, moments):
        with pytest.raises(ValueError, match="no file can hold"):
            pickled(made).save("made.h5")


def test_a_pickle_keeps_what_was_changed_after_the_fit():
    model = replace(streampca.fit(X, 3), missing="mean", whiten=True).truncate(2)
    np.testing.assert_array_equal(pickled(model).project(GAPPY), model.project(GAPPY))


def test_a_pickle_keeps_the_audited_error_of_the_sums():
    moments = streampca.Moments(replace(streampca.accumulate(X)._summary, error=1e-7))
    assert pickled(moments)._summary.error == 1e-7


def test_an_estimator_is_cloned_and_pickled_within_a_pipeline():
    pipeline = pickled(make_pipeline(waiting()))
    np.testing.assert_allclose(pipeline.transform(X), oracle(np.tile(X, (61, 1)), 2).scores[:18])
    assert not hasattr(clone(pipeline)[0], "n_features_in_")


def test_a_pickle_of_a_later_version_is_refused():
    loader, (state,) = streampca.fit(X, 2).__reduce__()
    state["attrs"]["format_version"] += 1
    with pytest.raises(ValueError, match="format version 4.*Upgrade"):
        loader(state)
    with pytest.raises(ValueError, match="format version 4.*Upgrade"):
        StreamingPCA().__setstate__(StreamingPCA().__getstate__() | {"_format_version": 4})


@pytest.mark.parametrize("name", PICKLES)
def test_stored_pickles_give_the_scores_of_their_release_and_of_a_new_fit(name):
    found = stored(name)
    assert found.keys() == (SINCE_VERSION_1 if name.startswith("v1") else CASES).keys()
    for case, (made, expected) in found.items():
        make, data = CASES[case]
        assert type(made) is type(make())
        if case == "images" and int(PIL.__version__.split(".")[0]) < 13:
            continue  # Earlier versions of Pillow round otherwise in resizing.
        # A new fit with EM has other variances, and so fills gaps a little differently. Beside the
        # outlier, the second component has only three right digits, and the rest is rounding.
        anew = [] if case in ("em", "moments with an outlier") else [make()]
        for each in (made, pickled(made), *anew):
            np.testing.assert_allclose(scores(each, data), expected, 1e-5, 1e-6, err_msg=case)


@pytest.mark.parametrize("name", PICKLES)
def test_stored_estimators_go_on_with_partial_fit(name):
    found = stored(name)
    for case in ("waiting estimator", "used waiting estimator"):
        estimator = found[case][0]
        assert estimator.n_samples_seen_ == 61 * len(X)
        assert estimator.get_params() == StreamingPCA(2).get_params()
        truth = oracle(np.vstack([np.tile(X, (61, 1)), 2 * X]), 2)
        np.testing.assert_allclose(estimator.partial_fit(2 * X).explained_variance_, truth.variance)
    assert found["fitted estimator"][0].feature_names_in_.tolist() == list("abcdefghi")


@pytest.mark.parametrize("name", ["v2/cases.pickle", "v3/cases.pickle"])
def test_stored_pickles_keep_their_labels(name):
    found = {case: made for case, (made, _) in stored(name).items()}
    for case in ("field", "names", "loose names", "options", "dataset", "images"):
        now = replace(CASES[case][0]()._schema, reads_as_format_2=name.startswith("v2"), filled=0.0)
        assert contents(found[case]._schema) == contents(replace(now, fitted_dataset=""))
    assert found["field"].to_xarray().height.units == "m"
    assert found["functions"].steps == (np.log1p, np.diff, "zscore")
    assert not found["plain"].components.flags.writeable
    assert not streampca.fit(found["moments with an outlier"], 1).info.warnings


def test_objects_that_the_first_release_pickled_agree_with_the_oracle():
    x = (np.arange(10 * 4.0) ** 2 % 17).reshape(10, 4)
    found = stored("v1/objects.pickle")
    for made in found.values():
        np.testing.assert_allclose(scores(made, x), oracle(x, 2).scores)


@pytest.mark.parametrize("name", ["v1/cases.pickle", "v2/cases.joblib", "v3/cases.pickle"])
def test_a_stored_pickle_opens_in_a_process_that_has_not_imported_streampca(name):
    module = Path(name).suffix[1:]
    program = f"import sys, {module}; print({module}.load(open(sys.argv[1], 'rb'))['plain'][0])"
    done = subprocess.run(
        [sys.executable, "-c", program, STORED / name], capture_output=True, text=True, cwd=ROOT
    )
    assert "2 components of 9 features" in done.stdout, done.stderr
