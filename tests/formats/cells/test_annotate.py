"""`annotate`, as anndata and scanpy read its results."""

import shutil
import warnings
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import StreamPCAWarning
from tests.output.outputs import snapshot
from tests.public import main, refused

pytestmark = pytest.mark.filterwarnings(
    "error:.*encoding metadata", "ignore:Writing zarr v2", "ignore:.*(onsolidated|autoshard|shard)"
)

COUNTS = np.random.default_rng(0).poisson(np.linspace(0.5, 6, 12), (40, 12)).astype("f4")
GENES = [f"g{at}" for at in range(12)]
STEPS = ["total=100", "log1p", "variable=7", "zscore=10"]
KINDS = "object", "h5ad", "zarr 2", "zarr 3"


def cells():
    obs = pandas.DataFrame({"batch": pandas.Categorical(list("ab") * 20)}, map(str, range(40)))
    table = anndata.AnnData(scipy.sparse.csr_matrix(COUNTS), obs, pandas.DataFrame(index=GENES))
    table.layers["root"], table.uns["mine"] = np.sqrt(COUNTS), {"kept": 1}
    return table


@pytest.fixture(params=KINDS)
def saved(request, tmp_path):
    """Makes the target of `annotate` from an AnnData."""

    def save(table):
        if request.param == "object":
            return table
        if request.param == "h5ad":
            table.write_h5ad(tmp_path / "cells.h5ad")
            return tmp_path / "cells.h5ad"
        with anndata.settings.override(zarr_write_format=int(request.param[-1])):
            table.write_zarr(tmp_path / "cells.zarr")
        return tmp_path / "cells.zarr"

    return save


@pytest.fixture
def path(tmp_path):
    cells().write_h5ad(tmp_path / "fitted.h5ad")
    return tmp_path / "fitted.h5ad"


def read(target):
    if isinstance(target, anndata.AnnData):
        return target
    return anndata.read_zarr(target) if target.suffix == ".zarr" else anndata.read_h5ad(target)


def assert_annotated(target, model, scores):
    table = read(target)
    assert_allclose(table.obsm["X_pca"], scores, atol=1e-5)
    loadings = pandas.DataFrame(model.components.T, model.feature_names)
    assert_array_equal(table.varm["PCs"], loadings.reindex(table.var_names, fill_value=0))
    summary = table.uns["pca"]
    assert_array_equal(summary["variance"], model.explained_variance)
    assert_array_equal(summary["variance_ratio"], model.explained_variance_ratio)
    assert_array_equal(summary["params"]["mask_var"], table.var_names.isin(model.feature_names))
    assert (summary["params"]["zero_center"], table.uns["mine"]) == (True, {"kept": 1})
    return table


@pytest.mark.parametrize("saved", KINDS[:2], indirect=True)
def test_every_gene_gets_its_loadings_in_the_targets_own_order(path, saved):
    model = streampca.fit(path, 3, columns=GENES[:1:-1], steps=STEPS)
    target = saved(cells()[:, np.random.default_rng(0).permutation(12)].copy())
    assert model.annotate(target) is None
    table = assert_annotated(target, model, model.project(path))
    assert table.obsm["X_pca"].dtype == np.float32
    assert_array_equal(table[:, GENES].X.toarray(), COUNTS)


@pytest.mark.parametrize(
    ("saved", "slot"),
    [("object", "obsm/X_pca"), ("h5ad", "varm/PCs"), *((kind, "uns/pca") for kind in KINDS[1:])],
    indirect=["saved"],
)
def test_earlier_results_are_replaced_whole_and_only_with_overwrite(path, saved, slot, tmp_path):
    table, model = cells(), streampca.fit(path, 3)
    earlier = {"obsm": COUNTS, "varm": COUNTS.T, "uns": {"params": {"layer": "old"}, "more": 2}}
    group, key = slot.split("/")
    getattr(table, group)[key] = earlier[group]
    target = saved(table)
    before = snapshot(tmp_path)
    with refused(match=f"{slot.replace('/', '.')}.*`overwrite=True`.*annotate a copy"):
        model.annotate(target)
    assert snapshot(tmp_path) == before
    model.annotate(target, overwrite=True)
    summary = assert_annotated(target, model, model.project(path)).uns["pca"]
    assert "more" not in summary and "layer" not in summary["params"]


@pytest.mark.parametrize("saved", KINDS[:3], indirect=True)
def test_the_fits_layer_and_labels_are_read_again(path, saved):
    model = streampca.fit(path, 2, dataset="layers/root", steps=["anomaly=batch"])
    model.annotate(target := saved(cells()))
    table = assert_annotated(target, model, model.project(path))
    assert table.uns["pca"]["params"]["layer"] == "root"


@pytest.mark.parametrize("saved", KINDS[:2], indirect=True)
def test_genes_that_only_raw_has_or_that_the_target_lacks_are_left_out(path, saved):
    table, model = cells(), streampca.fit(path, 2)
    table.raw = table
    target = saved(table[:, [7, 2, 5]].copy())
    model.annotate(target, dataset="raw/X")
    assert_annotated(target, model, model.project(path))
    with refused(match="lacks 9 of the model's 12"):
        model.annotate(target, overwrite=True)
    with pytest.warns(StreamPCAWarning, match="lacks 9"):
        model.annotate(target, overwrite=True, missing="mean")
    assert_array_equal(read(target).varm["PCs"], model.components.T[[7, 2, 5]])


def test_a_view_a_backed_object_and_a_model_without_names(path):
    model = streampca.fit(COUNTS, 2, columns=[5, 1, 8])
    backed, view = anndata.read_h5ad(path, backed="r"), cells()[:10]
    with pytest.warns(anndata.ImplicitModificationWarning):
        model.annotate(view)
    model.annotate(backed)
    backed.file.close()
    for table in (backed, view):
        assert_allclose(table.obsm["X_pca"], model.project(COUNTS[: len(table)]), atol=1e-5)
        assert_array_equal(table.varm["PCs"][[5, 1, 8]], model.components.T)


@pytest.mark.parametrize("suffix", [".h5ad", ".zarr"])
def test_a_failure_at_the_last_moment_leaves_the_file_as_it_was(path, suffix, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    model, target = streampca.fit(path, 2), path.with_suffix(suffix)
    if suffix == ".zarr":
        cells().write_zarr(target)
    model.annotate(target)
    before = snapshot(path.parent)
    monkeypatch.setattr("os.fsync", stop)
    with pytest.raises(KeyboardInterrupt):
        model.truncate(1).annotate(target, overwrite=True)
    assert snapshot(path.parent) == before


def test_an_anndata_within_another_file_or_in_object_storage(path, tmp_path):
    model = streampca.fit(path, 2)
    with h5py.File(tmp_path / "both.h5mu", "w") as file:
        anndata.io.write_elem(file.create_group("mod"), "rna", cells())
    model.annotate(tmp_path / "both.h5mu", dataset="mod/rna/X")
    with h5py.File(tmp_path / "both.h5mu") as file:
        assert_annotated(anndata.io.read_elem(file["mod/rna"]), model, model.project(path))
    cells().write_zarr(url := f"memory://{tmp_path.name}/cells.zarr")
    model.truncate(1).annotate(url)
    model.annotate(url, overwrite=True)
    assert_annotated(anndata.read_zarr(url), model, model.project(path))


def test_what_is_no_anndata_of_genes_is_refused(path, tmp_path):
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file["X"] = COUNTS
    model = streampca.fit(COUNTS, 2)
    model.project(path, out=path, out_dataset="uns/scores")
    shutil.copy(path, tmp_path / "fitted_too.h5ad")
    before = snapshot(tmp_path)
    for fitted, target, message in [
        (model, tmp_path / "plain.h5", "not an AnnData file"),
        (model, COUNTS, "takes an AnnData or the path"),
        (model, tmp_path / "*.h5ad", "several files"),
        (model, anndata.AnnData(obs=cells().obs), "has no X"),
        (streampca.fit(path, 1, dataset="uns/scores"), path, "not the genes"),
        (streampca.fit(path, 2, steps=[lambda block: block[:, :4]]), path, "makes new features"),
    ]:
        with refused(match=message):
            fitted.annotate(target)
    assert snapshot(tmp_path) == before


def test_the_command(path, monkeypatch, capsys):
    monkeypatch.chdir(path.parent)
    (model := streampca.fit(path, 3, steps=STEPS)).save("model.h5")
    assert main(["annotate", "model.h5", path.name, "--dry-run"]) == 0
    assert not read(path).obsm
    assert main(["annotate", "model.h5", path.name]) == 0
    assert main(["annotate", "model.h5", path.name, "-k", "2"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main(["annotate", "model.h5", path.name, "-k", "2", "--overwrite"]) == 0
    assert_annotated(path, model.truncate(2), model.project(path)[:, :2])


def test_scanpy_finds_what_its_own_pca_would_have_written(path):
    scanpy = pytest.importorskip("scanpy")
    import matplotlib.pyplot

    streampca.fit(path, 3, dataset="layers/root", columns=GENES[2:]).annotate(path)
    ours, theirs = read(path), cells()
    scanpy.pp.pca(theirs, 3, layer="root", mask_var=np.arange(12) >= 2)
    signs = np.sign(np.sum(ours.varm["PCs"] * theirs.varm["PCs"], axis=0))
    assert_allclose(ours.obsm["X_pca"] * signs, theirs.obsm["X_pca"], atol=1e-4)
    assert_allclose(ours.varm["PCs"] * signs, theirs.varm["PCs"], atol=1e-4)
    for key, value in theirs.uns["pca"].pop("params").items():
        assert_array_equal(ours.uns["pca"]["params"][key], value)
    for key, value in theirs.uns["pca"].items():
        assert_allclose(ours.uns["pca"][key], value, 1e-4)
    scanpy.pl.pca_loadings(ours, show=False)
    scanpy.pl.pca_variance_ratio(ours, show=False)
    matplotlib.pyplot.close("all")


def test_a_store_from_before_anndata_had_frames(real, tmp_path):
    name = "scanpy_10x-10k-subset.zarr"
    path = shutil.copytree(real / name, tmp_path / name, copy_function=shutil.copyfile)
    for folder in (path, *filter(Path.is_dir, path.rglob("*"))):
        folder.chmod(0o755)
    (model := streampca.fit(path, 2, columns="0:20")).annotate(path)
    with warnings.catch_warnings(action="ignore"):  # anndata's, of the old layout
        assert_array_equal(read(path).varm["PCs"][:20], model.components.T)


@pytest.mark.parametrize("saved", ["h5ad"], indirect=True)
def test_joined_datasets_are_refused_with_advice_that_works(path, saved, tmp_path):
    target, both = saved(cells()), ["X", "layers/root"]
    model, before = streampca.fit(path, 2, dataset=both), snapshot(tmp_path)
    with refused(match='joined datasets.*`project`.*"obsm/X_pca"'):
        model.annotate(target)
    with refused(match="joined datasets"):
        streampca.fit(np.hstack([COUNTS, COUNTS]), 2).annotate(target, dataset=both)
    assert snapshot(tmp_path) == before
    model.project(path, out=path, out_dataset="obsm/X_pca")
    assert_allclose(read(path).obsm["X_pca"], model.project(target), atol=1e-5)


@pytest.mark.parametrize(
    ("join", "second", "saved"),
    [("exact", [11, 9, 10], "object"), ("inner", [9, 5, 2, 6, 3], "h5ad")],
    indirect=["saved"],
)
def test_a_model_of_joined_files_finds_its_genes_by_name(join, second, saved, tmp_path):
    table, files = cells(), [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    table.obs_names = [f"c{at}" for at in range(40)]
    for file, genes in zip(files, ([1, 2, 3, 4, 5, 6], second), strict=True):
        table[:, genes].copy().write_h5ad(file)
    model = streampca.fit(files, 2, join=join)
    assert model.n_features == {"exact": 9, "inner": 4}[join]
    model.annotate(target := saved(table[:, ::-1].copy()))
    values = table[:, list(model.feature_names)].X.toarray()
    assert_annotated(target, model, (values - model.mean) @ model.components.T)
