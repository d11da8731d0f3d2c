"""A model picks its own columns from the tables that it is given."""

import numpy as np
import pandas as pd
import pytest

import streampca

DATA = np.random.default_rng(0).normal(size=(30, 4))


def write(path, header, broken=False):
    frame = pd.DataFrame(DATA, columns=list("wxyz"), dtype=object)
    frame.insert(1, "kind", "rose")
    if broken:
        frame.loc[7, "y"] = "?"
    frame.to_csv(path, index=False, header=header)
    return path


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("shards", [1, 2])
def test_columns_are_picked_again_past_labels_and_broken_cells(tmp_path, header, shards):
    paths = [write(tmp_path / "t.csv", header, broken=True)] * shards
    streampca.fit(paths, 2, columns="4,0,2").save(tmp_path / "model.h5")
    model, picked = streampca.load(tmp_path / "model.h5"), DATA[:, [3, 0, 1]]
    np.testing.assert_allclose(model.mean, picked.mean(axis=0))
    np.testing.assert_array_equal(model.project(paths)[:30], model.project(picked))


@pytest.mark.parametrize("header", [False, list("abcd")])
def test_an_order_of_all_columns_is_applied_once(tmp_path, header):
    np.savetxt(tmp_path / "fitted.txt", DATA)
    pd.DataFrame(DATA).to_csv(tmp_path / "new.csv", index=False, header=header)
    model = streampca.fit(tmp_path / "fitted.txt", 2, columns=[1, 2, 3, 0])
    expected = (DATA[:, [1, 2, 3, 0]] - model.mean) @ model.components.T
    for data in (tmp_path / "new.csv", DATA):
        np.testing.assert_allclose(model.project(data), expected, atol=1e-12)


def test_entries_of_a_list_column_are_picked_again(tmp_path):
    pd.DataFrame({"v": list(DATA)}).to_parquet(path := tmp_path / "t.parquet")
    model = streampca.fit(path, 2, dataset="v", columns="1:")
    np.testing.assert_array_equal(model.project(path), model.project(DATA[:, 1:]))


def test_shards_that_are_alike_get_one_notice(tmp_path):
    for shard in range(3):
        write(tmp_path / f"{shard}.csv", header=True)
    with pytest.warns(streampca.StreamPCAWarning, match='"kind".*2 more of the files') as caught:
        streampca.fit(str(tmp_path / "*.csv"), 2, columns="w,kind,x")
    assert [each.category for each in caught].count(streampca.StreamPCAWarning) == 1
