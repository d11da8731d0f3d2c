"""A job file has a table for every command, and each inherits what it does not say."""

import json
import os

import anndata
import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import streampca
from streampca._cli.group import group
from tests.cli.jobs import FIT, read, recovered, run
from tests.oracle import oracle, samples

EVERY = """
    data = "cells.h5ad"
    checkpoint = "kept"
    [accumulate]
    out = "moments.h5"
    [fit]
    k = 3
    out = "model.h5"
    [project]
    out = "results.h5"
    [recover]
    k = 2
    out = "results.h5"
    [denoise]
    out = "results.h5"
    [outliers]
    out = "results.h5"
    out_dataset = "far"
    [annotate]
    [compare]
    other = "old.h5"
    [report]
    out = "report.html"
    [export]
    out = "components.png"
    [info]
"""


def test_every_command_that_reads_or_writes_is_a_table(cli, x):
    anndata.AnnData(x).write_h5ad("cells.h5ad")
    streampca.fit("cells.h5ad", 3).save("old.h5")
    planned = json.loads(run(cli, EVERY, "--dry-run --json").out)["tables"]
    assert {each["table"] for each in planned} == set(group.commands) - {"run", "demo"}
    assert sorted(os.listdir()) == ["cells.h5ad", "data.h5", "job.toml", "old.h5"]  # noqa: PTH208

    tables = json.loads(run(cli, EVERY, "--json").out)["tables"]
    results = {each["table"]: each["result"] for each in tables}
    assert_allclose(read("results.h5", "recovered"), recovered(x, 2))
    assert_allclose(read("results.h5", "denoised"), recovered(x, 3))
    assert_allclose(read("results.h5", "far/q"), ((x - recovered(x, 3)) ** 2).sum(axis=1))
    assert_allclose(anndata.read_h5ad("cells.h5ad").obsm["X_pca"], oracle(x, 3).scores, atol=1e-9)
    assert max(results["compare"]["angles"]) < 1e-4
    assert results["info"]["arrays"][0]["shape"] == [120, 6]
    assert Image.open("components.png").format == "PNG"

    again = json.loads(run(cli, EVERY, "--json").out)["tables"]
    assert again == [each | {"status": "finished earlier"} for each in tables]


def test_a_model_may_stand_at_the_top_and_later_tables_read_as_the_first(cli, x):
    streampca.fit(x, 2).save("model.h5")
    job = 'model = "model.h5"\n[denoise]\ndata = "data.h5"\nout = "d.npy"\n[outliers]'
    assert "120 samples, alpha 0.01" in run(cli, job).out
    assert_allclose(np.load("d.npy"), recovered(x, 2))


def test_a_model_is_applied_to_all_rows_whichever_were_fitted(cli, x):
    run(cli, FIT + 'rows = "0:50"\n[denoise]\nout = "d.npy"\n[outliers]\nout = "o.csv"')
    assert (len(np.load("d.npy")), len(pandas.read_csv("o.csv"))) == (120, 120)


@pytest.mark.parametrize("data", ['["part1.h5ad", "part2.h5ad"]', '"part*.h5ad"'])
def test_each_file_of_the_data_is_annotated(cli, data):
    x = samples(80, 6)
    for number, part in enumerate(np.split(x, 2), 1):
        cells = anndata.AnnData(part)
        cells.obs_names = [f"cell{number}-{at}" for at in range(40)]
        cells.write_h5ad(f"part{number}.h5ad")
    run(cli, f'data = {data}\n[fit]\nk = 2\nout = "model.h5"\n[annotate]')
    scores = [anndata.read_h5ad(f"part{number}.h5ad").obsm["X_pca"] for number in (1, 2)]
    assert_allclose(np.vstack(scores), oracle(x, 2).scores, atol=1e-9)


def test_a_table_may_read_what_an_earlier_one_writes(cli, x):
    job = FIT + '[denoise]\nout = "d.npy"\n[outliers]\ndata = "d.npy"\nout = "o.h5"'
    assert "checked when it exists" in run(cli, job, "--dry-run").out
    run(cli, job)
    assert read("o.h5", "q").max() < 1e-20


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ("[compare]", "needs other"),
        ('[compare]\nother = "absent.h5"', "absent.h5 does not exist"),
        ('[compare]\nother = "model.h5"', "replaced before it is compared"),
        ("[export]", "needs out"),
        ('[export]\nout = "model.txt"', "End the name in .png"),
        ('[export]\nout = "m.npz"\nnormalize = true', "no use for --normalize"),
        ('[export]\nout = "s.csv"\n[project]\nout = "s.csv"', "output of [project] too"),
        ('[export]\nout = "table.csv"\noverwrite = true', "input"),
        ('[outliers]\nout = "table.csv"\noverwrite = true', "input"),
        ("[outliers]\nalpha = 2", "between 0 and 1"),
        ('[outliers]\nout = "s.h5"\n[project]\nout = "s.h5"\nout_dataset = "q"', "[project] too"),
        ('[denoise]\nout = "d.h5"\nk = 4', "more than the 3"),
        ('[export]\nout = "e.png"\nimage_shape = [7, 7]', "49"),
        ("[annotate]", "not an AnnData"),
        ('[info]\ndata = "absent.h5"', "absent.h5 does not exist"),
    ],
)
def test_a_faulty_table_is_refused_before_any_work(cli, x, tables, words):
    pandas.DataFrame(x).add_prefix("c").to_csv("table.csv", index=False)
    assert words in run(cli, FIT.replace("data.h5", "table.csv") + tables, status=2).err
    assert sorted(os.listdir()) == ["data.h5", "job.toml", "table.csv"]  # noqa: PTH208


@pytest.mark.parametrize(
    "tables",
    [
        '[fit]\nout = "m.h5"\n[denoise]\nout = "d.csv"\n[outliers]\ndata = "d.csv"\nout = "u.csv"',
        'model = "old.h5"\n[report]\nout = "r.html"\n[export]\nout = "u.csv"',
        'model = "old.h5"\n[project]\ndata = "data.h5"\nout = "u.csv"\n'
        '[report]\ndata = "data.h5"\nlabels = "u.csv:c0"\nout = "r.html"',
    ],
)
def test_no_table_replaces_what_another_reads(cli, x, tables):
    streampca.fit(x, 2).save("old.h5")
    pandas.DataFrame(x).add_prefix("c").to_csv("u.csv", index=False)
    assert "input" in run(cli, f'data = "u.csv"\noverwrite = true\n{tables}', status=2).err
    assert_allclose(read("u.csv"), x)


@pytest.mark.parametrize(
    ("out", "reading"),
    [("data.h5", 'data = "data.h5"\nd = "denoised"'), ("s1.h5", 'data = "s*.h5"')],
)
def test_an_earlier_output_may_be_named_as_a_dataset_or_by_a_glob(cli, x, out, reading):
    run(cli, FIT + f'[denoise]\nout = "{out}"\n[outliers]\n{reading}\nout = "o.h5"')
    assert read("o.h5", "q").max() < 1e-20


def test_the_models_that_are_compared_are_not_inherited(cli, x):
    streampca.fit(x, 1).save("old.h5")
    run(cli, FIT + '[compare]\nmodel = "old.h5"\nother = "model.h5"\n[export]\nout = "v.csv"')
    assert len(pandas.read_csv("v.csv")) == 3


def test_a_glob_of_data_is_planned_though_it_will_match_the_model_too(cli, x):
    job = FIT.replace("model.h5", "data-model.h5")
    job += '[project]\ndata = "d*.h5"\nout = "s.h5"\n[recover]\nout = "r.h5"'
    planned = json.loads(run(cli, job, "--dry-run --json").out)["tables"]
    assert [each["result"]["n_samples"] for each in planned] == [120] * 3
    run(cli, job)
    assert_allclose(read("r.h5"), recovered(x, 3))


def test_scores_that_cannot_be_planned_are_checked_when_they_exist(cli, x):
    tables = '[project]\ndata = "m*.h5"\nout = "s.h5"\n[recover]\nout = "r.h5"'
    assert run(cli, FIT + tables, "--dry-run").out.count("checked when it exists") == 2
