"""The command line. Commands import NumPy and the like only when run, so that help is quick."""

import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._signals import Terminated, stop_on_sigterm


@dataclass
class Session:
    """What the parts of one run of the program share."""

    debug: bool = False
    resumable: bool = False  # whether the job keeps checkpoints
    client: Any = None  # of the cluster that serves a whole job file


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    session = Session()
    try:
        with stop_on_sigterm():
            from .group import execute  # here, so that a signal during the import is handled too

            return execute(list(sys.argv[1:] if args is None else args), session)
    except KeyboardInterrupt:
        return _stopped(signal.SIGINT, session)
    except Terminated:
        return _stopped(signal.SIGTERM, session)


def _stopped(by: signal.Signals, session: Session) -> int:
    advice = " Run the same command again to go on from the checkpoint." * session.resumable
    print(f"Stopped by {by.name}.{advice}", file=sys.stderr)
    return 128 + by
