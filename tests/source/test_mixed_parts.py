"""Lists whose parts were picked in unlike ways, and iterables whose blocks do not last."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from tests.oracle import samples
from tests.systems import open_files

X = samples(20, 6)
FRAME = pd.DataFrame(X).add_prefix("g")


@pytest.mark.parametrize("whole", [X, FRAME], ids=["array", "frame"])
def test_columns_that_only_some_parts_picked_are_not_picked_from_later_data(whole):
    model = streampca.fit([whole, streampca.open(X[:, ::-1], columns="::-1")], 2)
    assert_allclose(model.project(X), streampca.fit([X, X], 2).project(X), atol=1e-9)


@pytest.mark.parametrize("columns", [[1, 2, 4], [5, 4, 3, 2, 1, 0]], ids=["some", "reversed"])
@pytest.mark.parametrize("parts", [[X, FRAME], [FRAME, X]], ids=["array first", "table first"])
def test_columns_picked_from_an_array_and_a_table_are_picked_from_later_data(parts, columns):
    model = streampca.fit(parts, 2, columns=columns)
    wanted = streampca.fit(both := [X[:, columns]] * 2, 2).project(both)
    assert_allclose(model.project(parts), wanted, atol=1e-9)
    assert_allclose(model.project(X), wanted[:20], atol=1e-9)
    assert_allclose(model.project(FRAME), wanted[:20], atol=1e-9)


def test_the_rows_of_a_list_are_numbered_as_they_come():
    parts = [streampca.open(X, rows="0:2"), streampca.open(X, rows=[15, 12])]
    model = streampca.fit(X, 2)
    assert model.project(parts, keep_labels=True).index.tolist() == [0, 1, 2, 3]
    assert model.project(parts, rows=[3, 1], keep_labels=True).index.tolist() == [3, 1]


@pytest.mark.parametrize("kind", ["path", "h5py", "xarray"])
def test_a_block_may_be_gone_once_the_next_is_asked_for(tmp_path, kind):
    latitude = np.arange(6.0).reshape(2, 3) * 10
    coords = {"phi": (("y", "x"), latitude, {"units": "degrees_north"})}
    whole = xr.DataArray(X.reshape(20, 2, 3), coords, ("time", "y", "x"), name="v")

    counts = set()  # of the open files, after each block

    def blocks():
        for start in range(0, 20, 5):
            whole[start : start + 5].to_netcdf(path := tmp_path / f"{start}.nc")
            with (xr.open_dataset if kind == "xarray" else h5py.File)(path) as file:
                yield path if kind == "path" else file["v"]
            counts.add(open_files())
            path.unlink()

    model = streampca.fit(blocks(), 2, feature_weights="coslat")
    wanted = streampca.fit(whole, 2, feature_weights="coslat")
    assert_allclose(model.components, wanted.components, atol=1e-9)
    assert_allclose(model.to_xarray().phi, latitude)
    assert len(counts) == 1


def test_a_name_that_would_make_the_saved_model_huge_is_refused(tmp_path):
    frame = pd.DataFrame(np.eye(3, 5000), columns=["x" * 10**5, *map(str, range(4999))])
    model = streampca.fit(frame, 2)
    with pytest.raises(ValueError, match="one label has 100,000 characters"):
        model.save(tmp_path / "model.h5")
    assert not list(tmp_path.iterdir())
