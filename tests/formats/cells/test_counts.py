"""Which values of a file of counts are the data, and what its features are called."""

import gzip
from dataclasses import replace
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse

import streampca
from streampca._formats.cells.gene_names import numbered
from tests.oracle import oracle, variance_error
from tests.public import refused
from tests.stores.contract import check_source, labels, read_all

pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")

COUNTS = np.random.default_rng(0).poisson([2, 1, 3, 2, 4, 300, 500], (30, 7))
NAMES = ["ACTB", "TBCE", "CD4", "TBCE", "CD19", "CD4", "guide"]
UNIQUE = ("ACTB", "TBCE", "CD4", "TBCE-1", "CD19", "CD4-1", "guide")
GENE, ANTIBODY, GUIDE = "Gene Expression", "Antibody Capture", "CRISPR Guide Capture"
TYPES = [GENE] * 5 + [ANTIBODY, GUIDE]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_sparse(group, values):
    stored = sparse.csr_array(values)
    group.update(data=stored.data, indices=stored.indices, indptr=stored.indptr)


def as_hdf5(name, counts=COUNTS, types=TYPES):
    with h5py.File(path := f"{name}.h5", "w") as file:
        write_sparse(group := file.create_group("matrix"), counts)
        group.update(shape=counts.T.shape, barcodes=[f"AC{at}" for at in range(len(counts))])
        group.update({"features/name": NAMES, "features/feature_type": types})
    return path


def as_folder(name, counts=COUNTS, types=TYPES):
    Path(name).mkdir(parents=True)
    with gzip.open(f"{name}/matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, sparse.coo_array(counts.T))
    Path(name, "barcodes.tsv").write_text("".join(f"AC{at}\n" for at in range(len(counts))))
    rows = (f"ID\t{gene}\t{kind}\n" for gene, kind in zip(NAMES, types, strict=True))
    Path(name, "features.tsv").write_text("".join(rows))
    return name


def as_loom(name, **layers):
    with h5py.File(path := f"{name}.loom", "w") as file:
        file.update({"matrix": COUNTS.T, "row_attrs/Gene": NAMES, "col_attrs/n": np.arange(30)})
        file.update({f"layers/{key}": values.T for key, values in layers.items()})
    return path


def cells(names=NAMES, **slots):
    return anndata.AnnData(COUNTS.astype(float), var=pd.DataFrame(index=list(names)), **slots)


by_cell_ranger = pytest.mark.parametrize("write", [as_hdf5, as_folder])


@by_cell_ranger
@pytest.mark.parametrize(
    ("types", "usual"),
    [
        (TYPES, [0, 1, 2, 3, 4]),
        (["Peaks", GENE] * 3 + ["Peaks"], [1, 3, 5]),
        ([GUIDE] * 2 + [ANTIBODY] * 5, [2, 3, 4, 5, 6]),
        (["Peaks"] * 7, range(7)),
        (["protein_coding"] * 4 + ["lncRNA"] * 3, range(7)),
    ],
)
def test_one_type_of_feature_is_the_data(write, types, usual):
    model = streampca.fit(path := write("run", types=types), 2)
    truth = oracle(COUNTS[:, usual], 2)
    assert variance_error(model, truth) < 1e-6
    assert model.feature_names == tuple(UNIQUE[at] for at in usual)
    assert_allclose(model.project([path, path])[30:], truth.scores, atol=1e-3)


@by_cell_ranger
def test_the_other_features_can_be_asked_for(write):
    check_source(streampca.open(path := write("run"), columns=":"), COUNTS)
    assert_array_equal(read_all(streampca.open(path, sample_axes=1)), COUNTS.T)
    model = streampca.fit(path, 2, columns=["CD4-1", "guide"])
    assert_allclose(model.project(path), oracle(COUNTS[:, 5:], 2).scores, atol=1e-3)


@by_cell_ranger
def test_a_model_of_format_2_keeps_its_antibodies_and_its_repeated_names(write):
    for columns in (":", "3:"):
        model = streampca.fit(cells(), 2, columns=columns)
        old = replace(model, _schema=replace(model._schema, reads_as_format_2=True))
        assert_allclose(old.project(write(f"run{len(columns)}")), model.project(cells()), 1e-5)


@pytest.mark.filterwarnings("ignore:Suffix used")
def test_repeats_are_numbered_as_anndata_numbers_them():
    rng = np.random.default_rng(0)
    for _ in range(50):
        names = rng.choice(["a", "a-1", "a-2", "a-1-1", "b"], 6).tolist()
        assert numbered(names) == anndata.utils.make_index_unique(pd.Index(names, object)).tolist()


@pytest.mark.parametrize("fitted", range(4))
def test_a_model_finds_its_genes_whether_or_not_their_repeats_are_numbered(fitted):
    forms = [as_hdf5("run"), cells(UNIQUE), cells(), as_loom("run")]
    model, truth = streampca.fit(forms[fitted], 2, columns="0:5"), oracle(COUNTS[:, :5], 2)
    # Only a numbered name says which of two genes it means.
    for data in forms if fitted < 2 else [forms[0], *forms[2:]]:
        assert_allclose(model.project(data), truth.scores, atol=1e-4)
    model.annotate(table := cells())
    assert_allclose(table.varm["PCs"], np.r_[model.components.T, np.zeros((2, 2))])


@by_cell_ranger
@pytest.mark.parametrize(
    "name",
    ["filtered_feature_bc_matrix", "sample_filtered_feature_bc_matrix", "cell_feature_matrix"],
)
def test_the_data_of_an_outs_folder_is_its_filtered_counts(write, name):
    as_folder("outs/raw_feature_bc_matrix", np.r_[COUNTS, 0 * COUNTS])
    write(f"outs/{name}")
    Path("outs/spatial").mkdir()
    for picture in ("tissue_hires_image.png", "aligned_fiducials.jpg"):
        Image.new("RGB", (4, 4)).save(f"outs/spatial/{picture}")
    check_source(source := streampca.open("outs"), COUNTS[:, :5])
    assert source.samples.names()[-1] == "AC29"
    scores = streampca.fit("outs", 2).project("outs", out="outs/scores.h5")
    assert_allclose(scores, oracle(COUNTS[:, :5], 2).scores, atol=1e-4)


def test_one_run_is_not_chosen_from_several():
    Path("series").mkdir()
    for sample in ("GSM1", "GSM2"):
        as_hdf5(f"series/{sample}_filtered_feature_bc_matrix")
    with refused("not one data set"):
        streampca.open("series")


@pytest.mark.parametrize("dataset", [None, "observation/matrix"])
@pytest.mark.parametrize("count", [30, 7])  # in a square table, a missed transpose is silent
def test_the_samples_of_a_biom_table_are_the_samples(count, dataset):
    counts, ids = COUNTS[:count].astype(float), [f"S{at}" for at in range(count)]
    with h5py.File("table.biom", "w") as file:
        file.attrs.update({"format-url": "http://biom-format.org", "shape": counts.T.shape})
        write_sparse(file.create_group("sample/matrix"), counts)
        write_sparse(file.create_group("observation/matrix"), counts.T)
        file.update({"sample/ids": ids, "observation/ids": list(UNIQUE)})
        file["sample/metadata/site"] = sites = (["gut", "skin"] * count)[:count]
    check_source(source := streampca.open("table.biom", dataset=dataset), counts)
    assert (source.feature_names, labels(source, "site").tolist()) == (UNIQUE, sites)
    check_source(streampca.open("table.biom", dataset=dataset, rows=["S3"]), counts[[3]])


def written(table):
    table.write_h5ad("new.h5ad")
    return "new.h5ad"


@pytest.mark.parametrize(
    ("dataset", "new", "main"),
    [
        ("layers/root", cells, "X"),
        ("obsm/root", cells, "X"),
        ("raw/X", lambda: written(cells()), "X"),
        ("layers/root", lambda: written(cells()), "X"),
        ("layers/root", lambda: as_loom("new", other=COUNTS), "matrix"),
    ],
)
def test_another_matrix_does_not_stand_in_for_the_fitted_one(dataset, new, main):
    fitted = cells(layers={"root": COUNTS**0.5}, obsm={"root": COUNTS**0.5})
    fitted.raw = fitted
    model, data = streampca.fit(fitted, 2, dataset=dataset), new()
    for call in (model.project, model.denoise, model.outliers):
        with refused(f'has no "{dataset}".*`dataset="{main}"`'):
            call(data)
    with pytest.warns(streampca.StreamPCAWarning, match="has no"):
        lifted = model.project(data, strict=False)
    assert_array_equal(lifted, model.project(data, dataset=main))


@pytest.mark.parametrize("dataset", ["X", "layers/root"])
def test_a_model_of_a_modality_reads_the_same_matrix_of_an_anndata(dataset):
    table = cells(UNIQUE, layers={"root": COUNTS**0.5})
    with h5py.File("both.h5mu", "w") as file:
        anndata.io.write_elem(file.create_group("mod"), "rna", table)
    model = streampca.fit("both.h5mu", 2, dataset=f"mod/rna/{dataset}")
    assert_allclose(model.project(table), model.project("both.h5mu"))
