"""Files whose named features differ: some of the same samples each, or filtered one by one."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from scipy import sparse

import streampca
from streampca import fit
from tests.oracle import oracle, samples, variance_error
from tests.public import main, refused

close = np.testing.assert_allclose
RNG = np.random.default_rng(0)
CALLS = RNG.binomial(2, RNG.uniform(0.2, 0.8, (2, 60)).repeat(15, axis=0)).astype(float)
PEOPLE = np.array([f"p{at}" for at in range(30)])
TABLE = pd.DataFrame(samples(30, 9), PEOPLE, list("abcdefghi"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bed(name, variants, people=slice(None), chromosomes=("1", "2", "X")):
    lists = {
        "iid": PEOPLE[people],
        "sid": [f"rs{at}" for at in variants],
        "chromosome": [chromosomes[at // 20] for at in variants],
    }
    to_bed(f"{name}.bed", np.ascontiguousarray(CALLS[people][:, variants]), lists)


def binomial(calls):
    p = calls.mean(axis=0) / 2
    return (calls - 2 * p) / np.sqrt(2 * p * (1 - p))


def test_a_file_for_each_chromosome_equals_one_file_of_all():
    bed("all", range(60))
    bed("chr1", range(20))
    bed("chr2", range(20, 40), slice(None, None, -1))  # the people are matched by name
    bed("chrX_a", range(40, 60), slice(10))
    bed("chrX_b", range(40, 60), slice(10, 30))
    truth, models = oracle(binomial(CALLS[:, :40]), 3), []  # "binomial" leaves out X
    for solver in "gram", "covariance":
        models.append(fit("chr*.bed", 3, steps="binomial", solver=solver))
    models[0].save("model.h5")
    for model in *models, streampca.load("model.h5"), fit("all.bed", 3, steps="binomial"):
        assert model.feature_names == tuple(f"rs{at}" for at in range(40))
        assert model.to_xarray().components.shape[0] == 3
        for data in "chr*.bed", "all.bed", ["chr2.bed", "chr1.bed"]:
            scores = model.project(data)
            close(scores[::-1] if isinstance(data, list) else scores, truth.scores, atol=1e-6)


def test_variants_are_picked_across_the_files_and_sex_chromosomes_only_if_chosen():
    for number in range(3):
        bed(f"chr{number}", range(20 * number, 20 * number + 20))
    Path("kept.prune.in").write_text("".join(f"rs{at}\n" for at in range(10, 60, 2)))
    for columns, kept in (
        ("kept.prune.in", range(10, 40, 2)),
        ("~chromosome=1", range(20, 40)),
        ("chromosome=1,X", [*range(20), *range(40, 60)]),
    ):
        model = fit("chr*.bed", 2, columns=columns, steps="binomial")
        assert model.feature_names == tuple(f"rs{at}" for at in kept)
        assert variance_error(model, oracle(binomial(CALLS[:, kept]), 2)) < 1e-6


def test_people_that_differ_between_chromosomes_are_named():
    bed("chr1", range(20))
    bed("chr2", range(20, 40), slice(1, None))
    with refused("chr2.bed lacks 1 of the 30 of chr1.bed, such as 'p0'"):
        fit("chr*.bed", 2)
    close(streampca.open("chr*.bed", rows="p1,p7"), CALLS[[1, 7], :40])


def test_tables_of_other_columns_are_joined_picked_and_balanced():
    TABLE.iloc[:, :4].to_csv("left.csv")
    (10 * TABLE.iloc[::-1, 4:]).to_csv("right.csv")
    files, x = ["left.csv", "right.csv"], TABLE.values * np.repeat([1, 10], [4, 5])
    close(streampca.open(files), x)
    model = fit(files, 2, columns="b,h,i")
    close(model.project(files), oracle(x[:, [1, 7, 8]], 2).scores, atol=1e-9)
    close(fit(files, steps="balance").total_variance, 2)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_samples_that_have_only_a_column_of_dates_are_matched_by_it(suffix):
    def write(name, frame):
        getattr(frame, f"to_{suffix}")(f"{name}.{suffix}", index=False)

    dated = TABLE.assign(date=pd.date_range("2000", periods=30))
    write("a", dated[["a", "b", "date"]])
    write("b", dated[["c", "date"]][::-1])
    close(streampca.open(f"?.{suffix}"), TABLE[["a", "b", "c"]])
    write("b", dated[["c"]].assign(date=dated.date + pd.Timedelta(days=2)))
    with refused("lacks 2 of the 30 .*'2000-01-01'"):
        streampca.open(f"?.{suffix}")


def tables():
    TABLE.iloc[:, :4].to_csv("left.csv")
    TABLE.iloc[:, 4:].to_csv("right.csv")
    return ["left.csv", "right.csv"]


@pytest.mark.parametrize(("columns", "names"), [("0:2", "ab"), ("-1", "i"), ("~0", "bcdefghi")])
def test_positions_count_through_all_the_tables(columns, names):
    assert streampca.open(tables(), columns=columns).feature_names == tuple(names)


def test_a_table_of_which_no_column_is_used_is_still_an_input():
    files = tables()
    with refused("input of this job"):
        fit(files, 2, columns="a,b,c").project(files, out="right.csv", overwrite=True)


def test_the_same_files_in_another_order_are_not_counted_twice():
    files = tables()
    with refused("already hold samples"):
        streampca.accumulate([streampca.accumulate(files), *files[::-1]])


def test_a_join_of_joins_can_be_stored():
    part = streampca.open(tables(), columns="b,h")
    fit([part, TABLE.add_prefix("z")], 2).save("model.h5")
    assert streampca.load("model.h5").feature_names[:3] == ("b", "h", "za")


def test_numbers_are_names_if_one_side_has_them_in_another_order():
    numbered = TABLE.set_axis(range(1, 31))
    numbered.iloc[:, :4].to_hdf("frames.h5", key="left")
    numbered.iloc[::-1, 4:].to_hdf("frames.h5", key="right")
    close(streampca.open("frames.h5", dataset=["left", "right"]), TABLE)


def test_rows_that_are_only_numbered_are_not_taken_for_the_same_samples():
    frame = TABLE.reset_index(drop=True)
    with refused("other names"):
        fit([frame.iloc[:, :4], frame.iloc[:, 4:8]], 2)


def cells(name, rows, genes):
    part = TABLE.iloc[rows][list(genes)]
    var = pd.DataFrame(
        {"chosen": [gene != "d" for gene in genes], "w": list(map(ord, genes))}, list(genes)
    )
    data = anndata.AnnData(sparse.csr_matrix(part.values), pd.DataFrame(index=part.index), var)
    data.write_h5ad(f"{name}.h5ad")


def csv(name, rows, genes):
    TABLE.iloc[rows][list(genes)].to_csv(f"{name}.csv")


@pytest.mark.parametrize(("write", "suffix"), [(cells, "h5ad"), (csv, "csv")])
def test_an_inner_join_keeps_the_features_that_all_files_have(write, suffix):
    write("a", slice(10), "abcdefg")
    write("b", slice(10, 20), "ihgfedcb")
    write("c", slice(20, 30), "bcdegi")
    files, truth = f"?.{suffix}", oracle(TABLE[list("bcdeg")], 2)
    with refused('`join="inner"`'):
        fit(files, 2)
    model = fit(files, 2, join="inner")
    assert model.feature_names == tuple("bcdeg")
    close(model.to_sklearn().transform(TABLE[list("bcdeg")]), truth.scores, atol=1e-9)
    close(model.project(files), truth.scores, atol=1e-9)
    assert main(["fit", files, "--join", "inner", "-k", "2", "-o", "model.h5"]) == 0
    assert variance_error(streampca.load("model.h5"), truth) < 1e-9
    close(streampca.StreamingPCA(2, join="inner").fit_transform(files), truth.scores, atol=1e-9)
    if write is cells:
        assert "sparse" in repr(streampca.open(files, join="inner"))
        for options in {"columns": "chosen"}, {"steps": "keep=chosen"}:
            assert fit(files, 2, join="inner", **options).feature_names == tuple("bceg")


def test_stored_weights_follow_their_features_in_any_order():
    cells("old", slice(15), "abcd")
    cells("new", slice(15, 30), "dcba")
    model = fit([streampca.accumulate("old.h5ad"), "new.h5ad"], 2, feature_weights="w")
    close(model.feature_weights, list(map(ord, "abcd")))
    model = fit("new.h5ad", 2, columns="a,c,b,d", feature_weights="w")
    close(model.feature_weights, list(map(ord, "acbd")))


def test_the_genes_of_one_of_several_datasets_are_picked_by_name_and_by_mask():
    cells("a", slice(30), "abcd")
    table = anndata.read_h5ad("a.h5ad")
    table.obsm["protein"] = TABLE.values[:, 4:6]
    for columns, kept in ("a,X/c", [0, 2]), ("chosen", [0, 1, 2, 4, 5]):
        found = streampca.open(table, dataset=["X", "obsm/protein"], columns=columns)
        close(found, TABLE.values[:, kept])
    estimator = streampca.StreamingPCA(2, dataset=["X", "obsm/protein"]).fit(table)
    close(estimator.transform(table), oracle(TABLE.values[:, :6], 2).scores, atol=1e-9)


@pytest.mark.parametrize("empty", "abc")
def test_an_inner_join_passes_over_a_file_that_filtering_has_emptied(empty):
    first, second = sorted({*"abc"} - {empty})
    cells(empty, slice(0), "abcdefg")
    cells(first, slice(15), "abcd")
    cells(second, slice(15, 30), "edcb")
    close(streampca.open("?.h5ad", join="inner"), TABLE[list("bcd")])


def test_an_inner_join_that_cannot_be_made_says_why():
    with refused("No feature is in all.*'a'.*'e'"):
        fit([TABLE.iloc[:9, :4], TABLE.iloc[9:, 4:]], join="inner")
    with refused("named 'b'"):
        fit([TABLE.iloc[:9, :4], TABLE.iloc[9:, :4].set_axis(list("abbz"), axis=1)], join="inner")
    with refused('"exact" or "inner", not \'outer\''):
        fit(TABLE, join="outer")
