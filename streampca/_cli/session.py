"""What the parts of one call of the command line share."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Session:
    debug: bool = False
    resumable: bool = False  # whether the job keeps checkpoints
    client: Any = None  # of the cluster that serves every step of a job file
