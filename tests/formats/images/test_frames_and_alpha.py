"""What Pillow alone would lose: shapes in alpha, frames after the first, and bits after 8."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import streampca
from tests.oracle import oracle
from tests.stores.contract import check_memory, check_source, labels

RNG = np.random.default_rng(0)
DEEP = RNG.integers(0, 2**16, (6, 40, 9, 4), np.uint16)
RGBA = (DEEP >> 8).astype(np.uint8)
MOVIE = RGBA[..., :3] // 64 * 85  # so few colours fit the palette of a GIF


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(data, **options):
    return streampca.open(data, **options)[...]


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize(
    ("suffix", "mode"),
    [("png", "RGBA"), ("png", "LA"), ("webp", "RGBA"), ("gif", "RGBA"), ("tif", "RGBA")],
)
def test_a_shape_that_is_drawn_in_alpha_shows(ink, suffix, mode):
    shapes = RGBA[..., 0] > 127
    for at, shape in enumerate(shapes):
        pixels = np.dstack([np.full((40, 9, 3), ink), 255 * shape]).astype(np.uint8)
        Image.fromarray(pixels).convert(mode).save(f"{at}.{suffix}", lossless=True)
    assert_array_equal(read(".", gray=True), np.where(shapes, ink, 127))
    assert streampca.fit(".", 2).total_variance > 0


@pytest.mark.parametrize("values", [RGBA, DEEP, DEEP[..., 2:]])
def test_a_picture_is_laid_on_grey(values):
    Path("a.png").write_bytes(imagecodecs.png_encode(values[0].copy()))
    white = np.iinfo(values.dtype).max
    share = values[0, ..., -1:] / white
    wanted = values[0, ..., :-1] * share + white // 2 * (1 - share)
    assert_allclose(read("a.png")[0], wanted.squeeze(), atol=0.51)


def test_alpha_that_hides_the_whole_picture_is_not_in_use():
    Image.fromarray(RGBA[0] * np.uint8([1, 1, 1, 0])).save("a.png")
    assert_array_equal(read("a.png"), RGBA[:1, ..., :3])


def animate(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, lossless=True, **options)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_each_frame_of_an_animation_is_a_sample(suffix):
    for name, frames in [("a", MOVIE[:3]), ("b", MOVIE[3:4]), ("c", MOVIE[4:])]:
        animate(f"{name}.{suffix}", frames)
    check_source(source := streampca.open("."), MOVIE)
    assert list(labels(source, "index")[2:4]) == [f"a.{suffix}#2", f"b.{suffix}#0"]
    model, truth = streampca.fit(".", 2, solver="gram", workers=2), oracle(MOVIE.reshape(6, -1), 2)
    assert_allclose(model.project(".", rows=[2, 0, 5]), truth.scores[[2, 0, 5]], rtol=1e-4)


def test_pictures_that_only_go_with_the_main_one_are_no_frames():
    animate("a.png", MOVIE, default_image=True)
    assert_array_equal(read("a.png"), MOVIE[1:])
    animate("a.jpg", MOVIE[:2], format="MPO")
    assert read("a.jpg").shape == MOVIE[:1].shape


def test_an_animation_among_still_images_is_refused():
    animate("a.gif", MOVIE[:1])
    animate("b.gif", MOVIE[1:])
    with pytest.raises(ValueError, match=r"b\.gif is an animation.*`strict=False`"):
        read(".")
    with pytest.warns(streampca.StreamPCAWarning, match="only its first frame"):
        assert_array_equal(read(".", strict=False), MOVIE[:2])


@pytest.mark.parametrize("magic", ["P6", "P3"])
@pytest.mark.parametrize("white", [65535, 1023])
def test_a_ppm_keeps_all_its_bits_as_a_pgm_does(magic, white):
    values = DEEP[0, ..., :3] & white
    text = " ".join(map(str, values.flat)).encode()
    body = text if magic == "P3" else values.astype(">u2").tobytes()
    Path("a.ppm").write_bytes(f"{magic}\n# raw\n9 40\n{white}\n".encode() + body)
    assert_allclose(read("a.ppm")[0], values / white * 65535, atol=0.51)


def test_a_pgm_of_several_images_is_refused():
    Path("a.pgm").write_bytes((b"P5\n9 40\n255\n" + RGBA[0, ..., 0].tobytes()) * 2)
    with pytest.raises(ValueError, match="holds several images"):
        read("a.pgm")


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize(
    ("values", "bits"),
    [(DEEP[..., :3], 16), (DEEP, 16), (DEEP[..., :3], 12), (DEEP[..., 0], 12), (RGBA, 8)],
)
def test_jpeg_2000_keeps_all_its_bits_and_bands(container, values, bits):
    shift = 8 * values.itemsize - bits
    options = {"level": 0, "codecformat": container, "bitspersample": bits}
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(values[0] >> shift, **options))
    assert_array_equal(read("a.jp2")[0], values[0] >> shift << shift, strict=True)


@pytest.mark.parametrize("kind", ["alpha", "animation", "fill"])
def test_decoding_takes_no_more_than_its_estimate(kind):
    large = np.tile(RGBA[:2], (1, 12, 60, 1))
    if kind == "animation":
        animate("a.png", large, compress_level=1)
    else:
        Image.fromarray(large[0]).save("a.png", compress_level=1)
    source = streampca.open("a.png", image_size=8, fill_value=0 if kind == "fill" else None)
    check_memory(source.matrix, 0, 1)
