"""The rule for adding arrays to a file of Cell Ranger 2."""

from ..._output.conventions import Outline, Rules, no_place
from ..._output.writer import Shape


def _check(file: Outline, group: str, name: str, shape: Shape) -> None:
    """Refuse a new member of the root, which readers would take for a second genome."""
    if name.partition("/")[0] not in file.members(""):
        raise no_place(file.name, "a file of Cell Ranger 2", name, "Write to another file")


RULES = Rules(_check)
