"""What every kind of output promises."""

import numpy as np
import pytest
import xarray
from hypothesis import given, settings

import streampca
from tests.output.outputs import (
    DATA,
    Watched,
    assert_holds,
    foldings,
    load,
    snapshot,
    store,
)
from tests.public import refused
from tests.systems import symlink


@settings(max_examples=4)
@given(folding=foldings())
def test_an_array_of_any_shape_and_type_reads_back(kind, tmp_path_factory, folding):
    array, sample_axes = folding
    path = kind.path(tmp_path_factory.mktemp("out"))
    store(path, streampca.open(array, sample_axes=sample_axes))
    assert_holds(path, array, sample_axes)
    assert list(path.parent.iterdir()) == [path]
    if kind.existing is not None:
        np.testing.assert_array_equal(load(path, "X"), DATA + 1)


@settings(max_examples=10)
@given(folding=foldings())
def test_memory_gets_the_same(folding):
    array, sample_axes = folding
    found = store(None, streampca.open(array, sample_axes=sample_axes))
    np.testing.assert_array_equal(found, array, strict=True)


@pytest.mark.parametrize("earlier", [False, True])
def test_an_interruption_leaves_every_byte_as_it_was(kind, tmp_path, earlier):
    path, during = kind.path(tmp_path), {}
    if earlier:
        store(path, -DATA)
    before = snapshot(tmp_path)

    def interrupt():
        during.update(snapshot(tmp_path))
        raise KeyboardInterrupt

    data = Watched(interrupt, np.ones((200_000, 6), "u1"))
    with pytest.raises(KeyboardInterrupt):
        store(path, data, overwrite=True, workers=1)
    assert data.unread < len(data.values)  # so some samples had been written
    assert snapshot(tmp_path) == before != during
    assert {at: it for at, it in during.items() if ".streampca-partial" not in str(at)} == before
    store(path, overwrite=earlier)
    np.testing.assert_array_equal(load(path), DATA)


def test_only_overwrite_replaces_and_only_the_named_array(kind, tmp_path):
    path = kind.path(tmp_path)
    store(path)
    before = snapshot(tmp_path)
    with refused(match="already exists.*`overwrite=True`"):
        store(path, -DATA)
    assert snapshot(tmp_path) == before
    store(path, -DATA[:20], overwrite=True)
    np.testing.assert_array_equal(load(path), -DATA[:20])
    if kind.existing is not None:
        np.testing.assert_array_equal(load(path, "X"), DATA + 1)


def test_the_input_is_never_replaced_however_it_is_spelled(kind, tmp_path):
    path = kind.path(tmp_path)
    store(path)
    alias = tmp_path / f"alias{path.suffix}"
    symlink(alias, path)
    for target, source in ((alias, path), (path, alias)):
        data = streampca.open(source, dataset="/scores" if kind.names_arrays else None)
        with refused(match="is the input"):
            store(target, data, "/./scores/", overwrite=True)


def test_a_second_job_is_refused_and_the_first_goes_on(kind, tmp_path):
    path = kind.path(tmp_path)

    def second_job():
        with refused(match="Another job is writing"):
            store(path, -DATA, dataset="other")

    store(path, data := Watched(second_job))
    assert not data.actions
    np.testing.assert_array_equal(load(path), DATA)


def test_what_appears_during_the_job_is_not_replaced(kind, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    theirs, path = kind.path(tmp_path / "elsewhere"), tmp_path / kind.name
    store(theirs, -DATA)
    with refused(match="exists"):
        store(path, Watched(lambda: theirs.rename(path)))
    np.testing.assert_array_equal(load(path), -DATA)


def test_two_datasets_are_stored_together(kind, tmp_path):
    path, model = kind.path(tmp_path), streampca.fit(DATA, 2)
    data = xarray.DataArray(DATA, dims=("time", "site"))
    if path.suffix in (".npy", ".tif"):
        advice = r'End the name in "\.h5", "\.zarr", "\.csv" or "\.parquet"\.$'
        with refused(match=f"{path.name} can hold one array, not t2 and q. {advice}"):
            model.outliers(data, out=path)
        return
    model.outliers(data, out=path)
    if kind.names_arrays:
        found = np.column_stack([load(path, name) for name in ("t2", "q")])
    else:
        found = load(path)
    expected = model.outliers(data)
    np.testing.assert_array_equal(found, np.column_stack([expected.t2, expected.q]))


@pytest.mark.parametrize("name", ["out.h5", "out.npy", "out.csv", "out.pq", "out.tiff", "out.zarr"])
class TestWhatIsInTheWay:
    @pytest.mark.parametrize("make", ["touch", "mkdir"])
    def test_an_empty_file_gives_way_and_an_empty_folder_only_to_zarr(self, tmp_path, name, make):
        getattr(tmp_path / name, make)()
        if make == "mkdir" and name != "out.zarr":
            with pytest.raises(ValueError, match="it is a folder"):
                store(tmp_path / name)
            return
        store(tmp_path / name)
        np.testing.assert_array_equal(load(tmp_path / name), DATA)

    @pytest.mark.parametrize("inside", ["", "thesis.tex"])
    def test_other_things_stay_even_with_overwrite(self, tmp_path, name, inside):
        (tmp_path / name / inside).parent.mkdir(exist_ok=True)
        (tmp_path / name / inside).write_bytes(b"years\0of work")
        before = snapshot(tmp_path)
        with refused(match="left as it is"):
            store(tmp_path / name, overwrite=True)
        assert snapshot(tmp_path) == before

    def test_a_missing_folder_is_named(self, tmp_path, name):
        with refused(match="no folder .*typo"):
            store(tmp_path / "typo" / name)

    def test_a_name_that_is_too_long_is_refused(self, tmp_path, name):
        with refused(match="too long"):
            store(tmp_path / ("a" * 300 + name))

    def test_the_leftovers_of_a_killed_job_are_cleared(self, tmp_path, name):
        stage = tmp_path / f".{name}.streampca-partial"
        (stage / "0123" / "c").mkdir(parents=True)
        (stage / "draft").write_bytes(b"\xff" * 100_000)
        store(tmp_path / name)
        np.testing.assert_array_equal(load(tmp_path / name), DATA)
        assert not stage.exists()
