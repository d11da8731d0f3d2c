"""The rule for an HDF5 file that holds tables of pandas."""

from ..._output.conventions import Outline, Rules
from ..._output.refusals import not_replaceable
from ..._output.writer import Shape


def _check_replacing(file: Outline, name: str, shape: Shape) -> None:
    """Refuse to replace any array of a table, since pandas reads all its arrays together."""
    raise not_replaceable(f"{file.name}:/{name}", "part of a pandas table")


RULES = Rules(check_replacing=_check_replacing)
