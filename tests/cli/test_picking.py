"""Picking by label from the shell and from job files, whose files of names are inputs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streampca
from tests.oracle import oracle, samples, variance_error

X = samples(30, 4)
TABLE = pd.DataFrame(X, [f"s{at}" for at in range(30)], [*"abcd"])
JOB = """
data = "x.csv"
checkpoint = "saved"
[fit]
k = 1
{}
out = "model.h5"
[project]
out = "{}"
"""


@pytest.fixture(autouse=True)
def _files(cli):
    TABLE.assign(split=["train", "train", "test"] * 10).to_csv("x.csv")
    Path("features.csv").write_text("a\nc\nd\n")
    Path("samples.csv").write_text("s1\ns4\ns2\n")


def test_flags(cli):
    cli("fit x.csv -k 2 --rows split=train --columns '~b' --steps keep=features.csv -o model.h5")
    model, is_test = streampca.load("model.h5"), np.arange(30) % 3 == 2
    assert variance_error(model, oracle(X[~is_test][:, [0, 2, 3]], 2)) < 1e-10
    cli("project model.h5 x.csv --rows '~split=train & ~samples.csv' -o scores.npy")
    np.testing.assert_allclose(np.load("scores.npy"), model.project(TABLE[is_test][1:]), atol=1e-12)
    assert "--rows has 'split=tets'. No sample has 'tets'. The nearest values are 'test'" in (
        cli("project model.h5 x.csv --rows split=tets -o none.npy", 2).err
    )
    assert not Path("none.npy").exists()
    for command in "project", "outliers":
        line = f"{command} model.h5 x.csv --rows samples.csv -o samples.csv --overwrite"
        assert "is the input of this job" in cli(line, 2).err


@pytest.mark.parametrize(
    ("setting", "file"),
    [
        ('columns = "features.csv"', "features.csv"),
        ('rows = "split=train & ~samples.csv"', "samples.csv"),
        ('steps = ["l2", "keep=features.csv"]', "features.csv"),
    ],
)
def test_a_job_keeps_its_file_of_names_and_notices_a_change(cli, monkeypatch, setting, file):
    Path("job.toml").write_text(JOB.format(setting, file))
    assert "is the input of this job" in cli("run job.toml --overwrite", 2).err
    assert not Path("model.h5").exists()

    def stop(*args, **options):
        raise streampca.StreamPCAError("stopped")

    Path("job.toml").write_text(JOB.format(setting, "scores.npy"))
    with monkeypatch.context() as patch:
        patch.setattr("streampca._model.application.Application.write", stop)
        cli("run job.toml", 1)
    before = streampca.load("model.h5")
    Path(file).write_text("".join(Path(file).read_text().splitlines(keepends=True)[1:]))
    cli("run job.toml --overwrite")
    after = streampca.load("model.h5")
    assert (after.n_samples, after.n_features) != (before.n_samples, before.n_features)
