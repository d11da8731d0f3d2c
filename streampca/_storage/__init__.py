"""Files and arrays as matrices to read. Other packages import only these names, and `output`."""

from .._selected import Selected
from .arranged import Padded, Reordered, arranged
from .arrays.memory import InMemory
from .backing import is_instance
from .beside import (
    coordinates_beside,
    first_part,
    labelled,
    open_beside,
    sample_names,
    stored_genes,
)
from .description import Auxiliary, Description, describe
from .files import File, find, is_staged
from .images import Images
from .joined import joined_coordinate
from .label_files import labels_for, own_names
from .objects import open_array
from .opening import (
    contents,
    conversion_of,
    dataset_of,
    files_behind,
    open_matrix,
    picked_features,
    selection,
    with_rows,
)
from .read_errors import faults
from .reading import AS_STORED, Columns, Conversion, Fitted, Reading, SampleAxes
from .rows import Rows, in_stored_order, rows_at, without_rows
from .spool import spool
from .suspect import MANY, whole_samples_warning
from .tree import Candidate, plain_attrs

__all__ = [
    "AS_STORED",
    "MANY",
    "Auxiliary",
    "Candidate",
    "Columns",
    "Conversion",
    "Description",
    "File",
    "Fitted",
    "Images",
    "InMemory",
    "Padded",
    "Reading",
    "Reordered",
    "Rows",
    "SampleAxes",
    "Selected",
    "arranged",
    "contents",
    "conversion_of",
    "coordinates_beside",
    "dataset_of",
    "describe",
    "faults",
    "files_behind",
    "find",
    "first_part",
    "in_stored_order",
    "is_instance",
    "is_staged",
    "joined_coordinate",
    "labelled",
    "labels_for",
    "open_array",
    "open_beside",
    "open_matrix",
    "own_names",
    "picked_features",
    "plain_attrs",
    "rows_at",
    "sample_names",
    "selection",
    "spool",
    "stored_genes",
    "whole_samples_warning",
    "with_rows",
    "without_rows",
]
