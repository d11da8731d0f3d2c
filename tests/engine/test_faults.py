"""Whatever befalls a job, it ends in a right result or a clear message, and nothing is lost."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import zarr

import streampca
from streampca._engine.loop import Writing
from streampca._system import TERMINATE
from tests.engine.clusters import PROCESSES
from tests.output.outputs import load, snapshot
from tests.public import main
from tests.systems import KILL, not_on_windows, send, status_of

DATA = np.random.default_rng(0).normal(size=(600, 8))
OUTPUTS = ["out.h5", "out.npy", "out.csv", "out.zarr", "data.h5", "data.zarr"]
MOMENTS = 2  # for each output and signal


@dataclass(frozen=True)
class Job:
    """`streampca project` in a folder, on its Zarr store if that is also the output."""

    folder: Path
    out: str

    @property
    def data(self):
        return self.folder / ("data.zarr" if self.out == "data.zarr" else "data.h5")

    @property
    def arguments(self):
        paths = map(str, (self.folder / "model.h5", self.data))
        return ["project", *paths, "-d", "X", "-o", str(self.folder / self.out), "--overwrite"]

    def run(self, prepare=None):
        """The exit status as a shell gives it, and stderr."""
        log = self.folder.parent / "stderr"
        process = PROCESSES.Process(target=_child, args=(self.arguments, log, prepare))
        process.start()
        process.join(60)
        process.kill()
        assert "Traceback" not in log.read_text()
        return status_of(process), " ".join(log.read_text().split())

    def project(self, **options):
        model = streampca.load(self.folder / "model.h5")
        model.project(self.data, dataset="X", out=self.folder / self.out, overwrite=True, **options)

    def scores(self):
        """None if there is no output. One that opens must be whole."""
        try:
            return load(self.folder / self.out)
        except (FileNotFoundError, KeyError):
            return None


def _child(arguments, log, prepare):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if prepare:
        prepare()
    sys.exit(main(arguments))


def at_each_step(action):
    """Call `action(n)` just before the job's nth dealing with its stage."""
    steps = itertools.count()

    def hook(event, arguments):
        watched = event in ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")
        if watched and ".streampca-partial" in str(arguments[0]):
            action(next(steps))

    sys.addaudithook(hook)


def tally(step):
    os.write(2, b"#")


def stop_at(number, moment, step):
    if step == moment:
        send(os.getpid(), number)


def midway(action):
    """Act once, between the reading of a block and its writing."""
    write, pending = Writing.add, [action]

    def add(*arguments):
        if pending:
            pending.pop()()
        return write(*arguments)

    return mock.patch.object(Writing, "add", add)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    with h5py.File(folder / "data.h5", "w") as file:
        file["X"] = DATA
    zarr.open_group(folder / "data.zarr", mode="w").create_array("X", data=DATA, chunks=(100, 8))
    streampca.fit(DATA, 4).save(folder / "model.h5")
    return folder


@pytest.fixture(scope="module")
def scores(template):
    model = streampca.load(template / "model.h5")
    return pytest.approx((DATA - DATA.mean(0)) @ model.components.T, abs=1e-10)


@pytest.fixture
def folder(template, tmp_path):
    return shutil.copytree(template, tmp_path / "work")


@pytest.fixture(params=OUTPUTS)
def job(request, folder):
    return Job(folder, request.param)


def mount(*arguments):
    if not shutil.which("mount") or subprocess.run(["mount", *arguments], check=False).returncode:
        pytest.skip("this user may not mount a file system")


@pytest.fixture
def small_disk(template, folder):
    mount("-t", "tmpfs", "-o", "size=512k", "tmpfs", folder)
    yield shutil.copytree(template, folder, dirs_exist_ok=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


def visible(folder):
    """The bytes of every file outside a stage."""
    return {at: it for at, it in snapshot(folder).items() if ".streampca-partial" not in str(at)}


def test_a_stop_at_any_moment_loses_nothing(job, template, scores):
    before = snapshot(job.folder)
    status, log = job.run(partial(at_each_step, tally))
    assert status == 0, log
    finished = set(snapshot(job.folder))
    stops = [KILL, TERMINATE, signal.SIGINT]
    moments = np.linspace(2, log.count("#") - 2, MOMENTS * len(stops)).round()
    for moment, stop in zip(moments, itertools.cycle(stops)):
        shutil.rmtree(job.folder)
        shutil.copytree(template, job.folder)
        status, log = job.run(partial(at_each_step, partial(stop_at, stop, moment)))
        assert status == 128 + stop, log
        np.testing.assert_array_equal(load(job.data, "X"), DATA)
        if (found := job.scores()) is not None:
            assert found == scores
        elif stop != KILL:
            assert snapshot(job.folder) == before
        else:
            now = visible(job.folder)
            assert now.keys() == before.keys()
            assert all(it is False or now[at].startswith(it) for at, it in before.items())
        if stop == KILL:
            job.project()
            assert (job.scores(), set(snapshot(job.folder))) == (scores, finished)


def kill_midway():
    midway(partial(send, os.getpid(), KILL)).start()


def test_a_kill_while_overwriting_keeps_the_earlier_output(job, scores):
    job.project()
    before = snapshot(job.folder)
    assert job.run(kill_midway)[0] == 128 + KILL
    assert visible(job.folder) == before != snapshot(job.folder)


def test_a_file_that_cannot_grow_fails_the_run(job):
    before = snapshot(job.folder)
    resource = pytest.importorskip("resource")
    # Room for the message, but not for the scores.
    status, log = job.run(partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000)))
    assert (status, "Cannot write" in log) == (1, True), log
    assert snapshot(job.folder) == before


def fill_up(folder):
    with suppress(OSError), (folder / "ballast").open("wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


@pytest.mark.parametrize("out", OUTPUTS)
def test_a_disk_that_is_full_or_fills_up_is_named(small_disk, out, scores):
    job, ballast, before = Job(small_disk, out), small_disk / "ballast", snapshot(small_disk)
    fill_up(small_disk)
    with pytest.raises(streampca.StreamPCAError, match="Free some space"):
        job.project()
    ballast.unlink()
    with midway(partial(fill_up, small_disk)):
        if out in ("out.h5", "out.npy"):  # their space was reserved
            job.project()
            assert job.scores() == scores
            (small_disk / out).unlink()
        else:
            with pytest.raises(streampca.StreamPCAError, match="Free some space"):
                job.project()
    ballast.unlink()
    assert snapshot(small_disk) == before


@pytest.mark.parametrize("name", ["model.h5", "model.zarr"])
def test_a_full_disk_keeps_the_earlier_model(small_disk, name):
    streampca.fit(DATA, 2).save(small_disk / name, overwrite=True)
    fill_up(small_disk)
    with pytest.raises(streampca.StreamPCAError, match="Free some space"):
        streampca.fit(DATA, 3).save(small_disk / name, overwrite=True)
    assert len(streampca.load(small_disk / name).components) == 2


@not_on_windows("read-only folders")
def test_a_read_only_folder_is_refused(job, request):
    if os.geteuid():
        job.folder.chmod(0o555)
        request.addfinalizer(partial(job.folder.chmod, 0o755))
    else:  # root may write to any folder, but not to any disk
        mount("-o", "remount,ro", request.getfixturevalue("small_disk"))
    with pytest.raises(ValueError, match="read-only"):
        job.project()


def truncate(path):
    os.truncate(path if path.is_file() else path / "X/c/5/0", 3000)


def rewrite(path):
    if path.is_dir():
        zarr.open_array(path / "X")[-1] = 0
    else:
        with path.open("r+b") as file:  # as a program would that takes no lock
            file.seek(-8, os.SEEK_END)
            file.write(bytes(8))


@pytest.mark.parametrize("change", [truncate, rewrite])
def test_an_input_that_changes_during_the_run_gives_no_output(job, change):
    names = set(snapshot(job.folder))
    with midway(partial(change, job.data)), pytest.raises(ValueError, match="changed while"):
        job.project()
    assert set(snapshot(job.folder)) == names


def test_a_damaged_chunk_is_named_and_gives_no_output(job):
    if job.data.is_dir():
        (job.data / "X/c/3/0").write_bytes(b"not zstd")
    else:
        with h5py.File(job.data, "w") as file:
            array = file.create_dataset("X", data=DATA, chunks=(100, 8), compression="gzip")
            array.id.write_direct_chunk((300, 0), b"not gzip")
    before = snapshot(job.folder)
    with pytest.raises(ValueError, match=f"{job.data.name}.*damaged"):
        job.project()
    assert snapshot(job.folder) == before


@pytest.mark.parametrize("out", ["data.h5", "data.zarr"])
def test_unwritten_chunks_are_refused_before_any_output(folder, out):
    job = Job(folder, out)
    if job.data.is_dir():
        (job.data / "X/c/5/0").unlink()
    else:
        with h5py.File(job.data, "w") as file:
            file.create_dataset("X", DATA.shape, "f8", chunks=(100, 8))[:500] = DATA[:500]
    before = snapshot(folder)
    with pytest.raises(streampca.StreamPCAError, match='never written.*`rows="0:500"`'):
        job.project()
    assert snapshot(folder) == before


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_another_process_holds_is_refused(folder, mode):
    job = Job(folder, "out.h5")
    job.project()
    before = snapshot(folder)
    with h5py.File(folder / "out.h5", mode):
        status, log = job.run()
    assert (status, "open in another program" in log) == (2, True), log
    assert snapshot(folder) == before


def test_of_two_jobs_with_one_output_the_second_is_refused(job, scores):
    ends = []
    with midway(lambda: ends.append(job.run())):
        job.project()
    ((status, log),) = ends
    assert (status, "Another job is writing" in log) == (2, True), log
    assert job.scores() == scores


@pytest.mark.parametrize("out", ["out.h5", "out.npy", "out.csv", "out.zarr"])
def test_a_folder_of_other_things_is_left_alone(folder, out):
    (folder / out).mkdir()
    (folder / out / "thesis.tex").write_text("years of work")
    before = snapshot(folder)
    status, log = Job(folder, out).run()
    assert (status, "other things" in log) == (2, True), log
    assert snapshot(folder) == before
