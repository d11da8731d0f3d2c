import csv
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.decomposition import PCA

import streampca
from tests.oracle import samples
from tests.public import main


def case(name):
    x = samples(60, 6, offset=3) * np.arange(1, 7)
    options = {
        "plain": {},
        "uncentred": {"center": False, "standardize": True},
        "whitened": {"whiten": True, "standardize": True},
        "weighted": {"feature_weights": np.arange(6.0), "n_components": 6},
        "singular": {"whiten": True, "n_components": 6},
        "columns": {"columns": [4, 0, 3, 1], "standardize": True},
        "absent": {},
        "filled": {"missing": "mean", "standardize": True},
        "dropped": {"missing": "drop"},
    }[name]
    if name == "singular":
        x[:, 5] = x[:, 4]
    if name in ("columns", "absent", "filled"):
        x[:, 2] = np.nan
    if name in ("filled", "dropped"):
        x[9, 4] = np.nan
    return x, streampca.fit(x, **{"n_components": 3, **options})


CASES = "plain", "uncentred", "whitened", "weighted", "singular", "columns", "absent", "filled"


@pytest.fixture
def export(tmp_path):
    def run(model, name, *flags, status=0):
        model.save(tmp_path / "model.h5", overwrite=True)
        words = "export", tmp_path / "model.h5", "-o", tmp_path / name, *flags
        assert main(list(map(str, words))) == status
        return tmp_path / name

    return run


@pytest.mark.parametrize("name", [*CASES, "dropped"])
def test_the_affine_map_projects_and_recovers(export, name):
    x, model = case(name)
    with np.load(export(model, "model.npz"), allow_pickle=False) as file:
        arrays = dict(file)
    scores = np.where(np.isnan(x), arrays["fill"], x) @ arrays["W"] + arrays["b"]
    np.testing.assert_allclose(scores, model.project(x), atol=1e-12)
    recovered = scores @ arrays["W_inverse"] + arrays["b_inverse"]
    np.testing.assert_allclose(recovered, model.denoise(x), atol=1e-12)
    assert "scores = X @ W + b" in str(arrays["readme"])


def test_the_affine_map_takes_images_flattened(export):
    images = samples(40, 12, dtype=np.uint8).reshape(40, 3, 4)
    model = streampca.fit(images, 5)
    with np.load(export(model, "MODEL.NPZ", "-k", 2)) as file:
        assert tuple(file["stored_shape"]) == (3, 4)
        scores = images.reshape(40, 12) @ file["W"] + file["b"]
    np.testing.assert_allclose(scores, model.project(images, dtype=float)[:, :2], atol=1e-10)


def test_the_tables_hold_every_digit_and_names_stay_text(export):
    frame = pd.DataFrame(samples(30, 3), columns=["=1+1", 'größe, "net"', "1E5"])
    model = streampca.fit(frame, 2)
    with export(model, "loadings.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["feature", "PC1", "PC2"]
    assert [row[0] for row in rows] == ["'=1+1", 'größe, "net"', "1E5"]
    assert [[*map(float, row[1:])] for row in rows] == model.components.T.tolist()
    table = pd.read_csv(export(model, "table.tsv"), sep="\t", float_precision="round_trip")
    np.testing.assert_array_equal(table["variance"], model.explained_variance)
    np.testing.assert_allclose(table["variance"], model.project(frame).var(axis=0, ddof=1))
    assert table["cumulative"][1] == model.explained_variance_ratio.sum()


def test_unnamed_features_go_by_their_stored_index(export):
    table = pd.read_csv(export(case("columns")[1], "t.csv", "--table", "loadings"))
    assert table["feature"].tolist() == [4, 0, 3, 1]


def test_nothing_is_replaced_unasked_or_written_in_an_unknown_form(export, capsys):
    model = case("plain")[1]
    export(model, "model.npz")
    export(model, "model.npz", status=2)
    assert "--overwrite" in capsys.readouterr().err
    export(model, "model.npz", "--overwrite")
    assert not export(model, "model.xlsx", status=2).exists()
    assert not export(model, "unit.npz", "--normalize", status=2).exists()
    assert ".onnx" in capsys.readouterr().err
    assert not export(model, "other.npz", "--table", "variance", status=2).exists()


@pytest.mark.parametrize("name", CASES)
def test_to_sklearn_projects_and_recovers_without_streampca(name):
    x, model = case(name)
    pickled = pickle.dumps(model.to_sklearn())
    assert b"streampca" not in pickled
    converted, scores, before = pickle.loads(pickled), model.project(x), x.copy()
    assert isinstance(converted, PCA) == (name in ("plain", "singular"))
    np.testing.assert_allclose(converted.transform(x), scores, atol=1e-12)
    np.testing.assert_allclose(converted.inverse_transform(scores), model.denoise(x), atol=1e-12)
    np.testing.assert_array_equal(x, before)


def test_to_sklearn_is_the_pca_that_sklearn_would_fit():
    x, model = case("plain")
    converted, theirs = model.to_sklearn(), PCA(3, svd_solver="full").fit(x)
    for name in [name for name in vars(theirs) if name.endswith("_")]:
        np.testing.assert_allclose(getattr(converted, name), getattr(theirs, name), atol=1e-10)
    assert converted.score(x) == pytest.approx(theirs.score(x))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("columns", [None, ["e", "a", "b"]])
def test_to_sklearn_takes_frames(columns):
    frame = pd.DataFrame(case("plain")[0], columns=list("abcdef"))
    model = streampca.fit(frame, 2, standardize=True, columns=columns)
    scores = model.to_sklearn().transform(frame[list(model.feature_names)])
    np.testing.assert_allclose(scores, model.project(frame))


def test_to_sklearn_takes_sparse_data():
    x, model = case("whitened")
    scores = model.to_sklearn().transform(scipy.sparse.csr_array(x))
    np.testing.assert_allclose(scores, model.project(x), atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("absent", [False, True])
@pytest.mark.parametrize("steps", ["l2", "keep=b,c,e,f,l2,zscore", "zscore,l2,keep=1:5,zscore"])
def test_to_sklearn_takes_unit_vectors(steps, absent, normalize):
    frame = pd.DataFrame(case("absent" if absent else "plain")[0], columns=list("abcdef"))
    frame.iloc[3] *= 0
    model = streampca.fit(frame, 2, steps=steps, standardize=True)
    pickled = pickle.dumps(model.to_sklearn(normalize=normalize))
    assert b"streampca" not in pickled
    scores = pickle.loads(pickled).transform(frame)
    np.testing.assert_allclose(scores, model.project(frame, normalize=normalize), atol=1e-10)


def test_unit_vectors_are_not_an_affine_map_and_their_pipeline_checks_its_input(export):
    frame = pd.DataFrame(case("plain")[0], columns=list("abcdef"))
    model = streampca.fit(frame, 2, steps="l2", missing="mean")
    assert not export(model, "model.npz", status=2).exists()
    with pytest.raises(ValueError, match="same order"):
        model.to_sklearn().transform(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="NaN"):
        model.to_sklearn().transform(frame.mask(frame > 15))


def test_an_uncentred_model_fills_with_the_mean_of_its_own_data_after_earlier_steps(export):
    x = case("filled")[0]
    earlier = streampca.fit(x + 5, 2, steps="zscore", missing="mean")
    model = streampca.fit(x, 2, steps=earlier, missing="mean", center=False)
    with np.load(export(model, "model.npz")) as file:
        scores = np.where(np.isnan(x), file["fill"], x) @ file["W"] + file["b"]
    np.testing.assert_allclose(scores, model.project(x), atol=1e-10)
    np.testing.assert_allclose(model.to_sklearn().transform(x), model.project(x), atol=1e-10)
