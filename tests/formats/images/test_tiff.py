"""TIFF stacks, against what tifffile wrote."""

import os

import numpy as np
import pytest
import tifffile
from PIL import Image

import streampca
from tests.stores.contract import arrays_in, check_memory, check_source, warnings_of

RNG = np.random.default_rng(0)
STACK = RNG.integers(0, 2**16, (6, 20, 18), np.uint16)
HYPER = RNG.integers(0, 256, (3, 2, 2, 5, 7), np.uint8)
COLOUR = RNG.integers(0, 256, (5, 8, 9, 3), np.uint8)
AXES = {"metadata": {"axes": "TZCYX"}}


def dims(source):
    return " ".join(source.axes.dims)


@pytest.mark.parametrize(
    ("values", "options", "axes"),
    [
        (STACK, {}, "Q Y X"),
        (STACK, {"metadata": None}, "I Y X"),
        (STACK, {"bigtiff": True, "byteorder": ">"}, "Q Y X"),
        (STACK, {"compression": "zlib", "predictor": True, "byteorder": ">"}, "Q Y X"),
        (STACK, {"compression": "lzw", "rowsperstrip": 7}, "Q Y X"),
        (STACK, {"compression": "zstd", "tile": (16, 16), "bigtiff": True}, "Q Y X"),
        (STACK, {"tile": (16, 16)}, "Q Y X"),
        (STACK, {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}, "T Y X"),
        (STACK[..., None] / 7, {"compression": "zlib"}, "Q Y X Q1"),
        (STACK > 9999, {}, "Q Y X"),
        (HYPER, {"compression": "zlib"}, "Q Q1 Q2 Y X"),
        (HYPER, {"imagej": True, **AXES}, "T Z C Y X"),
        (HYPER, {"imagej": True, "compression": "zlib", **AXES}, "T Z C Y X"),
        (HYPER, {"ome": True, **AXES}, "T Z C Y X"),
        (HYPER, {"ome": True, "compression": "packbits", **AXES}, "T Z C Y X"),
        (COLOUR, {"compression": "zlib"}, "Q Y X S"),
        (
            COLOUR.swapaxes(1, 3),
            {"compression": "lzw", "planarconfig": 2, "photometric": 2},
            "Q S Y X",
        ),
    ],
)
def test_a_stack_is_read_with_its_axes(tmp_path, values, options, axes):
    tifffile.imwrite(tmp_path / "stack", values, **options)
    source = streampca.open(tmp_path / "stack")
    assert (source.shape, source.dtype, dims(source)) == (values.shape, values.dtype, axes)
    check_source(source, values)
    assert not warnings_of(source)


def test_axes_are_chosen_by_name(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", HYPER, compression="zlib", **AXES)
    source = streampca.open(path, sample_axes="Y,X")
    check_source(source, HYPER.reshape(12, -1).T)
    assert streampca.fit(source, 2).project(path).shape == (5, 7, 2)


def test_pillow_s_pages_and_frames_saved_in_a_loop_are_one_stack(tmp_path):
    first, *rest = map(Image.fromarray, STACK)
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    for frame in STACK:
        tifffile.imwrite(tmp_path / "b.tif", frame, append=True)
    for name in ("a.tif", "b.tif"):
        check_source(streampca.open(tmp_path / name), STACK)


def test_unlike_series_are_datasets_and_a_thumbnail_is_none(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        file.write(STACK, metadata={"Name": "cells"})
        file.write(COLOUR, metadata={"Name": "overview"}, compression="zlib")
    assert [name for name, *_ in arrays_in(path)] == ["cells", "overview"]
    with pytest.raises(ValueError, match='`dataset="cells"`'):
        streampca.open(path)
    check_source(streampca.open(path, dataset="overview"), COLOUR)
    with tifffile.TiffWriter(path := tmp_path / "b.tif") as file:
        file.write(STACK, metadata=None)
        file.write(STACK[0, ::4, ::4], metadata=None, subfiletype=1)
    check_source(streampca.open(path), STACK)


def test_a_folder_of_stacks_is_joined_though_the_last_has_one_frame(tmp_path):
    for at, part in enumerate([STACK[:5], STACK, STACK[0]]):
        tifffile.imwrite(tmp_path / f"part{at}.tif", part)
    check_source(streampca.open(tmp_path), np.concatenate([STACK[:5], STACK, STACK[:1]]))


def test_a_stack_among_single_images_is_named(tmp_path):
    for at, part in enumerate([STACK[0], STACK[1], STACK]):
        tifffile.imwrite(tmp_path / f"{at}.tif", part)
    with pytest.raises(ValueError, match=r"2\.tif is a stack"):
        streampca.fit(tmp_path)


def test_a_lone_page_is_one_image_unless_its_axes_are_named(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", COLOUR[0])
    assert streampca.open(path).shape == (1, 8, 9, 3)
    model = streampca.fit(path, 2, sample_axes=(0, 1))
    assert model.project(path).shape == (8, 9, 2)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"imagej": True, "truncate": True}]
)
def test_pages_are_converted_as_images_are(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", COLOUR, **options)
    pictures = [
        Image.fromarray(each).convert("L").resize((4, 5), Image.BILINEAR) for each in COLOUR
    ]
    check_source(streampca.open(path, image_size=(5, 4), gray=True), np.stack(pictures))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None, "compression": "zlib"},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {"truncate": True},
        {"ome": True},
    ],
)
def test_a_stack_that_is_cut_anywhere_is_refused_or_whole(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "cut.tif", STACK, **options)
    for size in range(path.stat().st_size - 1, 0, -197):
        os.truncate(path, size)
        try:
            np.testing.assert_array_equal(streampca.open(path)[...], STACK)
        except ValueError as error:
            assert "cut.tif" in str(error)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_a_stack_takes_no_more_than_its_estimate(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", np.tile(STACK, (1, 30, 30)), **options)
    for axis in (0, 1):
        matrix = streampca.open(tmp_path / "a.tif").matrix
        check_memory(matrix, axis, matrix.shape[axis] // 2)
