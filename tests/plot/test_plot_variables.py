"""Pictures of joined variables, of labelled axes, and of a region that was picked."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from streampca import fit, plot
from tests.public import main, refused
from tests.source.test_variables import FIELDS, MODEL, NAMES

close = np.testing.assert_allclose


@pytest.fixture
def ax():
    return Figure(dpi=20).add_subplot()


def mesh(ax):
    return np.ma.filled(ax.collections[0].get_array(), np.nan)


def test_each_variable_gets_a_panel_on_its_own_grid(ax):
    assert plot.loadings(MODEL, components=1, ax=ax) is ax
    maps = MODEL.to_xarray().sel(component=2)
    for name, panel in zip(NAMES, ax.figure.axes, strict=True):
        assert panel.get_title().startswith(f"{name}: PC2")
        close(mesh(panel)[::-1], maps[f"components_{name}"])  # north is up
    assert panel.get_ylabel() == "latitude"


@pytest.mark.parametrize(
    "draw",
    [
        lambda **options: plot.mean(MODEL, **options),
        lambda **options: plot.loadings(MODEL.rotate(), **options),
        lambda **options: plot.eigenimages(MODEL, **options),
        lambda **options: plot.images(FIELDS, **options),
        lambda **options: plot.recoveries(MODEL, FIELDS, **options),
    ],
)
def test_one_variable_may_be_chosen(ax, draw):
    assert draw(variable="sst", ax=ax).get_title().startswith("sst")
    assert ax.figure.axes == [ax]
    with refused("Choose from u, v, sst"):
        draw(variable="t", ax=ax)


def test_recoveries_are_in_the_units_of_their_variable(ax):
    bar = plot.recoveries(MODEL, FIELDS, variable="sst", samples=0, ax=ax).child_axes[0]
    assert bar.get_ylabel() == "K"
    assert np.ptp(bar.get_ylim()) >= np.ptp(FIELDS.sst[0].values) * 0.999


def test_the_report_shows_every_variable(tmp_path):
    fit(FIELDS, 1, steps="balance").save(tmp_path / "model.h5")
    assert main(["report", str(tmp_path / "model.h5"), "-o", str(tmp_path / "page.html")]) == 0
    assert (tmp_path / "page.html").read_text("utf-8").count("The loadings of component 1.") == 6


def test_an_axis_of_names_holds_colours_only_if_it_names_them(ax):
    stacked = xr.concat([FIELDS.u, FIELDS.v, FIELDS.u * 2], "variable")
    named = fit(stacked.assign_coords(variable=NAMES), 1, sample_axes="time")
    assert plot.loadings(named, ax=ax).get_title().endswith("variable v")
    assert not ax.images
    colours = fit(stacked.assign_coords(variable=list("RGB")), 1, sample_axes="time")
    assert plot.loadings(colours, ax=ax).images[0].get_array().shape == (3, 4, 3)


def test_a_picked_region_fills_the_map_and_is_cut_at_its_own_level(ax):
    levels = FIELDS.u.expand_dims(level=[850, 500, 300], axis=1)
    region = (levels.level == 850) & (levels.lat >= 0) & (levels.lon > 0)
    model = fit(levels, 1, columns=region)
    assert plot.loadings(model, ax=ax).get_title().endswith("level 850")
    close(mesh(ax)[::-1], model.components.reshape(2, 3))
