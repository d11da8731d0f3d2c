"""The table of all formats and conventions.

Each row names the code that handles it, and that code is imported only when a file needs it. No
other module of the core imports anything from `streampca._formats`. The functions here only
recognise a format, from a few bytes or names.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ._internals import is_instance

if TYPE_CHECKING:
    from ._output.conventions import Outline
    from ._stores.detect import Probe
    from ._stores.tree import Node, Tree


def load(name: str) -> Any:
    """Import and return what a row names as "module:attribute" within the package."""
    return resolve_name(f"streampca.{name}")


@dataclass(frozen=True)
class FileFormat:
    """A kind of file or folder that streampca can read."""

    names: str
    """The names that this row adds to the list of formats in messages, separated by commas.

    The text may be empty.
    """

    recognises: Callable[["Probe"], object]

    opener: str
    """The "module:attribute" of a function that makes a `Tree` or a `Reader` from the `Probe`."""


ZARR_METADATA = "zarr.json", ".zarray", ".zgroup"
TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_HDF5 = b"\x89HDF\r\n\x1a\n"
_TEXT = ".csv", ".tsv", ".txt"
_TEXT_OR_BINARY = ".asc", ".dat", ".data", ".out", ".prn", ".psv", ".tab", ".vec", ".xyz", ""
_FILTERED_COUNTS = re.compile(
    r"(?P<name>((sample_)?filtered_(feature|gene|peak)_bc|cell_feature)_matri(x|ces)(_h5)?(\.h5)?)"
    r"([/\\].*\.mtx(\.gz)?)?"
)
_GROUPS = 4  # the most subfolders of a remote folder to examine, since each costs requests


def _starts_with(*signatures: bytes) -> Callable[["Probe"], bool]:
    return lambda probe: probe.head.startswith(signatures)


def _is_hdf5(probe: "Probe") -> bool:
    """Look for the signature, which lies behind a user block of 0, 512, 1024, … bytes."""
    size, offset = probe.stream.seek(0, os.SEEK_END) if probe.is_file else 0, 0
    while offset < size:
        probe.stream.seek(offset)
        if probe.stream.read(8) == _HDF5:
            return True
        offset = max(512, 2 * offset)
    return False


def _is_pandas_hdf5(probe: "Probe") -> bool:
    by_pytables = probe.head.startswith(_HDF5) and "PYTABLES_FORMAT_VERSION" in probe.hdf5.attrs
    return by_pytables and load("_formats.tables.pandas_hdf5:has_frames")(probe.hdf5, probe.dataset)


def _is_hdf5_records(probe: "Probe") -> bool:
    is_hdf5 = probe.head.startswith(_HDF5)
    return is_hdf5 and load("_stores.hdf5.records:record_tables")(probe.hdf5, probe.dataset)


def _is_matlab_4(probe: "Probe") -> bool:
    """Look at the file's name and at the small number it starts with, since it has no signature."""
    named, head = probe.file.name.lower().endswith(".mat"), probe.head
    return named and 0 in head[:4] and any(head[:20]) and not probe.is_other_format


def _is_zarr(probe: "Probe") -> bool:
    file = probe.file
    if probe.is_file:
        return any(name.name in ZARR_METADATA for name in probe.zipped or ())
    if any(file.inside(name).is_file() for name in ZARR_METADATA):
        return True
    # A store's root may lack metadata. A folder of stores, each named .zarr, is not itself a store.
    names = [name for name in file.subfolders() if not name.endswith(".zarr")]
    groups = map(file.inside, names[:_GROUPS] if file.remote else names)
    return any(group.inside(name).is_file() for group in groups for name in ZARR_METADATA)


def _is_npz(probe: "Probe") -> bool:
    return probe.zipped is not None and all(name.suffix == ".npy" for name in probe.zipped)


def _is_arrow(probe: "Probe") -> object:
    """Look for a file's signature, or for the mark and the first message of a stream."""
    return re.match(rb"(?s)ARROW1\0\0|\xff{4}...\0[^\0]\0\0\0", probe.head)


def _is_saved_dataset(probe: "Probe") -> bool:
    """Look for the files that Hugging Face's `save_to_disk` writes."""
    notes = map(probe.file.inside, ("state.json", "dataset_info.json"))
    is_one = bool(probe.members) and all(file.is_file() for file in notes)
    return is_one or "dataset_dict.json" in probe.members


def _is_parquet_folder(probe: "Probe") -> bool:
    return bool(probe.members) and all(name.endswith(".parquet") for name in probe.members)


def _is_matrix_market(probe: "Probe") -> bool:
    """Look for the banner in a file, or for Cell Ranger's matrix and barcodes in a folder."""
    if probe.is_file:
        return probe.unpacked_head.startswith(b"%%MatrixMarket")
    return len(probe.members_with(".mtx")) == 1 and any("barcodes" in it for it in probe.members)


def filtered_counts(probe: "Probe") -> list[str]:
    """Return the files and folders of filtered counts in an `outs` folder of 10x, HDF5 first."""
    names = {found["name"] for it in probe.members if (found := _FILTERED_COUNTS.fullmatch(it))}
    return sorted(names, key=lambda name: (not name.endswith(".h5"), name))


def _is_text(probe: "Probe") -> bool:
    """Judge by the suffix, as text has no signature, and by the content if the suffix is vague."""
    if not probe.is_file or probe.suffix not in _TEXT + _TEXT_OR_BINARY or probe.is_other_format:
        return False
    start = probe.start(512)
    printable = bool(start) and min(start) >= ord("\t")
    return probe.suffix in _TEXT or (printable and not start.startswith((b"{", b"[", b"<")))


# The first row that recognises a file opens it, so special cases come before general ones, and
# formats that have no signature come last.
FILES = (
    FileFormat(".npy", _starts_with(b"\x93NUMPY"), "_stores.npy:NpyTree"),
    FileFormat(
        "NetCDF", _starts_with(b"CDF\1", b"CDF\2", b"CDF\5"), "_formats.climate.netcdf:NetcdfTree"
    ),
    FileFormat(
        "MATLAB",
        lambda probe: probe.head[124:] in (b"\x00\x01IM", b"\x01\x00MI"),
        "_formats.matlab.version_5:MatlabTree",
    ),
    FileFormat(
        "MATLAB",
        lambda probe: probe.head.startswith(b"MATLAB 7.3") and _is_hdf5(probe),
        "_formats.matlab.version_7_3:matlab_tree",
    ),
    FileFormat("", _is_pandas_hdf5, "_formats.tables.pandas_hdf5:StoredFrames"),
    FileFormat("", _is_hdf5_records, "_formats.tables.records:stored_records"),
    FileFormat("HDF5, AnnData", _is_hdf5, "_stores.hdf5.tree:hdf5_tree"),
    FileFormat(
        "images (PNG and the like), TIFF",
        _starts_with(*TIFF_SIGNATURES),
        "_formats.images.tiff:TiffTree",
    ),
    FileFormat("Zarr", _is_zarr, "_stores.zarr.tree:zarr_tree"),
    FileFormat(".npz", _is_npz, "_stores.npy:NpzTree"),
    FileFormat("Parquet", _starts_with(b"PAR1"), "_formats.tables.parquet:ParquetTable"),
    FileFormat("Parquet", _is_parquet_folder, "_formats.tables.folders:parquet_folder"),
    FileFormat("Arrow", _is_arrow, "_formats.tables.arrow_file:ArrowFileTable"),
    FileFormat("Arrow", _is_saved_dataset, "_formats.tables.folders:saved_dataset"),
    FileFormat(
        "safetensors",
        lambda probe: probe.head[4:9] == b"\0\0\0\0{",  # the length of the header, and its JSON
        "_formats.embeddings.safetensors:SafetensorsTree",
    ),
    FileFormat(
        "PLINK .bed", _starts_with(b"l\x1b\0", b"l\x1b\1"), "_formats.genotypes.plink:PlinkTree"
    ),
    FileFormat("", filtered_counts, "_formats.cells.cell_ranger:outs_folder"),
    FileFormat("Matrix Market", _is_matrix_market, "_formats.cells.matrix_market:MatrixMarketTree"),
    FileFormat("MATLAB", _is_matlab_4, "_formats.matlab.version_5:MatlabTree"),
    FileFormat("CSV or TSV", _is_text, "_formats.tables.text:TextTable"),
)


@dataclass(frozen=True)
class FileSet:
    """A format in which many files, each with one sample, form one data set."""

    suffixes: tuple[str, ...]
    signatures: re.Pattern[bytes]

    gather: str
    """The "module:attribute" of a function that turns files and plain folders into items to open.

    It is called if there is a folder, or if a file looks like this format.
    """


IMAGES = FileSet(
    (
        *(".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp", ".avif", ".jp2"),
        *(".pbm", ".pgm", ".ppm", ".pnm", ".tif", ".tiff"),
    ),
    # The groups have Pillow's names for the formats. A table may begin with "BMI" or "P1", so the
    # patterns for BMP and PPM check more of the header.
    re.compile(
        rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG)|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<GIF>GIF8[79]a)"
        rb"|(?P<BMP>BM.{13}\0\0\0)|(?P<PPM>P[1-6]\s+(?:#|\d+\s+\d+\s))|(?P<WEBP>RIFF.{4}WEBP)"
        rb"|(?P<AVIF>.{4}ftypavi[fs])|(?P<JPEG2000>\0\0\0\x0cjP  |\xffO\xffQ)",
        re.DOTALL,
    ),
    "_formats.images.files:gather",
)


@dataclass(frozen=True)
class ColumnFormat:
    """A kind of Arrow column whose cells are encoded samples."""

    may_be_in: Callable[[Any], bool]
    """Tells from a table's schema whether it may have such a column."""

    module: str
    """The module whose functions `source` and `candidates` read and list such columns."""


IMAGE_COLUMNS = ColumnFormat(
    lambda schema: any("bytes: " in str(stored) for stored in schema.types if stored.num_fields),
    "_formats.images.column",
)


@dataclass(frozen=True)
class ObjectFormat:
    """A class of another library whose objects streampca can read, other than a plain array."""

    recognises: Callable[[Any], bool]

    opener: str
    """The "module:attribute" of a function that makes a `Tree` or a `Reader` from the object."""


def _object_of(module: str, *classes: str) -> Callable[[Any], bool]:
    return lambda item: is_instance(item, module, *classes)


def _is_h5py_records(item: Any) -> bool:
    return is_instance(item, "h5py", "Dataset") and load("_stores.hdf5.records:is_table")(item)


def _is_polars(item: Any) -> bool:
    """Recognise a polars frame only if pyarrow is installed. Otherwise it is read as an array."""
    return is_instance(item, "polars", "DataFrame") and find_spec("pyarrow") is not None


def _is_series_of_vectors(item: Any) -> bool:
    if not is_instance(item, "pandas", "Series") or item.dtype.kind != "O":
        return False
    return any(isinstance(cell, list | tuple | np.ndarray) for cell in item.dropna().iloc[:1])


def _is_arrow_vectors(item: Any) -> bool:
    if is_instance(item, "polars", "Series"):
        return item.dtype.is_nested() and find_spec("pyarrow") is not None
    is_arrow = is_instance(item, "pyarrow", "Array", "ChunkedArray")
    return is_arrow and getattr(item.type, "storage_type", item.type).num_fields > 0


OBJECTS = (
    ObjectFormat(_is_h5py_records, "_formats.tables.records:live_records"),
    ObjectFormat(_object_of("h5py", "Dataset", "Group"), "_stores.hdf5.tree:live_tree"),
    ObjectFormat(_object_of("zarr", "Array", "Group"), "_stores.zarr.tree:live_tree"),
    ObjectFormat(_object_of("anndata", "AnnData"), "_formats.cells.anndata_object:AnnDataTree"),
    ObjectFormat(
        _object_of("xarray", "DataArray", "Dataset"), "_formats.climate.xarray_object:XarrayReader"
    ),
    ObjectFormat(_object_of("pandas", "DataFrame"), "_formats.tables.frames:FrameTable"),
    ObjectFormat(
        _object_of("pyarrow", "Table", "RecordBatch"), "_formats.tables.arrow_memory:HeldArrowTable"
    ),
    ObjectFormat(_is_polars, "_formats.tables.arrow_memory:PolarsTable"),
    ObjectFormat(_is_series_of_vectors, "_formats.tables.frames:series_table"),
    ObjectFormat(_is_arrow_vectors, "_formats.tables.arrow_memory:column_table"),
)


@dataclass(frozen=True)
class InputConvention:
    """What the arrays of a tree mean to the community that wrote it, whatever the format."""

    may_apply: Callable[["Tree", Sequence["Node"]], object]
    """Tells cheaply whether the convention may apply to these arrays."""

    convention: str
    """The "module:attribute" of a subclass of `Convention`."""


def _has_beside(tree: "Tree", nodes: Sequence["Node"], name: str) -> bool:
    groups = {node.parent.removesuffix("layers") for node in nodes}
    return any(tree.member(group, name) for group in groups)


def _may_be_nexus(tree: "Tree", nodes: Sequence["Node"]) -> bool:
    groups = filter(None, map(tree.node, {"", *(node.parent for node in nodes)}))
    marks = {"NX_class", "default", "signal", "transform"}
    return any(not marks.isdisjoint(node.attrs) for node in (*nodes, *groups))


def _may_be_cf(tree: "Tree", nodes: Sequence["Node"]) -> bool:
    declared = not {"_NCProperties", "Conventions"}.isdisjoint(tree.root.attrs)
    return declared or "NetCDF" in tree.format or any(node.dims for node in nodes)


# Every convention that may apply is consulted, in this order.
CONVENTIONS = (
    InputConvention(
        lambda tree, nodes: tree.node("obs") or _has_beside(tree, nodes, "var"),
        "_formats.cells.anndata:AnnData",
    ),
    InputConvention(
        lambda tree, _: tree.node("row_attrs") and tree.node("col_attrs"),
        "_formats.cells.loom:Loom",
    ),
    InputConvention(
        lambda tree, nodes: any(
            it.dtype is None and tree.member(it.name, "barcodes") for it in nodes
        ),
        "_formats.cells.cell_ranger:CellRanger",
    ),
    InputConvention(
        lambda tree, _: "format-url" in tree.root.attrs and tree.node("sample/ids"),
        "_formats.cells.biom:Biom",
    ),
    InputConvention(
        lambda _, nodes: any(node.name.startswith("Experiments/") for node in nodes),
        "_formats.instruments.hyperspy:HyperSpy",
    ),
    InputConvention(
        lambda tree, _: {"ome", "multiscales"} & {*tree.root.attrs},
        "_formats.instruments.ome:OmeZarr",
    ),
    InputConvention(
        lambda _, nodes: any(node.base.startswith("data_0") for node in nodes),
        "_formats.instruments.detector:DetectorMaster",
    ),
    InputConvention(
        lambda tree, _: "neurodata_type" in tree.root.attrs, "_formats.instruments.nwb:Nwb"
    ),
    InputConvention(
        lambda _, nodes: any("rhdf5-NA.OK" in node.attrs for node in nodes),
        "_formats.instruments.rhdf5:Rhdf5",
    ),
    InputConvention(lambda tree, _: "TIFF" in tree.format, "_formats.images.tiff:TiffAxes"),
    InputConvention(_may_be_nexus, "_formats.instruments.nexus:Nexus"),
    InputConvention(
        lambda _, nodes: any(
            node.base in ("genotypes", "call_genotype", "GT") or "ploidy" in (node.dims or ())
            for node in nodes
        ),
        "_formats.genotypes.calls:Genotypes",
    ),
    InputConvention(_may_be_cf, "_formats.climate.cf:ClimateAndForecast"),
)


@dataclass(frozen=True)
class OutputFormat:
    """A format in which results can be written. The suffix of the output's name selects it."""

    suffixes: tuple[str, ...]
    """The suffixes, in lower case. Messages suggest the first."""

    holds: Literal["named arrays", "one array", "columns"]
    """What one file can hold. "columns" is a table with a row for each sample."""

    writer: str
    """The "module:attribute" of the format's `_output.writer.Writer`."""

    keeps_shard: bool = True
    """Whether a file can record which shard it holds."""

    names_samples: bool = False
    """Whether a new file keeps the names of the samples without being asked to."""

    container: "OutputFormat | None" = None
    """The general format of which this one is a special case. Messages suggest only that one."""


NETCDF_SUFFIXES = ".nc", ".nc4", ".netcdf"

# An existing Zarr store is written as Zarr whatever its name. Any other existing file whose suffix
# is in no row is written as HDF5.
HDF5_OUTPUT = OutputFormat(
    (".h5", ".hdf5", ".hdf", ".hd5", ".he5", *NETCDF_SUFFIXES),
    "named arrays",
    "_output.hdf5:WRITER",
)
ZARR_OUTPUT = OutputFormat((".zarr",), "named arrays", "_output.zarr:WRITER")

OUTPUTS = (
    HDF5_OUTPUT,
    ZARR_OUTPUT,
    OutputFormat((".npy",), "one array", "_output.npy:WRITER"),
    OutputFormat(
        (".csv", ".tsv"), "columns", "_formats.tables.text_output:WRITER", keeps_shard=False
    ),
    OutputFormat((".parquet", ".pq"), "columns", "_formats.tables.parquet_output:WRITER"),
    OutputFormat((".tif", ".tiff"), "one array", "_formats.images.tiff_output:WRITER"),
    OutputFormat(
        (".h5ad",),
        "named arrays",
        "_formats.cells.h5ad_output:WRITER",
        names_samples=True,
        container=HDF5_OUTPUT,
    ),
)


@dataclass(frozen=True)
class OutputConvention:
    """Another library's layout of an HDF5 file or Zarr store, which an added array must respect."""

    recognises: Callable[["Outline", str], bool]
    """Tells whether a group follows the convention. The root group is ""."""

    rules: str
    """The "module:attribute" of the convention's `_output.conventions.Rules`."""


def _group_is_anndata(file: "Outline", group: str) -> bool:
    if file.text(group, "encoding-type") in ("anndata", "MuData"):
        return True
    # Before anndata 0.8, a file did not say what it was.
    return not group and file.has("", "X", "obs", "var")


def _root_is_loom(file: "Outline", group: str) -> bool:
    if group or not file.has("", "row_attrs", "col_attrs"):
        return False
    return len(file.shape("matrix") or ()) == 2


def _root_is_cell_ranger_2(file: "Outline", group: str) -> bool:
    if group or len(file.members("")) != 1:
        return False
    (genome,) = file.members("")
    return file.has(genome, "barcodes", "genes", "indptr")


OUTPUT_CONVENTIONS = (
    OutputConvention(_group_is_anndata, "_formats.cells.anndata_output:RULES"),
    OutputConvention(_root_is_loom, "_formats.cells.loom_output:RULES"),
    OutputConvention(
        lambda file, group: not group and file.text("", "file_format") == "HyperSpy",
        "_formats.instruments.hyperspy_output:RULES",
    ),
    OutputConvention(_root_is_cell_ranger_2, "_formats.cells.cell_ranger_output:RULES"),
    OutputConvention(
        lambda file, group: file.text(group, "NX_class") == "NXdata",
        "_formats.instruments.nexus_output:RULES",
    ),
    OutputConvention(  # OME-Zarr, which has the same rule as NeXus
        lambda file, group: "multiscales" in file.attrs(group) or "ome" in file.attrs(group),
        "_formats.instruments.nexus_output:RULES",
    ),
    OutputConvention(
        lambda file, group: "pandas_type" in file.attrs(group),
        "_formats.tables.pandas_output:RULES",
    ),
)

ANNOTATION = "_formats.cells.annotate:Annotation"
"""The "module:attribute" of the class that does the work of `Model.annotate`."""
