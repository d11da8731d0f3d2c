"""Finding the images among the files and folders that the user gave."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from ..._errors import InputError
from ..._format_table import IMAGES
from ..._source.reading import Reading
from ..._stores.detect import DATA_SUFFIXES
from ..._stores.files import File
from ..._stores.read_errors import faults
from ..._text import counted
from . import tiff
from .decode import HEAD, image_format
from .file_list import ImageFiles
from .stack import ImageReader

_TIFF = ".tif", ".tiff"
_IMAGES = IMAGES.suffixes
_TEXT = ".csv", ".tsv", ".txt"
_TRIED = 8  # the files of a list that are opened to see whether it holds images


def gather(
    files: list[File], folders: set[File], reading: Reading
) -> tuple[list[File | ImageReader], tuple[str, ...]]:
    """Return readers for the images in some files and folders, and a warning of any left out.

    If there are no images, the files are returned unchanged. TIFF stacks are returned one by one.
    If the reading or its model names axes, a single TIFF of one page is read as an array, and not
    as one image.
    """
    fitted_to_tiff = bool(reading.fitted and "Y" in (reading.fitted.dims or ()))
    own_axes = fitted_to_tiff or reading.sample_axes is not None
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
    items: list[File | ImageReader] = [ImageReader(images)]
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
    """Return the paths of the images, and the paths of the other files.

    A file with the suffix of an image is not opened. If it is not an image, reading it will fail.
    """
    paths: list[str] = []
    others: list[str] = []
    for file in files:
        for path, hidden in _within(file) if file in folders else [(file.path, False)]:
            if file not in folders and not _has(path, _IMAGES) and not file.exists():
                raise InputError(f"{file.name} does not exist. Check the path.")
            is_image = not hidden and (_has(path, _IMAGES) or _format_of(File.at(path)))
            (paths if is_image else others).append(path)
    if folders:  # a glob such as "**/*" matches a folder and also the files in it
        return list(dict.fromkeys(paths)), list(dict.fromkeys(others))
    return paths, others


def _within(folder: File) -> Iterator[tuple[str, bool]]:
    """Yield the path of each file in a folder, and whether the file is hidden.

    Examples of hidden files are "._1.jpg" and the copies in ".ipynb_checkpoints".
    """
    root = folder.path.rstrip("/")
    for name in folder.names():
        yield f"{root}/{name}", "/." in f"/{name}" or "/__MACOSX/" in f"/{name}"


def _stack(file: File) -> File | ImageReader:
    """Return a TIFF stack unchanged, or a reader of one image if the file has only one page.

    The last file of a recording may hold a single frame.
    """
    return ImageReader(ImageFiles.of([file.path], file)) if tiff.page_axes(file) else file


def _has(path: str, suffixes: tuple[str, ...]) -> bool:
    return path.lower().endswith(suffixes)


def _format_of(file: File) -> str | None:
    with faults(file.name):
        found = image_format(file.start(HEAD)) if file.is_file() else None
    # A table whose first column is named P1 starts like a PPM image.
    return None if found == "PPM" and _has(file.name, _TEXT) else found


def _refuse_other_data(paths: list[str], others: list[str], given: File) -> None:
    """Raise if the files of one data format outnumber the images, which are then not the data."""
    counts = Counter(posixpath.splitext(path)[1].lower() for path in others)
    for suffix in sorted(counts.keys() & DATA_SUFFIXES):
        if counts[suffix] > len(paths):
            data = ImageFiles.of([path for path in others if _has(path, (suffix,))], given)
            pattern = data.folder.name
            if any("/" in name for name in data.names):
                pattern += "**/"
            raise InputError(
                f"There are {counts[suffix]:,} {suffix} files and {counted(len(paths), 'image')} "
                f"among the data. Give a pattern for one kind, such as {pattern}*{suffix}."
            )


def _left_out(others: list[str], images: ImageFiles) -> tuple[str, ...]:
    """Return a warning about the files that were left out, if there are any.

    The warning names no file, since a model keeps it and may be shared.
    """
    if not others:
        return ()
    suffixes = (posixpath.splitext(path)[1].lower() for path in others)
    kinds = Counter(suffix for suffix in suffixes if re.fullmatch(r"\.\w{1,7}", suffix))
    listed = ", ".join(f"{count:,} {suffix}" for suffix, count in kinds.most_common(3))
    return (
        f"Beside {counted(len(images), 'image')}, left out {counted(len(others), 'file')} of "
        f"other kinds, or hidden{f' ({listed})' if listed else ''}.",
    )
