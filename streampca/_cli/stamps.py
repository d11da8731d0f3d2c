"""Stamps of the files that a call reads and writes. A stamp changes whenever its file does."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TypeAlias

from .._errors import InputError
from .._output import Target, record_kind, resolve
from .._source.open import files_behind
from .._source.own_files import is_own
from .._stores.files import File, find, is_staged
from .._stores.read_errors import faults
from .._system import with_slashes
from .calls import Call
from .inputs import side_files_of

Stamps: TypeAlias = dict[str, object]  # each file's stamp, by its resolved path


def stamps_of(call: Call, to_come: Sequence[Call]) -> Stamps | None:
    """Return the stamps of all that a call reads and writes, or None if one cannot be had.

    `to_come` is this call and the later ones. What they write may come to lie within a glob or a
    folder of this call's data, but is not part of that data.
    """
    with suppress(InputError):  # a file is gone
        written = (path for it in to_come for path in (it.output, it.params.get("checkpoint")))
        outputs = {place_of(path) for path in written if path}
        named = (file for path in call.inputs for file in _files_read(path, outputs))
        files = [each for file in named for each in files_behind(file)]
        files += map(File.at, side_files_of(call.params))
        files += [File.at(call.output)] if call.output else []
        if not any(file.guessed for file in files):
            return {place_of(file.path): stamp_of(file.path, outputs) for file in files}
    return None


def _files_read(path: str, outputs: Collection[str]) -> list[File]:
    """Return the files that a path names. Of a glob's matches, results are left out.

    Results count as data only if the glob matches nothing else, as they do for the reader.
    """
    files = find(path)
    if [file.path for file in files] == [File.at(path).path]:
        return files
    own = set(filter(is_own, files))

    def is_left_out(file: File) -> bool:
        if place_of(file.path) in outputs:  # a result may also be added to a file of data
            return file in own or not Target(file.path, "").names_arrays
        return file in own and len(own) < len(files) and record_kind(file.path) != "moments"

    return [file for file in files if not is_left_out(file)]


def place_of(path: str) -> str:
    return str(resolve(path))


def stamp_of(path: str, outputs: Collection[str] = ()) -> object:
    """Return the stamp of a file or a folder.

    A folder's stamp leaves out any unfinished output, and any of `outputs` that lie within it.
    """
    if (file := File.at(path)).is_file():
        return file.stamp()
    root, places = (with_slashes(place_of(path)) + "/"), map(with_slashes, outputs)
    inner = tuple(f"{place.removeprefix(root)}/" for place in places if place.startswith(root))
    with faults(file.name):
        return [
            (name, version)
            for name, version in file.listing()
            if not (is_staged(name) or f"{name}/".startswith(inner))
        ]
