"""Turning the caller's `data` into a flat list of files and objects, none of which is yet open."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from numbers import Number
from typing import Any

import numpy as np

from .._errors import InputError
from .._format_table import IMAGES, load
from .._stores.detect import is_plain_folder, readable
from .._stores.files import File, find
from .._stores.read_errors import faults
from .reading import Reading

_TRIED = 8  # the files of a list whose first bytes are read, to see whether they are images


@dataclass(frozen=True)
class Gathered:
    items: list[Any]
    """The files and objects to join. Consecutive image files form one item."""

    globs: Mapping[File, File]
    """Maps each file of a glob or a folder to its first file, which stands for that whole group."""

    warnings: tuple[str, ...]
    """The warnings about any files that were left out."""

    is_pattern: bool
    """Whether the data was one glob or folder, so that the caller named none of the files."""

    def glob_of(self, item: Any) -> File | None:
        return self.globs.get(item) if isinstance(item, File) else None


def gathered(data: Any, reading: Reading) -> Gathered:
    if isinstance(data, Gathered):
        return data
    items: list[Any] = []
    warnings: tuple[str, ...] = ()
    globs = dict[File, File]()
    given = map(readable, _items(data, reading.one_sample_each, globs))
    for are_files, group in groupby(given, lambda item: isinstance(item, File)):
        found = list(group)
        if are_files:
            folders = set(filter(is_plain_folder, found))
            if folders or _may_be_images(found):
                named = set(found)
                found, left_out = load(IMAGES.gather)(found, folders, reading)
                warnings += left_out
                within = [it for it in found if isinstance(it, File) and it not in named]
                globs.update((it, within[0]) for it in within)
        items += found
    if not items:
        raise InputError("The list of data is empty. Give at least one file or array.")
    is_pattern = isinstance(data, str | os.PathLike) and items != [File.at(data)]
    return Gathered(items, globs, warnings, is_pattern)


def _may_be_images(files: list[File]) -> bool:
    if any(file.name.lower().endswith(IMAGES.suffixes) for file in files):
        return True
    for file in files[:_TRIED]:
        with faults(file.name):
            if file.is_file() and IMAGES.signatures.match(file.start(32)):
                return True
    return False


def _items(data: Any, whole: bool, globs: dict[File, File]) -> Iterator[Any]:
    """Yield the files and objects that `data` gives, with globs and nested lists expanded.

    If `whole`, each item is one sample, so a list of rows is not taken as one array.
    """
    if isinstance(data, str | os.PathLike):
        found = find(data)
        globs.update((file, found[0]) for file in found if len(found) > 1)
        yield from found
    elif isinstance(data, list | tuple) and not _is_one_array(data):
        for item in data:
            yield from _items(item, False, globs)
    elif whole and isinstance(data, list | tuple) and np.ndim(data[0]):
        yield from data
    else:
        yield data


def _is_one_array(items: list | tuple) -> bool:
    """Return whether a list holds numbers or rows of numbers, rather than items to be joined."""
    if not items:
        return False
    first = items[0]
    if isinstance(first, list | tuple):
        return not first or _is_one_array(first)
    is_row = isinstance(first, np.ndarray) and first.ndim <= 1
    return is_row or first is None or isinstance(first, Number | np.number | np.bool_)
