"""What every kind of output promises."""

import pickle
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca._errors import InputError
from streampca._storage.output import Target, check_target, claim, staged, staged_together
from tests.storage.output.outputs import (
    DATA,
    fill,
    layout_of,
    load,
    reading,
    snapshot,
    store,
    user_file,
)


@dataclass(frozen=True)
class Kind:
    name: str
    existing: dict | None = None  # how the user's file was made

    def path(self, folder):
        path = folder / self.name
        return path if self.existing is None else user_file(path, **self.existing)


KINDS = {
    "hdf5": Kind("out.h5"),
    "npy": Kind("out.npy"),
    "csv": Kind("out.csv"),
    "tsv": Kind("out.tsv"),
    "zarr": Kind("out.zarr"),
    "into hdf5": Kind("data.h5", {}),
    "into latest hdf5": Kind("data.h5", {"libver": "latest"}),
    "into hdf5 with a user block": Kind("data.h5", {"userblock_size": 1024}),
    "into paged hdf5": Kind("data.h5", {"fs_strategy": "page", "fs_persist": True}),
    "into zarr 2": Kind("data.zarr", {"zarr_format": 2}),
    "into zarr 3": Kind("data.zarr", {"zarr_format": 3}),
}


@pytest.fixture(params=KINDS.values(), ids=KINDS.keys(), scope="module")
def kind(request):
    return request.param


@st.composite
def foldings(draw):
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    sample_axes = draw(st.sets(st.sampled_from(range(len(shape))), min_size=1))
    dtype = draw(st.sampled_from(["f4", "f8", "u1", "i2"]))
    array = np.random.default_rng(1).uniform(0, 100, shape).astype(dtype)
    return array, tuple(sorted(sample_axes)), draw(st.integers(2, 30))


@settings(max_examples=6)
@given(folding=foldings())
def test_what_is_written_in_any_order_reads_back(kind, tmp_path_factory, folding):
    array, sample_axes, rows = folding
    path = kind.path(tmp_path_factory.mktemp("out"))
    store(path, array, rows=rows, sample_axes=sample_axes)
    found = load(path)
    if path.suffix in (".csv", ".tsv"):
        found = found.astype(array.dtype)
        array = np.moveaxis(array, sample_axes, range(len(sample_axes))).reshape(found.shape)
    np.testing.assert_array_equal(found, array, strict=True)
    assert list(path.parent.iterdir()) == [path]
    if kind.existing is not None:
        np.testing.assert_array_equal(load(path, "X"), DATA + 1)


@given(folding=foldings())
def test_memory_gets_the_same(folding):
    array, sample_axes, rows = folding
    sink = store(None, array, rows=rows, sample_axes=sample_axes)
    np.testing.assert_array_equal(sink.array, array, strict=True)


def test_no_samples_make_an_empty_array(kind, tmp_path):
    path = kind.path(tmp_path)
    store(path, DATA[:0])
    if path.suffix in (".csv", ".tsv"):
        assert len(path.read_text().splitlines()) == 1
    else:
        assert load(path).shape == (0, 6)


@pytest.mark.parametrize("earlier", [False, True])
def test_an_interruption_leaves_every_byte_as_it_was(kind, tmp_path, earlier):
    path, layout = kind.path(tmp_path), layout_of(DATA)
    if earlier:
        store(path, -DATA)
    before = snapshot(tmp_path)
    with pytest.raises(KeyboardInterrupt), staged(Target(path, "scores", True), layout, []) as sink:
        fill(sink, DATA, layout)
        during = snapshot(tmp_path)
        raise KeyboardInterrupt
    assert snapshot(tmp_path) == before
    assert {at: it for at, it in during.items() if ".streampca-partial" not in str(at)} == before


def test_a_stop_need_not_wait_for_the_deleting_and_the_next_job_is_safe_from_it(kind, tmp_path):
    path, layout = kind.path(tmp_path), layout_of(DATA)
    with (
        mock.patch.object(claim, "_PATIENCE", 0),
        pytest.raises(KeyboardInterrupt),
        staged(Target(path, "scores"), layout, []) as sink,
    ):
        fill(sink, -DATA, layout)
        raise KeyboardInterrupt
    store(path)
    np.testing.assert_array_equal(load(path), DATA)


def test_only_overwrite_replaces_and_only_the_named_array(kind, tmp_path):
    path = kind.path(tmp_path)
    store(path)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="already exists.*`overwrite=True`"):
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
    alias.symlink_to(path)
    for target, source in ((alias, path), (path, alias)):
        with pytest.raises(InputError, match="is the input"):
            check_target(Target(target, "/./scores/", True), reading(source, "/scores"))


def test_a_second_job_is_refused_and_the_first_goes_on(kind, tmp_path):
    path, layout = kind.path(tmp_path), layout_of(DATA)
    with staged(Target(path, "scores", False), layout, []) as sink:
        fill(sink, DATA, layout)
        with pytest.raises(InputError, match="Another job is writing"):
            store(path, -DATA, dataset="other")
    np.testing.assert_array_equal(load(path), DATA)


def test_what_appears_during_the_job_is_not_replaced(kind, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    theirs, layout = kind.path(tmp_path / "elsewhere"), layout_of(DATA)
    store(theirs, -DATA)
    path = tmp_path / kind.name
    with (
        pytest.raises(InputError, match="exists"),
        staged(Target(path, "scores"), layout, []) as sink,
    ):
        fill(sink, DATA, layout)
        theirs.rename(path)
    np.testing.assert_array_equal(load(path), -DATA)


def test_sinks_pickle_and_only_zarr_is_for_other_processes(kind, tmp_path):
    path, layout = kind.path(tmp_path), layout_of(DATA)
    with staged(Target(path, "scores", False), layout, []) as sink:
        assert sink.portable == (path.suffix == ".zarr")
        fill(pickle.loads(pickle.dumps(sink)), DATA, layout)
    np.testing.assert_array_equal(load(path), DATA)
    assert store(path, overwrite=True).token != sink.token


def test_two_datasets_are_stored_together(kind, tmp_path):
    path, columns = kind.path(tmp_path), {"t2": DATA[:, 0], "q": DATA[:, 1]}
    layouts = [layout_of(column, dims=("time",)) for column in columns.values()]
    together = staged_together([Target(path, name) for name in columns], layouts, [])
    if path.suffix == ".npy":
        with pytest.raises(InputError, match="one array, not t2 and q"), together:
            pass
        return
    with together as sinks:
        for sink, column, layout in zip(sinks, columns.values(), layouts, strict=True):
            fill(sink, column, layout)
    text = path.suffix in (".csv", ".tsv")
    found = load(path) if text else np.column_stack([load(path, name) for name in columns])
    np.testing.assert_array_equal(found, DATA[:, :2])


@pytest.mark.parametrize("name", ["out.h5", "out.npy", "out.csv", "out.zarr"])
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
        with pytest.raises(InputError, match="left as it is"):
            store(tmp_path / name, overwrite=True)
        assert snapshot(tmp_path) == before

    def test_a_missing_folder_is_named(self, tmp_path, name):
        with pytest.raises(InputError, match="no folder .*typo"):
            check_target(Target(tmp_path / "typo" / name, "scores"), [])

    def test_the_leftovers_of_a_killed_job_are_cleared(self, tmp_path, name):
        stage = tmp_path / f".{name}.streampca-partial"
        (stage / "0123" / "c").mkdir(parents=True)
        (stage / "draft").write_bytes(b"\xff" * 100_000)
        store(tmp_path / name)
        np.testing.assert_array_equal(load(tmp_path / name), DATA)
        assert not stage.exists()
