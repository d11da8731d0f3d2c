"""`export -o NAME.png` draws what suits the features."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

import streampca
from tests.public import main

VALUES = np.random.default_rng(0).normal(size=(40, 6, 8))
FIELD = xr.DataArray(VALUES, {"time": range(40), "lat": range(6), "lon": range(8)})


@pytest.mark.parametrize(
    ("data", "flags", "marks", "panels"),
    [
        (VALUES, "", "images", 1),
        (VALUES.reshape(40, 48), "--image-shape 8,6 --image-order F", "images", 1),
        (FIELD, "", "maps", 3),
        (FIELD, "-k 1", "maps", 1),
        (xr.Dataset({"u": FIELD, "v": FIELD**2}), "-k 2", "maps", 4),
        (VALUES.reshape(40, 48), "--ordered", "lines", 3),
        (VALUES[:, 0], "--unordered", "patches", 1),
    ],
)
def test_the_picture_suits_the_features(tmp_path, monkeypatch, data, flags, marks, panels):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (figures.append(a[0]), save(*a, **k)))
    monkeypatch.chdir(tmp_path)
    streampca.fit(data, 3).save("model.h5")
    assert main(["export", "model.h5", "-o", "picture.PNG", *flags.split()]) == 0
    assert Image.open("picture.PNG").format == "PNG"
    assert len(figures[0].axes) == panels
    for ax in figures[0].axes:
        assert (ax.images or ax.collections) if marks == "maps" else getattr(ax, marks)
        assert marks != "maps" or "PC" in ax.get_title()
