"""A result is added to a file that names its cells and genes only if it has the same names."""

import tracemalloc

import anndata
import h5py
import numpy as np
import pandas
import pytest
import zarr
from numpy.testing import assert_allclose

import streampca
from streampca import StreamPCAWarning
from streampca._output import Target, check_targets, names_check
from tests.oracle import samples
from tests.output.test_carry_arrays import unchanged
from tests.public import main

pytestmark = pytest.mark.filterwarnings("ignore:zarr v3 autosharding", "ignore:.*are not unique")

FRAME = pandas.DataFrame(samples(8, 4), [f"c{at}" for at in range(8)], [*"abcd"])
MODEL = streampca.fit(FRAME, 2)
ORDER = [0, 1, 2, 3, 4, 5, 7, 6]
SWAPPED = FRAME.iloc[ORDER]
MISPLACED = (
    r"Row ([67]) of the result is the sample 'c[67]', but .* has 'c\1' there.*`strict=False`"
)


@pytest.fixture(autouse=True)
def _in_small_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(names_check, "_AT_ONCE", 3)


def saved(path, frame=FRAME):
    """Store a frame with its names, in the format of the suffix."""
    if path.endswith(".loom"):
        with h5py.File(path, "w") as file:
            file["matrix"] = frame.to_numpy().T
            file["col_attrs/CellID"], file["row_attrs/Gene"] = list(frame.index), list(frame)
    elif path.endswith(".zarr"):
        root = zarr.open_group(path, zarr_format=2, attributes={"encoding-type": "anndata"})
        for table, index in {"obs": frame.index, "var": frame.columns}.items():
            anndata.io.write_elem(root, table, pandas.DataFrame(index=index))
    else:
        anndata.AnnData(frame.rename(index=str)).write_h5ad(path)
    return path


def scores_in(path):
    return {"out": path, "out_dataset": "col_attrs/pca" if "loom" in path else "obsm/pca"}


@pytest.mark.parametrize("path", ["out.h5ad", "out.zarr", "out.loom"])
def test_other_cells_or_genes_are_refused(path, tmp_path):
    layer = {"out": saved(path), "out_dataset": "layers/smooth"}
    with unchanged(tmp_path, MISPLACED):
        MODEL.project(SWAPPED, **scores_in(path))
    with unchanged(tmp_path, "Column 2 of the result is the feature 'd', but .* has 'c' there"):
        streampca.fit(FRAME[[*"abdc"]], 2).denoise(FRAME, **layer)
    assert_allclose(MODEL.denoise(FRAME, **layer), MODEL.denoise(FRAME))


@pytest.mark.parametrize(
    "given",
    [
        lambda: (saved("in.loom", SWAPPED), {}),
        lambda: (anndata.AnnData(SWAPPED), {}),
        lambda: (iter([SWAPPED[:5], SWAPPED[5:]]), {}),
        lambda: ("out.h5ad", {"rows": ORDER}),
        lambda: ([saved("left.h5ad", SWAPPED[[*"ab"]]), FRAME[[*"cd"]]], {}),
    ],
    ids=["loom", "object", "iterable", "rows", "joined"],
)
def test_every_input_with_names_is_checked_unless_the_call_is_not_strict(given, tmp_path):
    out = scores_in(saved("out.h5ad"))
    data, options = given()
    with unchanged(tmp_path, MISPLACED):
        MODEL.project(data, **options, **out)
    with pytest.warns(StreamPCAWarning, match="Row [67]"):
        scores = MODEL.project(given()[0], **options, **out, strict=False)
    assert_allclose(scores, MODEL.project(SWAPPED))


def test_carried_columns_outliers_and_dry_runs_are_checked(tmp_path, capsys):
    out = saved("out.h5ad")
    with unchanged(tmp_path, MISPLACED):
        MODEL.project(SWAPPED.assign(age=1), out=out, out_dataset="uns/pca", carry="age")
    with unchanged(tmp_path, MISPLACED):
        MODEL.outliers(iter([SWAPPED]), out=out, out_dataset="obsm")
    MODEL.save("model.h5")
    SWAPPED.to_csv("in.csv")
    assert main(f"project model.h5 in.csv -o {out} --out-dataset obsm/a --dry-run".split()) == 2
    assert "Row 6" in capsys.readouterr().err
    MODEL.project(SWAPPED, out=out, out_dataset="uns/pca")  # its rows need not be the cells


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([SWAPPED[4:], FRAME[:4]], {"rows": [4, 5, 6, 7, 0, 1, 3, 2]}),
        (FRAME.to_numpy(), {}),
        (FRAME.set_axis(range(1, 9)), {}),
        (iter([FRAME[at : at + 4].reset_index(drop=True) for at in (0, 4)]), {}),
    ],
    ids=["put in order", "no names", "row numbers", "row numbers of blocks"],
)
def test_the_same_names_or_none_are_written(data, options):
    scores = MODEL.project(data, **options, **scores_in(saved("out.h5ad")))
    assert_allclose(scores, MODEL.project(FRAME))


def test_row_numbers_count_only_within_their_own_file(tmp_path):
    out = scores_in(saved("out.h5ad", FRAME.reset_index(drop=True)))
    with unchanged(tmp_path, "sample '6', but .* has '7' there"):
        MODEL.project("out.h5ad", rows=ORDER, **out)
    assert_allclose(MODEL.project(FRAME, **out), MODEL.project(FRAME))


def test_a_file_that_is_replaced_whole_takes_the_new_names():
    for frame in FRAME, SWAPPED:
        MODEL.denoise(frame, out="out.h5ad", overwrite=True)
    assert list(anndata.read_h5ad("out.h5ad").obs_names) == list(SWAPPED.index)


def test_repeated_genes_match_their_numbered_names():
    out = saved("out.h5ad", FRAME.set_axis([*"abcc"], axis=1))
    frame = FRAME.set_axis([*"abc", "c-1"], axis=1)
    smooth = streampca.fit(frame, 4).denoise(frame, out=out, out_dataset="layers/smooth")
    assert_allclose(smooth, FRAME, atol=1e-10)


def test_names_are_never_whole_in_memory(monkeypatch):
    monkeypatch.setattr(names_check, "_AT_ONCE", 100)
    frame = pandas.DataFrame(np.ones((2000, 1)), [f"{at:01000}c" for at in range(2000)], ["a"])
    source, out = streampca.open(saved("in.h5ad", frame)), saved("out.h5ad", frame)
    tracemalloc.start()
    check_targets([Target(out, "obsm/pca")], [source])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 1000 / 2


def test_joined_datasets_go_into_a_new_h5ad_as_the_message_advises(tmp_path):
    cells = anndata.AnnData(FRAME, obsm={"adt": samples(8, 3)})
    model = streampca.fit(cells, 7, dataset=["X", "obsm/adt"])
    with unchanged(tmp_path, '`out_dataset="obsm/pca"` for joined datasets'):
        model.denoise(cells, out="new.h5ad")
    model.denoise(cells, out="new.h5ad", out_dataset="obsm/pca")
    found = anndata.read_h5ad("new.h5ad").obsm
    assert_allclose(found["pca_X"], FRAME, atol=1e-10)
    assert_allclose(found["pca_obsm_adt"], cells.obsm["adt"], atol=1e-10)
