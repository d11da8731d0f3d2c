"""A pass gives back the pages that it has read only if the machine could not cache them all."""

import os
import sys

import h5py
import numpy as np
import pytest

import streampca
from tests.oracle import oracle, samples, variance_error

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes this advice")

OPTIONS = {"memory": "100MB", "workers": 2}


@pytest.fixture
def dropped(monkeypatch):
    """The lengths of the ranges that are given back, on a machine of 2 MiB."""
    lengths, advise = [], os.posix_fadvise

    def watched(descriptor, offset, length, advice):
        if advice == os.POSIX_FADV_DONTNEED:
            lengths.append(length)
        advise(descriptor, offset, length, advice)

    monkeypatch.setattr(os, "posix_fadvise", watched)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2")
    return lengths


def save(path, values, **attrs):
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=values).attrs.update(attrs)
    return path


@pytest.mark.parametrize("suffix", [".h5", ".npy"])
@pytest.mark.parametrize("files", [1, 3])
def test_data_beyond_memory_is_given_back(dropped, tmp_path, suffix, files):
    x = samples(24_000, 16)  # 3 MB, of which one worker or one file of three has under 2 MiB
    for at, part in enumerate(np.split(x, files)):
        save(tmp_path / f"{at}{suffix}", part)
    model = streampca.fit(str(tmp_path / f"*{suffix}"), 4, **OPTIONS)
    assert variance_error(model, oracle(x)) < 1e-10
    assert sum(dropped) >= x.nbytes
    assert min(dropped) > 0  # a length of 0 stands for the rest of the file


def test_data_that_fits_stays_cached(dropped, tmp_path):
    streampca.fit(save(tmp_path / "x.h5", samples(12_000, 16)), 4, **OPTIONS)
    assert not dropped


def test_packed_data_counts_as_it_is_stored(dropped, tmp_path):
    packed = (100 * samples(48_000, 16)).astype(np.int16)
    source = streampca.open(save(tmp_path / "x.h5", packed, scale_factor=0.01))
    assert source.dtype.itemsize > packed.itemsize
    streampca.fit(source, 4, **OPTIONS)
    assert not dropped
