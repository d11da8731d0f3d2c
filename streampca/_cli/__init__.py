"""The command line. Commands import NumPy and the like only when run, so that help is quick."""

import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from .._log import say
from .._signals import Terminated, stop_on_sigterm
from .._system import TERMINATE


@dataclass
class Session:
    """The state that is shared throughout one run of the program."""

    debug: bool = False
    as_json: bool = False
    resumable: bool = False  # whether the job keeps checkpoints
    client: Any = None  # the Dask client that serves all calls of a job file
    table: str | None = None  # the table of a job file that has begun and not ended
    until_exit: ExitStack = field(default_factory=ExitStack)  # is closed after the last message


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    session = Session()
    with session.until_exit:
        try:
            with stop_on_sigterm():
                # The import is made here, so that a signal during it is handled too.
                from .group import execute

                return execute(list(sys.argv[1:] if args is None else args), session)
        except KeyboardInterrupt:
            return _stopped(signal.SIGINT, session)
        except Terminated:
            return _stopped(TERMINATE, session)


def _stopped(by: signal.Signals, session: Session) -> int:
    place = f" in [{session.table}]" if session.table else ""
    advice = " Run the same command again to go on from the checkpoint." * session.resumable
    say(f"Stopped by {by.name}{place}.{advice}", logging.WARNING)
    return 128 + by
