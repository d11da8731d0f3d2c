"""Recognising the files that streampca wrote, which a glob passes over if it matches others."""

from contextlib import suppress

from .._errors import InputError
from .._stores.detect import open_file
from .._stores.files import File
from .._stores.tree import Tree
from .datasets import list_candidates

KIND = "streampca_kind"
"""The attribute that marks a file or an array as streampca's, and says what it holds."""


def is_own(file: File) -> bool:
    """Return whether a file is a model or moments, or holds results and no other data."""
    with suppress(InputError), open_file(file) as opened:
        if not isinstance(opened, Tree):
            return KIND in getattr(opened, "attrs", ())
        found = list_candidates(opened)
        data = [each for each in found if each.chosen] or found
        return KIND in opened.root.attrs or any(KIND in each.attrs for each in data)
    return False
