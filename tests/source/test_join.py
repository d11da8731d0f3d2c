"""Joining files, choosing columns, and what lies beside the data."""

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import streampca
from tests.public import refused
from tests.stores.contract import Workspace, beside, check_source, labels, read_all
from tests.stores.test_formats import WRITERS
from tests.systems import open_files

CUBE = np.random.default_rng(0).integers(0, 100, (40, 3, 4))
ROWS = CUBE.reshape(40, -1)
POSITIONS = pd.DataFrame([range(6)], columns=["a", "b,c", "900", "d", "d", "e"])


def test_parts_join_in_order_with_their_types_promoted(tmp_path):
    np.save(tmp_path / "a.npy", CUBE[:3].astype("u1"))
    np.save(tmp_path / "empty.npy", CUBE[:0])
    WRITERS["hdf5"](tmp_path / "b.h5", CUBE[3:30].astype("f4"))
    parts = [tmp_path / "empty.npy", tmp_path / "a.npy", tmp_path / "empty.npy", tmp_path / "b.h5"]
    source = streampca.open([*parts, CUBE[30:].astype("i2"), CUBE[:0]])
    assert (source.dtype, source.shape) == (np.float32, CUBE.shape)
    assert source.matrix.locate(3) == (f"{tmp_path.as_posix()}/b.h5:/X", 0)
    check_source(source, CUBE)


def test_parts_join_along_their_first_sample_axis():
    source = streampca.open([CUBE[:, :1], CUBE[:, 1:]], sample_axes=(1, 2))
    assert source.shape == CUBE.shape
    check_source(source, ROWS.T)


def test_a_glob_is_in_natural_order_without_unfinished_outputs(tmp_path):
    for name, rows in [("p10", CUBE[20:]), ("p9", CUBE[:20]), ("p3.streampca-partial", CUBE)]:
        WRITERS["npy"](tmp_path / name, rows)
    check_source(streampca.open(tmp_path / "p*"), CUBE)
    WRITERS["npy"](tmp_path / "p[9]", CUBE[:2])
    check_source(streampca.open(tmp_path / "p[9]"), CUBE[:2])


def test_a_file_of_another_shape_is_named(tmp_path):
    np.save(tmp_path / "a.npy", CUBE)
    np.save(tmp_path / "b.npy", CUBE[:, :2])
    with refused(match=r"b.npy has the shape \(40, 2, 4\).*a.npy has \(40, 3, 4\)"):
        streampca.open(tmp_path / "*.npy")


def test_many_small_files_share_blocks_and_few_descriptors(tmp_path):
    for at in range(300):
        np.save(tmp_path / f"{at}.npy", np.full((2, 3), at))
    source = streampca.open(tmp_path / "*.npy")
    assert source.matrix.block_end(0, 0, 101) == 100
    before = open_files()
    with Workspace() as workspace:
        block = source.matrix.read(slice(0, 600), slice(0, 3), workspace)
        assert open_files() < before + 100
    np.testing.assert_array_equal(block[:, 0], np.arange(600) // 2)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([4, -1, 0], [4, 5, 0]),
        (np.array([3, 1]), [3, 1]),
        (range(1, 3), [1, 2]),
        (slice(None, None, 2), [0, 2, 4]),
        ([True, False, False, False, False, True], [0, 5]),
        (["e", range(2), 3], [5, 0, 1, 3]),
        ("b,c", [1]),
        ("900", [2]),
        ("3:5, 0,e", [3, 4, 0, 5]),
        (":-4", [0, 1]),
    ],
)
def test_columns_are_written_in_many_ways(columns, expected):
    assert streampca.open(POSITIONS, columns=columns)[0].tolist() == expected


@pytest.mark.parametrize(
    ("columns", "symptom"),
    [
        ([6], "index 6"),
        ("0:7", "outside 0:6"),
        ([], "none"),
        ([0, "a"], "more than once"),
        ([True], "mask of 1"),
        ("d", "Several"),
        ("9000x", "nearest names are '900'"),
        ([1.5], "not 1.5"),
    ],
)
def test_wrong_columns_are_refused(columns, symptom):
    with refused(match=symptom):
        streampca.open(POSITIONS, columns=columns)


@pytest.mark.parametrize("indices", [[2, 3, 4], [11, 0, 5], [7]])
def test_a_selection_is_outermost_and_keeps_the_contract(tmp_path, indices):
    np.save(tmp_path / "a.npy", CUBE[:9])
    source = streampca.open([tmp_path / "a.npy", CUBE[9:]], columns=indices)
    axes, kept = source.features.stored, source.features.indices
    assert (axes.flat_shape[1], kept.tolist()) == (ROWS.shape[1], indices)
    check_source(source, ROWS[:, indices])
    check_source(streampca.open(source, columns="::-1"), ROWS[:, indices[::-1]])


@pytest.mark.parametrize("sample_axes", [3, (0, 0), "time", 1.5])
def test_wrong_sample_axes_are_refused(sample_axes):
    with refused(match="`sample_axes=`"):
        streampca.open(CUBE, sample_axes=sample_axes)


def test_masks_weights_and_labels_lie_beside_the_data(tmp_path):
    for at, rows in enumerate([slice(0, 15), slice(15, 40)]):
        with h5py.File(tmp_path / f"{at}.h5", "w") as file:
            file["train/X"], file["train/w"] = CUBE[rows], np.arange(40.0)[rows]
            file["name"] = [f"é{sample}" for sample in range(40)][rows]
            file["keep"] = CUBE[0] > 50
    source = streampca.open(tmp_path / "*.h5", dataset="/train/X", columns="keep")
    check_source(source, ROWS[:, ROWS[0] > 50])
    for name in ("train/w", "w"):
        np.testing.assert_array_equal(read_all(beside(source, name))[:, 0], np.arange(40))
    assert labels(source, "name").tolist() == [f"é{sample}" for sample in range(40)]
    with refused(match="12 values, but .* 15 samples"):
        labels(source, "keep")
    with refused(match='no dataset "v"'):
        beside(source, "v")
    with refused(match="not in a file"):
        beside(streampca.open(CUBE), "w")


UNDECODED = {"_FillValue": 7, "scale_factor": 0.5}
DECODED = np.where(ROWS == 7, np.nan, ROWS / 2)


@pytest.mark.parametrize(
    ("wrap", "options", "expected"),
    [
        (lambda x: x, {}, ROWS),
        (lambda x: x, {"sample_axes": (1, 2)}, ROWS.T),
        (lambda x: x, {"columns": [11, 0, 5]}, ROWS[:, [11, 0, 5]]),
        (streampca.open, {"columns": "2:6"}, ROWS[:, 2:6]),
        (lambda x: [x[:9], x[9:].astype("f4")], {"columns": "::2"}, ROWS[:, ::2]),
        (lambda x: xr.DataArray(x, attrs=UNDECODED), {}, DECODED),
        (
            lambda x: [xr.DataArray(x, attrs=UNDECODED), x],
            {"columns": "::-1"},
            np.vstack([DECODED, ROWS])[:, ::-1],
        ),
    ],
    ids=["plain", "turned", "selected", "reopened", "joined", "decoded", "all together"],
)
def test_every_view_keeps_a_dask_array_lazy(wrap, options, expected):
    computed = []

    def watched(chunk):
        computed.append(chunk.shape)
        return chunk

    cube = da.from_array(CUBE, (15, 2, 4)).map_blocks(watched, meta=CUBE[:0, :0, :0])
    source = streampca.open(wrap(cube), **options)
    lazy = source.matrix.lazy()
    assert isinstance(lazy, da.Array)
    assert not computed
    values = lazy.compute(scheduler="sync")
    assert lazy.dtype == values.dtype == source.dtype
    np.testing.assert_array_equal(values, expected)
    check_source(source, expected)


def test_a_dask_array_that_is_still_packed_is_projected_lazily():
    packed = xr.DataArray(da.from_array(CUBE, (15, 3, 4)), attrs=UNDECODED)
    model = streampca.fit(DECODED.reshape(CUBE.shape), 3, missing="mean")
    scores = model.project(packed)
    assert isinstance(scores, da.Array)
    expected = np.nan_to_num(DECODED - model.mean.ravel()) @ model.components.reshape(3, -1).T
    np.testing.assert_allclose(scores.compute(scheduler="sync"), expected, atol=1e-10)
