"""`rows`, `columns` and `keep` pick by value, range, date, negation, "&" and a file of names."""

from copy import deepcopy
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
from bed_reader import to_bed

import streampca
from streampca import StreamPCAWarning
from streampca.estimator import StreamingPCA
from tests.oracle import oracle, samples, variance_error
from tests.public import refused
from tests.source.containers import FEATURES, FORMATS, Held

X = samples(24, 6)
GENES = [*"abcdef"]
DATED = "hdf5", "netcdf", "h5ad", "csv", "parquet", "pandas_dated", "polars", "xarray_stations"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(data, rows, **options):
    return streampca.open(data, rows=rows, **options)[:]


def numbered(name, labels, **attrs):
    """Return a DataArray whose samples hold their own numbers, and have this label."""
    numbers = np.arange(len(labels), dtype=float)[:, None]
    return xr.DataArray(numbers, {name: ("n", labels, attrs)}, ("n", "x"))


def field():
    coords = {
        "time": pd.date_range("2000-01-01", periods=24, freq="MS"),
        "lat": np.float32([0.3, 0.2, 0.1, 0]),
        "lon": [-180.0, -90, 0, 90, 135],
    }
    made = xr.DataArray(samples(24, 20).reshape(24, 4, 5), coords, name="sst")
    return made.assign_coords(depth=(("lon", "lat"), np.arange(20).reshape(5, 4)))


def cells(x=X):
    obs = pd.DataFrame({"cell_type": pd.Categorical([*"BTN"] * 8)}, [f"c{i}" for i in range(24)])
    var = pd.DataFrame({"mito": np.arange(6) == 2, "kind": [*"ppqqrr"]}, GENES)
    return anndata.AnnData(scipy.sparse.csr_matrix(x), obs, var)


@pytest.mark.parametrize(
    "format", [it for it in FORMATS if it.name in DATED], ids=lambda it: it.name
)
def test_labels_and_dates_in_files_and_objects(format, tmp_path):
    table, parts = format.table, Held(format, tmp_path).parts
    rows = "time=2001-02:2003-01 & ~batch=north & w=1,2.0,4:"
    wanted = table.time.between("2001-02", "2003-01-31") & (table.batch != "north") & (table.w != 3)
    assert 2 < wanted.sum() < 20
    truth = table[format.features][wanted].to_numpy(float)
    np.testing.assert_array_equal(rows_of(parts, rows), truth)
    moments = streampca.accumulate(iter(parts), rows=rows)
    np.testing.assert_allclose(moments.mean, truth.mean(axis=0))
    if format.suffix:
        second = rows_of(parts, f"file=part_2{format.suffix}")
        np.testing.assert_array_equal(second, table[format.features][7:16].to_numpy(float))


@pytest.mark.parametrize(
    ("name", "labels", "rows", "picked"),
    [
        ("a", [1.0, 2.0, 1.0], "a=1", [0, 2]),
        ("a", [1, 2, 1], " a = 2.0 ", [1]),
        ("a", ["1.0", "1", "01", "X"], "a=1", [0, 1]),
        ("a", ["1", "10", "X", "9"], "a=2:22,X", [1, 2, 3]),
        ("a", [2**60, 2**60 + 1], f"a={2**60 + 1}", [1]),
        ("a", np.float32([0.1, 0.2, 0.3, 0.4]), "a=0.1", [0]),
        ("a", np.float32([0.7, 0.3, 0.2, 0.1]), "a=0.2:0.3", [1, 2]),
        ("a", np.float32([0.1, 0.3]).astype(float), "a=0.3:0.1", [0, 1]),
        ("a", np.arange(-0.3, 0.45, 0.1), "a=0:0.3", [3, 4, 5, 6]),
        ("a", np.float32([1e-8, 5.1e-8, 1]), "a=:5e-8", [0]),
        ("a", [1e6 + 1, 1e6, 3e15], "a=:1000000", [1]),
        ("a", [1, np.nan, 3], "~a=nan", [0, 2]),
        ("a", [1, np.nan, 3], "a=:", [0, 2]),
        ("a", [True, False], "a=False", [1]),
        ("a", ["R&D", "T, CD4", "7:11"], "a=R&D", [0]),
        ("a", ["R&D", "T, CD4", "7:11"], "~a=R&D & ~a=7:11", [1]),
        ("a", ["R&D", "T, CD4", "7:11"], "a=T, CD4", [1]),
        ("a", [1, 2, 1, 1], "3,1,0&a=1", [3, 0]),
        ("a", [1, 2, 1, 1], "~0,2:", [1]),
        ("lon", [-180, -90, 0, 90], "lon=120:280", [0, 1]),
        ("lon", [0, 10, 180, 350], "lon=-10:10", [0, 1, 3]),
        ("lon", [0, 10, 180, 350], "lon=350:10", [0, 1, 3]),
        ("lon", [0, 10, 180, 350], "lon=-180:180", [0, 1, 2, 3]),
        ("lon", [0, 10, 180, 350], "lon=180:", [2, 3]),
        ("lon", np.float32([0.1, 359.7, 359.9]), "lon=-0.1:0.1", [0, 2]),
        ("lon", np.float32([0.1, 359.7, 359.9]), "lon=-0.3", [1]),
    ],
)
def test_labels_are_compared_by_value(name, labels, rows, picked):
    assert rows_of(numbered(name, labels), rows).ravel().tolist() == picked


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian"])
def test_a_date_stands_for_its_period_as_in_xarray(calendar):
    times = xr.date_range("1999-12-25", periods=300, freq="6h", calendar=calendar)
    data = xr.DataArray(samples(300, 2), {"time": times}, ("time", "x"))
    for first, last in [
        ("2000", "2000"),
        ("1999-12-30", "2000-02"),
        (None, "2000-02-28"),
        ("2000-03", None),
        ("2000-01-02T06:00", "2000-01-03T12"),
    ]:
        wanted = data.sel(time=slice(first, last))
        np.testing.assert_array_equal(rows_of(data, f"time={first or ''}:{last or ''}"), wanted)
    np.testing.assert_array_equal(rows_of(data, "2000-03-01"), data.sel(time="2000-03-01"))
    both = data[data.time.dt.month != 1]
    np.testing.assert_array_equal(rows_of(data, ["1999-12", "2000-02:"]), both)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_parts_of_dates_as_in_xarray(calendar):
    times = xr.date_range("1999-10", periods=60, freq="247h", calendar=calendar)
    data = xr.DataArray(samples(60, 2), {"time": times}, ("time", "x"))
    dates = data.time.dt
    for rows, wanted in [
        ("time.month=12,1,2", dates.season == "DJF"),
        ("time.month=11:2", dates.month.isin([11, 12, 1, 2])),
        ("~time.season=JJA & time.year=2000", (dates.season != "JJA") & (dates.year == 2000)),
        ("time.hour=0:6 & time.dayofyear=:200", (dates.hour <= 6) & (dates.dayofyear <= 200)),
    ]:
        np.testing.assert_array_equal(rows_of(data, rows), data[wanted])
        streamed = streampca.accumulate(iter([data[:3], data[3:]]), rows=rows)
        np.testing.assert_allclose(streamed.mean, data[wanted].mean("time"))
    turned = rows_of(data, None, sample_axes="x", columns="time.year=1999")
    np.testing.assert_array_equal(turned, data.sel(time="1999").T)


@pytest.mark.parametrize(
    "rows", ["split=train,val", "~split=test", "2000-01-09:", "time.dayofyear=9:", Path("kept.txt")]
)
def test_a_batch_need_not_have_what_rows_picks(rows):
    split = np.repeat(["test", "train", "val"], 8)
    days = pd.date_range("2000", periods=24)
    frame = pd.DataFrame(X, [f"s{at}" for at in range(24)], GENES).assign(split=split, time=days)
    Path("kept.txt").write_text("\n".join(frame.index[8:]))
    estimator = StreamingPCA(2, rows=rows)
    for start in 0, 8, 4, 16:
        estimator.partial_fit(frame[start : start + (8 if start > 4 else 4)])
    assert variance_error(estimator.model_, oracle(X[8:], 2)) < 1e-10


def test_a_value_that_no_batch_has_is_refused_when_the_model_is_used():
    frame = pd.DataFrame(X, columns=GENES).assign(split=np.repeat(["train", "test"], 12))
    estimator = StreamingPCA(2, rows="~split=tets").partial_fit(frame[:12]).partial_fit(frame[12:])
    for each in (estimator, deepcopy(estimator)):
        with pytest.raises(ValueError, match=r"'split=tets', which no batch so far has.*'test'"):
            each.transform(frame)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("held", [pd.DataFrame.copy, pa.Table.from_pandas])
def test_dates_of_a_table_are_on_its_own_clock(held, zone):
    frame = pd.DataFrame(X, pd.date_range("2000-01-31", periods=24, freq="2h", tz=zone), GENES)
    np.testing.assert_array_equal(rows_of(held(frame), "2000-02"), X[12:])
    np.testing.assert_array_equal(rows_of(held(frame), "time=:2000-01"), X[:12])
    named = frame.reset_index(names="seen")
    np.testing.assert_array_equal(rows_of(held(named), "seen=2000-02-01"), X[12:])


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("columns", "where"),
    [
        ("lat=0.1:0.2 & lon=120:280", lambda f: f.lat.isin(f.lat[1:3]) & ~f.lon.isin([0, 90])),
        ("~lat=0.3 & depth=2:13", lambda f: (f.lat < 0.25) & (f.depth >= 2) & (f.depth <= 13)),
    ],
)
def test_a_model_remembers_a_region(columns, where, saved):
    data = sst = field()
    if saved:
        sst.to_netcdf(data := "sst.nc")
    inside = sst.values[:, where(sst).transpose("lat", "lon")]
    streampca.fit(data, 2, columns=columns, rows="time=2001").save("model.h5")
    kept = streampca.fit(data, 2, columns="1:", steps=f"keep={columns}", rows="time=2001")
    for model in streampca.load("model.h5"), kept:
        assert variance_error(model, oracle(inside[12:], 2)) < 1e-10
        scores = (inside - model.mean) @ model.components.T
        np.testing.assert_allclose(model.project(data), scores, atol=1e-12)
    streamed = streampca.fit(iter([sst[:9], sst[9:]]), 2, steps=f"keep={columns}")
    assert variance_error(streamed, oracle(inside, 2)) < 1e-10


def test_several_sample_axes_and_features_along_time():
    sst = field()
    found = rows_of(sst, "lon=90:180 & depth=:14", sample_axes=("lat", "lon"), columns="time=2000")
    where = (sst.lon.isin([-180, 90, 135]) & (sst.depth <= 14)).transpose("lat", "lon")
    np.testing.assert_array_equal(found, sst.values[:12, where].T)


def test_a_dimension_without_a_coordinate_is_no_label():
    field().drop_vars("lat").to_netcdf("sst.nc")
    with refused('no dataset "lat"'):
        streampca.open("sst.nc", columns="lat=0")


def test_a_long_list_of_values_in_zarr():
    numbered("a", np.arange(200)).rename("X").to_zarr("x.zarr", consolidated=False)
    assert len(rows_of("x.zarr", "a=" + ",".join(map(str, range(150))), dataset="X")) == 150


def test_cells_and_genes_stay_sparse():
    cells().write_h5ad("x.h5ad")
    for data in "x.h5ad", cells():
        source = streampca.open(data, rows="cell_type=B,N", columns="~mito & var/kind=q,r")
        assert "sparse" in repr(source)
        assert source.feature_names == ("d", "e", "f")
        np.testing.assert_array_equal(source[:], X[np.arange(24) % 3 != 1, 3:])
    reordered = streampca.open("x.h5ad", columns="f,a,e")
    assert streampca.open(reordered, columns="kind=r").feature_names == ("f", "e")


def test_variants_by_chromosome_and_position():
    places = {"chromosome": ["1", "1", "2", "3", "10", "X"], "bp_position": [5, 90, 100, 7, 8, 9]}
    to_bed("people.bed", np.arange(144).reshape(24, 6) % 3, {"sid": GENES, **places})
    for columns, names in [
        ("chromosome=1,2,3", "abcd"),
        ("chromosome=2:22", "cde"),
        ("~chromosome=X & bp_position=8:90", "be"),
    ]:
        assert streampca.open("people.bed", columns=columns).feature_names == tuple(names)
    with refused("The nearest labels are 'chromosome'"):
        streampca.open("people.bed", columns="chromosom=1")


def test_leaving_out_a_column_changes_nothing_else():
    frame = pd.DataFrame(X, columns=GENES).assign(id=np.arange(24) * 7, kind="oil")
    assert streampca.open(frame, columns="~a,c").feature_names == tuple("bdef")
    table = pd.DataFrame(X, [f"s{at}" for at in range(24)], GENES)
    table.loc["Total"] = table.sum()
    np.testing.assert_array_equal(rows_of(table, "~s0"), X[1:])


def test_leaving_out_a_gene_adds_no_antibodies():
    Path("outs").mkdir()
    scipy.io.mmwrite("outs/matrix.mtx", scipy.sparse.coo_array(np.arange(12).reshape(3, 4)))
    Path("outs/barcodes.tsv").write_text("A\nC\nG\nT\n")
    kinds = "a\ta\tGene Expression\nb\tb\tGene Expression\nc\tc\tAntibody Capture\n"
    Path("outs/features.tsv").write_text(kinds)
    assert streampca.open("outs", columns="~a").feature_names == ("b",)


def test_a_name_wins_over_any_other_meaning():
    names = ["~a", "a", "k=1", "k=2", "R&D", "kept.txt"]
    Path("kept.txt").write_text("a\n")
    Path("3").write_text("a\n")
    frame = pd.DataFrame(X[:6], names, names).assign(k=1)
    for wanted, at in [*zip(names, np.c_[:6], strict=True), ("k=2,R&D", [3, 4]), ("3", [3])]:
        found = rows_of(frame, wanted, columns=wanted)
        np.testing.assert_array_equal(found, X[np.ix_(at, at)])


def test_numbers_in_rows_are_positions_under_negation_too():
    frame = pd.DataFrame(X[:3], [2, 1, 0], GENES)
    np.testing.assert_array_equal(rows_of(frame, "~0"), X[1:3])


@pytest.mark.parametrize("spelt", ["{}", "~ {}", Path])
def test_a_file_of_names(spelt, tmp_path):
    Path("secret").mkdir()
    (path := tmp_path / "secret" / "genes.txt").write_bytes(b"\xef\xbb\xbfe\r\n\r\n b \r\na\r\ne")
    wanted = path if spelt is Path else spelt.format(path)
    names = tuple("cdf" if spelt == "~ {}" else "eba")
    data = cells()
    streampca.fit(data, 2, columns=wanted).save("columns.h5")
    streampca.fit(data, 2, steps=f"keep={wanted}").save("keep.h5")
    streampca.accumulate(data, steps=f"keep={wanted}").save("moments.h5")
    from_moments = streampca.fit("moments.h5", 2, steps=f"keep={wanted}")
    path.unlink()
    part = X[:, [GENES.index(name) for name in names]]
    for model in streampca.load("columns.h5"), streampca.load("keep.h5"), from_moments:
        assert model.feature_names == names
        scores = (part - part.mean(axis=0)) @ model.components.T
        np.testing.assert_allclose(model.project(data), scores, atol=1e-12)
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.glob("*.h5"))


@pytest.mark.parametrize("data", [cells(), pd.DataFrame(X, columns=GENES)], ids=["cells", "table"])
def test_names_that_the_data_lacks_are_doubted(data):
    Path("genes.txt").write_text("a\nbb\nc\nzz\n")
    message = "2 of the lines name no feature, such as 'bb'. The nearest names are 'b'"
    for options in {"columns": "genes.txt"}, {"steps": "keep=genes.txt"}:
        with refused(f"{message}.*strict=False"):
            streampca.fit(data, 1, **options)
        with pytest.warns(StreamPCAWarning, match=message):
            assert streampca.fit(data, 1, strict=False, **options).feature_names == ("a", "c")


def test_a_file_lists_samples_by_name_or_by_date():
    Path("cells.txt").write_text("c7\nc2\n")
    Path("days.txt").write_text("2000-03-01\n2001-12\n")
    np.testing.assert_array_equal(rows_of(cells(), "cells.txt"), X[[7, 2]])
    np.testing.assert_array_equal(rows_of(field(), "days.txt"), field()[[2, 23]])


@pytest.mark.parametrize("given", [lambda it: it, lambda it: [it, it], lambda it: iter([it])])
def test_no_output_replaces_a_file_of_names(given):
    Path("cells.csv").write_text("c7\nc2\n")
    Path("genes.csv").write_text("a\nb\n")
    model = streampca.fit(data := cells(), 1, columns="genes.csv")
    opened = streampca.open(data, rows="~cells.csv")
    with refused("is the input of this job"):
        model.project(given(opened), out="cells.csv", overwrite=True)
    with refused("is the input of this job"):
        model.project(given(data), columns="genes.csv", out="genes.csv", overwrite=True)
    assert Path("cells.csv").read_text() + Path("genes.csv").read_text() == "c7\nc2\na\nb\n"


def test_zeros_and_ones_are_a_mask_unless_they_can_be_indices():
    mask, cube = (np.arange(6) < np.c_[[6, 3, 4, 5]]).astype(int), X.reshape(4, 6, 6)
    for given in mask, mask.tolist(), mask.astype(float), mask.ravel():
        np.testing.assert_array_equal(rows_of(cube, given, sample_axes=(0, 1)), cube[mask > 0])
    for rows, picked in ([0, 1], [0, 1]), ([1, 0], [1, 0]), ([1, 1], [0, 1]):
        np.testing.assert_array_equal(rows_of(X[:2], rows), X[picked])
    np.testing.assert_array_equal(rows_of(X, np.c_[[0, 1]]), X[:2])
    np.testing.assert_array_equal(rows_of(cube[:1, :2], [[0, 1]], sample_axes=(0, 1)), X[1:2])
    sst = field()
    north = (sst.lat > 0.15).astype(int)[::-1]
    np.testing.assert_array_equal(
        rows_of(sst, None, columns=north), sst.values[:, :2].reshape(24, -1)
    )


def test_chunks_outside_a_range_of_dates_are_not_read():
    x = samples(1000, 512)
    with h5py.File("x.h5", "w") as file:
        stored = file.create_dataset(
            "X", data=x, chunks=(100, 512), compression="gzip", compression_opts=0
        )
        file["time"] = np.arange(1000)
        file["time"].attrs.update(units="days since 2000-01-01", calendar="360_day")
        for start in {*range(0, 1000, 100)} - {300, 400}:  # reading any of these would fail
            stored.id.write_direct_chunk((start, 0), b"damaged")
    moments = streampca.accumulate("x.h5", rows="time=2000-12:2001-04")
    np.testing.assert_allclose(moments.mean, x[330:480].mean(axis=0))


def test_the_label_file_has_only_the_folders_that_tell_files_apart():
    paths = ["runs/a/x.npy", "runs/b/x.npy", "runs/b/y.npy"]
    for path, part in zip(paths, np.split(X, 3), strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, part)
    np.testing.assert_array_equal(rows_of("runs/*/*.npy", "file=b/x.npy,y.npy"), X[8:])
    anomalies = np.concatenate([part - part.mean(axis=0) for part in np.split(X, 3)])
    for given, first in (list, "a/x.npy"), (iter, "x.npy"):
        model = streampca.fit(given(paths), 2, steps="anomaly=file")
        assert variance_error(model, oracle(anomalies, 2)) < 1e-10
        model.project(given(paths), carry="file", out="scores.csv", overwrite=True)
        assert pd.read_csv("scores.csv").file[::8].tolist() == [first, "b/x.npy", "y.npy"]
        for path, part in zip(paths, np.split(anomalies, 3), strict=True):
            for alone in path, iter([path]):
                scores = part @ model.components.T
                np.testing.assert_allclose(model.project(alone), scores, atol=1e-12)
        model.project(paths[1], carry="file", out="scores.csv", overwrite=True)
        np.testing.assert_allclose(model.recover("scores.csv"), model.denoise(paths)[8:16], 1e-6)
    np.save("runs/x.npy", X)
    with refused("never saw the group 'x.npy'"):
        streampca.fit(paths, 2, steps="anomaly=file").project("runs/x.npy")


def test_the_label_file_of_tables_and_images(tmp_path):
    pd.DataFrame(X, columns=GENES).assign(file=[*"uv"] * 12).to_csv("own.csv", index=False)
    np.testing.assert_allclose(rows_of("own.csv", "file=v"), X[1::2])
    images = Held(next(it for it in FORMATS if it.name == "images"), tmp_path)
    table = images.format.table
    found = rows_of(images.whole, f"file={Path(table.index[5]).name}")
    assert found.ravel().tolist() == table[FEATURES].iloc[5].tolist()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_the_label_file_is_carried_from_tables(suffix):
    frame = pd.DataFrame(X, columns=GENES)
    getattr(frame, f"to_{suffix[1:]}")(f"x{suffix}", index=False)
    streampca.fit(frame, 1).project(f"x{suffix}", carry="file", out="scores.csv")
    assert set(pd.read_csv("scores.csv").file) == {f"x{suffix}"}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (cells, {"rows": "celltype=B"}, "The nearest labels are 'cell_type'"),
        (cells, {"columns": "kinds=p"}, "The nearest labels are 'kind'"),
        (cells, {"rows": "cell_type=B,Z"}, "No sample has 'Z'. The values are 'B', 'N', 'T'"),
        (cells, {"rows": "cell_type=B & cell_type=T"}, "picks none of the 24 samples"),
        (cells, {"rows": "cell_type=B &"}, "names no sample"),
        (cells, {"rows": "lists/kept.txt"}, "no such file"),
        (cells, {"columns": "kept.txt"}, "names no feature.*no such file"),
        (cells, {"columns": ["~a", "~b"]}, "as one text"),
        (cells, {"columns": "~:"}, "picks none"),
        (cells, {"rows": "__import__('os').mkdir('made')=1"}, "has no dataset"),
        (field, {"rows": "time=1991:1995"}, "run from 2000-01-01 to 2001-12-01"),
        (field, {"rows": "2000-03-02"}, "run from 2000-01-01 to 2001-12-01"),
        (field, {"rows": "time=2001-02-29"}, "not a date of the .* calendar"),
        (field, {"rows": "time=0:10"}, "four digits for the year"),
        (field, {"columns": "lat=40:50"}, "The values are 0, 0.1, 0.2, 0.3"),
        (field, {"columns": "depth=40:"}, "run from 0 to 19"),
        (field, {"columns": "latt=0"}, "The nearest labels are 'lat'"),
        (field, {"columns": "time=2000"}, "along time, and so does not label the features"),
        (field, {"rows": "lat=0"}, "has 4 values"),
        (field, {"steps": "keep=lon=1:2"}, "`keep=` has 'lon=1:2'. No feature has a value in the"),
        (field, {"columns": "latitude=0"}, "'latitude=0'. There is no .* sst. The labels are"),
        (field, {"columns": "lat=0:1,lon=0:90"}, 'Join conditions with "&"'),
        (field, {"columns": "lat>0"}, "NAME=LOW:HIGH"),
        (field, {"columns": "lat>=0"}, "NAME=LOW:HIGH"),
        (field, {"columns": "lat.month=1"}, '"lat" does not hold dates'),
        (field, {"rows": "time.season=NDJ"}, "No sample has 'NDJ'.*'DJF'"),
        (cells, {"rows": "cell_type!=B"}, 'put "~" first'),
        (cells, {"rows": "cell_type==B"}, 'with one "="'),
        (lambda: cells().obs.assign(a=1), {"rows": "type=B"}, 'has no column "type".*cell_type'),
    ],
)
def test_refusals_say_what_exists(data, options, message):
    with refused(message):
        streampca.fit(data(), 1, **options)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "picks none"), ("a".encode("utf-16"), "not UTF-8"), (b"a" * 5000, "4,096 characters")],
    ids=["empty", "utf-16", "one line"],
)
def test_a_file_that_lists_no_names(content, message):
    Path("genes.txt").write_bytes(content)
    with refused(message):
        streampca.open(cells(), columns="genes.txt")
