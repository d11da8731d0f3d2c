"""What to say of a file or folder that no format recognises.

Advice is given only where following it leads to something that is read.
"""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from .._errors import InputError
from .files import File, suffixes

if TYPE_CHECKING:
    from .detect import Probe

_AS_NPY = "and save the array with numpy.save"
_MATLAB_AGAIN = 'not a MATLAB file. In Octave, save it again with save("-v7", …)'
_SPREADSHEET = "a spreadsheet. Save the sheet as CSV"
_TO_BED = "Convert it with plink2 --{} --max-alleles 2 --make-bed"
_ENVI = f"Load it with spectral.envi.open(HEADER).load(), {_AS_NPY}"
_VECS = (
    "in the {} format of vector search. Load it with numpy.fromfile, drop the length that starts "
    f"each row, {_AS_NPY}"
)

# By a pattern of their first bytes, once unpacked.
_BY_CONTENT = {
    rb"Octave-1-": f"in Octave's own binary format, {_MATLAB_AGAIN}",
    rb"# Created by Octave": f"in Octave's own text format, {_MATLAB_AGAIN}",
    rb"\x0e\x03\x13\x01": "HDF4. Convert it with h4toh5",
    rb"GRIB": "GRIB. Convert it to NetCDF",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run git lfs pull",
    rb"(?i)<!DOCTYPE html": "a web page, as a failed download leaves. Download it again",
    rb"FEA1\0": "a Feather file of version 1. Save it again with pyarrow.feather",
    rb"\xd0\xcf\x11\xe0": _SPREADSHEET,
    rb"SIMPLE  =": "FITS",
    rb"SQLite format 3": "an SQLite database",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded",
    rb"RD[AX][23]\n|X\n\0\0\0[\x02\x03]": "R's own format. In R, save the matrix with write.csv",
    rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]": (
        "in the IDX format of MNIST. Load it with idx2numpy.convert_from_file, by way of gzip.open "
        f"if it is compressed, {_AS_NPY}"
    ),
    rb"ENVI\s+\w[\w ]*=": f"the header of an ENVI image. {_ENVI}",
    rb"##fileformat=VCF": f"VCF text. {_TO_BED.format('vcf FILE')}, or with vcf2zarr",
    rb"BCF\x02": f"BCF. {_TO_BED.format('bcf FILE')}, or with vcf2zarr",
    rb"\x6c\x1b[\x02-\x11]": f"a .pgen file of PLINK 2. {_TO_BED.format('pfile PREFIX')}",
}
_BY_SUFFIX = {
    **{suffix: _VECS.format(suffix) for suffix in (".fvecs", ".ivecs", ".bvecs")},
    **dict.fromkeys((".bim", ".fam"), "one of three PLINK files. Give the .bed file"),
}
_SIGNED = {
    *(".h5", ".hdf5", ".h5ad", ".loom", ".nc", ".npy", ".npz", ".mat", ".parquet", ".arrow"),
    *(".feather", ".safetensors"),
}
_READ = {*_SIGNED, ".csv", ".tsv", ".mtx", ".bed", ".zarr", ".png", ".jpg", ".pgm", ".tif"}
_TRIED = 8  # kinds of file in a folder


def other_format(probe: "Probe") -> str | None:
    """What a file is, if it is of a kind that is known and not read."""
    zipped = {*map(str, probe.zipped or ())}
    if {"xl/workbook.xml", "content.xml"} & zipped:
        return _SPREADSHEET
    if any(name.endswith("/data.pkl") for name in zipped):
        return (
            "a pickle of PyTorch, which is never loaded. Give the tensor that torch.load returns, "
            "or save it with safetensors.torch.save_file"
        )
    if what := _BY_SUFFIX.get(suffixes(probe.file)[0]):
        return what
    known = (what for start, what in _BY_CONTENT.items() if re.match(start, probe.content))
    return next(known, None)


def unreadable(probe: "Probe", formats: str, is_read: Callable[[File], bool]) -> InputError:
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
        what = other_format(probe) or _envi(file) or _archive(probe) or _unknown(probe)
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
    if not file.remote and ":/" in file.name:
        return "Give the file alone, and its array as `dataset=`"
    is_prefix = not file.remote and Path(f"{file.path}.bed").is_file()
    return f"Give {file.name}.bed" if is_prefix else "Check the path"


def _envi(file: File) -> str | None:
    """Its values are bare, and a header lies beside them."""
    path = Path(file.path)
    for header in () if file.remote else (path.with_suffix(".hdr"), Path(f"{path}.hdr")):
        if header.is_file() and header.read_bytes().startswith(b"ENVI"):
            return f"an ENVI image, with the header {header.name}. {_ENVI}"
    return None


def _archive(probe: "Probe") -> str | None:
    if probe.zipped is not None:
        read = (name for name in probe.zipped if suffixes(File.at(name))[0] in _READ)
        if name := next(read, None):
            return f"a zip archive. Unpack it, and give what it holds, such as {name}"
        return "a zip archive that holds no known format"
    if probe.head.startswith(b"PK\3\4"):
        return "a zip archive that is truncated. Copy or make it again"
    if probe.content[257:262] == b"ustar" or suffixes(probe.file)[0] == ".tar":
        return "a tar archive. Unpack it, and give what it holds"
    signed = re.match(rb"\x93NUMPY|\x89HDF|CDF|MATLAB|PAR1|ARROW1|%%Matrix", probe.content)
    if probe.content != probe.head and (signed or suffixes(probe.file)[0] in _READ):
        return "compressed, and so cannot be read in parts. Unpack it"
    return None


def _unknown(probe: "Probe") -> str:
    if not probe.head:
        return "empty"
    if (suffix := suffixes(probe.file)[0]) in _SIGNED:
        return f"of no known format. If it is a {suffix} file, its start is damaged"
    return "of no known format"


def _example(folder: "Probe", is_read: Callable[[File], bool]) -> tuple[File, str] | None:
    """One of the commonest kind of file in it that is read, and a pattern for that kind."""
    examples: dict[str, File] = {}
    counts = Counter[str]()
    for name in folder.members:
        store, is_store, _ = name.partition(".zarr/")
        path = PurePosixPath(f"{store}.zarr" if is_store else name)
        pattern = "**/" * (len(path.parts) > 1) + "*" + "".join(suffixes(File.at(path)))
        if not pattern.endswith("*"):
            examples.setdefault(pattern, folder.file.inside(str(path)))
            counts[pattern] += 1
    # Text is tried last, since it is often only notes or names beside the data.
    ranked = sorted(counts, key=lambda each: (bool(re.search(r"\.t(xt|sv)", each)), -counts[each]))
    return next(
        ((examples[each], each) for each in ranked[:_TRIED] if is_read(examples[each])), None
    )
