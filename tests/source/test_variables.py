"""Several variables of the same samples, which are joined along their features."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import streampca
from streampca import StreamPCAWarning, accumulate, fit
from tests.oracle import oracle, samples, variance_error
from tests.public import main, refused

close = np.testing.assert_allclose
NAMES = ["u", "v", "sst"]
FLAT = samples(36, 12 + 12 + 10, offset=2.0) * np.repeat([1, 3, 20], [12, 12, 10])
OWNERS = np.repeat([0, 1, 2], [12, 12, 10])
BALANCED = FLAT / np.sqrt(np.bincount(OWNERS, FLAT.var(axis=0, ddof=1)))[OWNERS]
TIME = xr.date_range("2000", periods=36, freq="MS")
WIND = {"time": TIME, "lat": [-30.0, 0, 60], "lon": [0.0, 90, 180, 270]}
SEA = {"time": TIME, "latitude": [10.0, 50], "longitude": np.arange(5) * 20.0}
FIELDS = xr.Dataset(
    {
        "u": xr.DataArray(FLAT[:, :12].reshape(36, 3, 4), WIND, attrs={"units": "m s-1"}),
        "v": xr.DataArray(FLAT[:, 12:24].reshape(36, 3, 4), WIND, attrs={"units": "m/s"}),
        "sst": xr.DataArray(FLAT[:, 24:].reshape(36, 2, 5), SEA, attrs={"units": "K"}),
    }
)
MODEL = fit(FIELDS, 4, steps="balance")
FULL = fit(FIELDS, steps="balance")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def one_file():
    FIELDS.to_netcdf("era.nc")
    return "era.nc", NAMES


def a_store():
    FIELDS.to_zarr("era.zarr", consolidated=False)
    return "era.zarr", NAMES


def a_file_for_each_year():
    for year, fields in FIELDS.groupby("time.year"):
        fields.to_netcdf(f"era_{year}.nc")
    return "era_*.nc", NAMES


def a_file_for_each_variable_and_period(names=NAMES):
    for name in NAMES:
        cut = 24 if name == "sst" else 12  # the files need not end at the same dates
        FIELDS[name][:cut].to_netcdf(f"{name}_1.nc")
        FIELDS[name][cut:].to_netcdf(f"{name}_2.nc")
    return [f"{name}_*.nc" for name in NAMES], names


def with_labels():
    bounds = ("time", "bound"), np.c_[TIME, TIME + np.timedelta64(1, "D")]
    labels = {"time_bnds": bounds, "crs": 0, "year": FIELDS.time.dt.year, "land": FIELDS.u[0] > 0}
    return FIELDS.assign({name: getattr(it, "variable", it) for name, it in labels.items()}), None


WAYS = {
    "a Dataset": lambda: (FIELDS, None),
    "a Dataset with labels": with_labels,
    "a Dask Dataset": lambda: (FIELDS.chunk(time=10), None),
    "Datasets": lambda: ([FIELDS.isel(time=slice(20)), FIELDS.isel(time=slice(20, 36))], None),
    "named variables": lambda: (FIELDS.assign(t=FIELDS.u**2)[["t", "sst", "v", "u"]], NAMES),
    "DataArrays": lambda: ([FIELDS.u, FIELDS.v, FIELDS.sst[::-1]], None),
    "one file": one_file,
    "a store": a_store,
    "a file for each year": a_file_for_each_year,
    "files of variables": a_file_for_each_variable_and_period,
    "unnamed files of variables": lambda: a_file_for_each_variable_and_period(None),
}


@pytest.mark.parametrize("way", WAYS)
def test_variables_fit_and_project_as_their_values_side_by_side(way):
    data, names = WAYS[way]()
    model, truth = fit(data, 4, dataset=names, steps="balance"), oracle(BALANCED, 4)
    assert variance_error(model, truth) < 1e-9
    for each in model, MODEL:  # the names are remembered
        close(each.project(data), truth.scores, atol=1e-9)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_every_solver_reads_joined_variables(solver):
    data, names = one_file()
    model = fit(data, 3, dataset=names, standardize=True, solver=solver)
    assert variance_error(model, oracle(FLAT, 3, standardize=True)) < 1e-6


def test_an_iterable_of_datasets_and_their_moments_are_joined_too():
    halves = [FIELDS.isel(time=slice(20)), FIELDS.isel(time=slice(20, 36))[["sst", "u", "v"]]]
    truth = oracle(FLAT, 3, standardize=True)
    for data in iter(halves), halves, sum(map(accumulate, halves)):
        model = fit(data, 3, standardize=True)
        close(model.components, truth.components, atol=1e-9)
        assert model.to_xarray().components_sst.dims == ("component", "latitude", "longitude")


def test_different_units_need_a_scaling_and_spellings_of_one_unit_do_not():
    for data in FIELDS, accumulate(FIELDS):
        with refused("different units.*sst in K.*balance.*standardize"):
            fit(data, 2)
    with refused("different units"):
        fit(FIELDS, 2, steps="anomaly=month")
    with pytest.warns(StreamPCAWarning, match="different units"):
        assert variance_error(fit(FIELDS, 2, strict=False), oracle(FLAT, 2)) < 1e-9
    for wind in {"dataset": ["u", "v"]}, {"columns": "0:24"}:
        assert variance_error(fit(FIELDS, 2, **wind), oracle(FLAT[:, :24], 2)) < 1e-9


def test_balance_counts_only_the_features_that_reach_it():
    kept = np.r_[3:14, 30:34]
    x = FLAT[:, kept]
    truth = oracle(x / np.sqrt(np.bincount(OWNERS[kept], x.var(axis=0, ddof=1)))[OWNERS[kept]], 3)
    for options in {"columns": kept, "steps": "balance"}, {"steps": "keep=3:14,30:34,balance"}:
        model = fit(FIELDS, 3, **options)
        close(model.total_variance, 3)
        close(model.project(FIELDS), truth.scores, atol=1e-9)


def test_weights_follow_the_grid_of_each_variable():
    latitudes = np.r_[np.repeat(WIND["lat"] * 2, 4), np.repeat(SEA["latitude"], 5)]
    coslat = np.sqrt(np.cos(np.radians(latitudes)))
    sea = xr.DataArray([2.0, 3.0], {"latitude": [50.0, 10.0]})
    cases = ("coslat", coslat), (coslat, coslat), ({"sst": sea}, np.repeat([1, 3, 2], [24, 5, 5]))
    for given, weights in cases:
        for data in FIELDS, accumulate(FIELDS):
            model = fit(data, 2, standardize=True, feature_weights=given)
            close(model.feature_weights, weights)
    with refused("'t', but the variables are u, v, sst"):
        fit(FIELDS, 2, standardize=True, feature_weights={"t": 1})


def test_new_data_is_lined_up_one_variable_at_a_time():
    scores = MODEL.project(FIELDS)
    other = FIELDS[["sst", "v", "u"]].sortby("lat", ascending=False).transpose(..., "time")
    for data in other, streampca.open(other), FLAT:
        close(MODEL.project(data), scores, atol=1e-9)
    close(MODEL.project(FIELDS.rename(u="u10"), dataset=["u10", "v", "sst"]), scores)
    close(MODEL.project(FIELDS.isel(time=3)), scores[3:4])
    picked = fit(FIELDS, 2, columns="1:5,20:30", standardize=True)
    for data in other, streampca.open(other):
        close(picked.project(data), picked.project(FIELDS), atol=1e-9)
    celsius = FIELDS.assign(sst=FIELDS.sst.assign_attrs(units="degC"))
    moved = FIELDS.assign_coords(latitude=[11.0, 80])
    for data, fault in (celsius, "other units"), (moved, "other labels along 'latitude'"):
        for given in data, streampca.open(data):
            with refused(fault):
                MODEL.project(given)
    with refused('no variable "v"'):
        MODEL.project(FIELDS[["u", "sst"]])


def test_variables_whose_samples_differ_are_refused_unless_rows_picks_the_same():
    FIELDS.u.to_netcdf("u.nc")
    FIELDS.sst[6:].to_netcdf("sst.nc")
    for names in ["u", "sst"], None:
        with refused(r"sst lacks 6 of the 36 of .*u, such as '2000-01-01'.*`rows=`"):
            fit(["u.nc", "sst.nc"], 2, dataset=names, standardize=True)
    with h5py.File("plain.h5", "w") as file:
        file["a"], file["b"] = FLAT, FLAT[1:]
    with refused(r"the shape \(35,\)"):
        fit("plain.h5", 2, dataset=["a", "b"])
    with refused(r'no dataset "c".*a \(36, 34\)'):
        fit("plain.h5", 2, dataset=["a", "c"])
    with refused("each array once"):
        fit("plain.h5", 2, dataset=["a", "/a"])


def test_a_period_that_all_variables_have_may_be_picked():
    FIELDS.u.to_netcdf("u.nc")
    FIELDS.sst[6:].to_netcdf("sst.nc")
    for names in ["u", "sst"], None:
        options = {"rows": "time=2001:2002", "standardize": True}
        model = fit(["u.nc", "sst.nc"], 2, dataset=names, **options)
        truth = oracle(FLAT[12:, OWNERS != 1], 2, standardize=True)
        close(model.project(["u.nc", "sst.nc"], rows="time=2001:"), truth.scores, atol=1e-9)


NORTH = np.r_[4:12, 16:24]


@pytest.mark.parametrize(
    ("columns", "kept"),
    [
        ("lat=0:90 & latitude=0:20", np.r_[NORTH, 24:29]),
        ("~lat=-30 & ~latitude=50", np.r_[NORTH, 24:29]),
        ("variable=u,v & lat=0:90 & latitude=0:90", NORTH),
        ("~variable=v", np.r_[:12, 24:34]),
    ],
)
@pytest.mark.parametrize("way", ["a Dataset", "one file"])
def test_a_condition_applies_to_each_variable_that_has_its_coordinate(way, columns, kept):
    data, names = WAYS[way]()
    close(streampca.open(data, dataset=names, columns=columns), FLAT[:, kept])
    model = fit(data, 2, dataset=names, steps=f"keep={columns},zscore")
    close(model.project(data), oracle(FLAT[:, kept], 2, standardize=True).scores, atol=1e-9)


def test_a_variable_without_levels_is_kept_whole_and_a_mask_applies_to_all():
    levels = FIELDS[["v"]].assign(u=xr.concat([FIELDS.u, FIELDS.v], "level").transpose("time", ...))
    levels = levels.assign_coords(level=[850, 500]).assign(north=FIELDS.lat >= 0)[
        ["u", "v", "north"]
    ]
    close(streampca.open(levels, columns="level=850"), FLAT[:, :24])
    for columns in "north", FIELDS.lat >= 0:
        close(
            streampca.open(FIELDS[["u", "v"]].assign(north=levels.north), columns=columns),
            FLAT[:, NORTH],
        )
    model = fit(levels, columns="level=850 & north")
    close(model.denoise(levels, keep_labels=True).v[:, 1:], FIELDS.v[:, 1:])
    for columns, fault in (
        ("lat=0:90", "'sst' has 'latitude', and would be kept whole"),
        ("lat=70:80 & latitude=0:90", "variable 'u'.*-30.*60"),
        ("variable=w", "No feature has 'w'"),
        ("depth=0", "depth"),
    ):
        with refused(fault):
            streampca.open(FIELDS, columns=columns)


def test_models_of_joined_variables_are_compared_variable_by_variable():
    other = fit(FIELDS[["sst", "v", "u"]].sortby("lat", ascending=False), 4, steps="balance")
    assert MODEL.compare(other).angles.max() < 1e-6
    part = fit(FIELDS[["sst", "u"]], 2, steps="balance", columns="lat=0:90 & latitude=0:90")
    found = MODEL.compare(part)
    ours = MODEL.components[:, np.r_[24:34, 4:12]]
    cosines = ours @ part.components.T / np.linalg.norm(ours, axis=1, keepdims=True)
    assert found.n_features == 18
    close(found.cosines, cosines[range(4), found.matches])


def test_unwritten_samples_of_a_later_variable_are_refused_until_rows_leaves_them_out():
    with h5py.File("plain.h5", "w") as file:
        file["a"] = FLAT[:, :9]
        file.create_dataset("b", (36, 25), float, chunks=(6, 25))[:30] = FLAT[:30, 9:]
    for rows in None, "0:33":
        with refused("never written"):
            fit("plain.h5", 2, dataset=["a", "b"], rows=rows)
    model = fit("plain.h5", 2, dataset=["a", "b"], rows="0:30")
    assert variance_error(model, oracle(FLAT[:30], 2)) < 1e-9


def assert_are_the_fields(found, prefix=""):
    for name, field in FIELDS.items():
        xr.testing.assert_allclose(found[prefix + name], field)
        assert found[prefix + name].units == field.units


def test_recovered_variables_have_their_own_names_grids_and_units():
    scores = FULL.project(FIELDS, keep_labels=True)
    assert_are_the_fields(FULL.recover(scores, keep_labels=True))
    assert_are_the_fields(FULL.denoise(FIELDS, keep_labels=True))
    lazy = FULL.denoise(FIELDS.chunk(time=10), keep_labels=True)
    assert lazy.sst.chunks
    assert_are_the_fields(lazy)
    close(FULL.recover(scores), FLAT)
    close(FULL.recover(scores, out="flat.npy"), FLAT)
    for out in "fields.nc", "fields.zarr":
        close(FULL.recover(scores, out=out, workers=2), FLAT)
        FULL.denoise(FIELDS, out=out, out_dataset="pca")
        options = {"engine": "zarr", "consolidated": False} if "zarr" in out else {}
        with xr.open_dataset(out, **options) as found:
            assert_are_the_fields(found)
            assert_are_the_fields(found, "pca_")


def test_grids_that_share_the_names_of_their_dimensions_stay_apart():
    sea = FIELDS.sst.rename(latitude="lat", longitude="lon")
    model = fit([FIELDS.u, sea], steps="balance")
    model.denoise([FIELDS.u, sea], out="fields.nc")
    with xr.open_dataset("fields.nc") as written:
        for found in written.sst, model.denoise([FIELDS.u, sea], keep_labels=True).sst:
            close(found, sea)
            close(found[found.dims[1]], sea.lat)
    maps = model.to_xarray()
    assert maps.components_sst.dims == ("component", "lat_sst", "lon_sst")
    assert maps.components_u.dims == ("component", "lat", "lon")


def test_a_variable_of_the_data_is_never_replaced_under_its_own_name():
    data, _ = one_file()
    before, scores = Path(data).read_bytes(), MODEL.project(FIELDS)
    with refused("era.nc:/u holds data"):
        MODEL.recover(scores, out=data, overwrite=True)
    assert Path(data).read_bytes() == before
    MODEL.recover(scores, out="era_recovered.nc")
    with refused("already"):
        MODEL.recover(scores, out="era_recovered.nc")
    MODEL.recover(scores, out="era_recovered.nc", overwrite=True)
    assert streampca.open("era*.nc", dataset=NAMES).n_samples == 36


def test_maps_come_for_each_variable_from_a_model_that_was_stored():
    MODEL.save("model.h5")
    MODEL.save("model.zarr")
    stored = streampca.load("model.h5"), streampca.load("model.zarr")
    for model in (*stored, pickle.loads(pickle.dumps(MODEL))):
        maps = model.to_xarray()
        close(maps.components_v.values.reshape(4, -1), MODEL.components[:, 12:24])
        assert maps.components_sst.latitude.equals(FIELDS.latitude)
        assert (maps.regression_sst.units, maps.regression_u.units) == ("K", "m s-1")
        close(model.project(FIELDS), MODEL.project(FIELDS))


def test_a_stored_model_of_joined_variables_opens_whole():
    model = streampca.load(Path(__file__).parents[1] / "stored" / "v3" / "joined.h5")
    assert model.compare(MODEL).n_features == 34
    maps = model.to_xarray()
    assert maps.regression_sst.units == "K"
    assert maps.components_sst.latitude.equals(FIELDS.latitude)
    scaled = FLAT / model._schema.steps[0].deviation
    close(model.project(FIELDS[NAMES[::-1]]), (scaled - model.mean) @ model.components.T)


def test_the_estimator_joins_variables_too():
    path, names = one_file()
    for data, dataset in (FIELDS, None), (path, names):
        estimator = streampca.StreamingPCA(4, steps="balance", dataset=dataset)
        close(estimator.fit_transform(data), MODEL.project(FIELDS), atol=1e-9)
        close(estimator.transform(data), MODEL.project(FIELDS), atol=1e-9)


@pytest.mark.parametrize("out", ["fields.nc", "fields.zarr"])
def test_every_block_of_an_iterable_reaches_each_variable_of_the_output(out):
    blocks = (FIELDS.isel(time=slice(at, at + 12)) for at in (0, 12, 24))
    close(FULL.denoise(blocks, out=out), FLAT)


def test_a_model_of_a_region_takes_that_region_alone_and_only_the_variables_that_it_uses():
    model = fit(FIELDS, 2, columns="variable=u,v & lat=0:90 & latitude=0:90")
    scores = oracle(FLAT[:, NORTH], 2).scores
    for data in FIELDS, FIELDS[["v", "u"]].sel(lat=[0, 60]):
        close(model.project(data), scores, atol=1e-9)
    close(model.project(FIELDS.rename(u="u10"), dataset=["v", "u10", "sst"]), scores, atol=1e-9)


def test_the_file_of_a_variable_that_the_model_does_not_use_may_be_given_and_is_kept():
    files, _ = a_file_for_each_variable_and_period()
    model = fit(files, 2, columns="variable=v")
    close(model.project(files), oracle(FLAT[:, 12:24], 2).scores, atol=1e-9)
    close(model.project([FIELDS.u, FIELDS.v[::-1]]), model.project(files))  # u sets the order
    with refused("input"):
        model.project(files, out="u_1.nc", out_dataset="u", overwrite=True)


def test_labelled_weights_are_not_matched_by_position_when_their_count_fits():
    two = FIELDS[["u", "v"]].isel(lat=[0, 1], lon=0, drop=True)
    weights = xr.DataArray([2.0, 3.0], {"lat": two.lat})
    for options in {"columns": "lat=0"}, {"steps": "keep=lat=0"}:
        close(fit(two, 1, feature_weights=weights, **options).feature_weights, [3, 3])


def test_moments_of_a_region_take_new_data_on_a_reversed_grid():
    for data in FIELDS.u, FIELDS[["u", "v"]]:
        old = accumulate(data.isel(time=slice(20)), columns="lat=0:90")
        new = data.isel(time=slice(20, 36), lat=slice(None, None, -1))
        truth = oracle(FLAT[:, NORTH[: old.n_features]], 2)
        close(fit([old, new], 2).components, truth.components, atol=1e-9)


def test_variables_are_never_stacked_as_more_samples_because_their_times_differ():
    u, v = (FIELDS[name].assign_attrs(long_name=f"{name} wind") for name in "uv")
    later = v.assign_coords(time=TIME + np.timedelta64(14, "D"))
    for data in [u, later], [u[:1], v[5:6]], xr.Dataset({"u": u}).assign(v=v.rename(time="t")[1:]):
        with refused("only for the same samples|different quantities"):
            fit(data, 1, dataset=None if isinstance(data, list) else ["u", "v"])
    close(streampca.open([u, v.convert_calendar("noleap")]), FLAT[:, :24])
    u.to_netcdf("u.nc")
    v.to_netcdf("v.nc")
    with refused('are of "u", and .* of "v"'):
        fit([accumulate("u.nc"), "v.nc"], 2)


def test_samples_on_several_axes_are_matched_after_rows_has_picked_them():
    cube = FIELDS.u.rename(lat="member")
    other = FIELDS.v.rename(lat="member")[6:, ::-1]
    options = {"dataset": ["u", "v"], "sample_axes": ("time", "member"), "rows": "time=2001:"}
    wanted = np.concatenate([FIELDS.u[12:], FIELDS.v[12:]], axis=2).reshape(-1, 8)
    close(streampca.open([cube, other], **options), wanted)
    with refused("only for the same samples"):
        streampca.open([cube, other.assign_coords(member=[1.0, 2, 3])], **options)


def test_maps_in_a_file_each_are_joined_by_their_dates():
    for name in "uv":
        for at in range(3):
            FIELDS[name][at].to_netcdf(f"{name}{at}.nc")
    for names in None, ["u", "v"]:
        close(streampca.open("*.nc", dataset=names), FLAT[:3, :24])


def test_later_variables_have_their_samples_along_the_dimension_of_the_first():
    x, y = FLAT[:6, :3], FLAT[:6, 3:9]
    close(streampca.open(xr.Dataset({"a": (("i", "f"), x), "b": (("g", "i"), y.T)})), FLAT[:6, :9])


def test_a_step_on_whole_samples_does_not_span_datasets_in_silence():
    with refused('"l2" would treat u and v as one'):
        fit(FIELDS[["u", "v"]], 2, steps="l2")
    assert fit(FIELDS, 2, steps="keep=variable=u,l2").n_features == 12


def test_series_of_single_values_are_features_with_their_names():
    series = xr.Dataset({name: ("time", FLAT[:, at]) for at, name in enumerate("abc")})
    model = fit(series.assign_coords(time=TIME))
    assert model.feature_names == ("a", "b", "c")
    close(model.denoise(series, keep_labels=True).b, FLAT[:, 1])


def test_the_shell_and_job_files_take_several_datasets(capsys):
    one_file()
    Path("job.toml").write_text(
        'data = "era.nc"\ndataset = ["u", "v", "sst"]\n'
        '[fit]\nsteps = "balance"\nout = "job.h5"\n'
        '[project]\nout = "scores.nc"\n[recover]\nout = "fields.nc"\n'
    )
    for line in (
        "fit era.nc -d u -d v -d sst --steps balance -k 4 -o model.h5",
        "denoise model.h5 era.nc -o clean.nc",
        "run job.toml --dry-run",
        "run job.toml",
    ):
        assert main(line.split()) == 0, capsys.readouterr().err
    assert "clean.nc:/sst: 36 × 2 × 5" in capsys.readouterr().out
    close(streampca.load("model.h5").components, MODEL.components, atol=1e-9)
    with xr.open_dataset("fields.nc") as found:
        assert_are_the_fields(found)


def test_the_result_equals_that_of_xeofs():
    xeofs = pytest.importorskip("xeofs")
    fields = FIELDS[["u", "v"]].assign(sst=FIELDS.u**2)
    fields["sst"][:, 1, 1] = np.nan
    theirs = xeofs.single.EOF(4, standardize=True, use_coslat=True, solver="full")
    theirs.fit(fields, "time")
    ours = fit(fields, 4, standardize=True, feature_weights="coslat").to_xarray()
    close(ours.explained_variance_ratio, theirs.explained_variance_ratio(), rtol=1e-9)
    signs = np.sign((ours.components_u.values * theirs.components().u.values).sum(axis=(1, 2)))
    for name, maps in theirs.components().items():
        close(ours[f"components_{name}"] * signs[:, None, None], maps, atol=1e-9)
