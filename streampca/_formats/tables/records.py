"""HDF5 datasets of records, as R and PyTables write tables. Each field is a column."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from math import prod

import h5py
import numpy as np

from ..._axes import texts
from ..._errors import InputError
from ..._protocols import Matrix
from ..._source.reader import find_column, listed
from ..._source.reading import TEXT_OPTIONS, Reading
from ..._source.unwritten import Unwritten, unstored_rows
from ..._stores.declared_sizes import OBJECT, check_declared
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.hdf5.booleans import has_booleans, read
from ..._stores.hdf5.files import open_hdf5
from ..._stores.hdf5.filters import filters, load_filters
from ..._stores.hdf5.records import alone, record_tables
from ..._stores.hdf5.tree import Hdf5Tree
from ..._stores.hdf5.written import stored_parts
from ..._stores.read_errors import changed, faults
from ..._stores.tree import Candidate, decoded
from ..._workspace import Workspace
from .choice import ChosenColumns, NumberType, choose_features
from .column_roles import FIRST_CELLS, spelt_numbers
from .table import HeldTable, StoredTable, Table, TableMatrix

_SLAB = 1 << 20  # bytes of stored rows read at a time
_NA = np.iinfo(np.int32).min  # R's missing integer


class _Records(TableMatrix):
    """The chosen fields of a dataset of records, which a subclass opens."""

    def __init__(self, name: str, dataset: h5py.Dataset, chosen: ChosenColumns) -> None:
        super().__init__(name, len(dataset), chosen)
        self.key, self.stored = dataset.name.strip("/"), dataset.dtype
        self.compressed = bool(filters(dataset))
        self._chunk = (dataset.chunks or (1,))[0] * dataset.dtype.itemsize

    @abstractmethod
    def opened(self) -> AbstractContextManager[h5py.File]: ...

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        indices, vector = self.chosen.indices[features], self.chosen.vector
        shape = samples.stop - samples.start, len(indices)
        block = workspace.buffer("stored block", shape, self.dtype)
        fields = [self.stored.names[at] for at in (indices if vector is None else [vector])]
        step = max(_SLAB, self._chunk) // self.stored.itemsize
        with faults(self.name):
            root = workspace.opened(self, self.opened)
            for start in range(0, len(block) if fields else 0, step):
                part, top = block[start : start + step], samples.start + start
                slab = self._slab(root, fields, slice(top, top + len(part)))
                if vector is not None:
                    part[...] = _numbers(slab[fields[0]]).reshape(len(part), -1)[:, indices]
                    continue
                for column, field in enumerate(fields):
                    part[:, column] = _numbers(slab[field]).ravel()
        return block

    @alone()
    def _slab(self, root: h5py.File, fields: list[str], rows: slice) -> np.ndarray:
        dataset = root[self.key]
        if dataset.dtype != self.stored or len(dataset) < self.shape[0]:
            raise changed(self.name)
        load_filters(dataset, self.name)
        return _fields(dataset, fields, rows)

    def footprint(self, axis: int, length: int) -> int:
        # Reading holds two slabs, a field of one as float64, and HDF5's cache of chunks. A slab has
        # one row at least, and a chunk is decoded whole.
        return super().footprint(axis, length) + 6 * max(_SLAB, self._chunk)


class _StoredRecords(_Records, StoredTable):
    def opened(self) -> AbstractContextManager[h5py.File]:
        return open_hdf5(self.file)

    def stamp(self) -> str:
        return f"{super().stamp()} {self.key}"


class _HeldRecords(_Records, HeldTable):
    root: h5py.File

    def opened(self) -> AbstractContextManager[h5py.File]:
        return nullcontext(self.root)


class RecordsTable(Table):
    """The tables of records in a file. `dataset` names one, or a field of vectors within one."""

    format = "HDF5 records"

    def __init__(self, file: File, root: h5py.File, keys: list[str], *, live: bool = False) -> None:
        self.file, self._root, self._keys, self._live = file, root, keys, live

    @alone()
    def rows(self, reading: Reading) -> tuple[Matrix, ChosenColumns]:
        reading.refuse(TEXT_OPTIONS, f"{self.file.name} is not a text file")
        dataset, vector = self._find(reading.dataset)
        name, fields = self.file.label(dataset.name.strip("/")), dataset.dtype.names

        def head_of(at: int) -> list[str]:
            stored = dataset.dtype[at]
            if stored.names or not (_kind(stored, "") or h5py.check_string_dtype(stored)):
                return []
            cells = _fields(dataset, [fields[at]], slice(min(len(dataset), FIRST_CELLS)))
            return list(map(str, decoded(cells[fields[at]]).ravel().tolist()))

        def kind_of(at: int) -> NumberType | None:
            return _kind(dataset.dtype[at], f'Field "{fields[at]}" of {name}')

        # The tree checks that the chunks fit in memory, and that the values can be reached.
        tree = Hdf5Tree(self.file, self._root, live=self._live)
        node = tree.node(dataset.name.strip("/"))
        assert node
        tree.check_held(node, "chunks", node.chunks or ())
        tree.array(node)
        prefix = "" if self._live else f"{node.name}/"
        chosen = choose_features(name, fields, kind_of, head_of, reading, vector, prefix=prefix)
        matrix: _Records
        if self._live:
            matrix = held = _HeldRecords(name, dataset, chosen)
            held.root = self._root
        else:
            matrix = stored = _StoredRecords(name, dataset, chosen)
            stored.file = self.file
        matrix.places = ((self.file.place, node.name),)
        return matrix, chosen

    @alone()
    def unwritten(self, reading: Reading) -> Unwritten | None:
        dataset = self._find(reading.dataset)[0]
        return unstored_rows(stored_parts(dataset, {})) if len(dataset) else None

    @alone()
    def column(self, name: str, reading: Reading) -> np.ndarray:
        dataset = self._find(reading.dataset)[0]
        table = self.file.label(dataset.name.strip("/"))
        stored = dataset.dtype[find_column(table, dataset.dtype.names, name)]
        size = len(dataset) * max(stored.itemsize, OBJECT)
        check_declared(table, f"{len(dataset):,} rows", size, [self.file])
        values = read(dataset, field=name)
        if levels := h5py.check_enum_dtype(stored):  # a factor of R
            words = {code: word for word, code in levels.items()}
            return texts(words.get(code, "") for code in values.tolist())
        is_na = stored.base.kind == "i" and (values == _NA).any()
        return _numbers(values) if is_na else decoded(values)

    @alone()
    def column_names(self) -> Sequence[str]:
        stored = self._find(None)[0].dtype
        return [name for name in stored.names if not stored[name].shape]

    @alone()
    def text_columns(self, reading: Reading) -> list[str]:
        stored = self._find(reading.dataset)[0].dtype
        return [name for name in stored.names if h5py.check_string_dtype(stored[name])]

    @alone()
    def holds(self, dataset: str) -> bool:
        path = f"{self._keys[0]}/{dataset}" if self._live else dataset.strip("/")
        key, _, field = path.rpartition("/")
        if key in self._keys and field in self._root[key].dtype.names:
            return bool(self._root[key].dtype[field].shape)
        return path in self._keys

    def candidates(self) -> list[Candidate]:
        found = []
        for key in self._keys:
            with suppress(InputError):
                matrix, _ = self.rows(Reading(dataset=key))
                found.append(Candidate(key, matrix.shape, matrix.dtype))
        return found

    def _find(self, dataset: str | None) -> tuple[h5py.Dataset, str | None]:
        """Return the table that `dataset` names, and any field that it names within that."""
        path, keys = (dataset or "").strip("/"), self._keys
        key, _, field = path.rpartition("/")
        if self._live:
            key, field = keys[0], path
        elif key not in keys:
            key, field = path if path in keys else keys[0], ""
            if key != path and len(keys) > 1:
                raise InputError(
                    f"{self.file.name} holds several tables: {listed(keys)}. "
                    f'Name one, as in `dataset="{keys[0]}"`.'
                )
        load_filters(self._root[key], self.file.label(key))
        return self._root[key], field or None


def stored_records(probe: Probe) -> RecordsTable:
    return RecordsTable(probe.file, probe.hdf5, record_tables(probe.hdf5, probe.dataset))


def live_records(dataset: h5py.Dataset) -> RecordsTable:
    file = File.at(dataset.file.filename)
    return RecordsTable(file, dataset.file, [dataset.name.strip("/")], live=True)


def _kind(stored: np.dtype, field: str) -> NumberType | None:
    base = stored.base
    if base.names or base.kind == "c":
        raise InputError(
            f"{field} holds records or complex numbers. Pick the other fields with `columns=`."
        )
    if base.kind not in "biuf" or h5py.check_enum_dtype(base):
        return None
    may_be_na = base.kind == "i" and base.itemsize == 4
    dtype = np.dtype(np.float64 if may_be_na or base.itemsize > 8 else base.str).newbyteorder("=")
    return NumberType(dtype, stored.shape if prod(stored.shape) > 1 else ())


def _fields(dataset: h5py.Dataset, names: list[str], rows: slice) -> np.ndarray:
    """Return some fields of some records. Other fields are skipped, since text is slow to read."""
    return read(dataset, (rows,)) if has_booleans(dataset) else dataset.fields(names)[rows]


def _numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "SO":
        return spelt_numbers(values)
    if values.dtype.kind == "i" and values.dtype.itemsize == 4:
        return np.where(values == _NA, np.nan, values)
    return values
