"""Files and items that are one sample each, and one sample alone."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import streampca
from tests.oracle import oracle, samples, variance_error
from tests.public import main, refused

close = np.testing.assert_allclose
IMAGES = samples(12, 90, dtype=np.uint8).reshape(12, 9, 10)
MAPS = xr.DataArray(
    IMAGES / 2, {"time": np.arange(12), "lat": np.arange(9.0), "lon": np.arange(10.0)}, name="v"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(suffix, save):
    for at, image in enumerate(IMAGES):
        save(f"item{at}.{suffix}", image)
    return f"item*.{suffix}"


ITEMS = {
    "arrays": lambda: list(IMAGES),
    "lists": lambda: IMAGES.tolist(),
    "vectors": lambda: list(IMAGES.reshape(12, -1)),
    "sparse": lambda: list(map(scipy.sparse.csr_array, IMAGES)),
    "dask": lambda: [da.from_array(image, 4) for image in IMAGES],
    "sources": lambda: list(map(streampca.open, IMAGES)),
    "npy": lambda: saved("npy", lambda name, image: np.save(name, np.asfortranarray(image))),
    "text": lambda: saved("txt", np.savetxt),
}


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("kind", ITEMS)
def test_each_item_is_one_sample(kind, solver):
    data, truth = ITEMS[kind](), oracle(IMAGES, 3)
    model = streampca.fit(data, 3, sample_axes=(), solver=solver)
    assert variance_error(model, truth) < 1e-10
    assert model.feature_shape == ((90,) if kind == "vectors" else (9, 10))
    close(model.project(data, dtype=float), truth.scores, atol=1e-9)


def test_an_iterable_of_samples_with_columns_and_from_the_shell():
    model = streampca.fit(iter(IMAGES), 3, sample_axes=(), columns="5:40")
    assert variance_error(model, oracle(IMAGES.reshape(12, -1)[:, 5:40])) < 1e-10
    files = ITEMS["npy"]()
    assert main(["fit", files, "--sample-axes", "none", "-k", "3", "-o", "model.h5"]) == 0
    assert main(["project", "model.h5", files, "-o", "scores.npy"]) == 0
    close(np.load("scores.npy"), oracle(IMAGES, 3).scores, atol=1e-3)


def test_a_missing_value_is_reported_in_its_file():
    for at, each in enumerate(MAPS.where(MAPS[7, 2, 3] != MAPS).where(MAPS.time == 7, MAPS)):
        each.to_netcdf(f"day{at}.nc")
    with refused(r"day7.nc:/v has NaN at sample 0"):
        streampca.fit("day*.nc", 3, sample_axes=())


SMOOTH = np.sin(np.arange(6)[:, None, None] + np.add.outer(np.arange(16), np.arange(20)) / 6)


@pytest.mark.parametrize(
    ("items", "what"),
    [
        (list((120 + 100 * SMOOTH).astype(np.uint8)), "images"),
        (list(SMOOTH[..., :16]), "images"),
        (list(SMOOTH[..., None] * [1, 2, 3]), "images"),
        (list(MAPS.drop_vars("time")), "maps"),
        (list(MAPS[:, 0].drop_vars("time")), "vectors"),
    ],
)
def test_items_that_look_like_samples_are_refused_until_their_axes_are_given(items, what):
    for data in (items, iter(items))[: 1 if what == "vectors" else 2]:
        with refused(f"look like {what}.*`sample_axes=\\(\\)`"):
            streampca.fit(data, 1)
    assert streampca.fit(items, 1, sample_axes=()).n_samples == len(items)
    assert streampca.fit(items, 1, sample_axes=0).n_samples == len(items) * len(items[0])


def test_dated_maps_are_one_sample_each():
    for at, each in enumerate(MAPS):
        each.to_netcdf(f"day{at}.nc")
    for data in (list(MAPS), "day*.nc"):
        model = streampca.fit(data, 3)
        assert variance_error(model, oracle(MAPS, 3)) < 1e-10
        close(model.project(data), model.project(MAPS))


def test_ordinary_batches_pass_in_silence():
    pixels = np.random.default_rng(0).integers(256, size=(256, 64), dtype=np.uint8)
    for at, batch in enumerate(np.split(pixels, 4)):
        np.save(f"batch{at}.npy", batch)
    squares = np.split(samples(384, 64), 6)
    others = "batch*.npy", iter(np.split(pixels, 4)), np.split(IMAGES, 4), [MAPS[:6], MAPS[6:]]
    motions = zip(samples(5, 4800).reshape(5, 32, 50, 3), np.zeros((5, 32)), strict=True)
    for parts in (squares, iter(squares), motions, *others):
        assert streampca.fit(parts, 1).info.warnings == ()
    assert streampca.fit([MAPS[0, :4], MAPS[0, 4:8]], 1).n_samples == 8  # two parts of one map


@pytest.mark.parametrize(
    "data", [IMAGES / 2, IMAGES.reshape(12, -1) / 2, MAPS, MAPS.chunk()], ids=type
)
def test_one_sample_alone_is_projected_recovered_and_denoised(data):
    model, x = streampca.fit(data, 3), np.asarray(data)
    scores, denoised = model.project(x), model.denoise(x)
    for one in (data[4], x[4].tolist()):
        close(np.asarray(model.project(one)), scores[4], strict=True)
        close(np.asarray(model.denoise(one)), denoised[4], strict=True)
        close(model.outliers(one).q, model.outliers(x).q[4])
    close(model.recover(scores[4]), denoised[4], strict=True)
    close(model.project([data[4]]), scores[4:5])
    assert model.project(data[4], out="one.h5").shape == (1, 3)


def test_one_sample_keeps_its_labels():
    frame = pd.DataFrame(samples(20, 4), columns=list("abcd"))
    model = streampca.fit(frame, 2)
    close(model.project(frame.iloc[3][::-1]), model.project(frame)[3])
    model = streampca.fit(MAPS, 2)
    close(model.project(MAPS[3, ::-1].T), model.project(MAPS)[3])
    with refused("has 9 features, but the model has 90"):
        model.project(IMAGES[0].T)
