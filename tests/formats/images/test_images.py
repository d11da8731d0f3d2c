"""Image files, against what Pillow reads from them."""

import errno
import os
import struct
import sys
import zlib
from unittest.mock import Mock

import fsspec
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import streampca
from streampca import _system
from streampca._formats.images import pixels as image_module
from streampca._formats.images import stack as images_module
from streampca._formats.images.encoded import Encoded
from streampca._stores.arrays import cache
from streampca._workspace import Workspace
from tests.oracle import oracle
from tests.stores.contract import (
    arrays_in,
    check_memory,
    check_source,
    labels,
    warnings_of,
)
from tests.systems import symlink

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (12, 10, 14, 3), np.uint8)
GREY = COLOUR[..., 0].copy()
DEEP = RNG.integers(0, 2**16, COLOUR.shape, np.uint16)


def save(folder, pictures, suffix=".png", **options):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{at}{suffix}" for at in range(len(pictures))]
    for path, picture in zip(paths, pictures, strict=True):
        picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
        picture.save(path, **options)
    return paths


def by_pillow(paths, mode, size=None):
    pictures = [ImageOps.exif_transpose(Image.open(path)).convert(mode) for path in paths]
    return np.stack([p.resize(size[::-1], Image.BILINEAR) if size else p for p in pictures])


@pytest.fixture
def decoded(monkeypatch):
    """The name of each file that has been decoded."""
    names, decode = [], Encoded.decode
    monkeypatch.setattr(
        Encoded, "decode", lambda image, how: names.append(image.file.name) or decode(image, how)
    )
    return names


@pytest.mark.parametrize(
    ("format_", "stored", "read"),
    [
        *(("PNG", mode, "L") for mode in ("1", "L", "LA")),
        *(("PNG", mode, "RGB") for mode in ("P", "RGB", "RGBA")),
        *(("TIFF", mode, "L") for mode in ("1", "L")),
        *(("TIFF", mode, "RGB") for mode in ("P", "RGB", "CMYK")),
        *(("TIFF", mode, mode) for mode in ("LA", "RGBA")),
        *((name, "RGB", "RGB") for name in ("JPEG", "PPM", "BMP", "GIF", "WEBP", "JPEG2000")),
        ("JPEG", "L", "L"),
        ("JPEG", "CMYK", "RGB"),
        ("PPM", "L", "L"),
    ],
)
def test_each_format_and_mode_is_known_by_content_and_read_as_pillow_does(
    tmp_path, format_, stored, read
):
    pictures = [Image.fromarray(each).convert(stored) for each in COLOUR[:3]]
    paths = save(tmp_path, pictures, ".picture", format=format_)
    check_source(streampca.open(tmp_path), by_pillow(paths, read))
    for mode, gray in [(read, False), ("L", True)]:
        found = streampca.open(paths, image_size=(6, 17), gray=gray)[...]
        np.testing.assert_array_equal(found, by_pillow(paths, mode, (6, 17)), strict=True)


@pytest.mark.parametrize("suffix", [".png", ".pgm", ".tif"])
def test_grey_of_16_bits_keeps_them_all(tmp_path, suffix):
    paths = save(tmp_path, DEEP[..., 0], suffix)
    np.testing.assert_array_equal(streampca.open(paths, gray=True)[...], DEEP[..., 0], strict=True)
    np.testing.assert_array_equal(
        streampca.open(paths, image_size=(4, 5))[...], by_pillow(paths, "I", (4, 5))
    )


@pytest.mark.parametrize("codec", ["png", "tiff"])
def test_colour_of_16_bits_keeps_them_all(tmp_path, codec):
    for at, picture in enumerate(DEEP):
        if codec == "png":
            (tmp_path / str(at)).write_bytes(imagecodecs.png_encode(picture))
        else:
            tifffile.imwrite(tmp_path / str(at), picture, photometric="rgb")
    np.testing.assert_array_equal(streampca.open(tmp_path)[...], DEEP, strict=True)
    grey = streampca.open(tmp_path, gray=True)[...]
    np.testing.assert_allclose(grey, DEEP @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_rotation_comes_before_resizing(tmp_path, suffix):
    paths = [tmp_path / f"{turn}{suffix}" for turn in range(1, 9)]
    for turn, path in enumerate(paths, 1):
        (exif := Image.Exif())[0x0112] = turn
        Image.fromarray(COLOUR[0] if turn < 5 else COLOUR[0].swapaxes(0, 1)).save(path, exif=exif)
    np.testing.assert_array_equal(streampca.open(paths)[...], by_pillow(paths, "RGB"))
    found = streampca.open(paths, image_size="7x4")[...]
    np.testing.assert_array_equal(found, by_pillow(paths, "RGB", (7, 4)))


@pytest.mark.parametrize("stored", ["L", "RGB"])
@pytest.mark.parametrize("gray", [False, True])
@pytest.mark.parametrize("size", [None, (6, 17), (10, 5)])
def test_jpegs_are_as_pillow_reads_them(tmp_path, stored, gray, size):
    pictures = [Image.fromarray(each).convert(stored) for each in COLOUR] * 3
    paths = save(tmp_path, pictures, ".jpg")
    (exif := Image.Exif())[0x0112] = 3
    pictures[35].save(paths[35], exif=exif)
    pictures[9].save(paths[9], progressive=True, subsampling=0)
    source = streampca.open(tmp_path, image_size=size, gray=gray)
    check_source(source, by_pillow(paths, "L" if gray else stored, size))


@pytest.mark.parametrize("odd", [COLOUR[0].swapaxes(0, 1), COLOUR[0, :5], GREY[0]])
def test_an_unlike_jpeg_is_named(tmp_path, odd):
    paths = save(tmp_path, [*COLOUR, odd], ".jpg")
    with pytest.raises(ValueError, match=r"12\.jpg is "):
        streampca.fit(tmp_path, 2)
    found = streampca.open(tmp_path, image_size=(4, 4), gray=True)[...]
    np.testing.assert_array_equal(found, by_pillow(paths, "L", (4, 4)))


@pytest.fixture
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "people/s2", GREY[:11])
    save(tmp_path / "people/s10", GREY[11:])
    return tmp_path / "people"


@pytest.mark.parametrize("data", ["people", "people/", "people/*", "people/*/*", "people/**/*"])
def test_folders_and_globs_are_in_natural_order_and_label_their_samples(people, data):
    source = streampca.open(data)
    np.testing.assert_array_equal(source[...], GREY)
    assert source.name == "people/s2/0.png and 11 more"
    assert list(labels(source, "index")[[2, 10, 11]]) == ["s2/2.png", "s2/10.png", "s10/0.png"]
    assert list(labels(source, "folder")) == ["s2"] * 11 + ["s10"]
    assert not warnings_of(source)


def test_a_list_keeps_its_order_and_one_file_is_one_sample(people):
    source = streampca.open([people / "s2/3.png", "people/s2/1.png"], sample_axes=())
    np.testing.assert_array_equal(source[...], GREY[[3, 1]])
    assert list(labels(source, "folder")) == ["s2", "s2"]
    assert streampca.open("people/s2/1.png").shape == (1, 10, 14)
    assert arrays_in("people") == [("", (12, 10, 14), np.uint8)]


@pytest.mark.parametrize("data", ["people", "people/*"])
def test_other_files_are_left_out_in_silence(people, data):
    (people / "README").write_text("P1 is the first person.")
    (people / "s2/.DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (people / "s2/._0.png").write_bytes(b"\0\5\26\7")
    (people / "s2/labels.csv").write_text("BMI,age,height,weight\n1,2,3,4\n")
    save(people / "s2/.ipynb_checkpoints", GREY[:1])
    symlink(people / "s2/loop", people / "s2")
    symlink(people / "notes.txt", "gone")
    symlink(people / "s2/.#0.png", "gone")
    (people / "s2/._7.heic").write_bytes(b"\0\5\26\7")
    (people / "s2/3.NEF").write_bytes(b"II*\0" + bytes(40))  # 3.png was made from it
    np.save(people / "s2/labels.npy", np.arange(12))
    assert streampca.fit(data, 2).n_samples == 12


HEIC = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"


@pytest.mark.parametrize("data", ["people", "people/*/*"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("x.HEIC", HEIC), ("x", HEIC), ("x.jxl", b"\xff\x0a"), ("x.cr2", b"II*\0"), ("x.dcm", b"")],
)
def test_pictures_in_a_format_that_is_not_read_are_refused(people, data, name, content):
    (people / "s2" / name).write_bytes(content)
    with pytest.raises(ValueError, match=r"1 picture .*such as \*\.png.*`strict=False`"):
        streampca.open(data)
    with pytest.warns(streampca.StreamPCAWarning, match="1 picture") as caught:
        assert streampca.fit(data, 2, strict=False).n_samples == 12
    assert len(caught) == 1


def test_the_preview_in_a_raw_file_is_not_taken_for_the_photograph(tmp_path):
    tifffile.imwrite(tmp_path / "a.nef", COLOUR[0])
    for data in (tmp_path, tmp_path / "a.nef"):
        with pytest.raises(ValueError, match="Convert them to PNG or TIFF"):
            streampca.open(data, strict=False)


@pytest.mark.parametrize(
    ("other", "words"), [("b.npy", "1 file of arrays"), ("b.png", "1 picture")]
)
def test_data_that_is_named_beside_a_stack_is_not_dropped(tmp_path, other, words):
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    np.save(tmp_path / "b.npy", GREY)
    Image.fromarray(GREY[0]).save(tmp_path / "b.png")
    with pytest.raises(ValueError, match=words):
        streampca.open([tmp_path / "a.tif", tmp_path / other])


def test_a_broken_link_that_is_named_as_an_image_is_an_error(people):
    symlink(people / "s2/99.png", "gone")
    with pytest.raises(ValueError, match=r"99\.png does not exist"):
        streampca.fit(people, 2)


def test_a_few_pictures_among_other_data_are_not_taken_for_it(tmp_path):
    save(tmp_path, GREY[:1])
    for name in "ab":
        np.save(tmp_path / name, GREY)
    with pytest.raises(ValueError, match=r"2 .npy files and 1 image.*/\*\.npy"):
        streampca.open(tmp_path)


def test_a_table_that_begins_like_an_image_is_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("P1\n3\n4\n5\n")
    assert streampca.open(tmp_path / "a.csv").shape == (3, 1)


def test_pixels_can_be_the_samples(tmp_path):
    save(tmp_path, COLOUR)
    check_source(streampca.open(tmp_path, sample_axes="image,y,x"), COLOUR.reshape(-1, 3))


def test_a_folder_is_read_by_url():
    for at, picture in enumerate(GREY):
        with fsspec.open(f"memory://pictures/s{at // 6}/{at}.png", "wb") as stream:
            Image.fromarray(picture).save(stream, "PNG")
    source = streampca.open("memory://pictures")
    check_source(source, GREY)
    assert list(labels(source, "folder")) == ["s0"] * 6 + ["s1"] * 6
    fsspec.filesystem("memory").rm("pictures", recursive=True)


@pytest.mark.parametrize(
    ("odd", "advice", "options"),
    [
        (GREY[0, :5], r"`image_size=\(10, 14\)`\.", {"image_size": (10, 14)}),
        (COLOUR[0], r"use `gray=True`\.", {"gray": True}),
        (257 * GREY[0].astype("u2"), r"use `gray=True`\.", {"gray": True}),
        (COLOUR[0, :5], r"`image_size=.* and `gray=True`", {"image_size": 10, "gray": True}),
    ],
)
def test_an_unlike_image_is_named_with_the_options_that_mend_it(tmp_path, odd, advice, options):
    save(tmp_path, [*GREY[:3], odd])
    with pytest.raises(ValueError, match=rf"3\.png is .*{advice}"):
        streampca.fit(tmp_path, 2)
    source = streampca.open(tmp_path, **options)
    assert streampca.fit(source, 2).n_samples == 4
    if odd.dtype == "u2":
        np.testing.assert_array_equal(source[3], GREY[0])


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".pgm", ".tif"])
@pytest.mark.parametrize("kept", [0, 0.05, 0.5, 0.8])
def test_a_truncated_image_is_named_and_can_be_left_out(tmp_path, suffix, kept):
    path = save(tmp_path, GREY, suffix)[5]
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(ValueError, match=rf"5\{suffix}"):
        streampca.fit(tmp_path, 2)
    assert streampca.fit(tmp_path, 2, rows="0:5,6:").n_samples == 11


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 100_000])
def test_an_oversized_image_is_refused_from_its_header(tmp_path, side):
    path = save(tmp_path, GREY)[1]
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"1\.png is too large"):
        streampca.open(tmp_path, image_size=(4, 4))[...]


def test_an_empty_folder_says_so(tmp_path):
    (tmp_path / "inner").mkdir()
    with pytest.raises(ValueError, match="is an empty folder"):
        streampca.open(tmp_path)


@pytest.mark.parametrize("size", [(0, 4), (1, 2, 3), "large", (2.5, 4), -3, (10**5, 10**5)])
def test_a_wrong_size_is_refused(people, size):
    with pytest.raises(ValueError, match="`image_size=` must be a height and a width"):
        streampca.open(people, image_size=size)


def test_the_options_of_images_are_not_ignored_on_other_data():
    with pytest.raises(ValueError, match="`gray=` does not apply"):
        streampca.open(COLOUR, gray=True)


@pytest.mark.parametrize(("suffix", "module"), [(".png", "PIL.Image"), (".tif", "tifffile")])
def test_a_missing_library_names_the_extra(tmp_path, monkeypatch, suffix, module):
    save(tmp_path, GREY[:2], suffix)
    monkeypatch.setitem(sys.modules, module, None)
    image_module.pillow.cache_clear()
    with pytest.raises(ValueError, match=r'pip install "\.\[images\]"'):
        streampca.open(tmp_path)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_opening_decodes_one_file_and_a_fit_each_once(tmp_path, decoded, solver):
    save(tmp_path, GREY)
    source = streampca.open(tmp_path)
    assert len(decoded) == 1
    model = streampca.fit(source, 3, solver=solver, steps=["zscore"], workers=2)
    assert len(decoded) == 1 + len(GREY)
    truth = oracle(GREY.reshape(12, -1), 3, standardize=True)
    np.testing.assert_allclose(model.explained_variance, truth.variance, rtol=1e-6)


@pytest.mark.parametrize("lack", ["from the start", "later"])
def test_without_scratch_space_images_are_decoded_again(tmp_path, monkeypatch, lack):
    save(tmp_path, COLOUR)
    if lack == "later":
        monkeypatch.setattr(
            _system, "write_at", Mock(side_effect=OSError(errno.ENOSPC, "No space"))
        )
    else:
        monkeypatch.setattr(images_module, "has_room", lambda size: False)
    check_source(streampca.open(tmp_path), COLOUR)


@pytest.mark.parametrize("room", [True, False])
def test_the_threads_of_one_worker_share_a_block(tmp_path, monkeypatch, room):
    monkeypatch.setattr(cache, "has_room", lambda size: room)
    save(tmp_path, GREY)
    with Workspace(threads=2) as workspace:
        block = streampca.open(tmp_path).matrix.read(slice(1, 12), slice(3, 99), workspace)
        np.testing.assert_array_equal(block, GREY.reshape(12, -1)[1:, 3:99])


def test_a_file_that_changes_between_jobs_is_decoded_again(tmp_path):
    save(tmp_path, GREY)
    source = streampca.open(tmp_path)
    streampca.fit(source, 2)
    for path in save(tmp_path, GREY // 2):
        os.utime(path, (0, 0))
    np.testing.assert_allclose(streampca.fit(source, 2).mean, (GREY // 2).mean(axis=0).ravel())


@pytest.mark.parametrize("options", [{}, {"image_size": (50, 50), "gray": True}])
@pytest.mark.parametrize(("suffix", "tiles"), [(".ppm", 40), (".jpg", 14)])
def test_images_take_no_more_than_their_estimate(tmp_path, options, suffix, tiles):
    large = np.tile(COLOUR, (1, tiles, tiles, 1))
    save(tmp_path, [*COLOUR[:1], *large] if options else large, suffix)
    for axis in (0, 1):
        matrix = streampca.open(tmp_path, **options).matrix
        check_memory(matrix, axis, matrix.shape[axis] // 2)


def test_a_folder_of_single_tiffs_may_hold_any_type_and_bands(tmp_path):
    values = RNG.normal(size=(4, 5, 6, 7)).astype("f4")
    for at, each in enumerate(values):
        tifffile.imwrite(tmp_path / f"{at}.tif", each, photometric="minisblack", planarconfig=2)
    check_source(streampca.open(tmp_path), np.moveaxis(values, 1, 3))
