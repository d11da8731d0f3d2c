"""An option that one way of applying a model has, the others have too, unless it means nothing."""

from inspect import Parameter, signature

import anndata
import numpy as np
import pandas
import polars
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca._cli.commands import COMMANDS
from tests.public import main, refused

CALLS = "project", "recover", "denoise", "outliers", "annotate"
EVERYWHERE = "out_dataset", "overwrite", "memory", "workers", "client", "checkpoint", "progress"
IN_PLACE = {"annotate": "it writes every cell's scores into its input, which has their labels"}
NO_SAMPLES = dict.fromkeys(("project", "outliers", "annotate"), "the result is not samples")
GAPS = {
    **{option: {} for option in EVERYWHERE},
    **dict.fromkeys(("out", "shard", "carry", "keep_labels"), IN_PLACE),
    **dict.fromkeys(("standardized", "step_units"), NO_SAMPLES),
    "missing": {"recover": "it reads no features"},
    "dtype": {"outliers": "rounded distances would not agree with the counts above the limits"},
    "normalize": dict.fromkeys(("recover", "denoise", "outliers"), "the result is not scores"),
    "alpha": dict.fromkeys(set(CALLS) - {"outliers"}, "it finds no limits"),
}
"""Each option, with the calls that lack it on purpose, and why."""

X = np.random.default_rng(0).normal(size=(24, 4))
MODEL = streampca.fit(X, 2)
FRAME = pandas.DataFrame(X, [f"s{at}" for at in range(24)], list("abcd")).assign(
    kind=pandas.Categorical(list("xy") * 12), id=pandas.array([2**60 + 1, None] * 12, "Int64")
)
TABLE_MODEL = streampca.fit(FRAME, 2, columns=list("abcd"))


@pytest.mark.parametrize("call", CALLS)
def test_the_api_and_the_shell_have_every_option_but_the_listed_gaps(call):
    wanted = {option for option, gaps in GAPS.items() if call not in gaps}
    for owner in (streampca.Model, streampca.RotatedModel):
        parameters = signature(getattr(owner, call)).parameters
        assert {
            key for key, it in parameters.items() if it.kind is Parameter.KEYWORD_ONLY
        } == wanted
        assert parameters["reading"].kind is Parameter.VAR_KEYWORD
    flags = {param.name for param in COMMANDS[call].params}
    assert flags & GAPS.keys() == wanted - {"keep_labels", "client"}
    assert flags >= {"scheduler", "n_components", "dry_run", "dataset", "rows", "strict"}


@pytest.mark.parametrize("stream", [False, True])
def test_a_frame_gets_the_carried_labels_as_columns_and_a_series_as_levels(stream):
    def data(frame=FRAME):
        return iter([frame[:10], frame[10:]]) if stream else frame

    options = {"carry": "kind,id", "keep_labels": True}
    scores = TABLE_MODEL.project(data(), **options)
    pandas.testing.assert_frame_equal(scores.iloc[:, :2], FRAME[["kind", "id"]])
    assert_allclose(scores[["PC1", "PC2"]], MODEL.project(X))
    for back in (
        TABLE_MODEL.denoise(data(), **options),
        TABLE_MODEL.recover(data(scores), **options),
    ):
        assert list(back) == ["kind", "id", *"abcd"]
        assert_allclose(back[list("abcd")], MODEL.denoise(X))

    bare, found = MODEL.outliers(X), TABLE_MODEL.outliers(data(), keep_labels=True, rows="5:")
    pandas.testing.assert_series_equal(found.t2, pandas.Series(bare.t2, FRAME.index, name="t2")[5:])
    q = TABLE_MODEL.outliers(data(), **options).q
    assert (q.name, q.index.names, q.index[0]) == (
        "q",
        [None, "kind", "id"],
        ("s0", "x", 2**60 + 1),
    )
    assert_allclose(q, bare.q)
    one = FRAME[list("abcd")].iloc[3]
    assert_allclose(TABLE_MODEL.outliers(one, keep_labels=True).q, bare.q[3:4])


def test_a_polars_frame_gets_columns_too():
    frame, options = polars.from_pandas(FRAME), {"carry": "id", "keep_labels": True}
    assert TABLE_MODEL.project(frame, **options)["id"].equals(frame["id"])
    assert TABLE_MODEL.outliers(frame, **options).q.index[0] == (0, 2**60 + 1)


def test_a_field_gets_the_carried_labels_as_coordinates(tmp_path):
    cube = xarray.DataArray(X.reshape(4, 6, 4), {"y": list("pqrs")}, ("y", "x", "energy"))
    phase = np.arange(24).reshape(4, 6)
    data = xarray.Dataset({"cube": cube, "phase": (("y", "x"), phase)})
    data.to_netcdf(path := tmp_path / "cube.nc")
    model = streampca.fit(path, 2, dataset="cube", sample_axes=(0, 1), columns="1:")
    options = {"carry": "phase,y", "keep_labels": True}
    found = model.outliers(path, **options)
    for result in (
        found.t2,
        found.q,
        model.project(path, **options),
        model.denoise(path, **options),
    ):
        assert (result.dims[:2], list(result.y)) == (("y", "x"), list("pqrs"))
        assert_array_equal(result.phase, phase)
    assert (found.q.name, found.q.attrs["q_limit"]) == ("q", found.q_limit)
    assert_array_equal(found.q, model.outliers(path).q)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        ("outliers", {"keep_labels": True, "out": "out.h5"}, "for a result in memory"),
        ("outliers", {"carry": "id"}, "keep_labels=True"),
        ("denoise", {"carry": "a", "keep_labels": True}, 'a "a" of its own'),
    ],
)
def test_labels_that_have_no_place_are_refused(call, options, message):
    with refused(match=message):
        getattr(TABLE_MODEL, call)(FRAME, **options)


def test_a_rotated_model_denoises_screens_and_annotates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rotated, cells = MODEL.rotate(), anndata.AnnData(X)
    assert_allclose(rotated.denoise(X), MODEL.denoise(X))
    assert_allclose(rotated.outliers(X).t2, MODEL.outliers(X).t2)
    rotated.save("model.h5")
    cells.write_h5ad("cells.h5ad")
    rotated.annotate(cells, out_dataset="turned", normalize=True)
    assert main(["annotate", "model.h5", "cells.h5ad", "--out-dataset=turned", "--normalize"]) == 0
    for each in (cells, anndata.read_h5ad("cells.h5ad")):
        assert_allclose(each.obsm["turned"], rotated.project(X, normalize=True))
        assert_allclose(each.varm["turned"], rotated.components.T)
        assert_allclose(each.uns["turned"]["variance"], rotated.explained_variance)
    with refused(match="one key"):
        rotated.annotate(cells, out_dataset="obsm/X_pca")
