"""An exported graph gives in onnxruntime what `project` gives."""

import json
import sys

import anndata
import h5py
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import streampca
from streampca._model import onnx_graph
from streampca._steps import STEPS
from tests.model.test_export import CASES, case
from tests.oracle import samples
from tests.public import main, refused
from tests.steps.plain import counts

CHAINS = [
    *("total", "total=1e4", "l2", "snv", "log1p", "sqrt", "asinh=0.5", "keep=2:9,0", "zscore"),
    *("zscore=1.5", "poisson", "binomial", "snv,asinh=2,l2", "log1p,snv,keep=3:20"),
    "total=1e4,log1p,variable=12,zscore=3",
]


def run(proto, x):
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    (scores,) = session.run(None, {"X": np.asarray(x, np.float32)})
    assert scores.dtype == np.float32
    return scores


def assert_projects(model, x, normalize=False):
    """Each component's scores must be right to five digits, however weak it is."""
    x = np.asarray(x, np.float32)
    wanted = model.project(x, normalize=normalize, dtype=float)
    sizes = np.maximum(np.nanmax(abs(wanted), axis=0), 1e-30)
    found = run(model.to_onnx(normalize=normalize), x)
    np.testing.assert_allclose(found / sizes, wanted / sizes, atol=1e-5, rtol=0)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("name", [*CASES, "dropped"])
def test_each_option_of_a_fit(name, normalize):
    x, model = case(name)
    assert_projects(model, x, normalize)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("steps", CHAINS)
def test_each_step(steps, gaps):
    x = counts() % 3 if steps == "binomial" else counts()
    x[11] = 2
    if gaps:
        x[[9, 20, 21], [6, 2, 6]] = x[:, 8] = x[30, 1:] = np.nan
    model = streampca.fit(x, 3, steps=steps, missing="mean", center=not gaps)
    assert_projects(model, x)


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_exported_or_refused_by_name(name):
    text = name + {"asinh": "=1", "keep": "=:9", "variable": "=9", "anomaly": "=month"}.get(
        name, ""
    )
    frame = pd.DataFrame(counts() % 3, pd.date_range("2000", periods=120))
    model = streampca.fit(frame, 2, steps=text)
    if name in ("anomaly", "detrend"):
        with refused(f'"{text}" needs each sample\'s time or group'):
            model.to_onnx()
    else:
        np.testing.assert_allclose(run(model.to_onnx(), frame), model.project(frame), atol=1e-5)


def test_a_function_is_refused_by_name():
    with refused('"cbrt" needs Python'):
        streampca.fit(counts(), 2, steps=["l2", np.cbrt]).to_onnx()


@pytest.mark.parametrize("whiten", [False, True])
def test_a_rotated_model(whiten):
    x = samples(80, 8, offset=2)
    assert_projects(streampca.fit(x, 3, whiten=whiten).rotate(), x)


@pytest.mark.parametrize("steps", [(), "l2", "snv", "log1p", "zscore=2", "total", "asinh=5"])
@pytest.mark.parametrize(("offset", "unit"), [(1e6, 1), (9, 1e-24), (9, 1e24)])
def test_a_large_mean_or_an_extreme_unit_costs_no_digits(steps, offset, unit):
    x = (samples(80, 8, offset=offset) * unit).astype(np.float32)
    if not steps:
        x[5, 3] = np.nan
    assert_projects(streampca.fit(x, 3, steps=steps, missing="mean", strict=False), x)


def test_weak_components_and_those_beside_an_uncentred_mean_keep_their_digits():
    x = samples(80, 8, decay=10).astype(np.float32)
    assert_projects(streampca.fit(x, 8, whiten=True), x)
    assert_projects(streampca.fit(x + 1000, 2, center=False), x + 1000)


def test_vectors_of_zeros_stay_zero_and_any_number_of_samples_is_taken():
    x = counts()
    proto = streampca.fit(x, 3, steps="l2", center=False).to_onnx(normalize=True)
    assert run(proto, x[7:8]).tolist() == [[0, 0, 0]]
    assert run(proto, x[:0]).shape == (0, 3)
    assert (proto.ir_version, [each.version for each in proto.opset_import]) == (7, [13])


@pytest.mark.parametrize(
    ("steps", "value"),
    [("log1p", -0.5), ("sqrt", -1), ("poisson", -1), ("binomial", 3), ("zscore=2", np.inf)],
)
def test_a_sample_that_project_refuses_gets_nan_and_is_not_filled(steps, value):
    x = counts() % 3
    model = streampca.fit(x, 2, steps=steps, missing="mean")
    x[5, 2] = value
    with refused("sample 5"):
        model.project(x)
    assert np.flatnonzero(np.isnan(run(model.to_onnx(), x)).all(axis=1)).tolist() == [5]


def test_a_feature_that_is_dropped_may_hold_any_value():
    x = counts()
    x[:, 0] = -5
    assert_projects(streampca.fit(x, 2, steps="log1p,keep=1:"), x)


@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_the_fill_value_is_missing(missing):
    x = samples(50, 5).astype(np.float32)
    x[3, 1] = -999.9
    assert_projects(streampca.fit(x, 2, fill_value=-999.9, missing=missing), x)


def test_a_plain_model_needs_no_float64_and_says_what_it_takes():
    frame = pd.DataFrame(samples(50, 3), columns=["größe", "b", "c"])
    proto = streampca.fit(frame, 2, standardize=True, columns=["c", "größe"]).to_onnx()
    assert {each.data_type for each in proto.graph.initializer} == {onnx.TensorProto.FLOAT}
    said = {each.key: json.loads(each.value) for each in proto.metadata_props}
    assert said == {"feature_names": ["c", "größe"], "columns": [0, 1], "stored_shape": [2]}


def test_the_metadata_places_each_named_feature_that_was_picked():
    cells = anndata.AnnData(samples(50, 5), var=pd.DataFrame(index=[*"abcde"]))
    model = streampca.fit(cells, 2, columns=["d", "a", "c"], steps="variable=2")
    said = {each.key: json.loads(each.value) for each in model.to_onnx().metadata_props}
    assert said == {"feature_names": [*"dac"], "columns": [3, 0, 2], "stored_shape": [5]}
    assert_projects(model, cells.X.astype(np.float32))


def test_the_command_exports_real_digits_and_replaces_nothing_unasked(real, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with h5py.File(real / "usps.h5") as file:
        images = file["test/data"][:500].reshape(-1, 16, 16)
    (model := streampca.fit(images, 20, steps="l2")).save("model.h5")
    words = ["export", "model.h5", "-k", "8", "--normalize", "-o", "m.onnx"]
    assert [main(words), main(words), main([*words, "--overwrite"])] == [0, 2, 0]
    scores = run(onnx.load("m.onnx"), images.reshape(-1, 256))
    np.testing.assert_allclose(scores, model.truncate(8).project(images, normalize=True), atol=1e-5)
    stored = (tmp_path / "model.h5").rename("model.onnx").read_bytes()
    assert main(["export", "model.onnx", "-o", "model.onnx", "--overwrite"]) == 2
    assert (tmp_path / "model.onnx").read_bytes() == stored


@pytest.mark.parametrize(
    ("fault", "words"), [("size", "at most 50 B"), ("step", '"detrend"'), ("extra", '".[onnx]"')]
)
def test_nothing_is_written_after_a_refusal(fault, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    streampca.fit(samples(50, 5), 3, steps="detrend" * (fault == "step")).save("model.h5")
    if fault == "size":
        monkeypatch.setattr(onnx_graph, "_MOST_BYTES", 50)
    if fault == "extra":
        monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["export", "model.h5", "-o", "m.onnx"]) == 2
    assert words in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["model.h5"]
