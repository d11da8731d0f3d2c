"""Which of the files and folders that were given are images, and what those are called."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from ..._errors import InputError
from ..._privacy import shown
from ..._stores.detect import is_read
from ..._stores.files import File
from ..._stores.read_errors import faults
from ..._text import counted
from . import tiff
from .decode import HEAD, image_format

_TIFF = ".tif", ".tiff"
_IMAGES = (
    *(".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".avif", ".jp2"),
    *(".pbm", ".pgm", ".ppm", ".pnm", *_TIFF),
)
_TEXT = ".csv", ".tsv", ".txt"
_DATA = {".h5", ".hdf5", ".h5ad", ".nc", ".npy", ".npz", ".mat", ".parquet", ".csv", ".tsv"}
_TRIED = 8  # files of a list, to see whether it is one of images


@dataclass(frozen=True)
class ImageFiles:
    """There may be millions, so each is only its path within the folder that they share."""

    folder: File  # its path and name end in "/", or are empty
    names: tuple[str, ...]

    @staticmethod
    def of(paths: Sequence[str], given: File) -> "ImageFiles":
        """`given` is one of them, or a folder of some, as the user wrote it."""
        start = os.path.commonprefix([min(paths), max(paths)]).rfind("/") + 1  # noqa: RUF071
        root, name = paths[0][:start], shown(paths[0][:start])
        if not given.remote and root:
            written = posixpath.join(given.name, os.path.relpath(root, given.path))
            name = f"{posixpath.normpath(written)}/".removeprefix("./")
        return ImageFiles(File(root, name), tuple(path[start:] for path in paths))

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: int) -> File:
        path, name = self.folder.path + self.names[at], self.folder.name + self.names[at]
        return File(path, shown(name) if "://" in name else name)

    @property
    def name(self) -> str:
        return f"{self[0].name} and {len(self) - 1:,} more" if self.names[1:] else self[0].name

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        """A folder's first file stands for the others, except for TIFF, which an output can be."""
        firsts: dict[str, int] = {}
        for at, name in enumerate(self.names):
            firsts.setdefault(name if _has(name, _TIFF) else name.rpartition("/")[0], at)
        return tuple((self[at].place, "") for at in firsts.values())

    def file_labels(self) -> list[str]:
        return list(map(shown, self.names) if self[0].remote else self.names)

    def folder_labels(self) -> list[str]:
        own = posixpath.basename(self.folder.place.rstrip("/"))
        return [posixpath.dirname(name) or own for name in self.file_labels()]


def gather(files: list[File], own_axes: bool) -> tuple[list[File | ImageFiles], tuple[str, ...]]:
    """The images among some files and in their folders, with a warning of what is left out.

    Files that hold no images are returned as they are, and TIFF stacks one by one. With `own_axes`,
    a lone TIFF of one page is an array too, and not one image.
    """
    folders = {file for file in files if _is_plain_folder(file)}
    named = islice((file for file in files if _has(file.name, _IMAGES)), _TRIED)
    if not folders and not any(map(_format_of, {*files[:_TRIED], *named})):
        return [*files], ()
    paths, others = _sorted_out(files, folders)
    if not paths:
        if not others:
            raise InputError(f"{files[0].name} is an empty folder. Check the path.")
        return [*files], ()
    _refuse_other_data(paths, others, files[0])
    images = ImageFiles.of(paths, files[0])
    items: list[File | ImageFiles] = [images]
    if _format_of(images[0]) == "TIFF":
        if (axes := tiff.page_axes(images[0])) is None:
            items = []
            for file in (images[at] for at in range(len(images))):
                if _format_of(file) == "TIFF":
                    items.append(_stack(file))
                else:
                    others.append(file.path)
        elif len(paths) == 1 and not folders and (own_axes or axes not in ("YX", "YXS")):
            items = [images[0]]
    return items, _left_out(others, images)


def _sorted_out(files: list[File], folders: set[File]) -> tuple[list[str], list[str]]:
    """The paths of the images, and of the other files.

    A file that is named as an image is not opened: if it is none, that is an error when it is read.
    """
    paths: list[str] = []
    others: list[str] = []
    for file in files:
        for path, hidden in _within(file) if file in folders else [(file.path, False)]:
            if file not in folders and not _has(path, _IMAGES) and not file.exists():
                raise InputError(f"{file.name} does not exist. Check the path.")
            is_image = not hidden and (_has(path, _IMAGES) or _format_of(File.at(path)))
            (paths if is_image else others).append(path)
    if folders:  # "**/*" matches them and their files too
        return list(dict.fromkeys(paths)), list(dict.fromkeys(others))
    return paths, others


def _within(folder: File) -> Iterator[tuple[str, bool]]:
    """Each file's path, and whether it is hidden, as "._1.jpg" and a notebook's copies are."""
    root = folder.path.rstrip("/")
    for name in folder.names():
        yield f"{root}/{name}", "/." in f"/{name}" or "/__MACOSX/" in f"/{name}"


def _stack(file: File) -> File | ImageFiles:
    """The last file of a recording may hold one frame."""
    return ImageFiles.of([file.path], file) if tiff.page_axes(file) else file


def _has(path: str, suffixes: tuple[str, ...]) -> bool:
    return path.lower().endswith(suffixes)


def _format_of(file: File) -> str | None:
    with faults(file.name):
        found = image_format(file.start(HEAD)) if file.is_file() else None
    return None if found == "PPM" and _has(file.name, _TEXT) else found  # a column named P1


def _is_plain_folder(file: File) -> bool:
    """Not a Zarr store, or any other folder that a format reads."""
    if file.remote and _has(file.name, (*_IMAGES, *_DATA)):  # to ask would take a request
        return False
    with faults(file.name):
        return file.is_folder() and not is_read(file)


def _refuse_other_data(paths: list[str], others: list[str], given: File) -> None:
    """A few pictures among files of data are not the data."""
    counts = Counter(posixpath.splitext(path)[1].lower() for path in others)
    for suffix in sorted(_DATA & counts.keys()):
        if counts[suffix] > len(paths):
            data = ImageFiles.of([path for path in others if _has(path, (suffix,))], given)
            pattern = data.folder.name + "**/" * any("/" in name for name in data.names)
            raise InputError(
                f"There are {counts[suffix]:,} {suffix} files and {counted(len(paths), 'image')} "
                f"among the data. Give a pattern for one kind, such as {pattern}*{suffix}."
            )


def _left_out(others: list[str], images: ImageFiles) -> tuple[str, ...]:
    """Return a warning that names no file, since a model keeps it and may be shared."""
    if not others:
        return ()
    suffixes = (posixpath.splitext(path)[1].lower() for path in others)
    kinds = Counter(suffix for suffix in suffixes if re.fullmatch(r"\.\w{1,7}", suffix))
    listed = ", ".join(f"{count:,} {suffix}" for suffix, count in kinds.most_common(3))
    return (
        f"Beside {counted(len(images), 'image')}, left out {counted(len(others), 'file')} of "
        f"other kinds, or hidden{f' ({listed})' if listed else ''}.",
    )
