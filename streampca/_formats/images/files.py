"""Finding the images among the files and folders that the user gave."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from ..._errors import Doubt, InputError, refuse_doubts
from ..._format_table import IMAGES
from ..._source.reader import Reader
from ..._source.reading import Reading
from ..._stores.detect import DATA_SUFFIXES
from ..._stores.files import File
from ..._stores.read_errors import faults
from ..._text import counted
from . import tiff
from .decode import HEAD, image_format
from .file_list import ImageFiles
from .readers import FrameReader, ImageReader

_IMAGES = IMAGES.suffixes
_TEXT = ".csv", ".tsv", ".txt"
_ARRAYS = *(suffix for suffix in DATA_SUFFIXES if suffix not in _TEXT), ".zarr"
_MOST_CHANNELS = 8  # more pages that are marked as channels may be the frames of a movie
_TRIED = 8  # the files of a list that are opened to see whether it holds images

# Most raw files of cameras begin as TIFF does, but their first page is only a preview.
_CAMERA_RAW = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".kdc", ".mrw", ".nef"),
    *(".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
_UNREAD = (
    *_CAMERA_RAW,
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".wdp", ".jls", ".bpg", ".qoi", ".exr", ".pfm"),
    *(".pam", ".tga", ".pcx", ".dds", ".sgi", ".psd", ".xcf", ".dcm", ".dicom", ".fits", ".fit"),
    *(".czi", ".nd2", ".lif", ".oib", ".oir", ".dm3", ".dm4"),
)
# HEIF, Canon's CR3 and JPEG XL, for files whose names do not tell
_UNREAD_SIGNATURE = re.compile(rb"(?s).{4}ftyp(hei[cmsx]|hev[cx]|m[is]f1|crx )|\0\0\0\x0cJXL ")


def gather(
    files: list[File], folders: set[File], reading: Reading
) -> tuple[list[File | Reader], tuple[str, ...]]:
    """Return readers for the images in some files and folders, and a `Doubt` of any left out.

    If there are no images, the files are returned unchanged. TIFF stacks are returned one by one.
    If the reading or its model names axes, a single TIFF of one page is read as an array, and not
    as one image.
    """
    named = islice((file for file in files if _has(file.name, _IMAGES)), _TRIED)
    if not folders and not any(map(_format_of, {*files[:_TRIED], *named})):
        return [*files], ()
    paths, unread, others = _sorted_out(files, folders, reading.as_format_2)
    if not paths:
        if unread and len(unread) >= sum(_has(path, DATA_SUFFIXES) for path in others):
            raise InputError(
                f"{ImageFiles.of(unread, files[0]).name}: this format of pictures is not read. "
                "Convert them to PNG or TIFF."
            )
        if not others:
            raise InputError(f"{files[0].name} is an empty folder. Check the path.")
        return [*files], ()
    _refuse_other_data(paths, others, files[0])
    images = ImageFiles.of(paths, files[0])
    items: list[File | Reader] = [ImageReader(images)]
    doubts: tuple[str, ...] = ()
    if _format_of(images[0]) == "TIFF":
        first = tiff.outline(images[0], reading.as_format_2)
        is_alone = len(paths) == 1 and not folders
        if not first.is_one_page:
            are_tiff = [_format_of(images[at]) == "TIFF" for at in range(len(images))]
            unread += [path for path, is_tiff in zip(paths, are_tiff, strict=True) if not is_tiff]
            paths = [path for path, is_tiff in zip(paths, are_tiff, strict=True) if is_tiff]
            items, doubts = _stacks(ImageFiles.of(paths, files[0]), first, reading)
        elif is_alone and (_is_fitted_to_tiff(reading) or reading.sample_axes is not None):
            items = [images[0]]
        else:
            doubts = first.warnings
            refuse_doubts(doubts, reading.strict)  # before decoding gives a vaguer message
    if reading.as_format_2:  # the model was fitted without the files that are left out
        return items, ()
    # An array beside the images of a folder holds their labels, but one that was named is data.
    arrays = [file.path for file in files if file not in folders and _has(file.path, _ARRAYS)]
    return items, doubts + _left_out(paths, unread, sorted({*arrays} - {*paths}))


def _is_fitted_to_tiff(reading: Reading) -> bool:
    return bool(reading.fitted and "Y" in (reading.fitted.dims or ()))


def _stacks(
    files: ImageFiles, first: tiff.Outline, reading: Reading
) -> tuple[list[File | Reader], tuple[str, ...]]:
    """Return an item for each TIFF stack, in which one file stands for its whole OME set."""
    found: dict[File, tiff.Outline] = {}
    linked: set[str] = set()
    doubts: list[str] = []
    given = {os.path.normpath(files[at].path) for at in range(len(files))}
    for file in (files[at] for at in range(len(files))):
        if os.path.normpath(file.path) in linked:
            continue
        found[file] = tiff.outline(file, reading.as_format_2) if found else first
        others = {os.path.normpath(each.path) for each in found[file].linked}
        linked |= others
        if 0 < (count := len(others & given)) < len(others):
            doubt = f"The OME set of {file.name} has {len(others) + 1:,} files and is read whole, "
            doubt += f"but only {count + 1:,} were given. Give one or all, and pick planes with "
            doubts.append(Doubt(f"{doubt}`rows=` or `columns=`."))
    return _items(found, reading, doubts[:1])


def _items(
    found: dict[File, tiff.Outline], reading: Reading, doubts: list[str]
) -> tuple[list[File | Reader], tuple[str, ...]]:
    """Decide which of several TIFF files hold a single frame, and so are one sample.

    The last file of a recording may be such a file, and so is a picture with a page for each
    channel. But tifffile also marks the frames of a movie as channels, unless it is told the axes.
    """
    by_default = len(found) > 1 and reading.sample_axes is None and not reading.as_format_2
    counts = {each.channels for each in found.values()}
    are_pictures = len(counts) == 1 and not reading.fitted  # a model knows its own axes
    if by_default and are_pictures and max(counts) > _MOST_CHANNELS:
        are_pictures = False
        doubt = f"Each of the TIFF files has {max(counts):,} pages that are marked as channels. If "
        doubt += (
            'each file is a sample, give `sample_axes=()`, and if each page, `sample_axes="C"`.'
        )
        doubts.append(Doubt(doubt))
    items: list[File | Reader] = []
    for file, each in found.items():
        if by_default and (
            each.is_one_page or (each.channels > 1 and (are_pictures or 0 in counts))
        ):
            items.append(FrameReader(file))
        else:
            items.append(
                ImageReader(ImageFiles.of([file.path], file)) if each.is_one_page else file
            )
    return items, tuple(doubts)


def _sorted_out(
    files: list[File], folders: set[File], as_format_2: bool
) -> tuple[list[str], list[str], list[str]]:
    """Return the paths of the images, of pictures in formats that are not read, and of the rest.

    A file with the suffix of an image is not opened. If it is not an image, reading it will fail.
    """
    paths: list[str] = []
    unread: list[str] = []
    others: list[str] = []
    for file in files:
        # A pattern matches a broken link too.
        is_plain = file not in folders and not _has(file.path, _IMAGES)
        if is_plain and not file.exists() and not os.path.islink(file.path):  # noqa: PTH114
            raise InputError(f"{file.name} does not exist. Check the path.")
        for path, hidden in _within(file) if file in folders else [(file.path, False)]:
            if hidden:
                others.append(path)
            elif _has(path, _IMAGES):
                paths.append(path)
            elif _has(path, _UNREAD) and not as_format_2:
                unread.append(path)
            elif _format_of(File.at(path)):
                paths.append(path)
            else:
                is_unread = not _has(path, _TEXT) and _UNREAD_SIGNATURE.match(_head(File.at(path)))
                (unread if is_unread else others).append(path)
    if folders:  # a glob such as "**/*" matches a folder and also the files in it
        return list(dict.fromkeys(paths)), list(dict.fromkeys(unread)), list(dict.fromkeys(others))
    return paths, unread, others


def _within(folder: File) -> Iterator[tuple[str, bool]]:
    """Yield the path of each file in a folder, and whether the file is hidden.

    Examples of hidden files are "._1.jpg" and the copies in ".ipynb_checkpoints".
    """
    root = folder.path.rstrip("/")
    for name in folder.names():
        yield f"{root}/{name}", "/." in f"/{name}" or "/__MACOSX/" in f"/{name}"


def _has(path: str, suffixes: tuple[str, ...]) -> bool:
    return path.lower().endswith(suffixes)


def _head(file: File) -> bytes:
    with faults(file.name):
        return file.start(HEAD) if file.is_file() else b""


def _format_of(file: File) -> str | None:
    found = image_format(_head(file))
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


def _left_out(paths: list[str], unread: list[str], arrays: list[str]) -> tuple[str, ...]:
    """Return a `Doubt` about the pictures that are left out, and one about the arrays.

    A picture is only a copy if an image has its name, as when a camera saves both raw and JPEG.
    The messages name no file, since a model keeps them and may be shared.
    """
    stems = {posixpath.splitext(path)[0] for path in paths} if unread else set()
    lost = [path for path in unread if posixpath.splitext(path)[0] not in stems]
    wanted = f"give a pattern for the images, such as *{posixpath.splitext(paths[0])[1]}"
    doubts = []
    if lost:
        doubts.append(
            f"Beside {counted(len(paths), 'file')} of images, {counted(len(lost), 'picture')} "
            f"{_kinds(lost)}cannot be read with them. Convert the pictures, or {wanted}."
        )
    if arrays:
        doubts.append(
            f"Beside {counted(len(paths), 'file')} of images, {counted(len(arrays), 'file')} of "
            f"arrays {_kinds(arrays)}cannot be read with them. To join both kinds, give each to "
            f"`streampca.open`. Otherwise {wanted}."
        )
    return tuple(map(Doubt, doubts))


def _kinds(paths: list[str]) -> str:
    """Return the commonest suffixes in brackets and with a space after them, or else ""."""
    suffixes = (posixpath.splitext(path)[1].lower() for path in paths)
    kinds = Counter(suffix for suffix in suffixes if re.fullmatch(r"\.\w{1,7}", suffix))
    return f"({', '.join(suffix for suffix, _ in kinds.most_common(3))}) " if kinds else ""
