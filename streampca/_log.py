"""The logger of the package, and the lines that a job writes about itself."""

import logging
import sys

log = logging.getLogger("streampca")


def say(message: str, level: int = logging.INFO) -> None:
    """Log a line that the user must see. If the program keeps no such log, print it on stderr."""
    if log.isEnabledFor(logging.INFO) and log.hasHandlers():
        log.log(level, message)
    else:
        print(message, file=sys.stderr)
