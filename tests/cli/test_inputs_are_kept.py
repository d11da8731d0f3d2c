"""No command replaces a file that it reads, and each warns of a name that would mislead."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.output.outputs import snapshot
from tests.systems import symlink


@pytest.fixture
def refuses(cli, x):
    def call(line):
        before = snapshot(".")
        assert "is the input of this job" in cli(f"{line} --overwrite", 2).err
        assert snapshot(".") == before

    return call


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_a_shard_is_not_replaced_by_the_model(cli, refuses, suffix):
    for part in range(2):
        cli(f"accumulate data.h5 --shard {part}/2 -o part{part}{suffix}")
    symlink(f"link{suffix}", f"part1{suffix}")
    refuses(f"fit part0{suffix} part1{suffix} -o part0{suffix}")
    refuses(f"fit 'part*' -o link{suffix}")
    Path("job.toml").write_text(f'data = "part*"\n[fit]\nout = "part1{suffix}"')
    refuses("run job.toml")


def test_a_shard_in_object_storage_is_not_replaced(cli, refuses, s3):
    cli(f"accumulate data.h5 -o {s3}/shards/part0.h5")
    refuses(f"fit '{s3}/shards/part*.h5' -o {s3}/shards/part0.h5")


@pytest.mark.parametrize("command", ["fit", "accumulate"])
def test_a_model_that_is_read_as_data_is_not_replaced(cli, refuses, command):
    cli("fit data.h5 -o model.h5")
    refuses(f"{command} model.h5 -d components -o model.h5")


def test_a_report_or_an_export_does_not_replace_its_inputs(cli, refuses, x):
    np.save("data.npy", x)
    cli("fit data.npy -o model.h5")
    symlink("page.html", "data.npy")
    symlink("table.csv", "model.h5")
    refuses("report model.h5 'data.np*' -o page.html")
    refuses("export model.h5 -o table.csv")


@pytest.mark.parametrize(
    ("fit", "project"),
    [
        ('sample_weights = "w.npy"', 'out = "w.npy"'),
        ('feature_weights = "f.csv"', 'out = "f.csv"'),
        ('sample_weights = "w"', 'out = "data.h5"\nout_dataset = "w"'),
        ('columns = "keep"', 'out = "data.h5"\nout_dataset = "keep"'),
        ("", 'out = "job.csv"'),
    ],
)
def test_a_later_step_does_not_replace_what_a_job_reads(refuses, x, fit, project):
    np.save("w.npy", np.ones(len(x)))
    np.savetxt("f.csv", np.ones(6))
    with h5py.File("data.h5", "r+") as file:
        file.update(w=np.ones(len(x)), keep=np.ones(6, bool))
    Path("job.csv").write_text(
        f'data = "data.h5"\n[fit]\nout = "m.h5"\n{fit}\n[project]\n{project}'
    )
    refuses("run job.csv")


def test_a_job_recovers_the_scores_that_it_wrote_whatever_their_name(cli, x):
    shutil.copyfile("data.h5", "s1.h5ad")
    steps = '[fit]\nout = "m.h5"\n[project]\nout = "s[1].h5ad"\n[recover]\nout = "r.npy"'
    Path("job.toml").write_text(f'data = "data.h5"\n{steps}')
    assert "Wrote s[1].h5ad:/X" in cli("run job.toml").out
    np.testing.assert_allclose(np.load("r.npy"), x)


@pytest.mark.parametrize("command", ["fit", "accumulate", "project m.h5", "outliers m.h5"])
@pytest.mark.parametrize("flag", ["", "--dry-run"])
def test_a_name_that_would_mislead_is_refused(cli, x, command, flag):
    cli("fit data.h5 -k 2 -o m.h5")
    assert ".pkl promises" in cli(f"{command} data.h5 -o out.pkl {flag}", 2).err
