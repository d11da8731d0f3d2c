"""An AnnData in memory gives what its file gives."""

import anndata
import dask.array
import numpy as np
import pandas
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from tests.public import refused

COUNTS = np.random.default_rng(0).poisson(np.linspace(0.5, 6, 12), (40, 12)).astype("f4")


def cells(layout=scipy.sparse.csr_matrix):
    obs = {
        "batch": pandas.Categorical(list("ab") * 20),
        "keep": np.arange(40) % 5 > 0,
        "weight": np.arange(40) % 3 + 1.0,
    }
    var = pandas.DataFrame({"chosen": np.arange(12) > 3}, [f"g{at}" for at in range(12)])
    table = anndata.AnnData(
        layout(COUNTS), pandas.DataFrame(obs, [f"c{at}" for at in range(40)]), var
    )
    table.layers["root"], table.obsm["latent"] = np.sqrt(COUNTS), COUNTS[:, :5] ** 2
    table.raw = anndata.AnnData(COUNTS[:, ::-1].copy(), var=var[::-1])
    return table


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    cells().write_h5ad(path := tmp_path_factory.mktemp("anndata") / "cells.h5ad")
    return path


@pytest.fixture(params=["dense", "csr", "csc", "dask", "view", "backed"])
def table(request, path):
    if request.param == "backed":
        yield (backed := anndata.read_h5ad(path, backed="r"))
        backed.file.close()
    elif request.param == "view":
        yield cells()[:, :]
    else:
        layouts = {"dense": np.array, "dask": dask.array.from_array}
        yield cells(layouts.get(request.param) or getattr(scipy.sparse, f"{request.param}_matrix"))


@pytest.mark.parametrize(
    "options",
    [
        {"steps": "total=100,log1p,anomaly=batch"},
        {"dataset": "layers/root", "rows": "obs/keep", "columns": "chosen"},
        {"dataset": "raw/X", "sample_weights": "obs/weight"},
        {"dataset": "obsm/latent", "rows": [f"c{at}" for at in range(9)]},
    ],
)
def test_every_part_has_the_name_that_it_has_in_the_file(table, path, options):
    ours, stored = streampca.fit(table, 3, **options), streampca.fit(path, 3, **options)
    assert (ours.feature_names, ours.n_samples) == (stored.feature_names, stored.n_samples)
    assert_allclose(ours.explained_variance, stored.explained_variance, rtol=1e-6)
    assert_allclose(stored.project(table), ours.project(path), atol=1e-4)


def test_cells_keep_their_names_and_labels(table, tmp_path):
    model = streampca.fit(table, 2)
    model.project(table, out=tmp_path / "scores.parquet", carry=["index", "batch"])
    written = pandas.read_parquet(tmp_path / "scores.parquet")
    assert list(written["index"]) == list(table.obs_names)
    assert written["batch"].dtype == "category"
    assert list(written["batch"]) == list(table.obs["batch"])
    assert list(model.project(cells(), keep_labels=True).index) == list(table.obs_names)


def test_genes_in_another_order_are_matched_and_a_list_is_joined():
    model, table = streampca.fit(cells(), 2), cells()
    parts = [table[:15], table[15:, ::-1]]
    assert_allclose(model.project(parts), model.project(COUNTS), atol=1e-5)


def test_an_unknown_layer_is_refused_with_those_that_there_are():
    with refused(match=r'the AnnData has no dataset "layers/counts".*X \(40, 12\).*layers/root'):
        streampca.fit(cells(), 2, dataset="layers/counts")


def test_the_file_behind_a_backed_object_is_not_replaced(path):
    backed = anndata.read_h5ad(path, backed="r+")
    with refused(match="input"):
        streampca.fit(backed, 2).denoise(backed, out=path, out_dataset="X", overwrite=True)
    backed.file.close()
    assert_array_equal(anndata.read_h5ad(path).X.toarray(), COUNTS)
