"""A new .h5ad file is an AnnData."""

import anndata
import h5py
import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca._axes import Axes
from streampca._output import Layout, Target
from tests.output.outputs import DATA, staged, store, traced
from tests.public import refused
from tests.systems import symlink

pytestmark = pytest.mark.filterwarnings("error:.*(encoding metadata|Transforming to str)")

CELLS, GENES = [f"célula {at}" for at in range(50)], list("abcdef")
MODEL = streampca.fit(DATA, 2)


@pytest.fixture
def cells(tmp_path):
    obs, var = pandas.DataFrame(index=pandas.Index(CELLS, name="barcode")), {"var_names": GENES}
    anndata.AnnData(DATA, obs, var).write_h5ad(tmp_path / "cells.h5ad")
    return tmp_path / "cells.h5ad"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new.h5ad"


def test_scores_come_with_the_names_of_cells_and_genes(cells, new):
    model = streampca.fit(cells, 2)
    model.project(cells, out=new, out_dataset="obsm/X_pca")
    model.denoise(cells, out=new, out_dataset="layers/denoised")
    table = anndata.read_h5ad(new)
    assert (list(table.obs_names), list(table.var_names)) == (CELLS, GENES)
    assert_allclose(table.obsm["X_pca"], model.project(cells))
    assert_allclose(table.layers["denoised"], model.denoise(cells))


def test_without_a_name_the_output_is_x_and_can_be_made_again(new):
    MODEL.truncate(1).project(DATA[:9], out=new)
    with refused(match="X already exists"):
        MODEL.project(DATA, out=new)
    assert_allclose(MODEL.project(DATA, out=new, overwrite=True), MODEL.project(DATA))
    table = anndata.read_h5ad(new)
    assert (table.obs_names[49], list(table.var_names)) == ("49", ["PC1", "PC2"])
    assert_allclose(table.X, MODEL.project(DATA))
    assert_allclose(MODEL.recover(new), MODEL.denoise(DATA))
    with refused(match="no place for /denoised"):
        MODEL.denoise(DATA, out=new, overwrite=True)


def test_what_was_added_to_the_file_outlives_its_first_array(new):
    MODEL.project(DATA, out=new)
    store(new, dataset="obsm/more")
    MODEL.project(-DATA, out=new, overwrite=True)
    table = anndata.read_h5ad(new)
    assert_array_equal(table.obsm["more"], DATA)
    assert_allclose(table.X, MODEL.project(-DATA))


def test_what_anndata_cannot_hold_is_refused(new):
    with refused(match="cannot have the shape"):
        store(new, DATA.reshape(50, 2, 3))
    with refused(match='no place for it.*`out_dataset="X"`'):
        store(new, dataset="mine")
    assert not new.exists()


@pytest.mark.filterwarnings("ignore:Variable names", "ignore:Writing zarr v2")
@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_a_categorical_index_has_a_length(tmp_path, suffix):
    table, path = anndata.AnnData(DATA), tmp_path / f"cells{suffix}"
    table.obs.index, table.var.index = map(pandas.CategoricalIndex, (CELLS, list("aabbcd")))
    (table.write_zarr if suffix == ".zarr" else table.write_h5ad)(path)
    store(path, dataset="layers/copy")
    read = anndata.read_zarr if suffix == ".zarr" else anndata.read_h5ad
    assert_array_equal(read(path).layers["copy"], DATA)
    with refused(match="50 observations and 6 variables"):
        store(path, np.ones(50), dataset="layers/flat")


def test_names_are_strings_of_variable_length(new):
    genes = ["a" * 5000, "é", "null\0byte", "not unicode \udcff", "", "f"]
    data = pandas.DataFrame(np.tile(DATA, (200, 1)), columns=pandas.Index(genes, object))
    streampca.fit(data, 2).denoise(data, out=new)
    with h5py.File(new) as file:
        for index in (file["obs/_index"], file["var/_index"]):
            assert h5py.check_string_dtype(index.dtype) == ("utf-8", None)
    table = anndata.read_h5ad(new)
    assert list(table.obs_names) == list(map(str, range(10_000)))
    assert list(table.var_names) == [*genes[:2], r"null\x00byte", r"not unicode \udcff", "", "f"]


@pytest.mark.parametrize("name", ["X", "layers/new", "obsm/new", "uns/a/b"])
def test_every_element_is_encoded_as_the_specification_says(new, name):
    store(new, dataset=name)
    kinds = {"obs": "dataframe", "var": "dataframe", name: "array"}
    kinds |= {"obs/_index": "string-array", "var/_index": "string-array"}

    def check(path, element):
        kind = kinds.get(path, "dict")
        found = element.attrs["encoding-type"], element.attrs["encoding-version"]
        assert found == (kind, "0.1.0" if kind == "dict" else "0.2.0")
        if kind == "dataframe":
            assert h5py.check_string_dtype(element.attrs.get_id("column-order").dtype)

    with h5py.File(new) as file:
        file.visititems(check)
    assert anndata.read_h5ad(new).shape == DATA.shape


def test_nothing_is_added_to_a_group_that_lists_its_members(new):
    anndata.AnnData(DATA, uns={"frame": pandas.DataFrame({"a": [1]})}).write_h5ad(new)
    with refused("Its /uns/frame is a dataframe"):
        store(new, dataset="uns/frame/more")


def test_one_long_name_does_not_multiply_the_memory_of_the_others(new):
    genes = ("a" * 10_000, *map(str, range(9_999)))
    layout = Layout(Axes((1, len(genes)), feature_names=genes), np.dtype("f4"), {}, 1)
    with traced() as peak, staged(Target(new, "X"), layout, []):
        pass
    assert peak() < 10 * 2**20
    assert tuple(anndata.read_h5ad(new).var_names) == genes


def test_a_link_with_the_suffix_of_hdf5_may_lead_to_a_new_file(new):
    symlink(link := new.with_name("link.h5"), new)
    MODEL.project(DATA, out=link)
    assert_allclose(anndata.read_h5ad(new).X, MODEL.project(DATA))
