"""Files written by other people's tools."""

import h5py
import numpy as np
import pytest
import scipy.io

import streampca
from tests.public import refused
from tests.stores.contract import check_source, labels, read_all, warnings_of


@pytest.mark.parametrize(
    ("name", "dataset", "shape", "dtype"),
    [
        ("ex7data1.mat", None, (50, 2), "f8"),
        ("ORL.mat", None, (400, 1024), "u1"),
        ("orlraws10P.mat", None, (100, 10304), "u1"),
        ("COIL20.mat", None, (1440, 1024), "f8"),
        ("XwindowsDocData.mat", "xtrain", (900, 600), "f8"),
    ],
)
def test_matlab_files_read_as_scipy_loads_them(real, name, dataset, shape, dtype):
    source = streampca.open(real / name, dataset=dataset)
    assert (source.shape, source.dtype) == (shape, dtype)
    expected = scipy.io.loadmat(real / name)[dataset or "X"]
    np.testing.assert_array_equal(read_all(source), expected.toarray() if dataset else expected)


def test_matlab_7_and_73_agree(real):
    for name in ("matjl_array_v7.mat", "matjl_array.mat"):
        check_source(streampca.open(real / name, dataset="a2x2"), [[1, 3], [4, 2]])
    cube = scipy.io.loadmat(real / "matjl_array_v7.mat")["a2x2x2"]
    check_source(streampca.open(real / "matjl_array.mat", dataset="a2x2x2"), cube)
    with h5py.File(real / "matjl_partial.mat") as file:
        check_source(
            streampca.open(real / "matjl_partial.mat", dataset="var1"), file["var1"][...].T
        )


@pytest.mark.parametrize(
    ("name", "dataset", "symptom"),
    [
        ("XwindowsDocData.mat", None, r"xtrain \(900, 600\), xtest \(900, 600\).*`dataset="),
        ("octave_binary_hald.mat", None, "Octave.*not a MATLAB file"),
        ("nexus_vds_missing_sources.nxs", None, "entry/data/data is a virtual.*missing"),
        ("anndata_0.11.4_no_X.h5ad", None, "no X"),
        ("matjl_array.mat", "string", "text"),
    ],
)
def test_traps_get_their_message(real, name, dataset, symptom):
    with refused(match=symptom):
        streampca.open(real / name, dataset=dataset)


def test_compressed_hdf5_reads_as_h5py_has_it(real):
    with h5py.File(real / "usps.h5") as file:
        source = streampca.open(real / "usps.h5", dataset="train/data")
        np.testing.assert_array_equal(read_all(source), file["train/data"])
        np.testing.assert_array_equal(labels(source, "target"), file["train/target"])
    blosc = read_all(streampca.open(real / "filter_blosc.h5"))
    np.testing.assert_array_equal(blosc.ravel(), np.arange(10**6))


def test_a_spectrum_image_has_a_sample_at_each_position(real):
    path = real / "CuZn_EELS_mapping_tutorial.hspy"
    source = streampca.open(path)
    assert not warnings_of(source)
    energy, y, x = (source.axes.coords[name] for name in ("Energy loss", "y", "x"))
    assert (energy.values[:2].tolist(), energy.attrs) == ([700, 708], {"units": "eV"})
    assert (y.attrs, x.attrs) == ({"units": "nm", "positive": "down"}, {"units": "nm"})
    with h5py.File(path) as file:
        check_source(source, file["Experiments/EELS Spectrum Image/data"][...].reshape(2000, 162))


def test_single_cell_files_have_cells_as_samples(real):
    tenx = read_all(streampca.open(real / "10x_v3_filtered_feature_bc_matrix.h5"))
    assert (tenx.shape, (~tenx.any(axis=0)).sum()) == ((1107, 507), 306)
    counts = read_all(streampca.open(real / "scanpy_10x-10k-subset.zarr"))
    assert (counts.shape, (np.ptp(counts, axis=0) == 0).sum()) == ((10000, 1000), 285)
    raw = streampca.open(real / "pbmc68k_reduced.h5ad", dataset="raw/X")
    assert (raw.matrix.nonzeros, len(raw.feature_names)) == (
        np.count_nonzero(read_all(raw)),
        765,
    )
    path = real / "anndataR_example_csr.h5ad"
    assert streampca.open(path).name.endswith(":/X")
    dense = read_all(streampca.open(path, dataset="layers/dense_counts"))
    check_source(streampca.open(path, dataset="layers/csc_counts"), dense)


@pytest.mark.parametrize("name", ["pbmc68k_reduced.h5ad", "pbmc68k_reduced.zarr.zip"])
def test_the_highly_variable_genes_give_scanpys_variance(real, name):
    source = streampca.open(real / name, columns="var/highly_variable")
    assert source.shape == (700, 309)
    assert np.linalg.eigvalsh(np.cov(read_all(source).T))[-1] == pytest.approx(30.9281, abs=1e-4)
    assert len(set(labels(source, "obs/bulk_labels"))) == 10


def test_a_zarr_store_needs_no_metadata_at_its_root(real):
    import zarr

    path = real / "zarrs_sharded_array_write_read.zarr"
    check_source(streampca.open(path), zarr.open_array(path / "group/array", mode="r")[...])


@pytest.mark.parametrize(
    ("name", "dataset", "variable"),
    [
        ("ostia_monthly.nc", None, "surface_temperature"),
        ("oisst_land.nc", None, "sst"),
        ("sst_ndjfm_anom.nc", None, "sst"),
        ("ERA5land_Rwanda_20160101.nc", "t2m", "t2m"),
    ],
)
def test_climate_files_read_as_netcdf4_has_them(real, name, dataset, variable):
    import netCDF4

    with netCDF4.Dataset(real / name) as file:
        expected = file[variable][...].filled(np.nan)
    source = streampca.open(real / name, dataset=dataset)
    assert {"lat", "latitude"} & set(source.axes.coords)
    np.testing.assert_array_equal(
        read_all(source), expected.reshape(source.n_samples, source.n_features)
    )
