"""Hosts on one bridge, each with its own name, address and scratch folder, and Dask on them."""

import asyncio
import ctypes
import logging
import multiprocessing
import os
import subprocess
from pathlib import Path

import dask
from distributed import Scheduler, Worker

HUB, SCHEDULER = "10.0.0.1", "tcp://10.0.0.2:8786"

# Servers are forked from a process that has done the importing, so they start at once.
_PROCESSES = multiprocessing.get_context("forkserver")
_IMPORTED = ["tests.hosts.scenarios", "streampca._engine.dask.cluster", "scipy.linalg", "s3fs"]
_PROCESSES.set_forkserver_preload([*_IMPORTED, "streampca._stores.zarr.tree"])

# Dask then gives up a silent worker after 5 seconds, which is its least, and not after 5 minutes.
_SETTINGS = {"distributed.scheduler.worker-ttl": "1s", "distributed.comm.timeouts.connect": "10s"}


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def make_hub():
    here = os.readlink("/proc/self/ns/net")  # noqa: PTH115
    assert os.environ.get("MACHINE_NETWORK", here) != here, "Run these tests by `make test-hosts`."
    ip("link add hub type bridge")
    ip(f"address add {HUB}/24 dev hub")
    ip("link set hub address 02:00:00:00:00:01 up")
    ip("link set lo up")


class Host:
    """Its namespaces last as long as `_holder`, so its server can be ended and started again."""

    def __init__(self, name, number, scratch):
        self.name, self.address, self.scratch = name, f"10.0.0.{number}", scratch
        script = f"""
            hostname {name}; mount -t tmpfs scratch "$0"; echo; read linked
            ip address add {self.address}/24 dev eth0; ip link set eth0 up; ip link set lo up
            echo; read ended
        """
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-ec", script, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        assert self._holder.stdout.readline()
        ip(f"link add name {name} type veth peer name eth0 netns {self._holder.pid}")
        ip(f"link set dev {name} up")
        self.connect()
        self._holder.stdin.write(b"\n")
        assert self._holder.stdout.readline()
        self.server = None

    def connect(self):
        ip(f"link set dev {self.name} master hub")

    def cut_off(self):
        """Packets are lost in silence: the host's own link stays up."""
        ip(f"link set dev {self.name} nomaster")

    def sees(self, path):
        """A path on this host, as it is reached from outside."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    @property
    def serves(self):
        return self.server is not None and self.server.is_alive()

    def start(self):
        arguments = self._holder.pid, self.name, self.address, self.scratch
        self.server = _PROCESSES.Process(target=_serve, args=arguments, daemon=True)
        self.server.start()

    def kill(self):
        if self.server:
            self.server.kill()
            self.server.join()

    def close(self):
        self.kill()
        self._holder.kill()
        self._holder.wait()


def _serve(holder, name, address, scratch):
    for kind in ("net", "uts", "mnt"):
        with Path(f"/proc/{holder}/ns/{kind}").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    os.chdir(scratch)
    logging.disable(logging.INFO)
    dask.config.set({**_SETTINGS, "temporary-directory": str(scratch)})

    async def serve():
        places = {"host": address, "dashboard_address": f"{address}:0", "dashboard": False}
        if name == "scheduler":
            server = Scheduler(port=8786, **places)
        else:
            server = Worker(SCHEDULER, nthreads=1, memory_limit="2GB", **places)
        async with server:
            await server.finished()

    asyncio.run(serve())
