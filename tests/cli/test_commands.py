"""Each flag reaches the library, and each command gives the oracle's answer."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from tests.oracle import oracle, samples, variance_error
from tests.systems import need_dask


def read(path, dataset=None):
    return np.asarray(streampca.open(path, dataset=dataset))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_fit_project_recover_and_denoise_agree_with_the_oracle(cli, x):
    truth = oracle(x, 3, standardize=True)
    assert cli("fit data.h5 -k 3 --standardize -o model.h5").err == ""
    assert cli("project model.h5 data.h5 -o s.h5").out == "Wrote s.h5:/scores: 120 × 3 float64.\n"
    cli("recover model.h5 s.h5 -o r.zarr")
    cli("recover model.h5 s.h5 --standardized --dtype float32 -o z.npy")
    cli("denoise model.h5 data.h5 -o data.h5 --out-dataset clean")
    standard = truth.scores @ truth.components
    assert_allclose(read("s.h5"), truth.scores, atol=1e-10)
    assert_allclose(read("r.zarr"), standard * truth.scale + truth.mean)
    assert_allclose(read("data.h5", "clean"), read("r.zarr"))
    assert_allclose(np.load("z.npy"), standard.astype(np.float32), atol=1e-6, strict=True)


def test_fit_without_an_output_shows_the_variance_and_writes_nothing(cli, x):
    before, truth = files(), oracle(x)
    heading, *rows, _ = cli("fit data.h5").out.splitlines()
    assert heading.split() == ["component", "variance", "share", "cumulative"]
    assert_allclose([float(row.split()[1]) for row in rows], truth.variance, rtol=1e-5)
    assert rows[0].split()[2] == f"{truth.variance[0] / truth.total:.2%}"
    assert files() == before


def test_a_long_table_keeps_the_first_the_milestones_and_the_last(cli):
    np.save("wide.npy", x := samples(300, 200))
    listed = [int(row.split()[0]) for row in cli("fit wide.npy").out.splitlines()[1:-1]]
    truth = oracle(x)
    assert np.searchsorted(truth.variance.cumsum() / truth.total, 0.95) + 1 in listed
    assert (listed[:3], listed[-1]) == ([1, 2, 3], 200)
    assert len(listed) <= 16


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("-k 0.8", {"n_components": 0.8}),
        ("--n-components mle", {"n_components": "mle"}),
        ("--no-center --whiten", {"center": False, "whiten": True}),
        ("--passes 2 --precision float64", {"passes": 2, "precision": "float64"}),
        ("--solver gram --missing mean", {"solver": "gram", "missing": "mean"}),
        (
            "-k 2 --solver krylov --tol 1e-3 --seed 4",
            {"n_components": 2, "solver": "krylov", "tol": 1e-3, "seed": 4},
        ),
        ("--columns 0:2,5 --workers 1 --memory 50MB", {"columns": [0, 1, 5], "workers": 1}),
        ("--sample-axes 1 -k 2", {"sample_axes": 1, "n_components": 2}),
    ],
)
def test_flags_are_the_options_of_the_library(cli, x, flags, options):
    cli(f"fit data.h5 {flags} -o model.h5")
    found, wanted = streampca.load("model.h5"), streampca.fit("data.h5", **options)
    assert_allclose(found.project("data.h5"), wanted.project("data.h5"), atol=1e-12)
    assert (found.info.solver, found.info.passes) == (wanted.info.solver, wanted.info.passes)
    assert found.missing == wanted.missing


@pytest.mark.parametrize("kind", ["", ".npy", ".txt"])
def test_weights_come_from_a_dataset_or_a_file(cli, x, kind):
    counts, factors = np.arange(120) % 3, np.linspace(0.5, 2, 6)
    with h5py.File("data.h5", "a") as file:
        for name, values in {"counts": counts, "factors": factors}.items():
            file[name] = values
            np.save(f"{name}.npy", values)
            np.savetxt(f"{name}.txt", values)
    cli(f"fit data.h5 --sample-weights counts{kind} --feature-weights factors{kind} -o model.h5")
    truth = oracle(np.repeat(x, counts, axis=0), feature_weights=factors)
    assert variance_error(streampca.load("model.h5"), truth) < 1e-10


def test_cosine_weights_give_the_known_shares(cli, real):
    out = cli(f"fit '{real}/sst_ndjfm_anom.nc' -k 2 --feature-weights coslat").out
    assert [row.split()[2] for row in out.splitlines()[1:3]] == ["48.99%", "12.92%"]


@pytest.mark.parametrize(
    ("flag", "n"), [("--header", 3), ("--header 2", 2), ("--no-header", 4), ("--header 0", 4)]
)
def test_a_text_table_is_read_as_told(cli, flag, n):
    Path("t.csv").write_bytes("900|902\n1,5|2\n3|4,5\n7|1\n".encode("utf-16-le"))
    out = cli(f"fit t.csv --delimiter '|' --decimal , --encoding utf-16-le {flag}").out
    assert f"of {n} samples × 2 features" in out


def test_k_truncates_the_model_that_is_applied(cli, x):
    cli("fit data.h5 -o model.h5")
    cli("project model.h5 data.h5 -k 2 -o s.csv")
    refusal = cli("recover model.h5 s.csv -o r.npy", 2).err
    assert "2 scores" in refusal
    assert "with -k" in refusal
    cli("recover model.h5 s.csv -k 2 -o r.npy")
    truth = oracle(x, 2)
    assert_allclose(np.load("r.npy"), truth.scores @ truth.components + truth.mean)


def test_shards_merge_in_any_order_and_a_missing_one_is_named(cli, x):
    for i in range(3):
        cli(f"accumulate data.h5 --shard {i}/3 -o part{i}.h5")
    Path("data.h5").unlink()
    assert "Missing shard 1/3" in cli("fit part2.h5 part0.h5", 2).err
    assert "holds moments" in cli("project part0.h5 part1.h5 -o s.h5", 2).err
    cli("fit part2.h5 part0.h5 part1.h5 --standardize -o model.h5")
    assert variance_error(streampca.load("model.h5"), oracle(x, standardize=True)) < 1e-10


@pytest.mark.parametrize("out", ["", "-o new.h5 --checkpoint kept"])
@pytest.mark.parametrize("command", ["fit", "accumulate", "project m.h5", "denoise m.h5"])
def test_a_dry_run_reads_and_writes_nothing(cli, x, command, out):
    streampca.fit(x, 2).save("m.h5")
    x[5, 1] = np.nan  # reading would refuse it
    np.save("gap.npy", x)
    before = files()
    rows = cli(f"{command} gap.npy --dry-run {out}").out.splitlines()
    assert {"data", "passes", "blocks", "memory", "output"} <= {row.split()[0] for row in rows}
    assert files() == before
    assert not Path("kept").exists()


@pytest.mark.parametrize("command", ["fit", "accumulate"])
def test_the_output_is_checked_before_any_reading(cli, x, command):
    cli(f"{command} data.h5 -o old.h5")
    x[5, 1] = np.nan
    np.save("gap.npy", x)
    before = files()
    assert "Use --overwrite" in cli(f"{command} gap.npy -o old.h5", 2).err
    assert "left as it is" in cli(f"{command} gap.npy -o data.h5 --overwrite", 2).err
    assert "NaN at sample 5" in cli(f"{command} gap.npy -o old.h5 --overwrite", 2).err
    assert files() == before
    cli(f"{command} data.h5 --columns 0:2 -o old.h5 --overwrite")
    assert streampca.load("old.h5").n_features == 2


def test_progress_stays_out_of_a_log_unless_asked_for(cli, x):
    assert cli("fit data.h5").err == ""
    shown = cli("fit data.h5 --progress")
    assert "100%" in shown.err
    assert shown.out == cli("fit data.h5").out


def test_a_scheduler_is_joined_by_its_address(cli, x):
    from distributed import LocalCluster

    need_dask()
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, protocol="tcp://", host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as cluster:  # fmt: skip
        cli(f"fit data.h5 --scheduler {cluster.scheduler_address} -o model.h5")
        assert cluster.scheduler.n_tasks > 0
    assert variance_error(streampca.load("model.h5"), oracle(x)) < 1e-10


@pytest.mark.parametrize("name", ["s.h5", "s.npy", "s.csv", "s.parquet", "s.zarr", "s.nc"])
@pytest.mark.parametrize("k", [1, 2])
def test_recover_with_fewer_components_takes_the_leading_scores(cli, x, name, k):
    (model := streampca.fit(x, 4, whiten=True)).save("model.h5")
    model.project(x, out=name)
    cli(f"recover model.h5 {name} -k {k} -o recovered.npy")
    np.testing.assert_allclose(np.load("recovered.npy"), model.truncate(k).denoise(x))


def test_more_columns_are_taken_for_scores_only_if_they_can_be(cli, x):
    (model := streampca.fit(x, 4)).save("model.h5")
    assert "has 6 scores for each sample" in cli("recover model.h5 data.h5 -k 2 -o r.h5", 2).err
    model.denoise(x, out="denoised.h5")
    assert "has 6 scores" in cli("recover model.h5 denoised.h5 -o r.h5", 2).err
    np.save("one.npy", model.project(x[0]))
    cli("recover model.h5 one.npy -k 1 -o one-back.npy")
    np.testing.assert_allclose(np.load("one-back.npy"), model.truncate(1).denoise(x[:1]))
    streampca.fit(x[:50], 4).project(x, out="other.h5")
    assert "another model" in cli("recover model.h5 other.h5 -k 2 -o r.h5", 2).err
    smaller, scores = model.truncate(2), model.project(x, out="own.h5")
    np.testing.assert_allclose(smaller.recover(scores), smaller.denoise(x))
    with pytest.raises(streampca.StreamPCAError, match='columns="0:2"'):
        smaller.recover(scores[:])
    np.testing.assert_allclose(smaller.recover(scores[:], columns="0:2"), smaller.denoise(x))
