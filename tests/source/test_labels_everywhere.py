"""Every container of data, crossed with every user of labels.

The full product is too slow. Each test takes every format as one file or object, and then every
grouping with every selection, in a format that rotates. The right answers come from pandas and
an SVD.
"""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from itertools import product
from types import SimpleNamespace

import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import streampca
from streampca import plot
from tests.oracle import oracle
from tests.source.containers import (
    FORMATS,
    GROUPINGS,
    SELECTIONS,
    Container,
    Held,
    can_group,
    can_select,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*left out.*as (labels|row names):streampca.StreamPCAWarning"
)

K = 2
STEPS = {"anomaly=batch": ["batch"], "anomaly=month": ["time"], "detrend": ["time"]}
PAIRS = list(product(GROUPINGS, SELECTIONS))
ONLY_COLUMNS = list(product(GROUPINGS, ["columns", "columns_of_columns"]))

# These formats take several times as long to open, so their turn comes less often.
SLOW = {"zarr", "netcdf", "netcdf_stations", "h5ad", "pandas_hdf5"}

_spent = Counter()


def covering(*needs, pairs=PAIRS):
    """Return (format, grouping, selection) for a test that needs some labels.

    Each pair gets the format that has spent least time with its grouping and its selection so far,
    so the tests together also cross the formats with the groupings and with the selections.
    """
    able = [format for format in FORMATS if format.holds.issuperset(needs)]
    found = [(format, "one", "all") for format in able]
    for grouping, selection in pairs:
        if (grouping, selection) == ("one", "all"):
            continue
        fitting = [it for it in able if can_group(it, grouping) and can_select(it, selection)]
        format = min(fitting, key=lambda it: _spent[it, grouping] + _spent[it, selection])
        cost = 20 if format.name in SLOW else 1
        _spent.update({(format, grouping): cost, (format, selection): cost})
        found.append((format, grouping, selection))
    return found


def case_id(case):
    format, grouping, selection = case
    return f"{format.name}-{grouping}-{selection}"


def everywhere(*needs, pairs=PAIRS, also=()):
    """Parametrise a test by the containers that hold the labels in `needs`, and those in `also`."""
    cases = list(dict.fromkeys([*covering(*needs, pairs=pairs), *also]))
    return pytest.mark.parametrize("container", cases, indirect=True, ids=case_id)


def share(turn, count):
    """Return one of `count` shares of the pairs. Each share has every grouping and selection."""
    return [
        (grouping, selection)
        for grouping, selection in PAIRS
        if (GROUPINGS.index(grouping) + SELECTIONS.index(selection)) % count == turn
    ]


def everywhere_with(name, needs):
    """Parametrise a test by the keys of `needs` too, each with containers that hold its labels.

    Keys that need the same labels divide the pairs of grouping and selection among themselves.
    """
    cases = []
    for value, need in needs.items():
        alike = [other for other in needs if needs[other] == need]
        for case in covering(*need, pairs=share(alike.index(value), len(alike))):
            cases.append(pytest.param(value, case, id=f"{value}-{case_id(case)}"))
    return pytest.mark.parametrize((name, "container"), cases, indirect=["container"])


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    return {format: Held(format, tmp_path_factory.mktemp(format.name)) for format in FORMATS}


@pytest.fixture
def container(request, held):
    format, grouping, selection = request.param
    return Container(held[format], grouping, selection)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    return tmp_path_factory.mktemp("outputs")


@pytest.fixture
def out(request, outputs):
    """Return a function that names this test's output, given its suffix."""
    return lambda suffix: (
        outputs / f"{request.node.originalname}-{request.node.callspec.id}{suffix}"
    )


def prepared(table, features, step=None):
    """Return the values of a table after a step."""
    x = table[features].astype(float)
    if step == "detrend":
        days = (table.time - table.time.min()).dt.days.to_numpy()
        slope, intercept = np.polyfit(days, x.to_numpy(), 1)
        return x.to_numpy() - np.outer(days, slope) - intercept
    if step is not None:
        groups = table.batch if step == "anomaly=batch" else table.time.dt.month
        x = x - x.groupby(groups.to_numpy()).transform("mean")
    return x.to_numpy()


def close(found, wanted):
    np.testing.assert_allclose(np.asarray(found), wanted, atol=1e-5)


def fit(container, **options):
    options |= {"rows": container.rows, "columns": container.columns}
    return streampca.fit(container.data(), K, **options)


@cache
def fit_with(container, step):
    steps = [step.replace("batch", container.format.spelt("batch"))] if step else []
    return fit(container, steps=steps)


def check_fit(model, x):
    truth = oracle(x, K)
    close(model.explained_variance, truth.variance)
    close(model.components, truth.components)
    close(model.mean, truth.mean)


@cache
def _fitted(whole, step):
    table = whole.format.table
    x = prepared(table, whole.features, step)
    truth = oracle(x, K)
    lost = x - truth.mean - truth.scores @ truth.components
    return fit_with(whole, step), truth.scores, table[whole.features].to_numpy(float) - lost


def fitted(container, step=None):
    """Return a model of all the samples, and the right results for those that are picked.

    The model is fitted to one file or object, so a fault in fitting to parts does not show here.
    """
    model, scores, denoised = _fitted(
        Container(container.held, "one", container.kind("columns")), step
    )
    at = container.format.table.index.get_indexer(container.picked.index)
    return SimpleNamespace(model=model, scores=scores[at], denoised=denoised[at])


@everywhere_with("step", STEPS)
def test_a_step_learns_from_the_labels_of_the_picked_samples(step, container):
    check_fit(fit_with(container, step), prepared(container.picked, container.features, step))


@everywhere_with("step", STEPS)
def test_a_model_applies_its_step_by_the_labels_of_new_data(step, container):
    right = fitted(container, step)
    close(right.model.project(container.data(), rows=container.rows), right.scores)
    denoised = right.model.denoise(container.data(), rows=container.rows)
    close(denoised.reshape(len(denoised), -1), right.denoised)


def repeated(container):
    """Return the picked values, with each sample as often as its weight says."""
    picked = container.picked
    return prepared(picked, container.features).repeat(picked.w.astype(int), axis=0)


@everywhere("w")
def test_weights_are_found_by_their_name(container):
    is_feature = "w" in container.features
    with pytest.warns(match="holds the weights") if is_feature else nullcontext():
        model = fit(container, sample_weights=container.format.spelt("w"), strict=not is_feature)
    check_fit(model, repeated(container))


@everywhere("index")
def test_a_series_of_weights_is_matched_by_its_index(container):
    weights = container.offered.w.sample(frac=1, random_state=0)
    check_fit(fit(container, sample_weights=weights), repeated(container))


@everywhere("index")
def test_scores_keep_the_names_of_their_samples(container):
    right = fitted(container)
    scores = right.model.project(container.data(), rows=container.rows, keep_labels=True)
    if isinstance(scores, xr.DataArray):
        scores = scores.to_pandas()
    assert list(scores.index) == list(container.picked.index)
    close(scores, right.scores)


@everywhere("features", pairs=ONLY_COLUMNS)
def test_denoised_samples_keep_the_names_of_their_features(container):
    right = fitted(container)
    denoised = right.model.denoise(container.data(), keep_labels=True)
    if isinstance(denoised, xr.DataArray):
        # A DataArray may come back on its whole grid, with NaN for the features that were left out.
        along = denoised.dims[1]
        denoised = denoised.dropna(along).sel({along: container.features})
    if isinstance(denoised, xr.DataArray | pl.DataFrame):
        denoised = denoised.to_pandas()
    assert list(denoised.columns) == container.features
    close(denoised, right.denoised)


@everywhere_with("suffix", {".csv": [], ".parquet": []})
def test_carried_labels_stay_beside_their_scores(suffix, container, out):
    right, picked, path = fitted(container), container.picked, out(suffix)
    wanted = {}
    if "index" in container.format.holds:
        wanted["index"] = picked.index
    if "batch" in container.format.holds:
        wanted[container.format.spelt("batch")] = picked.batch
    right.model.project(container.data(), rows=container.rows, out=path, carry=",".join(wanted))

    if suffix == ".csv":
        dated = isinstance(picked.index, pd.DatetimeIndex)
        table = pd.read_csv(path, parse_dates=["index"] if dated else False)
        scores = table.iloc[:, len(wanted) :]
    else:
        table = pd.read_parquet(path)
        scores = np.stack(table.scores)
    for name, labels in wanted.items():
        assert list(table[name]) == list(labels)
    close(scores, right.scores)


@everywhere("names")
def test_a_new_h5ad_names_its_cells_as_the_samples_are_named(container, out):
    right, path = fitted(container), out(".h5ad")
    right.model.project(container.data(), rows=container.rows, out=path)
    with h5py.File(path) as file:
        assert list(anndata.io.read_elem(file["obs"]).index) == list(container.picked.index)
        close(file["X"], right.scores)


@everywhere_with("suffix", {".nc": ["dimensions"], ".zarr": ["dimensions"]})
def test_an_output_has_the_times_of_its_samples_as_a_coordinate(suffix, container, out):
    right, path = fitted(container), out(suffix)
    right.model.project(container.data(), rows=container.rows, out=path)
    options = (
        {"engine": "zarr", "consolidated": False} if suffix == ".zarr" else {"engine": "netcdf4"}
    )
    with xr.open_dataset(path, **options) as written:
        scores = written.scores
        assert "time" in scores.coords
        assert scores.time.dims == scores.dims[:1]
        np.testing.assert_array_equal(scores.time, container.picked.time)
        close(scores, right.scores)


# Matplotlib is slow, so each grouping and each selection comes only once.
@everywhere("batch", pairs=list(zip(GROUPINGS, SELECTIONS[::-1], strict=True)))
def test_a_plot_colours_each_sample_by_its_own_label(container):
    right, ax = fitted(container), Figure().add_subplot()
    labels = container.format.spelt("batch")
    plot.scores(right.model, container.data(), rows=container.rows, labels=labels, ax=ax)

    legend, points = ax.get_legend(), ax.collections[0]
    entries = zip(legend.legend_handles, legend.get_texts(), strict=True)
    batches = {to_rgb(dot.get_color()): text.get_text() for dot, text in entries}
    drawn = [batches[tuple(colour)] for colour in points.get_facecolors()[:, :3]]

    # Points are drawn in any order, and two samples may be equal in the picked columns.
    def in_order(scores, labels):
        order = np.lexsort((scores[:, 0], labels))
        return scores[order], list(np.asarray(labels)[order])

    found, found_labels = in_order(np.asarray(points.get_offsets()), drawn)
    wanted, wanted_labels = in_order(right.scores, list(container.picked.batch))
    assert found_labels == wanted_labels
    close(found, wanted)


# Features without names are the hard case, since the model must remember their positions.
UNNAMED = [
    (it, *pair)
    for it in FORMATS
    for pair in ONLY_COLUMNS
    if it.name == "npz" and can_group(it, pair[0])
]


@everywhere(also=UNNAMED)
def test_a_model_of_some_columns_projects_the_whole_container(container):
    narrowed = container
    if container.kind("columns") == "all":
        narrowed = replace(container, selection="columns")
    options = {"rows": container.rows, "columns": narrowed.columns}
    model = streampca.fit(container.data(), K, **options)

    features = narrowed.features
    truth = oracle(prepared(container.picked, features), K)
    scores = model.project(replace(container, selection="all").data())
    close(scores, (prepared(container.format.table, features) - truth.mean) @ truth.components.T)
    if "features" in container.format.holds:
        assert list(model.feature_names) == features
