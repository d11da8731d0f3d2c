"""Two models are compared on the features that their labels say they share."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from bed_reader import to_bed
from scipy.linalg import subspace_angles

import streampca
from streampca import StreamPCAWarning, fit
from tests.oracle import oracle, samples
from tests.public import main, refused

close = np.testing.assert_allclose
BOTH = samples(160, 24, offset=3)
A, B = BOTH[:80], BOTH[80:]
NAMES = [f"g{at}" for at in range(24)]
EVERY = np.arange(24)


def frame(x, names=NAMES):
    return pd.DataFrame(x, columns=names)


def field(x, **attrs):
    coords = {"time": range(len(x)), "lat": [0.0, 10, 20, 30], "lon": np.arange(6) * 60.0}
    return xr.DataArray(x.reshape(-1, 4, 6), coords, attrs=attrs)


def assert_compares(found, a, b):
    """`a` and `b` are the components on the shared features, in one order."""
    close(found.angles, np.degrees(subspace_angles(a.T, b.T))[::-1], atol=1e-5)
    cosines = a @ b.T / np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
    assert found.matches.tolist() == abs(cosines).argmax(axis=1).tolist()
    close(found.cosines, cosines[range(len(a)), found.matches], atol=1e-6)
    assert found.n_features == a.shape[1]


def on_all(x, used, k=3):
    """Return the oracle's components for some features, with NaN for the others."""
    components = np.full((k, 24), np.nan)
    components[:, used] = oracle(x[:, used], k).components
    return components


@pytest.mark.parametrize(("ours", "theirs"), [(3, 3), (2, 5), (6, 1), (24, 24)])
def test_any_counts_of_components(ours, theirs):
    found = fit(A, ours).compare(fit(B, theirs))
    assert_compares(found, oracle(A, ours).components, oracle(B, theirs).components)


def test_the_result_is_frozen_and_says_what_it_holds():
    found = fit(A, 3).compare(fit(B, 2))
    assert isinstance(found, streampca.Comparison)
    assert f"2 angles from {found.angles[0]:.3g}° to" in repr(found) and "24 shared" in repr(found)
    with pytest.raises(FrozenInstanceError):
        found.angles = None


def test_tiny_angles_and_nearly_right_ones_are_accurate_side_by_side():
    radians = np.array([1e-12, 1e-9, 1.0, np.pi / 2 - 1e-9])
    axes, model = np.eye(24), fit(A, 4)
    turned = np.cos(radians)[:, None] * axes[:4] + np.sin(radians)[:, None] * axes[4:8]
    found = replace(model, components=axes[:4]).compare(replace(model, components=-turned[::-1]))
    close(np.radians(found.angles), radians, rtol=1e-12, atol=1e-15)
    assert found.matches.tolist() == [3, 2, 1, 0]
    close(found.cosines, -np.cos(radians))


def test_a_rotated_model_spans_the_same_space_with_other_components():
    model, other = fit(A, 3), fit(B, 3)
    for a, b in [
        (model.rotate(), other),
        (model, other.rotate()),
        (model.rotate(), other.rotate()),
    ]:
        assert_compares(found := a.compare(b), a.components, b.components)
        close(found.angles, model.compare(other).angles)


LAT, LON = np.divmod(EVERY, 6)
SHIFTED = field(B).assign_coords(lon=[0.0, 60, 120, -180, -120, -60]).sortby("lon")
GAPS = np.where(EVERY == 5, np.nan, A), np.where(EVERY == 9, np.nan, B)
SPECTRA = [xr.DataArray(x, {"scan": range(80), "nm": EVERY + 400.0}) for x in (A, B)]
# Each case has the data and the `columns` of two fits, and the features that those use.
OVERLAPS = {
    "reordered names": (frame(A), None, EVERY, frame(B).iloc[:, ::-1], None, EVERY),
    "some names": (frame(A), NAMES[:18], EVERY[:18], frame(B), NAMES[:3:-1], EVERY[4:]),
    "flipped grid": (field(A), None, EVERY, field(B)[:, ::-1].T, None, EVERY),
    "shifted grid": (field(A), None, EVERY, SHIFTED, None, EVERY),
    "cut grids": (field(A)[:, :3], None, LAT < 3, SHIFTED[:, :0:-1].T, None, LAT > 0),
    "cut longitudes": (field(A)[:, :, :4], None, LON < 4, SHIFTED[:, :, :5], None, LON != 2),
    "regions": (field(A), "0:18", LAT < 3, field(B)[:, ::-1], "0:18", LAT > 0),
    "a region and its file": (field(A), "6:", LAT > 0, field(B)[:, :0:-1], None, LAT > 0),
    "indices": (A, "0:18", EVERY[:18], B, "6:24", EVERY[6:]),
    "absent": (GAPS[0], None, EVERY != 5, GAPS[1], None, EVERY != 9),
    "spectra": (SPECTRA[0][:, :18], None, EVERY[:18], SPECTRA[1][:, 6:], None, EVERY[6:]),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_features_are_lined_up_by_label(name, tmp_path):
    first, columns, ours, second, its_columns, theirs = OVERLAPS[name]
    fit(second, 3, columns=its_columns).save(tmp_path / "second.h5")
    found = fit(first, 3, columns=columns).compare(streampca.load(tmp_path / "second.h5"))
    a, b = on_all(A, ours), on_all(B, theirs)
    shared = ~np.isnan(a[0] + b[0])
    assert_compares(found, a[:, shared], b[:, shared])


def test_steps_may_keep_other_features_and_learn_other_values():
    a, b = fit(frame(A), 3, steps="zscore,keep=:18"), fit(frame(B), 3, steps="keep=6:,zscore")
    assert_compares(a.compare(b), a.components[:, 6:], b.components[:, :12])


def test_a_repeated_name_is_left_out_unless_the_lists_are_equal():
    names = ["twin", "twin", *NAMES[2:]]
    a, b = fit(frame(A, names), 3), fit(frame(B, names).iloc[:, ::-1], 3)
    assert_compares(a.compare(b), a.components[:, 2:], b.components[:, ::-1][:, 2:])
    assert a.compare(a).n_features == 24


def test_swapped_alleles_are_flipped_and_other_alleles_are_refused(tmp_path):
    calls = np.random.default_rng(0).integers(3, size=(60, 24)).astype(np.int8)
    swapped = EVERY % 3 == 0

    def fitted(calls, order, first, second, **options):
        lists = {"sid": NAMES, "allele_1": first, "allele_2": second}
        lists = {key: np.broadcast_to(value, 24)[order] for key, value in lists.items()}
        to_bed(tmp_path / "x.bed", np.ascontiguousarray(calls[:, order]), lists)
        return fit(tmp_path / "x.bed", 3, **options)

    other = np.where(swapped, 2 - calls, calls), EVERY[::-1]
    alleles = np.where(swapped, "G", "A"), np.where(swapped, "A", "G")
    for steps in ((), "binomial"):
        model = fitted(calls, EVERY, "A", "G", steps=steps)
        assert model.compare(fitted(*other, *alleles, steps=steps)).angles.max() < 1e-6
    with refused("other alleles than the first.*'g0'"):
        model.compare(fitted(*other, "C", "T", steps=steps))
    with refused("count other alleles"):
        fitted(calls, EVERY, "A", "G", center=False).compare(fitted(*other, *alleles, center=False))


def test_a_component_that_lies_outside_the_shared_features_has_no_match():
    axes, first, second = np.eye(24), fit(frame(A), 3), fit(frame(B), 3, columns=NAMES[1:])
    found = replace(first, components=axes[:3]).compare(second)
    assert found.matches[0] == -1 and found.cosines[0] == 0
    rest = replace(found, matches=found.matches[1:], cosines=found.cosines[1:])
    assert_compares(rest, axes[1:3, 1:], second.components)
    with refused("this model have no part on the 23 features"):
        replace(first, components=axes[:1]).compare(second)


def test_too_few_shared_features_would_make_every_angle_zero():
    a, b = fit(frame(A), 3, columns=NAMES[:12]), fit(frame(B), 3, columns=NAMES[10:])
    with refused("share only 2 features"):
        a.compare(b)
    with pytest.warns(StreamPCAWarning, match="every angle is 0"):
        close(a.compare(b, strict=False).angles, [0, 0], atol=1e-10)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (frame(A), frame(B).add_prefix("x"), "such as 'g0', 'g1', 'g2'.*such as 'xg0', 'xg1'"),
        (field(A)[:, :2], field(B)[:, 2:], "lat from 0 to 10 and lon.*lat from 20 to 30 and lon"),
        (A, B[:, :20], "24 features without labels.*20 features without labels"),
        (np.where(LAT < 2, A, np.nan), np.where(LAT < 2, np.nan, B), "missing in every sample"),
    ],
    ids=["names", "grids", "widths", "absent"],
)
def test_no_feature_in_common(first, second, words):
    with refused(f"no feature in common.*{words}"):
        fit(first, 2).compare(fit(second, 2))


def test_equal_numbers_in_other_units_or_on_unrelated_grids_are_not_the_same_feature():
    a, b = (each.copy() for each in SPECTRA)
    a.nm.attrs["units"], b.nm.attrs["units"] = "nm", "cm-1"
    with refused("no feature in common"):
        fit(a, 2).compare(fit(b[:, 6:], 2))
    with refused("no feature in common"):
        fit(A, 2, columns="0:5").compare(fit(B[:, :20], 2, columns="5:10"))


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (field(B, units="degC"), {}, "other units than the first: 'degC' for 'K'"),
        (field(B).assign_coords(lat=[5, 15, 25, 35]), {}, "no feature in common|other labels"),
        (field(B), {"standardize": True}, "`standardize=`, which is False for this model and True"),
        (field(B), {"center": False}, "`center=`"),
        (field(B), {"steps": "l2"}, r"`steps=`, which is \[\] for this model and \['l2'\]"),
        (field(B), {"feature_weights": "coslat"}, "weigh the features differently"),
    ],
    ids=["units", "labels", "standardize", "center", "steps", "weights"],
)
def test_models_that_saw_the_data_differently_are_doubted(data, options, words):
    a, b = fit(field(A, units="K"), 3), fit(data, 3, **options)
    with refused(f"({words}).*`strict=False`"):
        a.compare(b)
    with pytest.warns(StreamPCAWarning, match=words):
        assert_compares(a.compare(b, strict=False), a.components, b.components)


def test_functions_must_get_the_same_features():
    a, b = fit(frame(A), 2, steps=[np.diff]), fit(frame(B), 2, steps=[np.diff])
    assert_compares(a.compare(b), a.components, b.components)
    with refused("functions got other features"):
        a.compare(fit(frame(B).iloc[:, ::-1], 2, steps=[np.diff]))


def test_only_a_model_can_be_compared():
    with refused("takes a model.*not Moments"):
        fit(A, 2).compare(streampca.accumulate(B))


def test_real_fields_on_a_flipped_and_cut_grid(real):
    with xr.open_dataset(real / "sst_ndjfm_anom.nc") as file:
        sst = file.sst.load()
    early, late = fit(sst[:25], 3), fit(sst[25:, :2:-1], 3)
    a, b = early.to_xarray().components, late.to_xarray().components
    a, b = (each.values.reshape(3, -1) for each in xr.align(a, b))
    sea = ~np.isnan(a[0] + b[0])
    assert_compares(early.compare(late), a[:, sea], b[:, sea])


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    a, b = fit(frame(A), 4), fit(frame(B), 3, columns=NAMES[4:])
    for name, model in {
        "a": a,
        "b": b,
        "c": fit(B, 2, standardize=True),
        "d": fit(B[:, :3]),
    }.items():
        model.save(f"{name}.h5")
    assert main(["compare", "a.h5", "b.h5", "-k", "2"]) == 0
    summary, matches, angles = capsys.readouterr().out.split("\n\n")
    assert summary == "Compared on 20 shared features, of 24 in a.h5 and 20 in b.h5."
    found = a.truncate(2).compare(b.truncate(2))
    table = np.loadtxt(matches.splitlines()[1:])
    close(table, np.c_[[1, 2], found.matches + 1, found.cosines], atol=1e-6)
    close(np.loadtxt(angles.splitlines()[1:])[:, 1], found.angles, rtol=1e-3)
    assert main(["compare", "a.h5", "c.h5"]) == main(["compare", "a.h5", "d.h5"]) == 2
    errors = capsys.readouterr().err
    assert "--standardize, which is False for a.h5" in errors and "d.h5 has 3 features" in errors
    assert main(["compare", "a.h5", "c.h5", "--no-strict"]) == 0
