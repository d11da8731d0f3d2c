"""Opening HDF5 files, and finding the faults that the library would read as zeros."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from pathlib import Path

import h5py

from ..._errors import InputError, require
from ..files import File, truncated

CACHE = 2**20
_NO_LOCKS = {errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS, 524}  # network file systems


@contextmanager
def open_hdf5(file: File, *, ours: bool = False) -> Iterator[h5py.File]:
    """`ours` says that any writer is the caller, who handed over an open dataset."""
    with ExitStack() as stack:
        target = stack.enter_context(file.open()) if file.remote else file.path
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
        held = error.errno == errno.EAGAIN or "already open for write" in text
        # Within a process, the library wants every opening of a file to agree on both options.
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


def filters(dataset: h5py.Dataset) -> tuple[tuple[int, str], ...]:
    """The number and name of each filter, in the order of writing."""
    properties = dataset.id.get_create_plist()
    found = map(properties.get_filter, range(properties.get_nfilters()))
    return tuple((code, name.decode(errors="replace")) for code, _, _, name in found)


def load_filters(dataset: h5py.Dataset, name: str) -> None:
    for code, label in filters(dataset):
        if not h5py.h5z.filter_avail(code):
            what = f"HDF5 filter {code} ({label or 'unnamed'})"
            require("hdf5plugin", "filters", f"{name} is compressed with {what}, so reading it")
            if not h5py.h5z.filter_avail(code):
                raise InputError(
                    f"{name} needs {what}, which hdf5plugin does not have. "
                    "Set HDF5_PLUGIN_PATH to a folder that holds it."
                )


def virtual_sources(dataset: h5py.Dataset, name: str) -> Iterator[h5py.Dataset]:
    """Each dataset that a virtual one maps, open until the next is asked for."""
    here = Path(dataset.file.filename)
    for path, inner in dict.fromkeys(s[1:3] for s in dataset.virtual_sources()):
        if "%b" in path + inner:  # a pattern: the dataset ends where its matches do
            continue
        base = Path(path).name if Path(path).is_absolute() else path
        prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(here.parent))
        folders = [*map(Path, filter(None, prefixes.split(":"))), here.parent, Path()]
        tried = [Path(path)] * (base != path) + [Path(folder, base) for folder in folders]
        found = next((each for each in tried if each.is_file()), None)
        with ExitStack() as stack:
            if path == ".":
                holder = dataset.file
            else:
                holder = stack.enter_context(open_hdf5(File.at(found))) if found else {}
            source = holder.get(inner)
            if not isinstance(source, h5py.Dataset):
                link = holder.get(inner, getlink=True) if holder else None
                if isinstance(link, h5py.ExternalLink):
                    path, inner = link.filename, link.path
                raise InputError(
                    f"{name} is a virtual dataset whose source {path}:{inner} is missing, so it "
                    f"would read as fill values. Put its source files beside {here.name}."
                )
            load_filters(source, name)
            yield source


def external_files(dataset: h5py.Dataset, name: str) -> tuple[str, list[Path]]:
    """The folder that the raw files of a dataset are named from, and those files."""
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
