"""A job that is stopped or killed goes on from its checkpoints, with the same bits."""

import os
import struct
import tracemalloc
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from time import sleep
from zlib import crc32

import dask.array as da
import numpy as np
import pytest
from distributed import Client
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

import streampca
from streampca import StreamPCAError
from streampca._engine import checkpoint
from streampca._protocols import View
from streampca._system import TERMINATE
from tests.engine.clusters import PROCESSES, cut_small_data, shared_client
from tests.oracle import oracle, samples, variance_error
from tests.systems import KILL, WINDOWS, send, status_of

SOLVERS = {"covariance": (20000, 64), "gram": (64, 40000), "krylov": (8000, 300)}


@cache
def data_for(solver):
    return samples(*SOLVERS[solver], dtype=np.float32, decay=2)


class Counted(View):
    """Has about 24 blocks, logs their reads, and signals a process at one of them."""

    def __init__(self, path, log, alarm=None):
        super().__init__(streampca.open(path).matrix)
        self.log, self.alarm = log, alarm

    def block_end(self, axis, start, length):
        return min(start + min(length, self.shape[axis] // 24), self.shape[axis])

    def read(self, samples, features, workspace):
        turn = FileLock(f"{self.log}.lock") if WINDOWS else nullcontext()  # its appends may collide
        with turn, self.log.open("ab", buffering=0) as file:
            file.write(b".")
            count = file.tell()
        if self.alarm and count == self.alarm.read:
            send(self.alarm.process, self.alarm.number)
        if self.alarm and count >= self.alarm.read:
            sleep(0.3)  # or so small a job would end before the signal is heard
        return super().read(samples, features, workspace)


@dataclass(frozen=True)
class Alarm:
    read: int
    number: int
    process: int = 0


@dataclass(frozen=True)
class Job:
    kind: str
    folder: Path
    model: streampca.Model | None = None

    @staticmethod
    def of(kind, folder):
        x = data_for(kind) if kind in SOLVERS else None
        model = None
        if x is None:
            x = np.random.default_rng(0).standard_normal((4096, 512), np.float32)
            model = streampca.fit(x[:50], 4)
        np.save(folder / "x.npy", x[:, :4] if kind == "recover" else x)
        return Job(kind, folder, model)

    def run(self, client=None, alarm=None, **options):
        """The result, and how many blocks were read for it."""
        (log := self.folder / "reads").write_bytes(b"")
        data = streampca.Source.bare(Counted(self.folder / "x.npy", log, alarm))
        options = {"checkpoint": self.folder / "kept", "workers": 2, "client": client} | options
        if self.model is None:
            with pytest.MonkeyPatch.context() as patch:  # only the reads of passes are counted
                patch.setattr("streampca._fit.from_data.with_limits", lambda model, *_: model)
                model = streampca.fit(data, 3, solver=self.kind, **options)
            result = np.c_[model.components, model.explained_variance]
        else:
            apply = getattr(self.model, self.kind)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("streampca._output.zarr_array.box", short_box)
                result = np.asarray(
                    apply(data, out=self.folder / "out.zarr", overwrite=True, **options)
                )
        return result, log.stat().st_size

    def interrupt(self, alarm, client=None):
        """Run in a process of its own, until the alarm."""
        address = client and client.scheduler.address
        process = PROCESSES.Process(target=self._doomed, args=(alarm, address))
        process.start()
        process.join(120)
        process.kill()
        return status_of(process)

    def _doomed(self, alarm, address):
        if alarm.number == KILL:
            set_pace(0, 1e9)
        with Client(address, set_as_default=False) if address else nullcontext() as client:
            self.run(client, replace(alarm, process=os.getpid()))


def short_box(shape, most):
    """Chunks of an output that are a little shorter than a block, and do not end where those do."""
    return (min(shape[0], 128),)


def set_pace(interval, cost):
    checkpoint._INTERVAL, checkpoint._COST = interval, cost


@pytest.fixture(params=["threads", "cluster"])
def client(request):
    if request.param == "threads":
        yield None
        return
    yield shared_client()
    shared_client().run(set_pace, checkpoint._INTERVAL, checkpoint._COST)


def busy(client):
    return any(client.run(lambda dask_worker: len(dask_worker.state.executing)).values())


@pytest.mark.parametrize("number", [TERMINATE, KILL], ids=["stopped", "killed"])
@pytest.mark.parametrize("kind", [*SOLVERS, "project", "recover"])
def test_the_same_call_goes_on_to_the_same_bits(client, tmp_path, capsys, kind, number):
    if client and WINDOWS and number == TERMINATE:
        pytest.skip("a worker cannot signal its driver on Windows")
    job = Job.of(kind, tmp_path)
    calm, reads = job.run(client, checkpoint=None)
    moment = int(np.random.default_rng([crc32(kind.encode()), number]).integers(8, reads - 8))
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept" / "notes.checkpoint").write_text("not ours")
    if client and number == KILL:
        client.run(set_pace, 0, 1e9)

    status = job.interrupt(Alarm(moment, number), client)
    assert status == 128 + number
    if client and number == TERMINATE:
        assert not busy(client)
    while client and busy(client):  # the workers of a killed driver stop by themselves
        sleep(0.02)
    assert (tmp_path / "reads").stat().st_size < reads

    resumed, again = job.run(client)
    assert f"Resuming from {tmp_path / 'kept'}: pass 1 (" in capsys.readouterr().err
    assert np.array_equal(resumed, calm)
    # Each worker may lose the block that it was on, and those of an output's unfinished chunk.
    # The Gram solver's last pass starts again.
    lost = 2 if kind in SOLVERS else 4
    assert again <= max(reads - moment + lost, reads / 2 * (kind == "gram"))
    assert [path.name for path in (tmp_path / "kept").iterdir()] == ["notes.checkpoint"]


def test_a_dask_array_resumes_on_a_cluster(tmp_path):
    client = shared_client()

    def fragile(chunk, block_id=None):
        (tmp_path / f"computed-{block_id[0]}").touch()
        if block_id[0] == 3 and (tmp_path / "broken").exists():
            raise ConnectionError
        return chunk

    array = da.random.default_rng(0).random((20000, 16), chunks=(5000, -1))
    array = array.map_blocks(fragile, meta=array._meta)
    options = {"client": client, "workers": 1, "checkpoint": tmp_path / "kept"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streampca._engine.plan.CARRIED", 1)
        patch.setattr(checkpoint, "is_guessed", lambda _: False)  # `fragile` changes no value
        cut_small_data(patch)
        calm = streampca.fit(array, 3, **options)
        (tmp_path / "broken").touch()
        with pytest.raises(ConnectionError):
            streampca.fit(array, 3, **options)
        for path in [tmp_path / "broken", *tmp_path.glob("computed-*")]:
            path.unlink()
        resumed = streampca.fit(array, 3, **options)
        assert np.array_equal(resumed.components, calm.components)
    assert [path.name for path in tmp_path.glob("computed-*")] == ["computed-3"]


class Fragile(View):
    """Data that only the driver can read. It notes each read, and fails at a sample if given."""

    def __init__(self, values, fails_at=None):
        super().__init__(streampca.open(values).matrix)
        self.fails_at, self.starts = fails_at, []

    def read(self, samples, features, workspace):
        if self.fails_at and samples.stop > self.fails_at:
            raise ConnectionError
        self.starts.append(samples.start)
        return super().read(samples, features, workspace)


@pytest.mark.parametrize("kind", ["fit", "project"])
def test_data_that_the_driver_sends_resumes(tmp_path, monkeypatch, capsys, kind):
    x = samples(8000, 8)
    model, options = streampca.fit(x, 3), {"client": shared_client(), "checkpoint": tmp_path}
    cut_small_data(monkeypatch)
    monkeypatch.setattr("streampca._engine.plan.CARRIED", 1)

    def run(data):
        if kind == "fit":
            found = streampca.fit(streampca.Source.bare(data), 3, workers=1, **options)
            return np.vstack([found.mean, found.components])
        out = {"out": tmp_path / "out.zarr", "overwrite": True}
        return np.asarray(model.project(streampca.Source.bare(data), workers=1, **out, **options))

    calm = run(Fragile(x))
    with pytest.raises(ConnectionError):
        run(Fragile(x, fails_at=7000))
    assert not capsys.readouterr().err
    assert np.array_equal(run(data := Fragile(x)), calm)
    assert data.starts[:2] == [4000, 6000]  # the third span was under way
    assert "was 50% done." in capsys.readouterr().err


@pytest.fixture
def stopped(tmp_path):
    job = Job.of("covariance", tmp_path)
    assert job.interrupt(Alarm(12, TERMINATE)) == 128 + TERMINATE
    return job


@pytest.mark.parametrize("change", ["data", "option", "weights"])
def test_nothing_is_resumed_after_a_change(stopped, change):
    x, options = np.load(stopped.folder / "x.npy"), {}
    if change == "data":
        np.save(stopped.folder / "x.npy", x := 2 * x)
    else:
        options = {"standardize": True} if change == "option" else {"sample_weights": x[:, 0] > 0}
    result, reads = stopped.run(**options)
    assert not list((stopped.folder / "kept").iterdir())
    fresh, all_reads = stopped.run(checkpoint=None, **options)
    assert np.array_equal(result, fresh)
    assert reads == all_reads


def test_a_faulty_checkpoint_is_refused_or_passed_over(stopped):
    kept = {path: path.read_bytes() for path in sorted((stopped.folder / "kept").iterdir())}
    path, good = next(iter(kept.items()))
    calm, _ = stopped.run(checkpoint=None)
    key = range(24, 56)  # with another key, the file belongs to another job

    @given(
        st.sampled_from(["flip", "cut", "grow", "newer"]),
        st.integers(0, 80) | st.integers(0, len(good) - 1),
        st.integers(1, 255),
    )
    def check(fault, at, byte):
        for each, contents in kept.items():
            each.write_bytes(contents)
        with path.open("r+b") as file:
            if fault == "flip":
                file.seek(at)
                file.write(bytes([good[at] ^ byte]))
            elif fault == "newer":
                file.seek(20)
                file.write(struct.pack("<I", checkpoint._VERSION + byte))
            else:
                file.truncate(at if fault == "cut" else len(good) + byte)
        try:
            result, _ = stopped.run()
        except StreamPCAError as error:
            assert isinstance(error, ValueError)
            assert path.name in str(error)
            assert ("newer streampca" if fault == "newer" else "Delete it") in str(error)
        else:
            assert (fault == "flip" and at in key) or (fault == "cut" and 20 <= at < key.stop)
            assert np.array_equal(result, calm)

    check()


def test_a_checkpoint_that_is_too_long_is_not_read_to_its_end(tmp_path):
    keeper = checkpoint.Checkpoint(tmp_path / "pass", bytes(32)).keeper(range(9))
    keeper.save(np.ones(5), 9)
    os.truncate(tmp_path / "pass-0.checkpoint", 10**7)
    tracemalloc.start()
    try:
        with pytest.raises(StreamPCAError, match="is damaged"):
            keeper.restore(np.zeros(5))
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamPCAError, match="checkpoint folder"):
        streampca.fit(samples(50, 3), checkpoint=tmp_path / "file" / "kept")
    model = streampca.fit(samples(50, 3), checkpoint=tmp_path / "new" / "kept")
    assert variance_error(model, oracle(samples(50, 3))) < 1e-10
