"""A model applied shard by shard, and the outputs joined again."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from tests.oracle import oracle, samples
from tests.public import main, refused

X = samples(50, 6)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


@pytest.fixture(scope="module")
def model():
    return streampca.fit(X, 3)


def write(apply, data, count, name="s{}.h5", **options):
    for index in range(count):
        apply(data, shard=(index, count), out=name.format(index), **options)


def joined(apply, data, count, **options):
    return np.concatenate([apply(data, shard=(i, count), **options) for i in range(count)])


@pytest.mark.parametrize("suffix", ["h5", "zarr", "parquet", "npy"])
@pytest.mark.parametrize("rows", [None, [40, 3, 17, 8, 25]], ids=["all", "some shards empty"])
def test_shards_are_joined_in_their_own_order_whatever_their_names(model, suffix, rows):
    write(model.project, "x.npy", 12, "s{}." + suffix, rows=rows)
    wanted = oracle(X, 3).scores[rows or slice(None)]
    assert_allclose(streampca.open(f"s*.{suffix}"), wanted)
    as_a_shell_sorts = sorted(Path().glob("s*"))
    assert_allclose(streampca.open(as_a_shell_sorts), wanted)


@pytest.mark.parametrize("suffix", ["h5", "nc", "zarr", "parquet", "npy", "tif"])
def test_a_missing_shard_is_noticed_in_every_format(suffix):
    images = X.reshape(50, 2, 3)
    model = streampca.fit(images, 3)
    for index in (0, 2):
        model.denoise(images, shard=(index, 3), out=f"s{index}.{suffix}")
    with refused(match="Missing shard 1/3"):
        streampca.open(f"s*.{suffix}")
    model.denoise(images, shard=(1, 3), out=f"s3.{suffix}")
    assert_allclose(np.ravel(streampca.open(f"s*.{suffix}")), model.denoise(images).ravel(), 1e-6)


def test_numpy_reads_a_shard_as_any_other_file(model):
    model.project(X, shard=(1, 2), out="s.npy")
    for mode in (None, "r"):
        assert_allclose(np.load("s.npy", mode), model.project(X[25:]))


def test_a_folder_of_parquet_shards_is_checked_too(model):
    Path("scores").mkdir()
    for index in (0, 2):
        model.project(X, shard=(index, 3), out=f"scores/{index}.parquet")
        with refused(match="Missing shards? 1/3"):
            streampca.open("scores")
    model.project(X, shard=(1, 3), out="scores/3.parquet")
    with refused(match="not in the order of their shards"):
        streampca.open("scores")
    Path("scores/3.parquet").rename("scores/1.parquet")
    assert_allclose(streampca.open("scores"), model.project(X))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "tif"])
def test_a_shard_is_not_written_where_it_could_not_be_checked(model, suffix):
    with refused(match="cannot record which shard|can be joined again"):
        model.project(X, shard=(0, 2), out=f"s.{suffix}")
    model.project(X, shard=(0, 2), out="s.h5")
    with refused(match="cannot record which shard|can be joined again"):
        model.recover("s.h5", out=f"r.{suffix}")


@pytest.mark.parametrize(
    "kind", [np.asarray, scipy.sparse.csr_array, lambda x: iter([x[:9], x[9:]])]
)
def test_shards_in_memory_make_up_the_whole(model, kind):
    for apply in (model.project, model.denoise):
        assert_allclose(np.concatenate([apply(kind(X), shard=(i, 3)) for i in range(3)]), apply(X))


def test_a_shard_of_a_dask_array_stays_lazy(model):
    import dask.array as da

    scores = model.project(da.from_array(X, chunks=(10, 6)), shard=(1, 5))
    assert_allclose(scores.compute(), model.project(X[10:20]))


def test_shards_are_cut_on_chunks(model):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(8, 6), compression="gzip")
    assert [len(model.project("x.h5", shard=(i, 3))) for i in range(3)] == [16, 16, 18]


def test_scores_are_recovered_by_new_shards_or_by_their_own(model):
    write(model.project, "x.npy", 3)
    write(model.recover, "s*.h5", 2, "new{}.h5")
    for index in range(3):
        model.recover(f"s{index}.h5", out=f"own{index}.h5")
    for pattern in ("new*.h5", "own*.h5"):
        assert_allclose(streampca.open(pattern), model.denoise(X))
    Path("own1.h5").unlink()
    with pytest.raises(ValueError, match="Missing shard 1/3"):
        streampca.open("own*.h5")


def test_several_sample_axes_keep_their_shape():
    cube = X[:48].reshape(6, 8, 6)
    model = streampca.fit(cube, 3, sample_axes=(0, 1))
    write(model.project, cube, 8)
    assert_allclose(streampca.open("s*.h5"), model.project(cube))
    write(model.recover, "s*.h5", 4, "r{}.zarr")
    assert_allclose(streampca.open("r*.zarr"), model.denoise(cube))
    write(model.outliers, cube, 4, "o{}.h5")
    assert_allclose(streampca.open("o*.h5", dataset="q"), model.outliers(cube).q)


def test_shards_along_a_later_axis_are_not_joined_along_the_first():
    model = streampca.fit(X.T, 3, sample_axes=1)
    write(model.denoise, X.T, 2)
    assert_allclose(streampca.open("s*.h5", sample_axes=1), model.denoise(X.T))
    with pytest.raises(ValueError, match="Use `sample_axes=1`"):
        streampca.open("s*.h5")


def test_a_trend_against_the_samples_numbers_goes_on_from_shard_to_shard():
    x = X + np.arange(50)[:, None]
    model = streampca.fit(x, 3, steps="detrend")
    for apply, options in [(model.project, {}), (model.denoise, {"rows": "5:45"})]:
        assert_allclose(joined(apply, x, 4, **options), apply(x, **options))


def test_times_reach_the_steps_and_the_output():
    times = pd.date_range("2000-01-01", periods=50, freq="MS")
    field = xr.DataArray(X.reshape(50, 2, 3), {"time": times}, ("time", "y", "x"), "t")
    field.to_netcdf("t.nc")
    model = streampca.fit("t.nc", 3, steps="anomaly=month,detrend")
    write(model.project, "t.nc", 4, "s{}.nc", rows=":3")
    assert_allclose(streampca.open("s*.nc"), model.project("t.nc")[:3])
    write(model.denoise, "t.nc", 3, "d{}.nc")
    with xr.open_dataset("d1.nc") as middle:
        assert_array_equal(middle.time, times[16:33])
    again = model.project("d*.nc", keep_labels=True)
    xr.testing.assert_allclose(again, model.project("t.nc", keep_labels=True))
    part = model.project(field, shard=(2, 3), keep_labels=True)
    xr.testing.assert_allclose(part, again[33:])


def test_outliers_name_their_samples_as_the_whole_data_does(model):
    pd.DataFrame(X, columns=[*"abcdef"]).assign(id=[f"n{i}" for i in range(50)]).to_parquet("t.pq")
    write(model.outliers, "t.pq", 3, "o{}.parquet", carry="id", rows="10:")
    table = pd.concat(pd.read_parquet(f"o{index}.parquet") for index in range(3))
    assert table.id.tolist() == [f"n{i}" for i in range(10, 50)]
    assert_allclose(table.t2, model.outliers(X).t2[10:])
    with pytest.raises(ValueError, match="sample 41"):
        model.outliers(np.where(np.arange(50)[:, None] == 41, np.nan, X), shard=(2, 3))


def test_an_empty_shard_has_no_outliers(model):
    write(model.outliers, "x.npy", 4, rows=":2")
    assert_allclose(streampca.open("s*.h5", dataset="t2"), model.outliers(X).t2[:2])


def test_missing_shards_are_named(model):
    model.project("x.npy", shard=(1, 14), out="s1.h5")
    with pytest.raises(ValueError, match=r"Missing shards 0/14, 2/14, .*10/14 and 3 more"):
        streampca.open("s*.h5")
    with pytest.warns(UserWarning, match="only shard 1/14"):
        streampca.fit("s1.h5", 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model: shutil.copy("s1.h5", "s1 copy.h5"), "Shard 1/3 is repeated"),
        (lambda model: model.project("x.npy", shard=(3, 4), out="s3.h5"), "they overlap"),
        (lambda model: model.project("x.npy", out="s_all.h5"), "would be read twice"),
        (
            lambda model: model.project(
                "x.npy", rows="1:", shard=(1, 3), out="s1.h5", overwrite=True
            ),
            "Missing shard 1/3 .* s1.h5:/scores is of another run",
        ),
    ],
)
def test_what_does_not_belong_among_the_shards_is_refused(model, spoil, message):
    write(model.project, "x.npy", 3)
    spoil(model)
    with pytest.raises(ValueError, match=message):
        streampca.open("s*.h5")


def test_the_shards_of_two_results_are_joined_one_result_after_the_other(model):
    write(model.project, X[:20], 2, "a{}.h5")
    write(model.project, X[20:], 3, "b{}.h5")
    assert_allclose(streampca.open(["a*.h5", "b*.h5"]), model.project(X))


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), "0/2", 1, (0.0, 2)])
def test_a_wrong_shard_is_refused(model, shard):
    with pytest.raises(ValueError, match="part i of n"):
        model.project(X, shard=shard)


def test_commands_and_job_files_take_a_shard(model):
    model.save("model.h5")
    for index in range(2):
        for command in ("denoise", "outliers"):
            words = f"{command} model.h5 x.npy --shard {index}/2 -o {command}{index}.h5"
            assert main(words.split()) == 0
        Path("job.toml").write_text(
            f'[project]\nmodel = "model.h5"\ndata = "x.npy"\nshard = "{index}/2"\n'
            f'out = "s{index}.h5"\n[recover]\nout = "r{index}.h5"'
        )
        assert main(["run", "job.toml"]) == 0
    for pattern in ("denoise*.h5", "r*.h5"):
        assert_allclose(streampca.open(pattern), model.denoise(X))
    assert_allclose(streampca.open("outliers*.h5", dataset="t2"), model.outliers(X).t2)
