"""What a file declares is applied: missing values, scales, the axes of samples and linked files."""

import warnings
from dataclasses import replace

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import streampca
from streampca import StreamPCAWarning
from tests.public import refused
from tests.stores.contract import check_memory, check_source, read_all

pytestmark = pytest.mark.filterwarnings("ignore:::zarr")

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(1, 100, (30, 4, 5)).astype("i2")
FLAT = COUNTS.reshape(30, -1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_close(source, expected, rtol=1e-6):
    assert not source.warnings
    np.testing.assert_allclose(read_all(source), np.reshape(expected, (len(expected), -1)), rtol)


def check_old_model(data, stored):
    """A model of format 2 gets the values that its release read, which are `stored`."""
    with warnings.catch_warnings(action="ignore"):  # the release fitted fill values too
        model = streampca.fit(stored, 2, strict=False)
    old = replace(model, _schema=replace(model._schema, reads_as_format_2=True))
    np.testing.assert_allclose(old.project(data), model.project(stored), atol=1e-4)


def netcdf(stored, file_format="NETCDF4", **attrs):
    with netCDF4.Dataset("a.nc", "w", format=file_format) as file:
        dims = [
            file.createDimension(*it) for it in zip(("time", "y", "x"), stored.shape, strict=True)
        ]
        variable = file.createVariable("v", stored.dtype, dims)
        variable[:] = stored
        variable.setncatts(attrs)
    return "a.nc"


def flagged(dtype, *flags):
    stored = COUNTS.astype(dtype)
    stored[::3, 0, : len(flags)] = flags
    return stored


def every_way(path):
    yield path
    for options in ({}, {"chunks": {"time": 7}}, {"mask_and_scale": False}):
        with xr.open_dataset(path, **options) as data:
            yield data.v


PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}
RANGES = {
    "both ends": (flagged("f4", -999, 999), {"valid_range": np.float32([1, 99])}),
    "least": (flagged("f8", -999, 999), {"valid_min": 1.0}),
    "greatest": (flagged("i2", -999, 999), {"valid_max": np.int16(99)}),
    "codes": (flagged("i1", 101, 102, 103), {"valid_min": np.int8(1), "valid_max": np.int8(99)}),
    "packed": (flagged("i2", 0, 100), {"valid_range": np.int16([1, 99]), **PACKED}),
    "packed floats": (flagged("f4", 0, 100), {"valid_range": np.float32([1, 99]), **PACKED}),
    "negative scale": (flagged("i2", 0, 100), {"valid_max": np.int16(99), "scale_factor": -2.0}),
    "packed, as floats": (
        flagged("i2", -1, 101),
        {"valid_range": [0.0, 100], "scale_factor": 1e-4},
    ),
    "unsigned": (
        flagged("i2", -7, -6, -5),
        {"valid_range": np.int16([0, -6]), "_Unsigned": "true", "scale_factor": 0.5},
    ),
}


@pytest.mark.parametrize("case", RANGES)
def test_a_valid_range_masks_what_netcdf4_masks(case):
    stored, attrs = RANGES[case]
    path = netcdf(stored, "NETCDF3_CLASSIC" if case == "codes" else "NETCDF4", **attrs)
    with netCDF4.Dataset(path) as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    assert np.isnan(expected).any()
    for data in every_way(path):
        check_close(streampca.open(data), expected)


def test_a_range_of_floats_on_packed_integers_is_in_unpacked_units():
    stored = flagged("i2", 0, 100)
    path = netcdf(stored, valid_range=np.float32([273.16, 274.14]), **PACKED)
    for data in every_way(path):
        check_close(streampca.open(data), np.where(stored % 100, stored / 100 + 273.15, np.nan))


@pytest.mark.parametrize(
    ("stored", "ends"),
    [(flagged("u1", 0, 255), np.uint8([0, 255])), (flagged("i1", -5), np.int16([0, 255]))],
)
def test_a_range_of_all_bytes_changes_nothing(stored, ends):
    np.testing.assert_array_equal(
        streampca.open(netcdf(stored, valid_range=ends)), stored, strict=True
    )


def test_a_limit_is_rounded_as_the_values_were():
    values = xr.DataArray(np.float32([[0.1, 0.05, 0.11]]), attrs={"valid_max": 0.1})
    check_close(streampca.open(values), [[0.1, 0.05, np.nan]])


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (COUNTS + 273.0, {"valid_range": [-5.0, 45]}),
        (COUNTS - 50.0, {"valid_min": 0.0}),
        (COUNTS * (COUNTS > 80.0) * RNG.random(COUNTS.shape), {"valid_max": 1.0}),
        (COUNTS, {"valid_range": np.int16([270, 280]), **PACKED}),
    ],
)
def test_a_range_that_the_values_contradict_is_refused_until_fill_value_replaces_it(values, attrs):
    path = netcdf(values, **attrs)
    expected = xr.load_dataarray(path).values
    for data in every_way(path):
        with refused(match=r"declares that values outside .*`fill_value=`"):
            streampca.open(data)
        check_close(streampca.open(data, fill_value=-9999), expected)
    model = streampca.fit(path, 2, fill_value=-9999)
    assert np.isfinite(model.project(path)).all()
    assert np.isnan(read_all(streampca.open(path, strict=False))).any()


def test_a_range_does_not_outlive_the_values_that_it_describes():
    field = xr.load_dataarray(netcdf(COUNTS * 1.0, valid_range=[1.0, 99]))
    anomalies = (field - field.mean("time")).assign_attrs(field.attrs)
    check_close(streampca.open(anomalies), anomalies.values)
    for part in range(2):
        ends = np.array([0, 14]) + 15 * part
        attrs = {"units": "days since 2000-01-01", "valid_range": ends, "actual_range": ends}
        times = "time", np.arange(ends[0], ends[1] + 1), attrs
        field[15 * part :][:15].assign_coords(time=times).to_netcdf(f"part{part}.nc")
    streampca.fit("part*.nc", 2).denoise("part*.nc", out="out.nc")
    with netCDF4.Dataset("out.nc") as file:
        for variable in file.variables.values():
            assert not any("range" in key for key in variable.ncattrs())
            assert not np.ma.is_masked(variable[:])


@pytest.mark.parametrize(
    ("dtype", "attrs", "is_missing"),
    [
        ("i4", {"rhdf5-NA.OK": [1]}, True),
        ("i8", {"rhdf5-NA.OK": [1]}, True),
        ("i1", {"rhdf5-NA.OK": [1], "storage.mode": "logical"}, True),
        ("i2", {"rhdf5-NA.OK": [1]}, False),
        ("i4", {}, False),
    ],
)
def test_the_least_integer_is_rs_na(dtype, attrs, is_missing):
    stored = flagged(dtype, np.iinfo(dtype).min)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("X", data=stored).attrs.update(attrs)
    check_close(streampca.open("a.h5"), np.where(is_missing & (stored < 0), np.nan, stored))


def nwb(stored=FLAT, gains=None, **attrs):
    with h5py.File("a.nwb", "w") as file:
        file.attrs["neurodata_type"] = "NWBFile"
        file["units/waveform_mean"] = np.ones((3, 9))
        series = file.create_group("acquisition/probe")
        series.attrs["neurodata_type"] = "ElectricalSeries"
        series.create_dataset("data", data=stored).attrs.update(unit="volts", **attrs)
        if gains is not None:
            series.create_dataset("channel_conversion", data=gains).attrs["axis"] = 1
    return "a.nwb"


@pytest.mark.parametrize(
    ("stored", "gains", "attrs", "expected"),
    [
        (FLAT, None, {"conversion": 1.0, "offset": 0.0}, FLAT),
        (FLAT, None, {"conversion": 0.5, "offset": -3.0}, FLAT / 2 - 3),
        (FLAT, np.arange(20.0), {"conversion": 0.5, "offset": 1.0}, FLAT / 2 * np.arange(20) + 1),
        (COUNTS.astype(">i2"), np.float32([1, 2, 4, 8]), {}, COUNTS * np.c_[[1, 2, 4, 8]]),
    ],
)
def test_an_nwb_series_is_read_in_its_unit(stored, gains, attrs, expected):
    source = streampca.open(nwb(stored, gains, **attrs))
    check_source(source, expected)
    assert source.attrs["units"] == "volts"
    check_source(streampca.open("a.nwb", sample_axes=1), np.moveaxis(expected, 1, 0))
    with h5py.File("a.nwb") as file:
        check_source(streampca.open(file["acquisition/probe/data"]), expected)


def test_nwb_gains_must_fit_the_channels():
    with refused(match="a number for each of 20 channels"):
        streampca.open(nwb(gains=np.ones(3)))


def nexus(attrs=(), stored=COUNTS, **fields):
    with h5py.File("a.nxs", "w") as file:
        group = file.create_group("entry/data")
        group.attrs.update(NX_class="NXdata", signal="counts")
        for name, values in {"counts": stored, **fields}.items():
            group.create_dataset(name, data=values, compression="gzip" if np.ndim(values) else None)
        group["counts"].attrs.update(attrs)
    return "a.nxs"


GAIN = RNG.integers(1, 9, COUNTS.shape) / 4


@pytest.mark.parametrize(
    ("attrs", "fields", "expected"),
    [
        ({}, {"counts_scaling_factor": GAIN, "counts_offset": 2}, (COUNTS + 2) * GAIN),
        ({}, {"scaling_factor": GAIN, "offset": 2}, (COUNTS + 2) * GAIN),
        ({}, {"counts_offset": GAIN[0], "scaling_factor": 3}, (COUNTS + GAIN[0]) * 3),
        ({}, {"counts_scaling_factor": GAIN[:, 0, 0]}, COUNTS * GAIN[:, :1, :1]),
        (
            {},
            {"counts_offset": GAIN, "counts_scaling_factor": GAIN[:, :1]},
            (COUNTS + GAIN) * GAIN[:, :1],
        ),
        ({"_FillValue": 7}, {"counts_offset": GAIN}, np.where(COUNTS == 7, np.nan, COUNTS + GAIN)),
        ({"transform": "offset", "offset": 2}, {}, COUNTS + 2),
        ({"transform": "scaling", "scaling": "0.5"}, {"offset": 1}, COUNTS / 2 + 1),
        ({"transform": "scaling_offset", "scaling": 2, "offset": 1}, {}, 2 * COUNTS + 1),
        ({"transform": "sqrt_scaled", "scaling": 2}, {}, (COUNTS / 2) ** 2),
        ({"transform": "polynomial", "coefficients": "1, 0, 2"}, {}, 1 + 2 * COUNTS**2),
        ({"transform": "polynomial", "coefficients": [1, 3]}, {}, 1 + 3 * COUNTS),
    ],
)
def test_a_nexus_signal_is_corrected(attrs, fields, expected):
    source = streampca.open(nexus(attrs, **fields))
    assert not source.warnings
    check_source(source, expected)


@pytest.mark.parametrize(
    ("attrs", "fields", "symptom"),
    [
        ({"transform": "logarithmic_scaled", "scaling": 2}, {}, "logarithmic_scaled"),
        ({"transform": "sqrt_scaled"}, {}, "sqrt_scaled"),
        ({}, {"counts_offset": np.ones(7)}, r"counts_offset of shape \(7,\)"),
    ],
)
def test_a_nexus_correction_that_is_unclear_is_refused(attrs, fields, symptom):
    with refused(match=symptom):
        streampca.open(nexus(attrs, **fields))
    with pytest.warns(StreamPCAWarning, match=symptom):
        streampca.fit("a.nxs", 2, strict=False)
    check_old_model("a.nxs", COUNTS)


def test_corrections_and_ranges_stay_within_their_estimates():
    stored = np.tile(FLAT, (40, 50))
    for path in (
        nexus({"_FillValue": 7}, stored, counts_scaling_factor=stored / 2),
        netcdf(stored[:, None], valid_max=np.int16(95), **PACKED),
    ):
        check_memory(streampca.open(path).matrix, 0, 600)


def master(signal=None, count=3):
    with h5py.File("master.h5", "w") as file:
        file["entry/instrument/detector/flatfield"] = np.ones((4, 5))
        links = file.create_group("entry/data")
        links.attrs.update({"NX_class": "NXdata"} | ({"signal": signal} if signal else {}))
        for number, frames in enumerate(np.array_split(COUNTS, count), 1):
            with h5py.File(f"{number}.h5", "w") as part:
                part.create_dataset("data", data=frames, chunks=(1, 4, 5))
            links[f"data_{number:06}"] = h5py.ExternalLink(f"{number}.h5", "data")
    return "master.h5"


@pytest.mark.parametrize("signal", [None, "data_000001"])
def test_a_master_file_has_the_frames_of_all_its_links(signal):
    path = master(signal, count=4)
    for dataset in (None, "entry/data"):
        check_source(streampca.open(path, dataset=dataset), COUNTS)
    check_source(streampca.open(path, dataset="entry/data/data_000001"), COUNTS[:8])
    with refused(match="input"):
        streampca.fit(path, 2).project(path, out="3.h5", out_dataset="data", overwrite=True)


def test_a_master_file_with_a_lost_or_unfinished_link_is_refused(tmp_path):
    master()
    with h5py.File("2.h5", "w") as part:
        part.create_dataset("data", (10, 4, 5), "i2", chunks=(1, 4, 5))[:4] = COUNTS[10:14]
    with refused(match='`rows="0:14,20:30"`'):
        streampca.open("master.h5")
    (tmp_path / "2.h5").unlink()
    with refused(match="link to 2.h5.*missing"):
        streampca.open("master.h5")


def test_a_model_of_format_2_reads_what_its_release_read():
    check_old_model(netcdf(flagged("f8", -999), valid_min=0.0), flagged("f8", -999))
    check_old_model(nwb(gains=np.arange(20.0), conversion=2.0), FLAT)
    check_old_model(nexus(counts_offset=GAIN, counts_scaling_factor=2), COUNTS)
    check_old_model(master("data_000001"), COUNTS[:10])


DATED = {"units": "days since 2000-01-01"}


@pytest.mark.parametrize(
    ("dims", "attrs", "axis"),
    [
        (("lat", "lon", "time"), {}, 2),
        (("level", "Time", "x"), {}, 1),
        (("station", "date"), {"date": DATED}, 1),
        (("x", "y", "t"), {"t": {"axis": "T"}}, 2),
        (("issued", "time", "x"), {"issued": DATED}, 0),
        (("trial", "channel", "time"), {}, 0),
        (("shot", "time"), {}, 0),
    ],
)
def test_the_samples_lie_along_time(dims, attrs, axis):
    values = COUNTS if len(dims) == 3 else FLAT
    coords = {dim: (dim, np.arange(values.shape[dims.index(dim)]), it) for dim, it in attrs.items()}
    field = xr.DataArray(values, coords, dims, "v")
    field.to_netcdf("a.nc")
    field.to_zarr("a.zarr", consolidated=False)
    for data in ("a.nc", "a.zarr", field, xr.load_dataarray("a.nc")):
        check_close(streampca.open(data), np.moveaxis(values, axis, 0))
        check_close(streampca.open(data, sample_axes=0), values)


@pytest.mark.parametrize(("sample_axes", "along"), [(None, "time"), (0, "station")])
def test_a_model_keeps_its_sample_axes_for_files_of_any_length(sample_axes, along):
    field = xr.DataArray(FLAT, {"time": ("time", np.arange(20), DATED)}, ("station", "time"), "v")
    field.isel({along: slice(8)}).to_netcdf("1.nc")
    field.isel({along: slice(8, None)}).to_netcdf("2.nc")
    model = streampca.fit("?.nc", 2, sample_axes=sample_axes)
    samples = field.transpose(along, ...).values
    np.testing.assert_allclose(
        model.project("?.nc"), streampca.fit(samples, 2).project(samples), 1e-6
    )


def test_the_members_of_an_ensemble_at_one_time_are_its_samples():
    check_close(streampca.open(xr.DataArray(FLAT[:, None], dims=("member", "time", "x"))), FLAT)


@pytest.mark.parametrize("navigates", [(True, True, False), (False, True, False), (False,) * 3])
def test_hyperspys_navigation_axes_are_the_samples(navigates):
    with h5py.File("a.hspy", "w") as file:
        file.attrs["file_format"] = "HyperSpy"
        file["Experiments/scan/data"] = COUNTS
        for at, navigate in enumerate(navigates):
            axis = file.create_group(f"Experiments/scan/axis-{at}")
            axis.attrs.update(name="abc"[at], navigate=navigate)
    source = streampca.open("a.hspy")
    assert source.sample_axes == (tuple(np.flatnonzero(navigates)) or (0,))
    assert not source.warnings
    assert not streampca.open(["a.hspy"] * 2).warnings
    assert streampca.fit("a.hspy", 2, sample_axes=2).project("a.hspy").shape == (5, 2)
