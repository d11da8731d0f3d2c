"""Opening an HDF5 file, and finding the other files in which its datasets keep their values."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from math import prod
from pathlib import Path

import h5py

from ..._errors import InputError
from ..._internals import h5py_lock
from ..files import File
from ..read_errors import truncated
from .filters import load_filters
from .remote import RemoteHdf5

CACHE = 2**20
# The errors by which a network file system says that it has no locks.
_NO_LOCKS = {errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS, 524}
# libhdf5 passes on the error of a lock on Windows only as text.
_HELD = re.compile(r"already open for write|GetLastError\(\) = 33\b")
_DEEPEST = 16  # the most levels of virtual datasets whose sources are virtual too


@contextmanager
def open_hdf5(file: File, *, ours: bool = False) -> Iterator[h5py.File]:
    """Open an HDF5 file for reading.

    `ours` says that the caller has the file open, so a lock on it is no reason to refuse it.
    """
    with ExitStack() as stack:
        target = stack.enter_context(RemoteHdf5(file.open())) if file.remote else file.path
        opened = stack.enter_context(_open(target, file.name, ours))
        # The cache of chunk indices would grow with the file, to many times its nominal 32 MB.
        config = opened.id.get_mdc_config()
        config.set_initial_size = True
        config.initial_size = config.min_size = config.max_size = CACHE // 2
        opened.id.set_mdc_config(config)
        yield opened


def _open(target: object, name: str, ours: bool, **options: bool) -> h5py.File:
    try:
        return h5py.File(target, "r", rdcc_nbytes=CACHE, **options)
    except OSError as error:
        text = str(error)
        held = error.errno == errno.EAGAIN or bool(_HELD.search(text))
        # Within a process, every opening of a file must agree on the options `swmr` and `locking`.
        if "SWMR" in text and not held and "swmr" not in options:
            return _open(target, name, ours, swmr=True, **options)
        unlockable = error.errno in _NO_LOCKS or "locking flag" in text or (held and ours)
        if unlockable and "locking" not in options:
            return _open(target, name, ours, locking=False, **options)
        if held:
            raise InputError(
                f"{name} is held open for writing by another process. Close it there, or wait "
                "for that to end. (If the writer crashed, run `h5clear -s` on the file.)"
            ) from error
        if sizes := re.search(r"truncated file: eof = (\d+).*stored_eof = (\d+)", text):
            raise truncated(name, *map(int, sizes.groups())) from error
        raise


def own_handle(path: Path) -> h5py.File | None:
    """Return a handle with which this process has a file open, or None if it has none."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    with h5py_lock():  # keeps other threads from closing their files during the search
        files = [h5py.File(h5py.h5i.get_file_id(it)) for it in h5py.h5f.get_obj_ids(types=kinds)]
        found = next((file for file in files if is_handle_of(file, path)), None)
        files.clear()
        return found


def is_handle_of(opened: h5py.File, path: Path) -> bool:
    """Return whether an open file is the file on disk that a path now leads to."""
    if opened.driver not in ("sec2", "windows") or not path.is_file():
        return False
    return os.path.samestat(path.stat(), os.fstat(opened.id.get_vfd_handle()))


@dataclass(frozen=True)
class Linked:
    """A dataset or a raw file from which another dataset takes its values."""

    file: File
    dataset: str  # empty for a raw file
    size: int  # the file's size in bytes when it was opened

    @staticmethod
    def at(path: str | Path, dataset: str = "") -> "Linked":
        return Linked(File.at(path), dataset.strip("/"), Path(path).stat().st_size)

    @staticmethod
    def holding(dataset: h5py.Dataset, name: str) -> list["Linked"]:
        """Return the dataset itself, if its file has a path, and any raw files that it uses."""
        raw = external_files(dataset, name)[1] if dataset.external else []
        path = dataset.file.filename
        own = [Linked.at(path, dataset.name)] if Path(path).is_file() else []
        return [*own, *map(Linked.at, raw)]


def virtual_sources(
    dataset: h5py.Dataset, name: str, depth: int = 0
) -> Iterator[tuple[tuple[str, str], h5py.Dataset]]:
    """Yield each source of a virtual dataset, with the file and the dataset that name it.

    A source that is virtual too comes after its own sources. A source may be closed as soon as the
    next one is requested.
    """
    if depth > _DEEPEST:
        raise InputError(f"{name} is a virtual dataset that is among its own sources.")
    for path, inner in dict.fromkeys(s[1:3] for s in dataset.virtual_sources()):
        # A name with "%b" stands for the sources numbered 0, 1, …, up to the first missing one.
        is_pattern = "%b" in path + inner
        for number in count() if is_pattern else [0]:
            file, key = (it.replace("%b", str(number)).replace("%%", "%") for it in (path, inner))
            with _source(dataset, file, key) as source:
                if isinstance(source, str) and is_pattern:
                    break
                if isinstance(source, str):
                    raise InputError(
                        f"{name} is a virtual dataset whose source {source} is missing, so it "
                        "would read as fill values. Put its source files beside "
                        f"{Path(dataset.file.filename).name}."
                    )
                load_filters(source, name)
                if source.is_virtual:
                    yield from virtual_sources(source, name, depth + 1)
                yield (file, key), source


@contextmanager
def _source(dataset: h5py.Dataset, path: str, inner: str) -> Iterator[h5py.Dataset | str]:
    """Open a source of a virtual dataset, searching the folders that the library searches.

    If the source is missing, yield its name as text instead.
    """
    here = Path(dataset.file.filename)
    base = Path(path).name if Path(path).is_absolute() else path
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(here.parent))
    folders = [*map(Path, filter(None, prefixes.split(os.pathsep))), here.parent, Path()]
    tried = [Path(folder, base) for folder in folders]
    if base != path:
        tried.insert(0, Path(path))
    found = next((each for each in tried if each.is_file()), None)
    with ExitStack() as stack:
        if path == ".":
            holder = dataset.file
        else:
            holder = stack.enter_context(open_hdf5(File.at(found))) if found else {}
        if isinstance(source := holder.get(inner), h5py.Dataset):
            yield source
        elif holder and isinstance(link := holder.get(inner, getlink=True), h5py.ExternalLink):
            yield f"{link.filename}:{link.path}"
        else:
            yield f"{path}:{inner}"


def external_files(dataset: h5py.Dataset, name: str) -> tuple[str, list[Path]]:
    """Return the folder to which a dataset's raw files are relative, and the files' paths."""
    beside = Path(dataset.file.filename).absolute().parent
    folder = beside if (beside / dataset.external[0][0]).exists() else Path.cwd()
    paths, rest = [], prod(dataset.shape) * dataset.id.get_type().get_size()
    for part, offset, size in dataset.external:
        if rest > 0:
            paths.append(folder / part)
            if not paths[-1].is_file():
                raise InputError(
                    f"{name} keeps its values in {part}, which is missing from {beside}."
                )
            if (length := paths[-1].stat().st_size) < offset + min(size, rest):
                raise truncated(f"{part}, which holds {name},", length, offset + min(size, rest))
        rest -= size
    return str(folder), paths
