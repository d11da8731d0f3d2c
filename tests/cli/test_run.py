"""Job files: chaining, checks before any work, and going on after a stop."""

import os
import signal
from pathlib import Path

import bed_reader
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose

import streampca
from streampca._engine.engine import Engine
from streampca._system import TERMINATE
from tests.cli.jobs import FIT, read, recovered, run
from tests.oracle import oracle
from tests.systems import need_dask

WHOLE = FIT + '[project]\nout = "s.h5"\n[recover]\nout = "r.zarr"\n'
SLURM = FIT + '[cluster]\nkind = "slurm"\n'


def test_steps_chain_and_paths_count_from_the_job_file(cli, x, tmp_path, monkeypatch):
    Path("job.toml").write_bytes(b"\xef\xbb\xbf" + WHOLE.replace("\n", "\r\n").encode())
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert cli("run ../job.toml --no-log").err == ""
    assert_allclose(read(tmp_path / "r.zarr"), recovered(x, 3))
    assert not list(Path().iterdir())


def test_keys_are_flags_with_dashes_or_underscores(cli, x):
    job = """
        data = ["data.h5", "data.h5"]
        d = "X"
        columns = [0, "2:5"]
        no-progress = true
        [recover]
        out = "both.h5"
        [project]
        n_components = 2
        out = "both.h5"
        out-dataset = "pca/z"
        [fit]
        n-components = 3
        passes = 2
        tol = 1e-3
        memory = 50_000_000
        out = "model.h5"
    """
    run(cli, job)
    assert streampca.load("model.h5").info.passes == 2
    assert_allclose(read("both.h5", "recovered"), recovered(np.vstack([x, x])[:, [0, 2, 3, 4]], 2))


def test_a_job_may_start_from_a_model_or_from_moments(cli, x):
    cli("accumulate data.h5 -o part.h5")
    run(cli, '[fit]\ndata = "part.h5"\nno_center = true\nout = "m.h5"')
    run(cli, '[project]\nmodel = "m.h5"\ndata = "data.h5"\nout = "s.npy"\n[recover]\nout = "r.npy"')
    assert_allclose(np.load("s.npy"), oracle(x, center=False).scores, atol=1e-9)
    assert_allclose(np.load("r.npy"), x)


def test_a_dry_run_shows_each_step_and_starts_nothing(cli, x):
    out = run(cli, WHOLE + '[cluster]\nkind = "slurm"\nworkers = 2', "--dry-run").out
    assert all(word in out for word in ("[fit]", "solver", "[project]", "r.zarr:/recovered"))
    assert sorted(os.listdir()) == ["data.h5", "job.toml"]  # noqa: PTH208


def test_outputs_are_replaced_only_on_request(cli, x):
    run(cli, WHOLE)
    Path("model.h5").unlink()
    assert "already exists" in run(cli, WHOLE, status=2).err
    assert not Path("model.h5").exists()
    run(cli, WHOLE.replace("k = 3", "k = 1"), "--overwrite")
    assert_allclose(read("r.zarr"), recovered(x, 1))


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("", "nothing to do"),
        ("[fit\n", "line 1"),
        (FIT + "standardise = true", "Did you mean standardize?"),
        (FIT + "[projet]", "unknown table [projet]. Did you mean project?"),
        ('memroy = "1GB"\n' + FIT, "Did you mean memory?"),
        ("whiten = true\n" + FIT, "belongs in [fit]"),
        ('scheduler = "local"\n' + FIT, "belongs in [cluster]"),
        ("[[fit]]", "must be one table"),
        (FIT + "n_components = 2", "twice"),
        (FIT + 'whiten = "false"', "true or false"),
        (FIT + "seed = 2.5", "not a valid integer"),
        (FIT + "dataset = 2020-01-01", "text in quotes"),
        (FIT + "columns = [[1]]", "whole numbers"),
        (FIT + "workers = 1_000_000", "1<=x<=10000"),
        ("[fit]\ndata = []", "list of paths"),
        ("[fit]", "needs data"),
        ('data = "data.h5"\n[fit]\n[project]\nout = "s.h5"', "needs model"),
        (FIT + "[project]", "needs out"),
        (FIT + '[recover]\nout = "r.h5"', "[recover] needs data"),
        (WHOLE + 'memory = "lots"', "wrong memory"),
        (WHOLE + 'dtype = "complex64"', "wrong dtype"),
        (WHOLE + "k = 4", "more than the 3"),
        (WHOLE.replace("[project]", "[project]\nk = 1") + "k = 2", "the 1 that [project] keeps"),
        (WHOLE + "k = 0", "must be a count"),
        (WHOLE + 'data = "absent.h5"', "absent.h5 does not exist"),
        (WHOLE + 'model = "absent.h5"', "absent.h5 does not exist"),
        (FIT + '[project]\ndata = "narrow.npy"\nout = "s.h5"', "has 2 features"),
        (FIT + '[project]\nout = "./model.h5"', "output of [fit] too"),
        (WHOLE.replace("r.zarr", "s.h5") + 'out_dataset = "scores"', "output of [project] too"),
        (WHOLE.replace("r.zarr", "data.h5") + 'out_dataset = "X"\noverwrite = true', "the input"),
        (FIT + "[cluster]", "needs either"),
        (FIT + '[cluster]\nkind = "slrum"', "Did you mean slurm?"),
        (FIT + '[cluster]\nscheduler = "local"\ncores = 2', 'unknown key "cores"'),
        (FIT + '[cluster]\nscheduler = "file.json"\nworkers = 2', "takes no workers"),
        (SLURM, "needs workers"),
        (SLURM + "workers = 1_000_000", "from 1 to 10,000"),
        (SLURM + 'workers = 1\nwall_time = "1:00"', "Did you mean walltime?"),
        (SLURM + "workers = 1\nprocesses = 1_000_000", "needs processes"),
        ("#" * 8001, "8,000 bytes"),
        ("a = " + "[" * 7000, "cannot be read as TOML"),
        (FIT + "columns = " + "[" * 20 + "]" * 20, "whole numbers"),
        ("a." * 30_000 + "a = 1", "8,000 bytes"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_faulty_job_is_refused_before_any_work(cli, x, job, words):
    np.save("narrow.npy", x[:, :2])
    (line,) = run(cli, job, status=2).err.splitlines()
    assert line.startswith("Error: job.toml")
    assert words in line
    assert sorted(os.listdir()) == ["data.h5", "job.toml", "narrow.npy"]  # noqa: PTH208


@pytest.fixture
def stopped(cli, x, monkeypatch):
    """Runs a job until it is told to stop, at the end of the pass that recovers."""
    write = Engine.write

    def stop(job, meanwhile=lambda: None):
        def write_and_stop(engine, title, *args):
            write(engine, title, *args)
            meanwhile()
            if title == "Recovering":
                signal.raise_signal(TERMINATE)

        with monkeypatch.context() as patch:
            patch.setattr(Engine, "write", write_and_stop)
            assert "same command again" in run(cli, job, status=128 + TERMINATE).err

    return stop


@pytest.mark.parametrize("flags", ["", "--overwrite"])
@pytest.mark.parametrize(
    ("scores", "out"), [("s.h5", "r.zarr"), ("r.zarr", "r.zarr"), ("data.h5", "data.h5")]
)
def test_a_stopped_job_goes_on_past_its_finished_steps(cli, x, stopped, scores, out, flags):
    job = 'checkpoint = "kept"\n' + WHOLE.replace("r.zarr", out).replace("s.h5", scores)
    stopped(job)
    *skipped, written = run(cli, job, flags).out.splitlines()
    assert skipped == [f"[{name}] finished in an earlier run." for name in ("fit", "project")]
    assert written.startswith(f"Wrote {out}")
    assert_allclose(read(out, "recovered"), recovered(x, 3))
    assert [path.suffix for path in Path("kept").iterdir()] == [".finished"]


@pytest.mark.parametrize("change", ["option", "data", "model"])
def test_a_finished_step_does_not_count_after_a_change(cli, x, stopped, change):
    job = 'checkpoint = "kept"\n' + WHOLE
    stopped(job)
    if change == "option":
        job = job.replace("k = 3", "k = 2")
    else:
        os.utime(f"{change}.h5", (0, 0))
    assert "model.h5 already exists" in run(cli, job, status=2).err
    assert "earlier run" not in run(cli, job, "--overwrite").out
    assert_allclose(read("r.zarr"), recovered(x, 2 if change == "option" else 3))


def virtual_data(x):
    Path("data.h5").rename("source.h5")
    with h5py.File("data.h5", "w") as file, h5py.File("source.h5") as source:
        layout = h5py.VirtualLayout(x.shape, x.dtype)
        layout[:] = h5py.VirtualSource(source["X"])
        file.create_virtual_dataset("X", layout)
    return "data.h5", "source.h5"


def linked_data(x):
    Path("data.h5").rename("source.h5")
    with h5py.File("data.h5", "w") as file:
        file["group"] = h5py.ExternalLink("source.h5", "/")
    return "data.h5", "source.h5"


def plink_data(x):
    bed_reader.to_bed("data.bed", (x > x.mean(0)).astype("f4"))
    return "data.bed", "data.bim"


def matrix_market_data(x):
    scipy.io.mmwrite("matrix.mtx", scipy.sparse.coo_array(x.T))
    Path("barcodes.tsv").write_text("".join(f"cell{at}\n" for at in range(len(x))))
    return "matrix.mtx", "barcodes.tsv"


@pytest.mark.parametrize("write", [virtual_data, linked_data, plink_data, matrix_market_data])
def test_a_finished_step_depends_on_every_file_behind_its_data(cli, x, stopped, write):
    data, behind = write(x)
    job = 'checkpoint = "kept"\n' + WHOLE.replace("data.h5", data)
    stopped(job)
    assert "[fit] finished" in run(cli, job, "--dry-run").out
    os.utime(behind, (0, 0))
    assert "model.h5 already exists" in run(cli, job, status=2).err


def test_data_that_changes_during_a_later_step_outdates_the_fit(cli, x, stopped):
    np.save("new.npy", x)
    job = 'checkpoint = "kept"\n' + WHOLE.replace("[project]", '[project]\ndata = "new.npy"')
    stopped(job, meanwhile=lambda: os.utime("data.h5", (0, 0)))
    assert "model.h5 already exists" in run(cli, job, status=2).err


def test_a_file_that_joins_the_data_during_a_step_outdates_it(cli, x, stopped, monkeypatch):
    def save_and_add_a_file(*args, **options):
        np.save("part1.npy", x)
        return save(*args, **options)

    save = streampca.Model.save
    np.save("part0.npy", x)
    job = 'checkpoint = "kept"\n' + WHOLE.replace("data.h5", "part*.npy")
    monkeypatch.setattr(streampca.Model, "save", save_and_add_a_file)
    stopped(job)
    assert "model.h5 already exists" in run(cli, job, status=2).err


def test_a_broken_dataset_that_is_never_read_does_not_undo_a_finished_step(cli, x, stopped):
    with h5py.File("data.h5", "a") as file:
        layout = h5py.VirtualLayout((3,), "f4")
        layout[:] = h5py.VirtualSource("gone.h5", "X", (3,))
        file.create_virtual_dataset("monitor", layout)
    stopped(job := 'checkpoint = "kept"\n' + WHOLE)
    assert "[fit] finished" in run(cli, job).out


def test_one_local_cluster_serves_every_step(cli, x, monkeypatch):
    from distributed import Client

    seen, submit = set(), Client.submit

    def noting(client, *args, **options):
        finished = sum(Path(out).exists() for out in ("model.h5", "s.h5"))
        seen.add((finished, client.id, len(client.nthreads())))
        return submit(client, *args, **options)

    need_dask()
    monkeypatch.setattr(Client, "submit", noting)
    assert run(cli, WHOLE + '[cluster]\nscheduler = "local"\nworkers = 1').err == ""
    assert seen == {(finished, min(seen)[1], 1) for finished in range(3)}
    assert_allclose(read("r.zarr"), recovered(x, 3))
