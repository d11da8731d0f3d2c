"""A glob passes over streampca's own files when it matches others."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

import streampca
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

X = samples(40, 6)


def write_hdf5(name, values):
    with h5py.File(name, "w") as file:
        file["X"] = values


WRITERS = {
    "h5": write_hdf5,
    "zarr": lambda name, values: zarr.create_array(name, data=values),
    "npy": np.save,
    "parquet": lambda name, values: pd.DataFrame(values, columns=[*"abcdef"]).to_parquet(name),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_fits_x(data, **options):
    model = streampca.fit(data, 2, **options)
    assert model.n_samples == 40 and variance_error(model, oracle(X, 2)) < 1e-10


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_second_run_of_a_glob_reads_the_same_data(suffix):
    for at, part in enumerate(np.split(X, 2)):
        WRITERS[suffix](f"m{at}.{suffix}", part)
    model = streampca.fit(pattern := f"*.{suffix}", 2)
    model.denoise(pattern, out=f"a_smooth.{suffix}")
    if suffix != "npy":
        model.project(pattern, out=f"scores.{suffix}")
        model.outliers(pattern, out=f"outliers.{suffix}")
    if suffix in ("h5", "zarr"):
        model.save(f"model.{suffix}")
        streampca.accumulate(pattern).save(f"a_moments.{suffix}")
    assert_fits_x(pattern)
    assert model.denoise(pattern, out=f"a_smooth.{suffix}", overwrite=True).n_samples == 40
    assert streampca.open([f"m0.{suffix}", f"a_smooth.{suffix}"]).n_samples == 60


def test_a_file_of_data_with_results_added_is_still_data():
    for at, part in enumerate(np.split(X, 2)):
        write_hdf5(f"m{at}.h5", part)
    model = streampca.fit("*.h5", 2)
    model.project("m0.h5", out="m0.h5")
    model.denoise("m1.h5", out="smooth.h5")
    assert_fits_x("*.h5")
    assert_fits_x("*.h5", dataset="X")
    with refused('m0.h5 has no dataset "Y"'):
        streampca.fit("*.h5", dataset="Y")


def test_a_glob_of_nothing_else_gives_the_moments_or_the_results():
    model = streampca.fit(X, 2)
    model.save("a_model.h5")
    for at, part in enumerate(np.split(X, 2)):
        model.project(part, out=f"b_scores{at}.h5")
    np.testing.assert_allclose(model.recover("*.h5"), model.denoise(X))
    for at, part in enumerate(np.split(X, 2)):
        streampca.accumulate(part).save(f"moments{at}.h5")
    assert_fits_x("*.h5")


def test_a_folder_of_stacks_is_read_without_its_denoised_copy():
    for at, part in enumerate(np.split(X.reshape(40, 3, 2), 2)):
        tifffile.imwrite(f"m{at}.tif", part, photometric="minisblack")
    streampca.fit(".", 2).denoise(".", out="a_smooth.tif")
    assert_fits_x(".")
    assert_fits_x("*.tif")


def test_each_glob_of_a_list_is_judged_by_itself():
    model = streampca.fit(X, 2)
    for at, part in enumerate(np.split(X, 2)):
        write_hdf5(f"m{at}.h5", part)
        model.denoise(part, out=f"smooth{at}.h5")
    assert streampca.open(["m*.h5", "smooth*.h5"]).n_samples == 80


def test_a_damaged_result_is_not_passed_over_among_results():
    for at, part in enumerate(np.split(X, 2)):
        streampca.fit(X, 2).denoise(part, out=f"smooth{at}.zarr")
    next(path for path in Path("smooth1.zarr/denoised/c").rglob("*") if path.is_file()).unlink()
    with refused("smooth1.zarr"):
        streampca.fit("*.zarr", 2)
