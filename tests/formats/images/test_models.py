"""Fitting and applying models to folders of images, as users do."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import streampca
from streampca.estimator import StreamingPCA
from tests.engine.clusters import shared_client
from tests.oracle import oracle
from tests.public import main

STORED = Path(__file__).parents[2] / "stored/v2/images.h5"
OPTIONS = {"image_size": (6, 5), "gray": True}


def pictures():
    """Of several sizes. The stored model was fitted to them, so they use no random generator."""
    for at in range(12):
        values = np.arange((9 + at) * 8 * 3) ** 2 * (at + 1) % 251
        yield Image.fromarray(values.astype(np.uint8).reshape(-1, 8, 3))


SMALL = np.stack([each.convert("L").resize((5, 6), Image.BILINEAR) for each in pictures()])
TRUTH = oracle(SMALL.reshape(12, -1), 3)


@pytest.fixture(autouse=True)
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for at, picture in enumerate(pictures()):
        Path(f"people/s{at // 6}").mkdir(parents=True, exist_ok=True)
        picture.save(f"people/s{at // 6}/{at}.png")


def check(scores, rows=slice(None)):
    np.testing.assert_allclose(scores, TRUTH.scores[rows], atol=1e-3)


@pytest.mark.parametrize("name", ["model.h5", "model.zarr"])
def test_a_model_converts_new_images_and_takes_arrays_as_they_are(name):
    streampca.fit("people", 3, **OPTIONS).save(name)
    model = streampca.load(name)
    check(model.project("people"))
    check(model.project("people/s1/7.png"), [7])
    check(model.project("people", rows=["s1/7.png", "s0/2.png"]), [7, 2])
    check(model.project(SMALL))
    assert model.denoise("people").shape == SMALL.shape


def test_a_stored_model_of_images_opens():
    pytest.importorskip("PIL", "13", "Earlier versions of Pillow round otherwise in resizing.")
    check(streampca.load(STORED).project("people"))


def test_a_damaged_image_size_is_named():
    streampca.load(STORED).save("model.h5")
    with h5py.File("model.h5", "r+") as file:
        file.attrs["images"] = json.dumps({"image_size": [10**6, 10**6], "gray": True})
    with pytest.raises(ValueError, match="damaged: its images"):
        streampca.load("model.h5")


def test_shards_sources_streams_and_the_estimator_remember_the_options():
    first, second = (streampca.accumulate("people", shard=(i, 2), **OPTIONS) for i in (0, 1))
    for model in (
        streampca.fit(first + second, 3),
        streampca.fit(streampca.open("people", **OPTIONS), 3),
        streampca.fit(Path("people").glob("*/*"), 3, **OPTIONS),
        streampca.fit(Path("people").glob("*/*"), 3, solver="gram", **OPTIONS),
        StreamingPCA(3, **OPTIONS).fit("people").model_,
    ):
        check(model.project("people"))


def test_a_model_of_arrays_or_a_stack_says_which_options_suit_images():
    tifffile.imwrite("stack.tif", SMALL, metadata={"axes": "TYX"})
    for data in (SMALL, "stack.tif"):
        model = streampca.fit(data, 3)
        with pytest.raises(ValueError, match=r"`image_size=\(6, 5\)` and `gray=True`"):
            model.project("people")
        check(model.project("people", **OPTIONS))


def test_names_and_folders_serve_as_labels():
    weights = pd.Series({f"s{at // 6}/{at}.png": at % 2 for at in reversed(range(12))})
    model = streampca.fit("people", 2, sample_weights=weights, **OPTIONS)
    np.testing.assert_allclose(model.mean, SMALL[1::2].mean(axis=0).ravel())
    model = streampca.fit("people", 2, steps=["anomaly=folder"], **OPTIONS)
    groups = SMALL.reshape(2, 6, -1)
    truth = oracle((groups - groups.mean(axis=1, keepdims=True)).reshape(12, -1), 2)
    np.testing.assert_allclose(model.explained_variance, truth.variance, rtol=1e-6)


def test_the_shell_and_job_files_take_the_options():
    assert main("fit people -k 3 --image-size 6x5 --gray -o shell.h5".split()) == 0  # noqa: SIM905
    Path("job.toml").write_text(
        'data = "people"\nimage_size = [6, 5]\ngray = true\n'
        '[fit]\nk = 3\nout = "job.h5"\n[project]\nout = "scores.npy"\n'
    )
    assert main(["run", "job.toml"]) == 0
    check(np.load("scores.npy"))
    check(streampca.load("shell.h5").project("people"))


def test_a_fit_resumes_only_while_the_files_are_the_same():
    Path("people/s1/11.png").rename("whole.png")
    Path("people/s1/11.png").write_bytes(Path("whole.png").read_bytes()[:80])
    with pytest.raises(ValueError, match="11.png"):
        streampca.fit("people", 3, checkpoint="saved", workers=2, **OPTIONS)
    Path("whole.png").replace("people/s1/11.png")
    check(streampca.fit("people", 3, checkpoint="saved", workers=2, **OPTIONS).project("people"))


def test_an_image_that_is_read_is_never_replaced():
    for at, picture in enumerate(SMALL):
        tifffile.imwrite(f"{at}.tif", picture)
    with pytest.raises(ValueError, match="is the input"):
        streampca.fit("*.tif", 3).denoise("*.tif", out="7.tif", overwrite=True)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_dask_workers_decode_the_files(solver):
    client = shared_client()
    model = streampca.fit("people", 3, solver=solver, client=client, **OPTIONS)
    check(model.project("people", client=client))


def test_the_att_faces(real):
    model = streampca.fit(real / "att_faces", 3)
    assert (model.n_samples, model.feature_shape) == (20, (112, 92))
    ratios = [0.66395216, 0.11302738, 0.05492762]
    np.testing.assert_allclose(model.explained_variance_ratio, ratios, atol=1e-8)
