"""One small table of samples, and the ways to hold it, split it and pick from it.

`FORMATS` says how each kind of file or object holds the table, and which labels it has room for.
`GROUPINGS` says how the table's parts are given to a call, and `SELECTIONS` what is picked.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import scipy.io
import scipy.sparse
import xarray as xr
import zarr
from bed_reader import to_bed
from PIL import Image

import streampca

FEATURES = ["zinc", "iron", "lead", "gold", "tin"]

# The parts differ in length, and a glob must sort their names naturally.
PARTS = {"part_1": range(7), "part_2": range(7, 16), "part_10": range(16, 24)}


def _table():
    """Return 24 different samples of 0, 1 and 2, which genotypes and images can hold too."""
    rng = np.random.default_rng(0)
    values = np.transpose(np.unravel_index(rng.choice(3**5, 24, replace=False), [3] * 5))
    days = pd.date_range("2001", "2003-12-31", unit="ns")
    days = days[days.month.isin([1, 2, 7, 12])]
    names = [f"s{number:02}" for number in rng.permutation(24)]
    return pd.DataFrame(values, names, FEATURES, dtype=float).assign(
        w=rng.integers(1, 5, 24).astype(float),
        keep=rng.permutation(24) < 16,
        # The first part lacks one batch and the last lacks another, so their codes differ.
        batch=[{"e": "east", "n": "north", "w": "west"}[it] for it in "wnnwwnwewnenwewneewewwee"],
        time=np.sort(rng.choice(days, 24, replace=False)),
    )


TABLE = _table()
BY_TIME = TABLE.set_axis(pd.DatetimeIndex(TABLE.time.to_numpy()))
BY_FILE = TABLE.set_axis((TABLE.batch + "/" + TABLE.index + ".png").to_numpy()).sort_index()


# Objects


def dated_frame(table):
    return table.drop(columns="time")


def polars_frame(table):
    return pl.from_pandas(table)


def arrow_table(table):
    return pa.Table.from_pandas(table)


def cells(table):
    obs = table.drop(columns=FEATURES).astype({"batch": "category"})
    return anndata.AnnData(table[FEATURES].to_numpy(), obs, pd.DataFrame(index=FEATURES))


def data_array(table):
    """Return the table along the dimension `time` if dates index it, and else along `station`."""
    along = "time" if isinstance(table.index, pd.DatetimeIndex) else "station"
    coords = {name: (along, table[name].to_numpy()) for name in ("time", "batch", "w", "keep")}
    coords |= {along: table.index.to_numpy(), "metal": FEATURES}
    return xr.DataArray(table[FEATURES].to_numpy(), coords, (along, "metal"), name="X")


# Files


def _arrays(table):
    return {
        "X": table[FEATURES].to_numpy(),
        "w": table.w.to_numpy(),
        "keep": table.keep.to_numpy(),
        "batch": table.batch.to_numpy(str),
        "time": table.time.to_numpy(),
    }


def _days(table):
    """Return the times as days and their units. Each part counts from its own first day."""
    first = table.time.iloc[0]
    return (table.time - first).dt.days.to_numpy(), f"days since {first:%Y-%m-%d}"


def write_hdf5(table, path):
    days, units = _days(table)
    with h5py.File(path, "w") as file:
        file.update(_arrays(table) | {"batch": table.batch.to_numpy("S"), "time": days})
        file["time"].attrs["units"] = units


def write_zarr(table, path):
    days, units = _days(table)
    group = zarr.open_group(path, mode="w")
    batch = table.batch.to_numpy().astype(np.dtypes.StringDType())
    for name, values in (_arrays(table) | {"batch": batch, "time": days}).items():
        group.create_array(name, shape=values.shape, dtype=values.dtype)[:] = values
    group["time"].attrs["units"] = units


def write_npz(table, path):
    np.savez(path, **_arrays(table))


def write_netcdf(table, path):
    data_array(table).to_netcdf(path, engine="netcdf4")


def write_h5ad(table, path):
    """Write the dates as text, since anndata stores no other kind."""
    cells(table.assign(time=table.time.dt.strftime("%Y-%m-%d"))).write_h5ad(path)


def write_10x(table, path):
    path.mkdir()
    scipy.io.mmwrite(path / "matrix.mtx", scipy.sparse.coo_array(table[FEATURES].to_numpy(int).T))
    (path / "barcodes.tsv").write_text("".join(f"{name}\n" for name in table.index))
    genes = [f"{name}\t{name}\tGene Expression\n" for name in FEATURES]
    (path / "features.tsv").write_text("".join(genes))


def write_plink(table, path):
    values = table[FEATURES].to_numpy(copy=True)  # bed-reader needs an array that it may write to
    to_bed(path, values, {"iid": list(table.index), "sid": FEATURES})


def write_feather(table, path):
    pyarrow.feather.write_feather(arrow_table(table), path)


def write_pandas_hdf5(table, path):
    table.to_hdf(path, key="table", format="table")


def write_images(table, path):
    for name, pixels in zip(table.index, table[FEATURES].to_numpy(np.uint8), strict=True):
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[None]).save(path / name)


@dataclass(frozen=True, eq=False)
class Format:
    """A kind of file or object.

    `holds` names the labels that it has room for. Beside the table's columns, these are `index`
    (names or dates that identify the samples), `names` (an index of text), `features` (their names)
    and `dimensions` (named axes with coordinates).
    """

    name: str
    make: Callable  # returns an object for a table, or writes the table to a path
    holds: set[str]
    suffix: str | None = None  # None for an object
    table: pd.DataFrame = field(default_factory=lambda: TABLE)
    features: list[str] = field(default_factory=lambda: FEATURES)
    spelling: dict[str, str] = field(default_factory=dict)

    def spelt(self, label):
        """Return the name that this format has for a column of the table."""
        return self.spelling.get(label, label)


BESIDE = {"batch", "w", "keep", "time"}
NAMED = {"index", "names", "features"}
DATED = {"index", "features"}
NUMBERS = [*FEATURES, "w", "keep"]  # In a table, every column of numbers is a feature.

FORMATS = [
    Format("hdf5", write_hdf5, BESIDE, ".h5"),
    Format("zarr", write_zarr, BESIDE, ".zarr"),
    Format("npz", write_npz, BESIDE, ".npz"),
    Format("netcdf", write_netcdf, BESIDE | DATED | {"dimensions"}, ".nc", BY_TIME),
    Format("netcdf_stations", write_netcdf, BESIDE | NAMED | {"dimensions"}, ".nc"),
    Format("h5ad", write_h5ad, BESIDE | NAMED, ".h5ad"),
    Format("10x", write_10x, NAMED, ""),
    Format("plink", write_plink, NAMED, ".bed"),
    Format("csv", pd.DataFrame.to_csv, BESIDE | NAMED, ".csv", features=NUMBERS),
    Format("parquet", pd.DataFrame.to_parquet, BESIDE | NAMED, ".parquet", features=NUMBERS),
    Format("feather", write_feather, BESIDE | NAMED, ".feather", features=NUMBERS),
    Format("pandas_hdf5", write_pandas_hdf5, BESIDE | NAMED, ".h5", features=NUMBERS),
    Format(
        "images",
        write_images,
        {"index", "names", "batch"},
        "",
        BY_FILE,
        spelling={"batch": "folder"},
    ),
    Format("pandas", pd.DataFrame.copy, BESIDE | NAMED, features=NUMBERS),
    Format("pandas_dated", dated_frame, BESIDE | DATED, table=BY_TIME, features=NUMBERS),
    Format("polars", polars_frame, BESIDE | {"features"}, features=NUMBERS),
    Format("arrow", arrow_table, BESIDE | NAMED, features=NUMBERS),
    Format("anndata", cells, BESIDE | NAMED),
    Format("xarray", data_array, BESIDE | DATED | {"dimensions"}, table=BY_TIME),
    Format("xarray_stations", data_array, BESIDE | NAMED | {"dimensions"}),
]


@dataclass(eq=False)
class Held:
    """The table in one format, whole and in parts. Each file is written when first needed."""

    format: Format
    folder: Path

    def _make(self, table, name):
        if self.format.suffix is None:
            return self.format.make(table)
        path = self.folder / (name + self.format.suffix)
        self.format.make(table, path)
        return str(path)

    @cached_property
    def whole(self):
        return self._make(self.format.table, "whole")

    @cached_property
    def parts(self):
        if self.format.name == "images":
            return [f"{self.whole}/{name}" for name in self.format.table.index]
        return [self._make(self.format.table.iloc[rows], name) for name, rows in PARTS.items()]

    @property
    def glob(self):
        if self.format.name == "images":
            return f"{self.whole}/*/*.png"
        return self.parts[0].replace("part_1", "part_*")


GROUPINGS = ["one", "list", "glob", "sources", "iterator", "iterator_of_paths"]


def can_group(format, grouping):
    is_file = format.suffix is not None
    if format.name == "images":
        # An image is named by its path in the folder that all share, so parts have other names.
        return grouping in ("one", "list", "glob")
    if grouping in ("glob", "iterator_of_paths"):
        return is_file
    return grouping != "iterator" or not is_file


# Two selections pick both rows and columns, which saves time and crosses the two.
SELECTIONS = [
    "all",
    "rows_range+columns_of_columns",
    "rows_shuffled+columns",
    "rows_names",
    "rows_mask",
    "rows_of_rows",
]


def can_select(format, selection):
    need = {"rows_names": "names", "rows_mask": "keep"}.get(selection)
    return need is None or need in format.holds


SHUFFLED = [17, 2, 9, 0, 14, 5, 18, 11, 3, 16, 7, 12, 1, 8, 15, 6]
COLUMNS = [3, 0, 4]

# The first selection of a nested pair. Its rows stay within their parts, so that they can be picked
# from the whole or from each part. Its columns, and then the second selection, give COLUMNS.
FIRST_ROWS = [6, 4, 3, 1, 0, 5, 15, 7, 8, 13, 10, 11, 9, 23, 22, 16, 18, 19, 21]
FIRST_COLUMNS, SECOND_COLUMNS = [4, 1, 3, 0], [2, 3, 0]


@dataclass(frozen=True)
class Container:
    """The table in one format and grouping, with one selection, and what a call should find."""

    held: Held
    grouping: str
    selection: str

    @property
    def format(self):
        return self.held.format

    def kind(self, axis):
        """Return the part of the selection that picks "rows" or "columns", or "all" for none."""
        return next((it for it in self.selection.split("+") if it.startswith(axis)), "all")

    def data(self):
        """Return the data for one call. An iterator is new each time."""
        if self.grouping in ("one", "list", "glob"):
            attribute = {"one": "whole", "list": "parts", "glob": "glob"}[self.grouping]
            return self._nested(getattr(self.held, attribute), range(len(TABLE)))
        parts = map(self._nested, self.held.parts, PARTS.values())
        if self.grouping == "sources":
            return [streampca.open(part) for part in parts]
        return parts

    def _nested(self, data, span):
        """Apply the selections that go through `open` to data that holds the samples in `span`."""
        if self.kind("rows") == "rows_of_rows":
            return streampca.open(data, rows=[at - span.start for at in FIRST_ROWS if at in span])
        if self.kind("columns") == "columns_of_columns":
            first = streampca.open(data, columns=FIRST_COLUMNS)
            return streampca.open(first, columns=SECOND_COLUMNS)
        return data

    @property
    def rows(self):
        """The call's option `rows`."""
        return {
            "rows_range": "3:21",
            "rows_shuffled": SHUFFLED,
            "rows_names": list(self.format.table.index[SHUFFLED]),
            "rows_mask": self.format.spelt("keep"),
            "rows_of_rows": SHUFFLED,
        }.get(self.kind("rows"))

    @property
    def columns(self):
        """The fit's option `columns`: names where the format has them, and else positions."""
        if self.kind("columns") != "columns":
            return None
        return self.features if "features" in self.format.holds else COLUMNS

    @property
    def offered(self):
        """The samples of `data()`, before the call's own `rows`."""
        table = self.format.table
        return table.iloc[FIRST_ROWS] if self.kind("rows") == "rows_of_rows" else table

    @property
    def picked(self):
        """The samples that the call should read, in order."""
        if self.kind("rows") == "rows_range":
            return self.offered.iloc[3:21]
        if self.kind("rows") == "rows_mask":
            return self.offered[self.offered.keep]
        return self.offered if self.rows is None else self.offered.iloc[SHUFFLED]

    @property
    def features(self):
        """The names of the features that the call should read, in order."""
        if self.kind("columns") != "all":
            return [FEATURES[at] for at in COLUMNS]
        return self.format.features
