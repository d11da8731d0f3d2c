"""Finding the files behind another library's lazy array, by searching the objects it refers to."""

import gc
import mmap
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from pkgutil import resolve_name
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._errors import StreamPCAError
from .._internals import is_instance, netcdf_place, pytables_place, unloaded_values
from .._protocols import Matrix, View
from .arrays.memory import checksum
from .files import File
from .read_errors import faults

# The libraries in `_TRUSTED` read only the files that they are given. Any other function or object
# may read a file that cannot be seen from outside. Only the objects of the libraries in `_SEARCHED`
# can hold other libraries' arrays, so only those are searched.
_SEARCHED = {
    "builtins",
    "collections",
    "functools",
    "dask",
    "toolz",
    "cytoolz",
    "xarray",
    "streampca",
}
_TRUSTED = _SEARCHED | {"numpy", "pandas", "_operator", "operator", "_thread", "datetime", "cftime"}


class Backed(View):
    """A view of a lazy matrix that knows which files its values come from.

    `places` lists the files, and the stamp changes when any of them does.
    """

    def __init__(self, matrix: Matrix, values: Any) -> None:
        super().__init__(matrix)
        self._backing = _Backing()
        self._backing.search(values)
        self.places = tuple(sorted(self._backing.stamps))
        self.guessed = not self._backing.complete or (matrix.guessed and not self.places)

    def stamp(self) -> str:
        with faults(self.name):
            own = self._own_stamp if self.places else self.matrix.stamp()
            return own + self._backing.stamp()

    @cached_property
    def _own_stamp(self) -> str:
        """The wrapped matrix's stamp, which tells it from other arrays made of the same files.

        It is cached, since finding it may read data.
        """
        return self.matrix.stamp()


@dataclass
class _Backing:
    # For each file and dataset that was found, the function that returns its stamp.
    stamps: dict[tuple[str, str], Callable[[], str]] = field(default_factory=dict)
    # Arrays in memory, such as persisted chunks.
    held: list[np.ndarray] = field(default_factory=list)
    # The selections that xarray has yet to apply.
    slices: list[str] = field(default_factory=list)
    complete: bool = True  # False if something that was not found may change the values

    def stamp(self) -> str:
        files = [self.stamps[place]() for place in sorted(self.stamps)]
        held = sorted(map(checksum, self.held))  # the order of a search varies
        return sha256(repr((files, held, sorted(self.slices))).encode()).hexdigest()

    def search(self, values: Any) -> None:
        seen, waiting = {}, [values]
        while waiting:
            item = waiting.pop()
            if type(item) not in (int, float, bool, type(None)) and id(item) not in seen:
                seen[id(item)] = item  # kept, so that no other object gets its id
                waiting += self._visit(item)

    def _visit(self, item: Any) -> Iterable[Any]:
        """Record any file or array that an object stands for, and return what to search next."""
        if type(item) in (tuple, list, dict, set, frozenset, slice):
            return gc.get_referents(item)
        if isinstance(item, str | Path):  # an argument, as in `delayed(np.load)("day1.npy")`
            self._add_argument(str(item))
            return ()
        if isinstance(item, np.ndarray):
            self._add_array(item)
            return ()
        is_code = isinstance(item, type | FunctionType | BuiltinFunctionType)
        library = str((item if is_code else type(item)).__module__).partition(".")[0]
        if is_code or isinstance(item, ModuleType):
            self.complete &= library in _TRUSTED
            return (item.__closure__ or ()) if isinstance(item, FunctionType) else ()
        if isinstance(item, MethodType):
            return item.__self__, item.__func__
        if is_instance(item, "streampca", "Source"):  # its labels do not change its values
            return (item.matrix,)
        if isinstance(item, Matrix):
            self.stamps |= dict.fromkeys(item.places, item.stamp)
            self.complete &= bool(item.places) and not item.guessed
            return ()
        if library == "xarray":
            return self._visit_xarray(item)
        if library in _SEARCHED:
            return gc.get_referents(item)
        if library not in _TRUSTED and not self._add_stored(item):
            self.complete = False
        return ()

    def _visit_xarray(self, item: Any) -> Iterable[Any]:
        if is_instance(item, "xarray.core.indexing", "ExplicitIndexer"):
            keys = (checksum(key) if isinstance(key, np.ndarray) else key for key in item.tuple)
            self.slices.append(repr(list(keys)))
        elif is_instance(item, "xarray", "Variable"):  # its attributes do not change its values
            return (unloaded_values(item),)
        elif hasattr(item, "datastore"):  # a variable of a NetCDF file, by any engine
            self._add_file(*netcdf_place(item))
        else:
            return gc.get_referents(item)
        return ()

    def _add_stored(self, item: Any) -> bool:
        """Record the file of an h5py, Zarr, netCDF4 or PyTables array. Return False for others."""
        if is_instance(item, "h5py", "Dataset"):
            self._add_live("hdf5", item)
        elif is_instance(item, "zarr", "Array"):
            self._add_live("zarr", item)
        elif is_instance(item, "netCDF4", "Variable"):
            group = item.group()
            self._add_file(group.filepath(), f"{group.path}/{item.name}", group.sync)
        elif is_instance(item, "tables", "Leaf"):
            file, name = pytables_place(item)
            self._add_file(file.filename, name, file.flush if file.mode != "r" else None)
        else:
            return False
        return True

    def _add_live(self, format_: str, item: Any) -> None:
        with suppress(StreamPCAError), faults(format_):
            tree = resolve_name(f"{__package__}.{format_}.tree:live_tree")(item)
            if (node := tree.node(tree.start)) and (array := tree.array(node)).places:
                self.stamps |= dict.fromkeys(array.places, array.stamp)
                return
        self.complete = False

    def _add_array(self, array: np.ndarray) -> None:
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        if isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap):
            self._add_file(whole.filename, "")
            # A copy-on-write map's changes never reach the file.
            self.complete &= whole.mode != "c"
        elif array.size > 1 and array.dtype.kind in "biuf":
            # An array of one value may be an uninitialised placeholder, so it is not recorded.
            self.held += np.ma.getdata(array), np.asarray(np.ma.getmask(array))

    def _add_argument(self, text: str) -> None:
        if "://" in text or ("*" in text and "." in text):  # a URL or a glob
            self.complete = False
        # `Path.exists` raises if the text is too long for a name.
        elif ("." in text or "/" in text) and os.path.exists(text):  # noqa: PTH110
            self._add_file(text, "")

    def _add_file(self, path: Any, dataset: str, flush: Callable[[], Any] | None = None) -> None:
        if isinstance(path, str | Path) and Path(path).is_file():
            file = File.at(path)
            self.stamps[file.place, dataset.strip("/")] = partial(_file_stamp, file, flush)
        else:
            self.complete = False


def _file_stamp(file: File, flush: Callable[[], Any] | None) -> str:
    """Return a file's stamp, after flushing what its library has yet to write.

    Otherwise a later read might flush the file, and so change the stamp.
    """
    if flush:
        flush()
    return file.stamp()
