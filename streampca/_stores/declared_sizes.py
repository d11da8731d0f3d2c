"""Checking a size that a file declares, before any memory is allocated for it.

A matrix is read in blocks, which the planner fits to the budget. But its names, labels, offsets and
headers are held whole, and most are read before any budget is known. One rule limits them all: each
may take `FREE` bytes, plus `_TIMES` times the size of its files. That size includes the data, so a
file is refused only if it is tiny compared with what it declares.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import inf, prod
from os import SEEK_END

import numpy as np

from .._axes import texts
from .._errors import InputError
from .._text import size_text
from .files import File

FREE = 2**26
OBJECT = 64
"""The bytes of a short text or a number as a Python object, with the pointer to it."""

_TIMES = 200


def check_declared(name: str, what: str, size: int, files: Iterable[File]) -> None:
    """Refuse to hold `size` bytes for `what`, if `files` are too small to account for them."""
    stored, sizes = 0.0, (each for file in files for each in _sizes(file))
    while size > FREE + _TIMES * stored:
        if (more := next(sizes, None)) is None:
            raise InputError(
                f"{name} has {what}, which would take {size_text(size)} of memory, but only "
                f"{size_text(stored)} is stored. If it is damaged, copy or make it again. If not, "
                "save it with less compression or in another format."
            )
        stored += more


def held_bytes(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """Return the memory that an array takes when it is read whole and its text is decoded."""
    is_text = dtype.kind in "OSTU" or dtype.hasobject
    return prod(max(length, 1) for length in shape) * max(dtype.itemsize, OBJECT if is_text else 1)


def text_array(items: Iterable[str], name: str, files: list[File]) -> np.ndarray:
    """Gather texts into an array, and raise if it grows too large for `files` to account for."""

    def judged() -> Iterator[str]:
        size, limit = 0, FREE
        for count, item in enumerate(items, 1):
            if (size := size + OBJECT + len(item)) > limit:
                check_declared(name, f"{count:,} texts or more", size, files)
                limit += FREE // 4
            yield item

    return texts(judged())


@contextmanager
def allocating(name: str) -> Iterator[None]:
    """Turn a `MemoryError` in a library into an `InputError` that names the file.

    This is for sizes that only the library sees. The library notices a false size before it fills
    the memory, unless the system refuses the allocation first.
    """
    try:
        yield
    except MemoryError:
        raise InputError(
            f"{name} declares a part that is larger than the memory that is left. If it is "
            "damaged, copy or make it again. If not, save it in smaller parts."
        ) from None


def _sizes(file: File) -> Iterator[float]:
    """Yield the size of a file, or of each file in a folder. A size that is unknown is infinite."""
    if file.is_folder():
        for name in file.names():
            yield from _sizes(file.inside(name))
    elif file.is_one_file():
        with file.open() as stream:
            yield stream.seek(0, SEEK_END)
    else:
        yield inf
