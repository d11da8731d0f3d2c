"""TIFF outputs, as tifffile and Pillow read them."""

import numpy as np
import pytest
import tifffile
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence

import streampca
from streampca._formats.images import tiff_output as tiff
from tests.output.outputs import DATA, snapshot, store
from tests.public import main, refused


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.tif"


def pixels(shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


def stack(path):
    with tifffile.TiffFile(path) as file:
        assert file.is_imagej
        return file.series[0].axes, file.asarray(), file.imagej_metadata


@pytest.mark.parametrize(
    ("shape", "dtype", "sample_axes", "letters", "order"),
    [
        ((7, 5, 6), "u1", 0, "ZYX", (0, 1, 2)),
        ((3, 5, 3), "u2", 0, "ZYX", (0, 1, 2)),
        ((5, 6, 7), "i2", 2, "ZYX", (2, 0, 1)),
        ((7, 5, 6, 3), "u1", 0, "ZYXS", (0, 1, 2, 3)),
        ((7, 5, 6, 3), "f4", 0, "ZCYX", (0, 3, 1, 2)),
        ((7, 3, 5, 6), "u1", 0, "ZCYX", (0, 1, 2, 3)),
        ((2, 5, 2, 6), "f4", 0, "TZYX", (0, 1, 2, 3)),
        ((4, 5, 3), "u1", (0, 1), "ZYX", (2, 0, 1)),
        ((2, 4, 5, 6), "f4", (0, 1, 2), "TZYX", (0, 3, 1, 2)),
        ((2, 3, 5, 6), "u2", (0, 1), "TZYX", (0, 1, 2, 3)),
    ],
)
def test_planes_are_images_or_else_maps(out, shape, dtype, sample_axes, letters, order):
    values = pixels(shape, dtype)
    found = store(out, streampca.open(values, sample_axes=sample_axes))
    axes, stored, _ = stack(out)
    assert axes == letters
    assert_array_equal(stored, values.transpose(order), strict=True)
    assert_array_equal(np.asarray(found), values, strict=True)


@pytest.mark.parametrize(("shape", "mode"), [((9, 4, 5), "L"), ((9, 4, 5, 3), "RGB")])
def test_recovered_images_open_in_pillow(out, shape, mode, monkeypatch):
    monkeypatch.chdir(out.parent)
    (model := streampca.fit(images := pixels(shape), 8)).save("model.h5")
    model.project(images, out="scores.npy")
    assert main(["recover", "model.h5", "scores.npy", "--dtype", "uint8", "-o", out.name]) == 0
    with Image.open(out) as file:
        assert file.mode == mode
        assert_array_equal([np.asarray(page) for page in ImageSequence.Iterator(file)], images)


def test_maps_of_scores_have_their_names_and_scale(out):
    coords = {"y": 0.5 * np.arange(5), "x": 0.25 * np.arange(10)}
    coords = {dim: (dim, values, {"units": "µm"}) for dim, values in coords.items()}
    cube = xarray.DataArray(DATA.reshape(5, 10, 6), coords, ("y", "x", "energy"))
    model = streampca.fit(cube, 3, sample_axes=("y", "x"))
    model.project(cube, out=out)
    _, maps, metadata = stack(out)
    assert_array_equal(maps, np.moveaxis(model.project(cube), -1, 0).astype("f4"), strict=True)
    assert (metadata["Labels"], metadata["unit"]) == (["PC1", "PC2", "PC3"], r"\u00B5m")
    assert "streampca_kind = scores\n" in metadata["Info"]
    with tifffile.TiffFile(out) as file:
        assert file.pages.first.resolution == (4, 2)


@pytest.mark.parametrize(("shape", "k"), [((5, 10), 3), ((10, 5), 5), ((5, 10), 1)])
def test_maps_of_scores_can_be_recovered(out, shape, k):
    model = streampca.fit(cube := DATA.reshape(*shape, 6), k, sample_axes=(0, 1))
    model.project(cube, out=out)
    assert_allclose(model.recover(out), model.denoise(cube), atol=1e-5)


def test_a_long_stack_has_one_directory_as_imagej_writes_it(out, monkeypatch):
    monkeypatch.setattr(tiff, "_MOST_DIRECTORIES", 5)
    store(out, images := pixels((6, 4, 5)))
    with tifffile.TiffFile(out) as file:
        assert (len(file.pages), file.imagej_metadata["images"]) == (1, 6)
        assert_array_equal(file.asarray(), images)
    assert_array_equal(streampca.open(out), images)


def test_what_imagej_cannot_hold_is_refused(out):
    model = streampca.fit(DATA, 2)
    with refused(match="cannot hold float64. Give `dtype=` one of float32, uint8, uint16, int16"):
        model.project(DATA, out=out, dtype="float64")
    assert not snapshot(out.parent)


def test_a_plain_matrix_is_one_picture(out):
    (model := streampca.fit(DATA, 2)).project(DATA, out=out)
    assert_allclose(stack(out)[1], model.project(DATA), atol=1e-6)
