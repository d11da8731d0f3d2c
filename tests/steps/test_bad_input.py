"""A refusal names the step, the place and the remedy, and nothing is written."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import streampca
from tests.public import refused
from tests.steps.plain import counts

X = counts()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("logp1", "unknown step 'logp1'. Did you mean log1p"),
        ("l2,whatever", "Choose from total, l2"),
        ("total=-1", "total takes a number above 0"),
        ("asinh", "asinh takes a number above 0"),
        ("l2=3", "l2 takes no argument"),
        ("variable=0.5", "variable takes a count"),
        ("keep=99", "`keep=` has index 99, but there are 30 features"),
        ("anomaly=batch", '"anomaly=batch" needs a label for each sample'),
        ([3], "takes text such as"),
        ([np.sum], '"sum" gave the shape'),
    ],
)
def test_a_bad_step(steps, message):
    with refused(message):
        streampca.fit(X, steps=steps)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("step", "value", "why"),
    [
        ("log1p", -2, '"log1p" takes no negative'),
        ("sqrt", -2, '"sqrt" takes no negative'),
        ("poisson", -2, '"poisson" takes no negative'),
        ("binomial", 9, '"binomial" takes genotypes from 0 to 2'),
    ],
)
def test_a_bad_value(step, value, why, layout, solver, tmp_path):
    x, options = X % 3, {"steps": f"keep=10:,{step}", "solver": solver}
    model, x[50, 17] = streampca.fit(layout(x), 2, **options), value
    message = f"has {value} at sample 50, feature 17. The step {why}"
    with refused(message):
        streampca.fit(layout(x), 2, rows="20:", **options)
    for apply in model.project, model.denoise, model.outliers:
        with refused(message):
            apply(layout(x), out=tmp_path / "out.h5")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("steps", ["log1p,keep=f,c", "l2,keep=f,c", "zscore=3,keep=f,c"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_found_where_the_data_has_it(steps, value, word):
    frame = pd.DataFrame(X[:, :6], columns=[*"abcdef"], copy=True)
    frame.loc[9, "f"] = value
    with refused(rf"{word} at sample 9, feature 5 \('f'\)"):
        streampca.fit(frame, steps=steps)


def test_learning_cannot_keep_to_one_pass():
    with refused("Learning zscore takes a read of its own"):
        streampca.fit(X, steps="zscore", passes=1)


def test_more_components_than_the_steps_leave():
    with refused("after its steps, has 120 samples and 3 features"):
        streampca.fit(X, 5, steps="keep=0:3")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("steps/1/indices", np.arange(100, 110)),
        ("steps/2/mean", np.zeros(3)),
        ("steps/2/deviation", np.full(10, np.nan)),
        ("steps", [{"text": "total", "total": "many"}]),
        ("steps", [{"text": "exp"}]),
    ],
)
def test_a_damaged_step(name, value, tmp_path):
    streampca.fit(X, 2, steps="total,keep=0:10,zscore").save(path := tmp_path / "model.h5")
    with h5py.File(path, "a") as file:
        if name == "steps":
            file.attrs[name] = json.dumps(value)
        else:
            del file[name]
            file[name] = value
    with refused("is damaged: its steps"):
        streampca.load(path)
