import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy import sparse

import streampca
from streampca import plot
from tests.public import refused


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.fixture
def ax():
    """Rendered when the test ends, since Matplotlib finds many faults only then."""
    figure = Figure(dpi=20)
    yield figure.add_subplot()
    figure.draw_without_rendering()


def tile(ax, shape, row=0, column=0):
    """One small image of a grid, whose gaps are a pixel wide."""
    top, left = row * (shape[0] + 1), column * (shape[1] + 1)
    return np.ma.filled(ax.images[0].get_array(), np.nan)[top:, left:][: shape[0], : shape[1]]


def stretched(values):
    return (values - values.min()) / np.ptp(values)


def mesh(ax):
    return np.ma.filled(ax.collections[0].get_array(), np.nan)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def same_points(ax, expected, collection=0):
    drawn = np.ma.filled(ax.collections[collection].get_offsets(), np.nan)
    np.testing.assert_allclose(np.sort(drawn, axis=0), np.sort(expected, axis=0), atol=1e-9)


def test_without_axes_a_pyplot_figure_is_made():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    ax = plot.scree(streampca.fit(normal(20, 3)))
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


@pytest.mark.parametrize("k", [1, 5, 40])
def test_the_scree_shows_shares_and_their_running_sum(ax, k):
    model = streampca.fit(normal(100, 50), k)
    assert plot.scree(model, ax=ax) is ax
    shares = [bar.get_height() for bar in ax.patches] or ax.lines[0].get_ydata()
    np.testing.assert_allclose(shares, model.explained_variance_ratio)
    np.testing.assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), np.cumsum(shares))


@pytest.mark.parametrize("k", [5, 40])
def test_the_scree_shows_sampling_errors(ax, k):
    model = streampca.fit(normal(100, 50), k)
    plot.scree(model, ax=ax)
    ends = np.concatenate([path.vertices for path in ax.collections[0].get_paths()])
    for number, share in enumerate(model.explained_variance_ratio, 1):
        own = ends[ends[:, 0] == number, 1]
        np.testing.assert_allclose(
            [own.min(), own.max()], share * (1 + np.sqrt(0.02) * np.r_[-1, 1])
        )


@pytest.mark.parametrize("form", ["data", "sparse", "dask", "array", "path", "source"])
def test_scores_come_from_data_or_from_storage(ax, form, tmp_path):
    x = normal(60, 5)
    model = streampca.fit(x, 4, whiten=True)
    stored = model.project(x, out=tmp_path / "scores.h5")
    given = {
        "data": (model, x),
        "sparse": (model, sparse.csr_array(x)),
        "dask": (model, da.from_array(x, (25, 5))),
        "array": (stored[...],),
        "path": (tmp_path / "scores.h5",),
        "source": (stored,),
    }
    plot.scores(*given[form], components=(2, 0), ax=ax)
    same_points(ax, stored[:, [2, 0]])
    assert ax.get_xlabel().startswith("PC3")


def test_many_scores_are_binned_without_being_held(ax, tmp_path):
    scores = normal(600_000, 8)
    scores[7] = np.nan  # a dropped sample
    np.save(tmp_path / "scores.npy", scores)
    plot.scores(scores[:30_000], ax=Figure().add_subplot())  # imports are not to be counted
    tracemalloc.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CPUS_PER_TASK", "1")  # each worker has its own block
        plot.scores(tmp_path / "scores.npy", ax=ax)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = np.histogram2d(*np.delete(scores, 7, axis=0)[:, [1, 0]].T, bins=240)[0]
    np.testing.assert_array_equal(ax.images[0].get_array().filled(0), expected)
    assert peak < scores.nbytes / 2


def test_more_scores_than_are_held_are_projected_in_runs(ax):
    x = normal(70_000, 64).astype("f4")  # with 64 components, a run is 65,536 samples
    model = streampca.fit(x[:500])
    plot.scores(model, x, components=(63, 0), ax=ax)
    expected = np.histogram2d(*model.project(x, dtype=float)[:, [0, 63]].T, bins=240)[0]
    np.testing.assert_array_equal(ax.images[0].get_array().filled(0), expected)


def test_columns_in_another_order_are_applied_once(ax):
    x = normal(5000, 3)
    model = streampca.fit(streampca.open(x, columns=[2, 0, 1]), 1)
    shown, scores = plot.score_map(model, x, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(scores, model.project(x)[shown, 0])


def test_a_missing_value_in_a_dask_array_is_located(ax):
    x = normal(5000, 3)
    model = streampca.fit(x)
    x[-1, 1] = np.nan
    with refused(match="NaN at sample 4999, feature 1"):
        plot.score_map(model, da.from_array(x, 2000), ax=ax)


def test_a_density_image_takes_the_colours_of_its_labels(ax):
    right = np.arange(30_000) % 2 == 1
    scores = normal(30_000, 2) + np.outer(right, [40, 0])
    plot.scores(scores, labels=np.where(right, "b", "a"), ax=ax)
    pixels = np.asarray(ax.images[0].get_array())
    for half, dot in zip(np.hsplit(pixels, 2), ax.get_legend().legend_handles, strict=True):
        assert np.allclose(half[half[..., 3] > 0][:, :3], to_rgb(dot.get_color()))
    assert legend(ax) == ["a", "b"]


def test_labels_are_read_from_the_data_file(ax, tmp_path):
    x = normal(30, 3) + np.outer(np.arange(30) < 10, [50, 0, 0])
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"], file["kind"] = x, np.where(np.arange(30) < 10, 7.0, 3.0)
    plot.scores(streampca.fit(x), tmp_path / "x.h5", labels="kind", ax=ax)
    points = ax.collections[0]
    far = points.get_facecolors()[points.get_offsets()[:, 0] > 0, :3]
    assert legend(ax) == ["3", "7"]
    assert np.allclose(far, ax.get_legend().legend_handles[1].get_color())


def test_rare_classes_share_a_colour_and_quantities_get_a_bar(ax):
    plot.scores(normal(300, 2), labels=[f"c{i % 72}" for i in range(300)], ax=ax)
    assert legend(ax)[60:] == ["12 more"]
    plot.scores(normal(300, 2), labels=np.r_[np.nan, np.linspace(2, 5, 299)], ax=ax)
    assert ax.child_axes[0].get_ylim() == (2, 5)


def test_names_stay_text(ax):
    names = [r"$\nonsense{$", "_private", "cost $ per $", "two\nlines"]
    frame = pd.DataFrame(normal(40, 4), columns=names)
    model = streampca.fit(frame)
    plot.biplot(model, frame, labels=names * 10, ax=ax)
    plot.loadings(model, ax=ax.figure.add_subplot())
    spelt = {r"\$\nonsense{\$", "_private", r"cost \$ per \$", "two lines"}
    assert set(legend(ax)) == spelt <= {text.get_text() for text in ax.texts}


def test_biplot_arrows_are_the_loadings_on_one_scale(ax):
    x = normal(50, 30)
    model = streampca.fit(x, 2)
    plot.biplot(model, x, ax=ax)
    tips = {int(text.get_text().split()[1]): text.xy for text in ax.texts if text.get_text()}
    assert set(tips) == set(np.argsort(np.hypot(*model.components))[-10:])
    ratios = np.array([*tips.values()]) / model.components.T[[*tips]]
    np.testing.assert_allclose(ratios, abs(ratios[0, 0]))


@pytest.mark.parametrize("kind", ["coordinate", "names", "columns"])
def test_a_spectrum_is_drawn_on_its_axis(ax, kind):
    x, nm = normal(30, 20), np.arange(900.0, 940, 2)
    data = xr.DataArray(x, dims=("sample", "band"), coords={"band": nm})
    if kind == "names":
        data = pd.DataFrame(x, columns=[f"{band:.0f} nm" for band in nm])
    if kind == "columns":
        data, nm = streampca.open(data, columns=range(5, 15)), nm[5:15]
    model = streampca.fit(data, 2)
    plot.loadings(model, ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_data(), [nm, model.components[1]])


@pytest.mark.parametrize("names", [None, "{}", "dim_{}", "rs1{}"])
def test_features_are_a_line_only_if_neighbours_are_alike(ax, names):
    walks = normal(60, 100).cumsum(axis=1)
    columns = names and [names.format(at) for at in range(100)]
    for x, is_line in (walks, True), (np.random.default_rng(0).permutation(walks, axis=1), False):
        ax.clear()
        model = streampca.fit(pd.DataFrame(x, columns=columns) if names else x, 3)
        assert bool(plot.loadings(model, ax=ax).patches) != is_line


def test_one_component_shows_both_its_ends_by_name(ax):
    x = normal(30, 50)
    model = streampca.fit(streampca.open(x, columns="10:"), 2)
    plot.loadings(model, components=1, ax=ax)
    ends = np.delete(np.argsort(-model.components[1]), slice(10, 30))
    assert [text.get_text() for text in ax.get_yticklabels()] == [
        f"feature {at + 10}" for at in ends
    ]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], model.components[1, ends])


def test_a_long_line_is_thinned_and_keeps_its_peak(ax):
    x = normal(4, 100_000)
    x[0, 54_321] = 1000
    model = streampca.fit(x, 1)
    drawn = plot.loadings(model, ordered=True, ax=ax).lines[0].get_ydata()
    assert len(drawn) <= 4000
    assert drawn.max() == model.components.max()


def field():
    values = normal(12, 4, 5)
    values[:, 0, 1] = np.nan
    coords = {"lat": [-30, -10, 10, 30], "lon": [340, 350, 0, 10, 20]}
    return xr.DataArray(values, dims=("time", "lat", "lon"), coords=coords)


@pytest.mark.parametrize(
    "stored",
    [
        lambda a: a,
        lambda a: a[:, ::-1],
        lambda a: a.transpose("time", "lon", "lat"),
        lambda a: a.expand_dims("level", 1),
    ],
    ids=["south first", "north first", "transposed", "one level"],
)
def test_north_is_up_and_land_is_blank(ax, stored):
    expected = streampca.fit(field(), 1).components.reshape(4, 5) + 0 * field().values[0]
    plot.loadings(streampca.fit(stored(field()), 1), ax=ax)
    np.testing.assert_allclose(mesh(ax), expected[::-1], atol=1e-12)
    assert ax.collections[0].get_coordinates()[0, 0].tolist() == [335, 40]
    assert ax.get_ylim() == (-40, 40)
    plot.images(stored(field()), samples=0, ax=ax)
    assert np.argwhere(np.isnan(tile(ax, (4, 5)))).tolist() == [[3, 1]]


def test_the_mean_is_an_image_a_map_or_a_line(ax):
    x = normal(6, 12)
    plot.mean(streampca.fit(x), shape=(3, 4), order="F", ax=ax)
    np.testing.assert_allclose(ax.images[0].get_array(), x.mean(axis=0).reshape(4, 3).T)
    np.testing.assert_allclose(plot.mean(streampca.fit(x), ax=ax).lines[0].get_ydata(), x.mean(0))
    plot.mean(streampca.fit(field().assign_attrs(units="K")), ax=ax)
    np.testing.assert_allclose(mesh(ax), field().values.mean(axis=0)[::-1])
    assert ax.child_axes[0].get_ylabel() == "Mean (K)"


@pytest.mark.parametrize("step", [1, -1])
def test_north_is_up_on_a_curved_grid(ax, step):
    latitude = np.add.outer(10.0 * np.arange(4), np.arange(5))[::step]
    coords = {"nav_lat": (("y", "x"), latitude, {"units": "degrees_north"})}
    plot.mean(
        streampca.fit(xr.DataArray(latitude + normal(9, 1, 1), coords, ("t", "y", "x"))), ax=ax
    )
    heights = ax.transData.transform(ax.collections[0].get_coordinates()[:-1, 0])[:, 1]
    assert (np.diff(mesh(ax)[np.argsort(heights), 0]) > 0).all()


def test_rotated_components_are_drawn_as_they_are(ax):
    x = normal(40, 6) @ normal(6, 6)
    rotated = streampca.fit(x, 3).rotate()
    bars = plot.scree(rotated, ax=ax).patches
    np.testing.assert_allclose([bar.get_height() for bar in bars], rotated.explained_variance_ratio)
    assert not ax.collections  # no sampling errors
    same_points(
        plot.biplot(rotated, x, ax=(ax := ax.figure.add_subplot())), rotated.project(x)[:, :2]
    )
    assert ax.get_xlabel() == f"RC1 ({100 * rotated.explained_variance_ratio[0]:.3g}%)"
    plot.loadings(rotated, components=1, shape=(2, 3), ax=(ax := ax.figure.add_subplot()))
    np.testing.assert_allclose(mesh(ax).ravel(), rotated.components[1])
    plot.eigenimages(rotated, shape=(2, 3), ax=ax)
    first = rotated.components[0]
    np.testing.assert_allclose(tile(ax, (2, 3)).ravel(), 0.5 + 0.5 * first / first.max())


def test_features_left_out_are_blank_on_a_map(ax):
    keep = np.arange(12) % 5 > 0
    model = streampca.fit(streampca.open(normal(20, 3, 4), columns=keep), 1)
    plot.loadings(model, ax=ax)
    np.testing.assert_array_equal(np.isnan(mesh(ax)).ravel(), ~keep)
    np.testing.assert_allclose(mesh(ax).ravel()[keep], model.components[0])


@pytest.mark.parametrize("stored", [False, True])
def test_scores_are_mapped_on_two_sample_axes(ax, stored):
    cube = streampca.open(normal(8, 6, 7), sample_axes=(1, 2))
    model = streampca.fit(cube, 2)
    scores = model.project(cube)
    plot.score_map(*((scores,) if stored else (model, cube)), components=1, ax=ax)
    np.testing.assert_allclose(mesh(ax), scores[..., 1])
    assert ax.yaxis_inverted()


def test_a_large_score_map_is_thinned_and_a_volume_is_cut(ax):
    scores = normal(3, 5000, 10, 1)
    plot.score_map(scores, ax=ax)
    np.testing.assert_array_equal(mesh(ax), scores[1, ::2, ::2, 0])
    assert ax.get_title() == "PC1, slice 1"


def test_scores_in_time_have_dates(ax):
    time = ("time", np.arange(12) * 24, {"units": "hours since 2001-02-03 06:00:00"})
    data = field().assign_coords(time=time)
    plot.score_map(streampca.fit(data, 2), data, ax=ax)
    assert ax.lines[0].get_xdata()[1] == np.datetime64("2001-02-04T06")


def test_the_dates_of_a_table_and_the_years_of_a_climate_model_are_times(ax):
    frame = pd.DataFrame(normal(12, 3), index=pd.date_range("2001-02-03", periods=12))
    plot.score_map(streampca.fit(frame), frame, ax=ax)
    assert ax.lines[0].get_xdata()[1] == np.datetime64("2001-02-04")
    attrs = {"units": "days since 1850-01-01", "calendar": "360_day"}
    data = field().assign_coords(time=("time", np.arange(12) * 180, attrs))
    plot.score_map(streampca.fit(data, 2), data, ax=(ax := ax.figure.add_subplot()))
    np.testing.assert_allclose(ax.lines[0].get_xdata(), 1850 + np.arange(12) / 2)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3)])
def test_flat_rows_come_out_upright(ax, shape, order):
    pictures = normal(6, *shape)
    rows = np.array([picture.ravel(order) for picture in pictures])
    plot.images(rows, samples=[4, 1, 1], shape=shape, order=order, ax=ax)
    drawn = tile(ax, shape)[..., :3] if len(shape) == 3 else tile(ax, shape)
    np.testing.assert_allclose(drawn, stretched(pictures[[4, 1]])[0])


def test_colour_may_come_first(ax):
    pictures = normal(1, 3, 5, 7)
    plot.images(pictures, ax=ax)
    np.testing.assert_allclose(tile(ax, (5, 7))[..., :3], stretched(pictures)[0].transpose(1, 2, 0))


def test_eigenimages_have_zero_at_mid_grey(ax):
    model = streampca.fit(normal(20, 5, 5), 4)
    plot.eigenimages(model, ax=ax)
    third = model.components[2].reshape(5, 5)
    np.testing.assert_allclose(tile(ax, (5, 5), row=1), 0.5 + 0.5 * third / third.max())


def test_each_row_of_recoveries_has_its_own_k(ax):
    x = normal(20, 5, 5)
    model = streampca.fit(x, 10, standardize=True, whiten=True)
    plot.recoveries(model, x, k=[2, 7], samples=[9, 3], ax=ax)
    low, span = x[[9, 3]].min(), np.ptp(x[[9, 3]])
    for row, expected in enumerate([x, *(model.truncate(k).denoise(x) for k in (2, 7))]):
        np.testing.assert_allclose(
            tile(ax, (5, 5), row, 1), ((expected[3] - low) / span).clip(0, 1)
        )
    assert [text.get_text() for text in ax.get_yticklabels()] == ["original", "k = 2", "k = 7"]


def test_spectra_are_recovered_as_lines(ax):
    x = normal(20, 30)
    model = streampca.fit(x, 4)
    plot.recoveries(model, sparse.csr_array(x), k=4, samples=5, ax=ax)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [x[5], model.denoise(x)[5]])


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"whiten": True}])
def test_principal_axes_are_in_the_original_units(ax, options):
    x = normal(40, 2) @ [[3, 1], [0, 1]] + [10, 20]
    model = streampca.fit(x, **options)
    plot.principal_axes(model, x, ax=ax)
    links = np.stack([x, model.truncate(1).denoise(x)], axis=1)
    np.testing.assert_allclose(ax.collections[1].get_segments(), links)
    arrows = [text for text in ax.texts if text.arrow_patch]
    lengths = 2 * np.sqrt(model.explained_variance)[:, None]
    np.testing.assert_allclose([arrow.xyann for arrow in arrows], [x.mean(0)] * 2)
    np.testing.assert_allclose(
        [arrow.xy for arrow in arrows], x.mean(0) + lengths * model.components * model.scale
    )


def test_the_scores_of_gappy_data_are_those_of_the_whole_model(ax):
    x = normal(60, 4) @ normal(4, 12) + 0.1 * np.random.default_rng(1).normal(size=(60, 12))
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    model = streampca.fit(x, 4, missing="em")
    same_points(plot.scores(model, x, ax=ax), model.project(x)[:, :2])


def test_dropped_samples_are_not_drawn_and_others_are_located(ax):
    x = normal(3000, 2)
    strict = streampca.fit(x)
    x[-1, 1] = np.nan
    model = streampca.fit(x, missing="drop")
    same_points(plot.scores(model, x, ax=ax), model.project(x))
    with refused(match="NaN at sample 2999, feature 1"):
        plot.principal_axes(strict, x, ax=ax)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model, x: plot.scores(model), "a model and then the data"),
        (lambda model, x: plot.scores(model, x, components=(0, 3)), "below 3, counted from 0"),
        (lambda model, x: plot.scores(model, x, components=1), "two indices"),
        (lambda model, x: plot.scores(model, x, labels=[1, 2]), "2 values, but .* 10 samples"),
        (lambda model, x: plot.scores(model, x[:0]), "no samples"),
        (lambda model, x: plot.images(x), r"shape=\(4, 4\)"),
        (lambda model, x: plot.images(x, shape=(3, 5)), "15 values, but a sample has 16"),
        (lambda model, x: plot.images(x, shape=(4, 4), samples=[10]), "below 10"),
        (lambda model, x: plot.loadings(model, order="F"), "Give their shape"),
        (lambda model, x: plot.loadings(model, shape=(4, 4), components=[0, 1]), "one component"),
        (lambda model, x: plot.recoveries(model, x, k=4), "from 1 to the model's 3"),
        (lambda model, x: plot.principal_axes(model, x), "two features"),
        (lambda model, x: plot.recoveries(model.rotate(), x, k=2), "only all together"),
        (lambda model, x: plot.principal_axes(model.rotate(), x), "not the principal axes"),
    ],
)
def test_a_wrong_call_names_its_cause(draw, message):
    x = normal(10, 16)
    with refused(match=message):
        draw(streampca.fit(x, 3), x)


def test_matlab_faces_are_upright(ax, real):
    plot.images(real / "ORL.mat", samples=0, shape=(32, 32), order="F", ax=ax)
    face = tile(ax, (32, 32))
    assert abs(face - face[:, ::-1]).mean() < abs(face - face[::-1]).mean()


def test_the_land_of_a_real_map_is_blank(ax, real):
    plot.loadings(streampca.fit(real / "ostia_monthly.nc", 1), ax=ax)
    assert np.isnan(mesh(ax)).sum() == 2055
    assert ax.get_ylabel() == "latitude (degrees north)"
