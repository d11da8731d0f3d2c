"""Runs commands with little address space, each in a fork of one process that has the imports.

It reads a folder and arguments from each line of JSON, and answers with the exit status, the bytes
by which the resident memory grew, and the output.
"""

import json
import os
import resource
import signal
import sys
from importlib import import_module
from pathlib import Path

ADDRESS_SPACE = 3 << 30
SECONDS = 60  # after which a command that hangs is ended
LOADED = ("streampca._fit", "scipy.io", "scipy.linalg", "h5py", "zarr", "pyarrow.parquet")


def run(folder, arguments):
    from streampca._cli import main

    os.chdir(folder)
    output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(output, 1)
    os.dup2(output, 2)
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(SECONDS)
    sys.argv[1:] = arguments
    try:
        status = main()
    except SystemExit as error:
        status = error.code
    sys.stdout.flush()
    os._exit(status or 0)


if __name__ == "__main__":
    for module in (*LOADED, "tifffile", "PIL.Image", "streampca._cli"):
        import_module(module)
    for line in sys.stdin:
        folder, arguments = json.loads(line)
        _, pages, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
        resident = (pages - shared) * resource.getpagesize()  # a fork starts with only these
        if not (child := os.fork()):
            run(folder, arguments)
        _, status, usage = os.wait4(child, 0)
        output = Path(folder, "output").read_text()
        grown = 1024 * usage.ru_maxrss - resident
        print(json.dumps([os.waitstatus_to_exitcode(status), grown, output]), flush=True)
