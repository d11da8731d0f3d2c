"""A model of format 2 reads images as the release that fitted it did."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

import streampca
from tests.formats.images.test_frames_and_alpha import DEEP, MOVIE, RGBA, animate
from tests.formats.images.test_ome_sets import MOVIE as CHANNELS
from tests.formats.images.test_ome_sets import SPLITS, described, write
from tests.formats.images.test_pages import LUT, tag

GREY = RGBA[..., 0]


def folder_of(values, save, suffix):
    for at, each in enumerate(values):
        save(f"run/{at}.{suffix}", each)
    return "run"


def pages(values, **options):
    return folder_of(values, lambda path, each: tifffile.imwrite(path, each, **options), "tif")


def pngs(values, beside=()):
    for name in beside:
        Path("run", name).touch()
    return folder_of(values, lambda path, each: Image.fromarray(each).save(path), "png")


def ppm(path, values):
    Path(path).write_bytes(b"P6 9 40 65535\n" + values.astype(">u2").tobytes())


def stack(values, **options):
    tifffile.imwrite("a.tif", values, **options)
    return "a.tif"


# Each case has a function that writes the data, and the values that the release read from it.
CASES = {
    "alpha": (lambda: pngs(RGBA), RGBA[..., :3]),
    "HEIC": (lambda: pngs(GREY, ["x.heic"]), GREY),
    "animations": (lambda: folder_of([MOVIE[at:] for at in range(4)], animate, "png"), MOVIE[:4]),
    "PPM": (lambda: folder_of(DEEP[..., :3], ppm, "ppm"), np.rint(DEEP[..., :3] / 257)),
    "bands": (lambda: pages(DEEP, photometric="rgb", extrasamples=[0]), DEEP[..., :3]),
    "no-data in pages": (lambda: pages(GREY, **tag(42113, "7")), GREY),
    "white is zero in pages": (lambda: pages(GREY, photometric="miniswhite"), ~GREY),
    "turned pages": (lambda: pages(GREY, **tag(274, 3)), GREY[:, ::-1, ::-1]),
    "no-data": (lambda: stack(GREY, **tag(42113, "7")), GREY),
    "white is zero": (lambda: stack(GREY, photometric="miniswhite", compression="zlib"), GREY),
    "turned": (lambda: stack(GREY, **tag(274, 3)), GREY),
    "palette": (lambda: stack(GREY, photometric="palette", colormap=LUT), GREY),
    "OME set": (
        lambda: write(*described(SPLITS["channel"])),
        np.concatenate(CHANNELS.swapaxes(0, 1)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_scores_stay_the_same(tmp_path, monkeypatch, case):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    make, values = CASES[case]
    model = streampca.fit(values, 2)
    model = replace(model, _schema=replace(model._schema, reads_as_format_2=True))
    assert_allclose(model.project(make()), model.project(values), rtol=1e-4)
