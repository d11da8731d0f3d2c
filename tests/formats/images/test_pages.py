"""A TIFF page means the same alone, in a folder, in a stack and at the end of a recording."""

from pathlib import Path

import fsspec
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import streampca
from streampca._stores.arrays.strided import Strided
from tests.oracle import oracle

RNG = np.random.default_rng(0)
BANDS = RNG.integers(1, 256, (5, 16, 24, 6), np.uint8)
COLOUR, GREY, DEEP = BANDS[..., :3], BANDS[..., 0], BANDS.astype("u2") * 200
LUT = RNG.integers(0, 256, (3, 256)).astype("u2") * 257


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("pages", "run"):
        Path(name).mkdir()


def by_tifffile(values, photometric="minisblack", **options):
    def write(path, rows):
        tifffile.imwrite(path, values[rows].squeeze(), photometric=photometric, **options)

    return write


def by_pillow(change, **options):
    """Return a writer of pages that Pillow has changed, and what Pillow then shows."""

    def write(path, rows):
        first, *rest = (change(Image.fromarray(each)) for each in COLOUR[rows])
        first.save(path, "TIFF", save_all=True, append_images=rest, **options)

    return write, None


def shown(path):
    with Image.open(path) as file:
        mode = "L" if file.mode in "1L" else "RGB"
        return np.stack([file.seek(at) or np.asarray(file.convert(mode)) for at in range(5)])


def tag(code, value):
    is_text = isinstance(value, str)
    return {"extratags": [(code, "s" if is_text else "H", int(not is_text), value, is_text)]}


def without(values, number):
    return np.where(values == number, np.nan, values)


PLAIN, ZLIB, CHUNKY = {"metadata": None}, {"compression": "zlib"}, {"planarconfig": "contig"}
SCALES = '<GDALMetadata><Item name="SCALE" sample="1" role="scale">0.5</Item><Item name="OFFSET" '
SCALES += 'sample="0" role="offset">-3</Item></GDALMetadata>'
FLOATS = np.where(GREY < 9, -3.4e38, GREY).astype("f4")
KINDS = {
    "one bit": by_pillow(lambda it: it.convert("1"), compression="group4"),
    "own palettes": by_pillow(lambda it: it.quantize(16), compression="tiff_lzw"),
    "CMYK": by_pillow(lambda it: it.convert("CMYK")),
    "shared JPEG tables": by_pillow(lambda it: it.convert("L"), compression="jpeg"),
    "palette": (by_tifffile(GREY, "palette", colormap=LUT), LUT.T[GREY] // 257),
    "tinted": (by_tifffile(GREY, "palette", colormap=LUT, imagej=True), GREY),
    "booleans": (by_tifffile(GREY > 99, "miniswhite"), GREY > 99),
    "white is zero": (by_tifffile(GREY, "miniswhite"), 255 - GREY),
    "deep white is zero": (by_tifffile(DEEP[..., 0], "miniswhite", **ZLIB), ~DEEP[..., 0]),
    "upside down": (by_tifffile(GREY, **tag(274, 3)), GREY[:, ::-1, ::-1]),
    "on its side": (
        by_tifffile(COLOUR, "rgb", **tag(274, 6), **PLAIN),
        np.rot90(COLOUR, 3, (1, 2)),
    ),
    "palette on its side": (
        by_tifffile(GREY, "palette", colormap=LUT, **tag(274, 8), **ZLIB),
        np.rot90(LUT.T[GREY] // 257, 1, (1, 2)),
    ),
    "bands after RGB": (by_tifffile(DEEP, "rgb", extrasamples=[0] * 3, **CHUNKY), DEEP),
    "a band marked as alpha": (by_tifffile(BANDS[..., :4], "rgb"), BANDS[..., :4]),
    "no-data": (by_tifffile(BANDS, **tag(42113, "7"), **CHUNKY), without(BANDS, 7)),
    "no-data in the first page": (
        by_tifffile(FLOATS, **tag(42113, "-3.4e38"), **ZLIB, **PLAIN),
        np.where(GREY < 9, np.nan, GREY),
    ),
    "no-data in a palette": (
        by_tifffile(GREY, "palette", colormap=LUT, **tag(42113, "7")),
        np.where(GREY[..., None] == 7, np.nan, LUT.T[GREY] // 257),
    ),
    "scaled": (
        by_tifffile(DEEP[..., :2], **tag(42112, SCALES), **CHUNKY),
        DEEP[..., :2] * [1, 0.5] + [-3, 0],
    ),
}


def written(kind):
    write, wanted = KINDS[kind]
    write("stack.tif", slice(5))
    write("run/1.tif", slice(4))
    write("run/2.tif", slice(4, 5))
    for at in range(5):
        write(f"pages/{at}.tif", slice(at, at + 1))
    return shown("stack.tif") if wanted is None else wanted


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_has_its_meaning_wherever_it_is(kind):
    wanted = written(kind)
    for data in ("stack.tif", "run", "pages"):
        assert_array_equal(streampca.open(data)[...], wanted, data)
    assert_array_equal(streampca.open("run/2.tif")[...], wanted[4:])
    assert_array_equal(streampca.open("run/2.tif", sample_axes="Y,X")[...], wanted[4])
    assert_array_equal(streampca.open("stack.tif", rows=[3, 0])[...], wanted[[3, 0]])
    small = streampca.open("pages", image_size=(5, 7))[...]
    assert_array_equal(streampca.open("stack.tif", image_size=(5, 7))[...], small, strict=True)


@pytest.mark.parametrize("kind", ["own palettes", "CMYK", "on its side", "bands after RGB"])
def test_gray_is_the_brightness(kind):
    wanted = written(kind)[..., :3] @ [0.299, 0.587, 0.114]
    for data in ("stack.tif", "pages"):
        assert_allclose(streampca.open(data, gray=True)[...], wanted, atol=0.51)


def test_gray_is_refused_for_bands_that_are_no_colours():
    written("no-data")
    for data in ("stack.tif", "pages"):
        with pytest.raises(ValueError, match="`gray=` does not apply: the 6 bands"):
            streampca.open(data, gray=True)


def test_each_page_of_a_stack_has_its_own_orientation():
    with tifffile.TiffWriter("a.tif") as file:
        for turn in (1, 3):
            file.write(GREY[0], **tag(274, turn), **PLAIN)
    assert_array_equal(streampca.open("a.tif")[...], [GREY[0], GREY[0, ::-1, ::-1]])


@pytest.mark.parametrize("options", [{}, ZLIB])
def test_planar_colour_is_the_same_picture(options):
    planes = np.moveaxis(COLOUR, 3, 1)
    write = by_tifffile(planes, "rgb", planarconfig="separate", **options)
    write("run/1.tif", slice(4))
    write("run/2.tif", slice(4, 5))
    assert_array_equal(streampca.open("run/2.tif")[...], COLOUR[4:])
    assert_array_equal(streampca.open("run")[...], planes)
    tifffile.imwrite("chunky.tif", COLOUR)
    model = streampca.fit("chunky.tif", 2)
    for data, rows in [("run", slice(5)), ("run/1.tif", slice(4))]:
        assert_allclose(model.project(data), model.project(COLOUR)[rows], atol=1e-3)


@pytest.mark.parametrize("options", [{}, tag(42113, "7")])
def test_a_plain_stack_is_read_without_decoding(options):
    tifffile.imwrite("a.tif", BANDS[..., :4], **options)
    matrix = streampca.open("a.tif").matrix
    assert isinstance(getattr(matrix, "matrix", matrix).array, Strided)


def test_a_stack_of_palettes_is_read_by_url():
    wanted = written("own palettes")
    (memory := fsspec.filesystem("memory")).put("stack.tif", "palettes.tif")
    assert_array_equal(streampca.open("memory://palettes.tif")[...], wanted)
    memory.rm("palettes.tif")


@pytest.mark.parametrize("count", [1, 5])
def test_a_mask_says_what_is_missing_and_an_overview_is_passed_over(count):
    valid = GREY[:count] > 30
    with tifffile.TiffWriter("a.tif") as file:
        for picture, mask in zip(COLOUR, valid, strict=False):
            for step, reduced in [(1, 0), (2, 1)]:
                small = np.s_[::step, ::step]
                file.write(picture[small], subfiletype=reduced, **PLAIN)
                file.write(mask[small], photometric="mask", subfiletype=4 + reduced, **PLAIN)
    wanted = np.where(valid[..., None], COLOUR[:count], np.nan)
    assert_array_equal(streampca.open("a.tif")[...], wanted)


@pytest.mark.parametrize("options", [{}, ZLIB, {"planarconfig": "separate"}])
def test_a_scene_is_fitted_without_its_border(options):
    scene = DEEP[0].astype("i4")
    scene[:5] = -9999
    stored = np.moveaxis(scene, 2, 0) if "planarconfig" in options else scene
    by_tifffile(stored, **tag(42113, "-9999"), **CHUNKY | options)("a.tif", ...)
    with pytest.raises(ValueError, match="`missing="):
        streampca.fit("a.tif", 3, sample_axes="Y,X")
    model = streampca.fit("a.tif", 3, sample_axes="Y,X", missing="drop")
    assert_allclose(model.explained_variance, oracle(scene[5:].reshape(-1, 6), 3).variance, 1e-6)


def test_each_file_of_a_folder_has_its_own_no_data():
    for at, number in enumerate(["7", "9", None, "nan", "-9999"]):
        tifffile.imwrite(f"pages/{at}.tif", GREY[at], **tag(42113, number) if number else {})
    wanted = [without(GREY[0], 7), without(GREY[1], 9), *GREY[2:]]
    assert_array_equal(streampca.open("pages")[...], wanted)
    with pytest.raises(ValueError, match=r"0\.tif has missing pixels.*`fill_value=`"):
        streampca.open(later := ["pages/2.tif", "pages/0.tif"])[...]
    assert_array_equal(streampca.open(later, fill_value=7)[...], without(GREY[[2, 0]], 7))


@pytest.mark.parametrize("data", ["stack.tif", "pages"])
@pytest.mark.parametrize("declared", [False, True])
def test_resizing_does_not_blend_missing_pixels_into_the_rest(data, declared):
    values = np.full((5, 16, 24), 10, "i2")
    values[:, :3] = -9999
    write = by_tifffile(values, **tag(42113, "-9999") if declared else {})
    write("stack.tif", ...)
    write("pages/0.tif", 0)
    found = streampca.open(data, image_size=(8, 8), fill_value=None if declared else -9999)[0]
    assert np.isnan(found[0]).all() and np.nanmin(found) == pytest.approx(10)


@pytest.mark.parametrize("axes", ["TCYX", "CTYX", "CZYX", "ZTYX"])
def test_times_are_the_samples_and_channels_are_not(axes):
    tifffile.imwrite("a.ome.tif", values := np.moveaxis(DEEP, 3, 1), metadata={"axes": axes})
    along = axes.index("T" if "T" in axes else "Z")
    truth = oracle(np.moveaxis(values, along, 0).reshape(values.shape[along], -1), 2)
    assert_allclose(streampca.fit("a.ome.tif", 2).explained_variance, truth.variance, 1e-6)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_files_with_a_page_for_each_channel_are_one_sample_each(kind):
    values = np.moveaxis(DEEP, 3, 1)
    for at, each in enumerate(values):
        tifffile.imwrite(f"pages/{at}.tif", each, metadata={"axes": "CYX"}, **{kind: True})
    assert_array_equal(streampca.open("pages")[...], values)
    model, truth = streampca.fit("pages", 2), oracle(values.reshape(5, -1), 2)
    assert_allclose(model.project("pages"), truth.scores, rtol=1e-4)
    assert_allclose(model.project("pages/3.tif").ravel(), truth.scores[3], rtol=1e-4)
    assert streampca.fit("pages/0.tif", 2).project("pages").shape == (30, 2)


def test_many_pages_that_are_marked_as_channels_need_their_axes_named():
    movies = DEEP.reshape(2, 15, 16, 24)
    for at, each in enumerate(movies):
        tifffile.imwrite(f"run/{at}.tif", each, imagej=True)
    with pytest.raises(ValueError, match="15 pages that are marked as channels"):
        streampca.open("run")
    assert_array_equal(streampca.open("run", sample_axes=())[...], movies)
    assert_array_equal(streampca.open("run", sample_axes="C")[...], np.concatenate(movies))


def test_the_last_frame_of_a_recording_has_all_its_channels():
    values = np.moveaxis(DEEP, 3, 1)
    for at, part in enumerate([values[:4], values[4:]]):
        tifffile.imwrite(f"run/{at}.tif", part, imagej=True, metadata={"axes": "TCYX"})
    assert_array_equal(streampca.open("run")[...], values)
