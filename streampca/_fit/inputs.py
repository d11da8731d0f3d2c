"""Sorting the inputs of `fit` and `accumulate` into moments and new data."""

import os
from pathlib import PurePath
from typing import Any

from .._errors import Doubt, InputError, heed
from .._model import Model, Moments, RotatedModel, Summary, load, not_moments, summary_of
from .._output import record_kind
from .._source.own_files import is_own
from .._source.reading import Reading
from .._source.streams import is_stream
from .._stores.files import File, find

_USUAL = ".h5", ".hdf5", ".hdf", ".zarr", ""  # the suffixes that moments may share with data


def split(data: Any, reading: Reading) -> tuple[list[Moments | File], Any]:
    """Return the moments and the files of moments in `data`, and the new data or else None."""
    items = data if isinstance(data, list | tuple) else [data]
    parts: list[Moments | File] = []
    new, of_data = [], set[str]()
    for item in items:
        if isinstance(item, Model | RotatedModel):
            raise not_moments("An input is a model")
        if isinstance(item, Moments):
            parts.append(item)
            continue
        if isinstance(item, str | os.PathLike):
            kinds = {file: _kind(file, of_data) for file in find(item)}
            # A lone model is data to a caller who names one of its arrays.
            if {*kinds.values()} == {"model"} and (reading.dataset is None or items[1:]):
                raise not_moments(f"{next(iter(kinds)).name} is a streampca model file")
            if found := [file for file, kind in kinds.items() if kind == "moments"]:
                others = [file for file, kind in kinds.items() if not kind and not is_own(file)]
                parts += [it for it in found if not others or _adds_to(others, it, reading.strict)]
                if not others:
                    continue
        new.append(item)  # opening a glob of data passes over the moments in it
    if not parts:
        return [], data
    if new[1:] and any(map(is_stream, new)):
        raise InputError("An iterable must be the only new data in a list. Chain the others to it.")
    return parts, new if new[1:] else next(iter(new), None)


def summary_in(part: Moments | File) -> Summary:
    moments = part if isinstance(part, Moments) else load(part.path)
    assert isinstance(moments, Moments)
    return summary_of(moments)


def _kind(file: File, of_data: set[str]) -> str | None:
    """Return "model" or "moments" for such a file, and None for any other.

    `of_data` collects the suffixes that have proved to mean data, so that only the first of a
    million images is opened.
    """
    suffix = PurePath(file.name).suffix.lower()
    if suffix not in of_data and (kind := record_kind(file.path)) in ("model", "moments"):
        return kind
    if suffix not in _USUAL:
        of_data.add(suffix)
    return None


def _adds_to(data: list[File], moments: File, strict: bool) -> bool:
    """Return whether moments that a glob matched hold samples that its files of data do not."""
    known = summary_in(moments).files.are_among(data)
    if not known.any():  # the data may be theirs all the same, if it has been moved or copied
        doubt = Doubt(
            f"A pattern matches both data and the moments {moments.name}, which do not record "
            "whether they hold that data already. To add both, list the moments by name."
        )
        heed([doubt], strict)
    return not (known.size and known.all())
