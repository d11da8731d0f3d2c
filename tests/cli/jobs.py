"""Helpers for the tests of job files."""

from pathlib import Path

import numpy as np

import streampca
from tests.oracle import oracle

FIT = 'data = "data.h5"\n[fit]\nk = 3\nout = "model.h5"\n'


def run(cli, text, flags="", status=0):
    Path("job.toml").write_text(text, encoding="utf-8")
    return cli(f"run job.toml --no-log {flags}", status)


def read(path, dataset=None):
    return np.asarray(streampca.open(path, dataset=dataset))


def recovered(x, k):
    truth = oracle(x, k)
    return truth.scores @ truth.components + truth.mean
