"""Says what a file or folder is when no format recognises it, and what the user can do."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from .._errors import Doubt, InputError
from .files import File, suffixes

if TYPE_CHECKING:
    from .detect import Probe

_AS_NPY = "and save the array with numpy.save"
_SPREADSHEET = "a spreadsheet. Save the sheet as CSV"
_TO_BED = "Convert it with plink2 --{} --max-alleles 2 --make-bed"

# Each key is a pattern for the first bytes of a file, once it is unpacked. Each value ends the
# sentence "FILE is …".
_SIGNATURES = {
    rb"Octave-1-|# Created by Octave": (
        'in Octave\'s own format, not a MATLAB file. In Octave, save it again with save("-v7", …)'
    ),
    rb"\x0e\x03\x13\x01": "HDF4. Convert it with h4toh5",
    rb"GRIB": "GRIB. Convert it to NetCDF",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run git lfs pull",
    rb"(?i)<!DOCTYPE html": "a web page, as a failed download leaves. Download it again",
    rb"FEA1\0": "a Feather file of version 1. Save it again with pyarrow.feather",
    rb"\xd0\xcf\x11\xe0": _SPREADSHEET,
    rb"(?s)PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|xl/|mimetype)": _SPREADSHEET,
    rb"(?s)PK\x03\x04.{26}[^/]+/data\.pkl": (
        "a pickle of PyTorch, which is never loaded. Give the tensor that torch.load returns, "
        "or save it with safetensors.torch.save_file"
    ),
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded",
    rb"SIMPLE  =": "FITS",
    rb"SQLite format 3": "an SQLite database",
    rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]": "R's own format. In R, save the matrix with write.csv",
    rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]": (
        "in the IDX format of MNIST. Load it with idx2numpy.convert_from_file, by way of gzip.open "
        f"if it is compressed, {_AS_NPY}"
    ),
    rb"ENVI\s+\w[\w ]*=": (
        f"the header of an ENVI image. Load it with spectral.envi.open(HEADER).load(), {_AS_NPY}"
    ),
    rb"##fileformat=VCF": f"VCF text. {_TO_BED.format('vcf FILE')}, or with vcf2zarr",
    rb"BCF\x02": f"BCF. {_TO_BED.format('bcf FILE')}, or with vcf2zarr",
    rb"\x6c\x1b[\x02-\x11]": f"a .pgen file of PLINK 2. {_TO_BED.format('pfile PREFIX')}",
}

# These formats have no signature in their first bytes.
_SUFFIXES = {
    (".tar", ".tgz"): "a tar archive. Unpack it, and give what it holds",
    (".bim", ".fam"): "one of three PLINK files. Give the .bed file",
    (".fvecs", ".ivecs", ".bvecs"): (
        "in a format of vector search. Load it with numpy.fromfile, drop the length that starts "
        f"each row, {_AS_NPY}"
    ),
}

# Each key is the folder in which a table keeps its log, and each value is the table's format with
# a library that reads it.
_LOGS = {
    "_delta_log": ("a Delta table", "deltalake"),
    ".hoodie": ("a Hudi table", "hudi"),
    "metadata": ("an Iceberg table", "pyiceberg"),
}
# These are the names of the folders between such a table and its files: "year=2020", "2020", "Zq".
_PARTITION = re.compile(r".*=.*|[-\d]+|\w\w|data")

_TRIED = 8  # the most kinds of file in a folder that are tried, to find one that is readable


def other_format(probe: "Probe") -> str | None:
    """Return the name of a file's format, with advice, if the format is known but is not read."""
    for endings, what in _SUFFIXES.items():
        if suffixes(probe.file)[0] in endings:
            return what
    known = (what for start, what in _SIGNATURES.items() if re.match(start, probe.content))
    return next(known, None)


def logged_table(files: Sequence[File]) -> tuple[Doubt, ...]:
    """Return a doubt if the Parquet files of a folder or a pattern belong to a table with a log."""
    if not files or suffixes(files[0])[0] != ".parquet":
        return ()
    path, query = files[0].split_query()
    while (path := path.rpartition("/")[0]) and not path.endswith("/"):  # as "s3:/" does
        if doubt := _log_in(File.at(f"{path}?{query}" if query else path)):
            return (doubt,)
        if not _PARTITION.fullmatch(path.rpartition("/")[2]):
            break
    return ()


def _log_in(folder: File) -> Doubt | None:
    for name, (table, library) in _LOGS.items():
        log = folder.inside(name)
        if not log.is_folder():
            continue
        if name != "metadata" or any(".metadata.json" in each for each in log.names()):
            return Doubt(
                f"{PurePosixPath(folder.name).name} is {table}. Its files may hold rows that have "
                "been removed or replaced, which only its log tells. Read it with the library "
                f"{library}, and give the Arrow table, or its batches as an iterable."
            )
    return None


def unreadable(probe: "Probe", formats: str, is_read: Callable[[File], bool]) -> InputError:
    """Return the error for a path that no format recognises. `formats` lists the readable ones."""
    file = probe.file
    if not file.exists():
        return InputError(f"{file.name} does not exist. {_for_absent(file)}.")
    if not (probe.is_file or file.remote or Path(file.path).is_dir()):
        what = "a pipe" if Path(file.path).is_fifo() else "a device or a socket"
        return InputError(
            f"{file.name} is {what}, but streampca reads a file more than once and in any order. "
            "Save its content to a file, and give that."
        )
    if probe.is_file:
        what = other_format(probe) or _unknown_file(probe)
    elif log := _log_in(file):
        return InputError(log)
    elif not probe.members:
        return InputError(f"{file.name} is an empty folder. Check the path.")
    elif found := _example(probe, is_read):
        return InputError(
            f"{file.name} is a folder, but not one data set. Name a file in it, such as "
            f"{found[0].name}, or join them with a pattern such as {file.inside(found[1]).name}."
        )
    else:
        what = f"a folder whose files, such as {probe.members[0]}, are not of a kind that is read"
    return InputError(f"{file.name} is {what}. streampca reads {formats}.")


def _for_absent(file: File) -> str:
    if not file.remote and ":/" in os.path.splitdrive(file.name)[1]:
        return "Give the file alone, and its array as `dataset=`"
    is_prefix = not file.remote and Path(f"{file.path}.bed").is_file()
    return f"Give {file.name}.bed" if is_prefix else "Check the path"


def _unknown_file(probe: "Probe") -> str:
    if probe.zipped is not None:
        return "a zip archive. Unpack it, and give what it holds"
    if probe.head.startswith(b"PK\3\4"):
        return "a zip archive that is truncated. Copy or make it again"
    if probe.content != probe.head:
        return "compressed, and so cannot be read in parts. Unpack it"
    return "of no known format, or its start is damaged" if probe.head else "empty"


def _example(folder: "Probe", is_read: Callable[[File], bool]) -> tuple[File, str] | None:
    """Return a readable file of the folder's commonest kind, and a glob for that kind."""
    examples: dict[str, File] = {}
    counts = Counter[str]()
    for name in folder.members:
        store, is_store, _ = name.partition(".zarr/")
        path = PurePosixPath(f"{store}.zarr" if is_store else name)
        wildcard = "**/*" if len(path.parts) > 1 else "*"
        pattern = wildcard + "".join(suffixes(File.at(path)))
        if not pattern.endswith("*"):
            examples.setdefault(pattern, folder.file.inside(str(path)))
            counts[pattern] += 1
    # Text is tried last, since it is often only notes or names beside the data.
    ranked = sorted(counts, key=lambda each: (bool(re.search(r"\.t(xt|sv)", each)), -counts[each]))
    return next(
        ((examples[each], each) for each in ranked[:_TRIED] if is_read(examples[each])), None
    )
