"""The table of all formats and conventions.

Each row names the code that handles it, and that code is imported only when a file needs it. No
other module of the core imports anything from `streampca._formats`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from ._output.conventions import Outline


def load(name: str) -> Any:
    """Import and return what a row names as "module:attribute" within the package."""
    return resolve_name(f"streampca.{name}")


@dataclass(frozen=True)
class OutputFormat:
    """A format in which results can be written. The suffix of the output's name selects it."""

    suffixes: tuple[str, ...]
    """The suffixes, in lower case. Messages suggest the first."""

    holds: Literal["named arrays", "one array", "columns"]
    """With "columns" a file is a table: a row for each sample, and its arrays side by side."""

    writer: str
    """The "module:attribute" of the format's `_output.writer.Writer`."""

    keeps_shard: bool = True
    """Whether a file can record which shard it holds."""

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
        (".h5ad",), "named arrays", "_formats.cells.h5ad_output:WRITER", container=HDF5_OUTPUT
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
    OutputConvention(  # OME-Zarr, whose rule is that of NeXus
        lambda file, group: "multiscales" in file.attrs(group) or "ome" in file.attrs(group),
        "_formats.instruments.nexus_output:RULES",
    ),
    OutputConvention(
        lambda file, group: "pandas_type" in file.attrs(group),
        "_formats.tables.pandas_output:RULES",
    ),
)

ANNOTATION = "_formats.cells.annotate:Annotation"
