"""Files as xarray, netCDF4, anndata, Cell Ranger and others write them."""

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse

import streampca
from tests.public import refused
from tests.stores.contract import (
    beside,
    check_source,
    info,
    labels,
    read_all,
)

pytestmark = pytest.mark.filterwarnings("ignore:::zarr", "ignore:Writing zarr v2")

FIELD = 280 + np.random.default_rng(0).normal(size=(6, 3, 4))
FIELD[:, 0, 0] = FIELD[2, 1, 1] = np.nan
COUNTS = np.random.default_rng(0).poisson(0.6, (8, 5)).astype("f4")
GENES = tuple("ABCDE")

SAVERS = {
    "netcdf4": lambda data, path: data.to_netcdf(path, engine="netcdf4", unlimited_dims=["time"]),
    "h5netcdf": lambda data, path: data.to_netcdf(path, engine="h5netcdf"),
    "classic": lambda data, path: data.to_netcdf(
        path, format="NETCDF3_64BIT", unlimited_dims=["time"]
    ),
    "zarr 2": lambda data, path: data.to_zarr(path, zarr_format=2),
    "zarr 3": lambda data, path: data.to_zarr(path, zarr_format=3),
}


def climate(**encoding):
    data = xr.Dataset(
        {
            "sst": (("time", "lat", "lon"), FIELD, {"units": "K", "cell_measures": "area: cell"}),
            "edges": (("lat", "two"), np.ones((3, 2))),
            "cell": (("lat", "lon"), np.ones((3, 4))),
        },
        {
            "time": pd.date_range("2000-01-01", periods=6),
            "lat": ("lat", [-90.0, 0.0, 45.0], {"bounds": "edges", "units": "degrees_north"}),
            "height": (("lat", "lon"), np.ones((3, 4))),
        },
    )
    data.sst.encoding = encoding
    return data


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "f4", "_FillValue": 1e20},
        {"dtype": "i2", "_FillValue": -32767, "scale_factor": 0.001, "add_offset": 280.0},
    ],
)
def test_a_climate_field_is_chosen_and_decoded_as_xarray_does(tmp_path, saver, encoding):
    SAVERS[saver](climate(**encoding), path := tmp_path / "a")
    with xr.open_dataset(path, engine="zarr" if "zarr" in saver else None) as data:
        expected = data.sst.values
    source = streampca.open(path, sample_axes="time")
    assert source.dtype == expected.dtype
    assert source.axes.dims == ("time", "lat", "lon")
    assert source.axes.coords["lat"].values.tolist() == [-90, 0, 45]
    assert source.axes.coords["time"].attrs["units"].startswith("days since 2000-01-01")
    assert source.attrs["units"] == "K"
    assert "scale_factor" not in source.attrs
    np.testing.assert_array_equal(np.isnan(expected), np.isnan(FIELD))
    check_source(source, expected)
    assert source.features.part.stored_feature_labels("cell").grid.dims == ("lat", "lon")


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.uint16([1, 65535]), {"scale_factor": 1.0, "add_offset": 0.0}, np.uint16([1, 65535])),
        (
            np.int16([1, -9, -8]),
            {"missing_value": np.int16([-9, -8])},
            np.float64([1, np.nan, np.nan]),
        ),
        (np.int16([1, 2]), {"scale_factor": np.float32(0.5)}, np.float32([0.5, 1])),
        (
            np.int8([1, -2, -1]),
            {"_Unsigned": "true", "missing_value": np.int8(-1)},
            np.float64([1, 254, np.nan]),
        ),
        (np.float32([1, 1e20]), {"missing_value": 1e20}, np.float32([1, np.nan])),
        (np.float32([1, -9.99e8]), {"missing_value": "-9.99e8"}, np.float32([1, np.nan])),
        (np.uint8([0, 255]), {"missing_value": 1e20}, np.uint8([0, 255])),
        (np.float32([1, netCDF4.default_fillvals["f4"]]), {}, np.float32([1, np.nan])),
        *(
            (np.array([1, netCDF4.default_fillvals[kind]], kind), {}, np.float64([1, np.nan]))
            for kind in ("i2", "i4", "i8")
        ),
    ],
)
def test_fills_are_compared_in_the_stored_type(tmp_path, stored, attrs, expected):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.attrs["Conventions"] = "CF-1.8"
        file.create_dataset("v", data=stored).attrs.update(attrs)
    source = streampca.open(tmp_path / "a.nc")
    assert source.dtype == expected.dtype
    check_source(source, expected)


def test_files_that_count_time_from_their_own_dates_join_on_one_scale(tmp_path):
    data = climate()
    data.isel(time=slice(3)).to_netcdf(tmp_path / "1.nc")
    hourly = {"time": {"units": "hours since 2000-01-04"}}
    data.isel(time=slice(3, 6)).to_netcdf(tmp_path / "2.nc", encoding=hourly)
    time = streampca.open(tmp_path / "?.nc").axes.coords["time"]
    assert time.attrs["units"].startswith("days since 2000-01-01")
    np.testing.assert_allclose(time.values, range(6))


def test_a_column_of_obs_or_var_needs_no_prefix(tmp_path):
    cells = anndata.AnnData(COUNTS, obs={"w": np.arange(8.0)}, var={"kept": np.arange(5) > 1})
    cells.write_h5ad(tmp_path / "a.h5ad")
    source = streampca.open(tmp_path / "a.h5ad", columns="kept")
    np.testing.assert_array_equal(read_all(source), COUNTS[:, 2:])
    np.testing.assert_array_equal(read_all(beside(source, "w")).ravel(), range(8))


@pytest.mark.parametrize("layout", ["coo", "bsr", "dia"])
def test_the_parts_of_other_sparse_layouts_do_not_pass_for_the_matrix(tmp_path, layout):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(COUNTS).asformat(layout))
    with refused(match=f"{layout.upper()} format.*tocsr"):
        streampca.open(tmp_path / "a.npz")


@pytest.mark.parametrize("version", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("others", [[], ["time"], ["time", "x"]])
def test_records_of_classic_netcdf_are_padded_unless_alone(tmp_path, version, others):
    values = np.arange(35, dtype="i2").reshape(7, 5)
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=f"NETCDF3_{version}") as file:
        file.setncattr("mode", "a name that SciPy's reader fails on")
        file.createDimension("time", None)
        file.createDimension("x", 5)
        file.createVariable("crs", "i4", ())
        for name in others:
            file.createVariable(name, "i1", (name,))[:5] = range(5)
        file.createVariable("v", "i2", ("time", "x"))[:7] = values
    check_source(streampca.open(tmp_path / "a.nc"), values)


@pytest.mark.parametrize("options", [{}, {"chunks": {"time": 4}}, {"mask_and_scale": False}])
def test_a_data_array_keeps_its_names_and_stays_lazy(tmp_path, options):
    climate(_FillValue=-1.0).to_netcdf(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc", **options) as data:
        source = streampca.open(data.sst, sample_axes=["lat", "lon"])
        check_source(source, FIELD.reshape(6, -1).T)
        assert not data.sst.variable._in_memory
        assert source.axes.coords["time"].values.tolist() == list(range(6))
        check_source(streampca.open(data.sst.load()), FIELD)
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        check_source(streampca.open(file["sst"]), FIELD)


@pytest.mark.parametrize("saver", SAVERS)
def test_a_text_coordinate_names_the_features(tmp_path, saver):
    data = xr.Dataset({"v": (("time", "gene"), COUNTS)}, {"gene": [f"g{gene}" for gene in GENES]})
    SAVERS[saver](data, tmp_path / "a")
    source = streampca.open(tmp_path / "a", columns="gD,gA")
    assert source.feature_names == ("gD", "gA")
    check_source(source, COUNTS[:, [3, 0]])


def test_joined_fields_join_their_times_and_must_share_a_grid(tmp_path):
    data = climate().assign_coords(time=np.arange(6))
    data.isel(time=slice(2)).to_netcdf(tmp_path / "1.nc")
    data.isel(time=slice(2, 6)).to_netcdf(tmp_path / "2.nc")
    joined = streampca.open(tmp_path / "*.nc")
    assert joined.axes.coords["time"].values.tolist() == list(range(6))
    data.isel(lat=slice(None, None, -1)).to_netcdf(tmp_path / "3.nc")
    np.testing.assert_array_equal(streampca.open(tmp_path / "*.nc")[6:], joined[:])
    data.assign_coords(lat=data.lat.copy(data=data.lat + 7)).to_netcdf(tmp_path / "3.nc")
    with refused(match="3.nc:/sst has other labels along 'lat'"):
        streampca.open(tmp_path / "*.nc")


def cells(genes=GENES):
    obs = pd.DataFrame({"kind": pd.Categorical(["T", "B", None, "T"] * 2)}, list("abcdefgh"))
    obs["weight"] = pd.array(range(8), "Int64")
    var = pd.DataFrame({"highly_variable": [True, False, True, True, False]}, list(genes))
    layers = {"by_gene": sparse.csc_matrix(2 * COUNTS), "dense": 3 * COUNTS}
    return anndata.AnnData(sparse.csr_matrix(COUNTS), obs, var, layers=layers)


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
def test_anndata_gives_x_its_layers_its_genes_and_its_labels(tmp_path, form):
    getattr(cells(), f"write_{form}")(path := tmp_path / f"a.{form}")
    for dataset, factor in [(None, 1), ("layers/by_gene", 2), ("layers/dense", 3)]:
        source = streampca.open(path, dataset=dataset, columns="var/highly_variable")
        assert source.feature_names == ("A", "C", "D")
        np.testing.assert_array_equal(read_all(source), factor * COUNTS[:, [0, 2, 3]])
    assert labels(source, "obs/kind").tolist() == ["T", "B", "NA", "T"] * 2
    assert read_all(beside(source, "obs/weight")).ravel().tolist() == list(range(8))


def test_files_with_other_genes_are_not_joined(tmp_path):
    cells().write_h5ad(tmp_path / "1.h5ad")
    cells("ABDCE").write_h5ad(tmp_path / "2.h5ad")
    check_source(streampca.open(tmp_path / "*.h5ad"), [*COUNTS, *COUNTS[:, [0, 1, 3, 2, 4]]])
    cells("ABDZE").write_h5ad(tmp_path / "2.h5ad")
    with refused(match="2.h5ad:/X has other names .* 'Z' for 'C'"):
        streampca.open(tmp_path / "*.h5ad")


def csr_group(group):
    rows = sparse.csr_array(COUNTS)
    group.update(data=rows.data, indices=rows.indices, indptr=rows.indptr)
    return group


def test_anndata_from_before_version_07_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        csr_group(file.create_group("X")).attrs.update(h5sparse_format="csr", h5sparse_shape=(8, 5))
        file["obs"] = np.array(
            [(b"cell", at % 2) for at in range(8)], [("index", "S4"), ("kind", "i1")]
        )
        file["var"] = np.array([(g, g < "C") for g in GENES], [("index", "S1"), ("keep", "?")])
        file["uns/kind_categories"], file["raw.X"] = [b"T", b"B"], np.ones((8, 9))
    source = streampca.open(tmp_path / "a.h5ad", columns="var/keep")
    assert source.feature_names == ("A", "B")
    assert labels(source, "obs/kind").tolist() == ["T", "B"] * 4
    check_source(source, COUNTS[:, :2])


def test_cell_ranger_2_and_loom_have_cells_as_samples(tmp_path):
    names = np.array(GENES, "S")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs["PYTABLES_FORMAT_VERSION"] = "2.1"
        genome = csr_group(file.create_group("GRCh38"))
        genome.update(shape=[5, 8], barcodes=np.zeros(8, "S4"), gene_names=names)
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file.update(
            {"matrix": COUNTS.T, "row_attrs/Gene": names, "col_attrs/umap": np.ones((8, 2))}
        )
    for name in ("a.h5", "a.loom"):
        source = streampca.open(tmp_path / name)
        assert source.feature_names == GENES
        check_source(source, COUNTS)


def test_the_nexus_signal_is_chosen_over_larger_arrays(tmp_path):
    with h5py.File(path := tmp_path / "a.nxs", "w") as file:
        file.update({"scan/plot/counts": COUNTS, "scan/dark": np.ones((50, 50)), "b/p/v": COUNTS})
        file["scan/plot"].attrs.update(NX_class="NXdata", signal="counts", axes=[".", "energy"])
        file["scan/plot/energy"] = np.arange(5.0)
    source = streampca.open(path, sample_axes="energy")
    check_source(source, COUNTS.T)
    with h5py.File(path, "r+") as file:
        file["b/p"].attrs.update(NX_class="NXdata", signal="v")
    with refused(match=r"b/p/v \(8, 5\), scan/plot/counts \(8, 5\)\. "):
        streampca.open(path)
    with h5py.File(path, "r+") as file:
        file.attrs["default"], file["scan"].attrs["default"] = "scan", "plot"
    assert streampca.open(path).name.endswith("scan/plot/counts")


def test_the_finest_level_of_ome_zarr_is_chosen(tmp_path):
    scales = [{"datasets": [{"path": "0"}, {"path": "1"}]}]
    group = zarr.create_group(tmp_path / "a.zarr", attributes={"ome": {"multiscales": scales}})
    group["0"], group["1"] = COUNTS, COUNTS[::2, ::2]
    check_source(streampca.open(tmp_path / "a.zarr"), COUNTS)


def test_labels_and_streampcas_own_outputs_do_not_make_a_file_ambiguous(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update({"X": COUNTS, "y": np.ones((8, 1)), "scores": COUNTS, ".streampca-1": COUNTS})
        file["scores"].attrs["streampca_kind"] = "scores"
        file["loop"] = file["/"]
    assert [(found["name"], found["default"]) for found in info(path)["arrays"]] == [
        ("X", True),
        ("scores", False),
        ("y", False),
    ]
    with refused(match=r'no dataset "x".*X \(8, 5\)'):
        streampca.open(path, dataset="x")
    with h5py.File(path, "r+") as file:
        file.attrs["streampca_kind"] = "model"
    with refused(match="model file, not data"):
        streampca.open(path)
