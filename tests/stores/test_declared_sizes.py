"""Tiny files that declare something huge or false are refused, or read as what they hold."""

import gzip
import http.server
import io
import json
import os
import pickle
import struct
import subprocess
import sys
import threading
import zipfile
import zlib
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
import tifffile
import zarr
from PIL import Image

import streampca
from streampca._errors import InputError
from streampca._stores import declared_sizes as declared
from streampca._stores import npy

X = np.random.default_rng(0).poisson(3, (77, 5)).astype(float)
HUGE = 2_000_000_000
LENIENT = "--no-strict"  # for an array that was never written
MTX = b"%%MatrixMarket matrix coordinate integer general\n"

BUDGET, ALLOWANCE = 50, 100  # MB; the allowance is beside the interpreter and its libraries


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def fit():
    """Fits in a process with little address space, and returns the exit status and the output."""
    if sys.platform != "linux":
        pytest.skip("The limit on address space holds only on Linux.")
    script, pipe = Path(__file__).with_name("capped.py"), subprocess.PIPE
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen([sys.executable, script], 0, None, pipe, pipe, env=env) as server:

        def run(arguments):
            line = f"fit {arguments} -k 1 --memory {BUDGET}MB --workers 1"
            server.stdin.write(json.dumps([str(Path.cwd()), line.split()]).encode() + b"\n")
            status, grown, output = json.loads(server.stdout.readline())
            assert grown < (BUDGET + ALLOWANCE) * 10**6, output
            return status, " ".join(output.split())

        yield run


def written(name, content):
    Path(name).write_bytes(content)
    return name


def patched(name, form, true, false, count=-1):
    """Replace a run of numbers in a file."""
    content, (old, new) = Path(name).read_bytes(), (struct.pack(form, *n) for n in (true, false))
    assert old in content
    return written(name, content.replace(old, new, count))


def endless(name, start, repeated):
    """A gzipped file in which something repeats for 400 MB."""
    part = gzip.compress(repeated * (10**6 // len(repeated)))
    return written(name, gzip.compress(start) + 400 * part)


def mtx(rows=3, columns=2):
    return written("matrix.mtx", MTX + f"{rows} {columns} 2\n1 1 1\n2 2 2\n".encode())


def endless_barcode():
    endless("barcodes.tsv.gz", b"", b"A")
    return mtx()


def long_listed_gene():
    written("genes.tsv.gz", gzip.compress(b"g" * 4000 + b"\n" + b"g\n" * 49_999))
    written("barcodes.tsv", b"A\nC\n")
    return mtx(rows=50_000)


def npy_header(shape, descr="<f8"):
    header = {"shape": shape, "descr": descr, "fortran_order": False}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    return content.getvalue()


def npz(name, content, method=zipfile.ZIP_DEFLATED, size=None):
    """A sparse matrix with one member replaced. Its directory may give a false size."""
    scipy.sparse.save_npz("true.npz", scipy.sparse.csr_array(X))
    with zipfile.ZipFile("true.npz") as true, zipfile.ZipFile("x.npz", "w", method) as false:
        for member in {*true.namelist()} - {f"{name}.npy"}:
            false.writestr(member, true.read(member))
        false.writestr(f"{name}.npy", content)
        false.getinfo(f"{name}.npy").file_size = size or len(content)
    return "x.npz"


def npz_declaring(name, shape, descr):
    header = npy_header(shape, descr)
    return npz(name, header, size=len(header) + int(np.prod(shape)) * np.dtype(descr).itemsize)


def tree(suffix, arrays, attrs=None, flags=""):
    """An HDF5 file or a Zarr store. A tuple is the shape, type and chunks of an unwritten array."""
    name = f"x.{suffix}"
    root = h5py.File(name, "w") if suffix == "h5" else zarr.create_group(name, zarr_format=2)
    for key, given in arrays.items():
        if not isinstance(given, tuple):
            root[key] = given
        elif suffix == "h5":
            shape, dtype, chunks = given
            dtype, limits = h5py.string_dtype() if dtype is str else dtype, [None] * len(shape)
            root.create_dataset(key, shape, dtype, chunks=chunks, maxshape=limits, compression=1)
        else:
            root.create_array(key, shape=given[0], dtype=given[1], chunks=given[2])
    for key, own in (attrs or {}).items():
        root[key].attrs.update(own)
    if suffix == "h5":
        root.close()
    return f"{name} {flags}"


def sparse_parts(layout="csr"):
    matrix = scipy.sparse.csr_array(X).asformat(layout)
    return {f"X/{part}": getattr(matrix, part) for part in ("data", "indices", "indptr")}


def sparse_tree(suffix, layout, shape, **parts):
    parts = sparse_parts(layout) | {f"X/{key}": value for key, value in parts.items()}
    attrs = {"X": {"encoding-type": f"{layout}_matrix", "shape": shape}}
    return tree(suffix, parts, attrs)


def genes(suffix, names):
    arrays = {"X": X, "obs/id": np.arange(77), "var/id": names}
    return tree(suffix, arrays, {"var": {"_index": "id"}})


def one_long_gene():
    return genes("h5", np.array(["g" * 100_000] + ["g"] * 9000, h5py.string_dtype()))


def one_long_category():
    arrays = {"X": X, "obs/k/codes": np.zeros(10**5, "i1"), "obs/k/categories": [b"g" * 10**4]}
    return tree("h5", arrays, flags="-d X --rows obs/k")


def coordinate(suffix, declared):
    attrs = {"X": {"_ARRAY_DIMENSIONS": ["t", "x"], "DIMENSION_LABELS": ["t", "x"]}}
    return tree(suffix, {"X": X, "t": declared}, attrs, "-d X")


def frame(form, key, shape, dtype, chunks, flags=""):
    """A frame of pandas with one of its arrays replaced by an unwritten one."""
    pd.DataFrame(X, columns=list("abcde")).to_hdf("x.h5", key="f", format=form)
    with h5py.File("x.h5", "r+") as file:
        old = file["f"][key]
        attrs = {name: old.attrs[name] for name in old.attrs if name != "transposed"}
        dtype = dtype or old.dtype
        del file["f"][key]
        stored = file["f"].create_dataset(
            key, shape, dtype, chunks=chunks, maxshape=[None] * len(shape), compression=1
        )
        stored.attrs.update(attrs)
    return f"x.h5 {flags}"


def matlab(variables, true, false, form="<2i", flags="", version="5"):
    scipy.io.savemat("x.mat", variables, format=version)
    return f"{patched('x.mat', form, true, false)} {flags}"


def compressed(arguments):
    """Compress the one variable of x.mat."""
    content = Path("x.mat").read_bytes()
    packed = zlib.compress(content[128:])
    written("x.mat", content[:128] + struct.pack("<II", 15, len(packed)) + packed)
    return arguments


def netcdf(true, false):
    with scipy.io.netcdf_file("x.nc", "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 5)
        file.title = "eleven long"
        file.createVariable("X", "f8", ("t", "x"))[:] = X
    return patched("x.nc", ">i", [true], [false], 1)


def safetensors(shape, size, length=None):
    tensor = {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}
    header = json.dumps({"X": tensor}).encode()
    return written("x.safetensors", struct.pack("<Q", length or len(header)) + header)


def plink(first):
    written("x.fam", b"f i 0 0 0 0\n" * 4)
    written("x.bim", b"1 %s 0 1 A G\n" % first + b"1 v 0 1 A G\n" * 9999)
    return written("x.bed", b"l\x1b\x01" + b"\x2b" * 10_000)


def stack(true="", false="", **options):
    """A TIFF stack with a change to its description."""
    axes = {"axes": "TYX"} if options.keys() & {"ome", "imagej"} else {}
    tifffile.imwrite("x.tif", X.astype("u2").reshape(7, 11, 5), metadata=axes, **options)
    comment = tifffile.tiffcomment("x.tif")
    assert true in comment
    tifffile.tiffcomment("x.tif", comment.replace(true, false).encode())
    return "x.tif"


def tagged(pages, tags, flags="", **options):
    pixels = np.arange(pages * 256, dtype="u2").reshape(pages, 16, 16)
    tifffile.imwrite("x.tif", pixels, metadata=None, compression="zlib", **options)
    with tifffile.TiffFile("x.tif", mode="r+b") as file:
        for page in file.pages:
            for tag, value in tags.items():
                page.tags[tag].overwrite(value)
    return f"x.tif {flags}"


def images(suffix, form, side, at=0, **options):
    """Two images, of which one declares that it is a square of this side."""
    for number in range(2):
        Image.fromarray(X.astype("u1")[:, :3].repeat(9, 1)).save(f"{number}.{suffix}", **options)
    true = (77, 27) if suffix == "jpg" else (27, 77)
    content = bytearray(
        Path(name := patched(f"{at}.{suffix}", form, true, (side, side), 1)).read_bytes()
    )
    if suffix == "png":
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    written(name, content)
    return f"?.{suffix}"


def arrow(columns, form, true, false, flags="", new=pa.ipc.new_file, **options):
    table = pa.table(columns)
    with new("x.arrow", table.schema, options=pa.ipc.IpcWriteOptions(**options)) as file:
        file.write_table(table)
    return f"{patched('x.arrow', form, true, false)} {flags}"


def parquet(columns, true=b"", false=b"", flags="", metadata=None, **options):
    """A Parquet file with a change to its footer."""
    pq.write_table(pa.table(columns, metadata=metadata), "x.parquet", **options)
    content = Path("x.parquet").read_bytes()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    assert true in content[start:-8]
    footer = content[start:-8].replace(true, false)
    written("x.parquet", content[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")
    return f"x.parquet {flags}"


def parquet_pages(columns, true, false, flags=""):
    """An uncompressed Parquet file with a change to its first page that has these bytes."""
    pq.write_table(pa.table(columns), "x.parquet", compression="none")
    return f"{patched('x.parquet', f'{len(true)}s', [true], [false], 1)} {flags}"


def spark(size):
    cell = {"type": 0, "size": size, "indices": [1], "values": [2.0]}
    fields = [pa.array([value] * 77) for value in cell.values()]
    return {"v": pa.StructArray.from_arrays(fields, list(cell))}


def range_index(stop):
    index = {"kind": "range", "start": 0, "stop": stop, "step": 1}
    return {"pandas": json.dumps({"index_columns": [index]})}


PLAIN = {"a": X[:, 0], "b": X[:, 1]}
LISTS = {"v": X.tolist()}
NESTED = {"v": X[:, :, None].repeat(3, 2).tolist()}
TEXT = PLAIN | {"t": ["true", "false"] * 38 + ["true"]}
CODED = PLAIN | {"t": pa.DictionaryArray.from_arrays(np.arange(77, dtype="i4"), ["true"] * 77)}
THREE = PLAIN | {"t": pa.array([*"abc" * 26][:77]).dictionary_encode()}  # of two bits each
ROWS_77, ROWS_HUGE = b"\x16\x9a\x01", b"\x16\x80\xd0\xac\xf3\x0e"  # as Thrift spells them
CELLS = np.array([["a", "b", "c"]], object)
SPARSE = scipy.sparse.csc_array(X)
UNWRITTEN = (HUGE,), "i8", (1000,)
BIG_CHUNKS = (77,), "f8", (4 * 10**8,)
SIDES = {"ImageWidth": 60_000, "ImageLength": 60_000, "RowsPerStrip": 60_000}
TILES = {"TileWidth": 60_000, "TileLength": 60_000}
BUDGETED, DECLARED, UNREAD = "Use --memory", "is stored", "cannot be read"

# For each kind of fault and each format: what writes the file, and words of the refusal.
REFUSED = {
    "more values than are stored": {
        "npy": (lambda: written("x.npy", npy_header((HUGE, 5))), "truncated"),
        "npz": (lambda: npz("indptr", npy_header((HUGE,), "<i4")), "damaged"),
        "npz stored": (lambda: npz("indptr", npy_header((78,), "<i4"), 0), "header describes"),
        "NetCDF": (lambda: netcdf(77, HUGE), "truncated"),
        "safetensors": (lambda: safetensors([HUGE, 5], 20 * HUGE), UNREAD),
        "MATLAB": (lambda: matlab({"X": X}, (77, 5), (HUGE, 5)), "bytes for the shape"),
        "MATLAB bytes": (lambda: matlab({"X": X}, (9, 3080), (9, HUGE)), "past their end"),
        "MATLAB cells": (lambda: matlab({"s": {"X": X, "c": CELLS}}, (1, 3), (1, HUGE)), "fewer"),
        "MATLAB compressed": (
            lambda: compressed(matlab({"s": {"X": X, "c": CELLS}}, (1, 3), (1, HUGE))),
            "fewer",
        ),
        "MATLAB 4": (lambda: matlab({"X": X}, (77, 5), (HUGE, 5), version="4"), DECLARED),
        "TIFF": (lambda: stack("[7,", f"[{HUGE},", photometric="minisblack"), "truncated"),
        "ImageJ": (lambda: stack("=7", f"={HUGE}", imagej=True), "truncated"),
        "ImageJ compressed": (
            lambda: stack("=7", "=200000", imagej=True, compression="zlib"),
            "truncated",
        ),
        "JPEG": (lambda: images("jpg", ">2H", 9000, progressive=True), "too short"),
        "GIF": (lambda: images("gif", "<2H", 9000), "too short"),
        "later JPEG": (lambda: images("jpg", ">2H", 9000, 1), "too short"),
        "PNG": (lambda: images("png", ">2I", 9000), UNREAD),
        "Arrow file": (lambda: arrow(PLAIN, "<q", [77], [5 * 10**6]), UNREAD),
        "Arrow stream": (
            lambda: arrow(PLAIN, "<q", [77], [5 * 10**6], new=pa.ipc.new_stream),
            UNREAD,
        ),
        "Arrow compressed": (
            lambda: arrow(PLAIN, "<q", [616], [2**40], compression="zstd"),
            "declares a part",
        ),
        "Parquet": (lambda: parquet(PLAIN, ROWS_77, ROWS_HUGE), "fewer rows"),
    },
    "an offset, index or type that points outside": {
        "Arrow lists": (lambda: arrow(LISTS, "<2i", (10, 15), (HUGE, HUGE + 5)), UNREAD),
        "Arrow nested": (lambda: arrow(NESTED, "<2i", (33, 36), (HUGE, HUGE + 3)), UNREAD),
        "Arrow text": (lambda: arrow(TEXT, "<2i", (9, 13), (HUGE, HUGE + 4)), UNREAD),
        "Arrow dictionary": (
            lambda: arrow(CODED, "<2i", (9, 10), (9, HUGE), "--sample-weights t"),
            "out of bounds",
        ),
        "Parquet dictionary": (
            lambda: parquet_pages(THREE, b"\x24\x49\x92", b"\xff" * 3, "--sample-weights t"),
            "indices invalid",
        ),
        "MATLAB": (lambda: matlab({"s": {"X": X}}, (9, 3080), (200, 3080)), "unknown type"),
    },
    "a giant count of samples": {
        "Matrix Market": (lambda: mtx(rows=HUGE), DECLARED),
        "HDF5 CSC": (lambda: sparse_tree("h5", "csc", [HUGE, 5]), BUDGETED),
        "Zarr CSC": (lambda: sparse_tree("zarr", "csc", [HUGE, 5]), BUDGETED),
        "MATLAB": (lambda: matlab({"X": SPARSE}, (77, 5), (HUGE, 5)), BUDGETED),
        "MATLAB 4": (lambda: matlab({"X": SPARSE}, [77], [HUGE], "<d", version="4"), DECLARED),
        "Spark": (lambda: parquet(spark(100), ROWS_77, ROWS_HUGE), DECLARED),
    },
    "a giant count of features": {
        "Matrix Market": (lambda: mtx(columns=HUGE), BUDGETED),
        "HDF5 CSR": (lambda: sparse_tree("h5", "csr", [77, HUGE]), BUDGETED),
        "HDF5": (lambda: tree("h5", {"X": ((77, HUGE), "f4", (1, 1000))}, flags=LENIENT), BUDGETED),
        "Spark": (lambda: parquet(spark(HUGE)), DECLARED),
        "pandas": (lambda: frame("fixed", "axis0", (HUGE,), "S1", (1000,)), DECLARED),
        "TIFF stack": (lambda: tagged(2, SIDES), BUDGETED),
        "TIFF resized": (lambda: tagged(2, SIDES, "--image-size 4x4"), BUDGETED),
        "TIFF page": (lambda: tagged(1, SIDES), "too large"),
        "PNG": (lambda: images("png", ">2I", 60_000), "too large"),
    },
    "a giant array beside the data": {
        "npz format": (lambda: npz_declaring("format", (), "<U500000000"), DECLARED),
        "HDF5 genes": (lambda: genes("h5", ((HUGE,), str, (1000,))), DECLARED),
        "Zarr genes": (lambda: genes("zarr", ((HUGE,), str, (1000,))), DECLARED),
        "HDF5 mask": (lambda: tree("h5", {"X": X, "m": UNWRITTEN}, flags="--columns m"), DECLARED),
        "HDF5 coordinate": (lambda: coordinate("h5", ((77,), "S50000000", (1,))), DECLARED),
        "Zarr coordinate": (lambda: coordinate("zarr", ((77,), "U50000000", (1,))), DECLARED),
        "HDF5 indptr": (lambda: sparse_tree("h5", "csr", [77, 5], indptr=UNWRITTEN), "damaged"),
        "pandas index": (
            lambda: frame("fixed", "axis1", *UNWRITTEN, flags="--rows a,b"),
            DECLARED,
        ),
        "pandas table": (
            lambda: frame("table", "table", (HUGE,), None, (1000,), "--sample-weights a"),
            DECLARED,
        ),
        "Parquet column": (
            lambda: parquet(PLAIN, ROWS_77, ROWS_HUGE, "--sample-weights a"),
            DECLARED,
        ),
    },
    "one long text for every sample": {"categories": (one_long_category, DECLARED)},
    "a giant chunk": {
        "HDF5": (lambda: tree("h5", {"X": ((77, 5), "f8", (10**8, 5))}, flags=LENIENT), BUDGETED),
        "Zarr": (lambda: tree("zarr", {"X": ((77, 5), "f8", (10**8, 5))}, flags=LENIENT), BUDGETED),
        "HDF5 coordinate": (lambda: coordinate("h5", BIG_CHUNKS), DECLARED),
        "Zarr coordinate": (lambda: coordinate("zarr", BIG_CHUNKS), DECLARED),
        "pandas": (lambda: frame("fixed", "block0_values", (77, 5), "f8", (10**8, 5)), DECLARED),
        "TIFF stack": (lambda: tagged(2, TILES, tile=(16, 16)), BUDGETED),
        "TIFF page": (lambda: tagged(1, TILES, tile=(16, 16)), "too large"),
    },
    "a line or header without end": {
        "Matrix Market": (lambda: endless("x.mtx.gz", MTX + b"5 5 2\n1 1 ", b"1"), "a line of"),
        "Matrix Market comment": (lambda: endless("x.mtx.gz", MTX, b"%"), "header is longer"),
        "Matrix Market comments": (
            lambda: endless("x.mtx.gz", MTX, b"% a comment\n"),
            "header is longer",
        ),
        "barcodes": (endless_barcode, "a line of"),
        "CSV": (lambda: endless("x.csv.gz", b"a,b\n", b"1,"), "a line of"),
        "CSV quotes": (
            lambda: endless("x.csv.gz", b"a,b\n" + b"1,2\n" * 2000, b'"%s\n",' % (b"a" * 99)),
            "runs on",
        ),
        "npy": (lambda: written("x.npy", b"\x93NUMPY\2\0\xff\xff\xff\xff{"), UNREAD),
        "npz": (lambda: npz("data", b"\x93NUMPY\2\0\xff\xff\xff\xff{", size=2**32), UNREAD),
        "NetCDF": (lambda: netcdf(11, HUGE), "truncated"),
        "safetensors": (lambda: safetensors([1], 4, 2**32 - 1), UNREAD),
        "MATLAB": (lambda: matlab({"longer": X}, (1, 6), (1, HUGE)), "past their end"),
        "MATLAB 4": (
            lambda: matlab({"X": X}, (0, 2), (0, 2**31 - 1), version="4"),
            "x.mat",
        ),
    },
}

# These have their values, whatever else they declare.
READ = {
    "OME frames": lambda: stack('SizeT="7"', f'SizeT="{HUGE}"', ome=True),
    "OME planes": lambda: stack('PlaneCount="7"', f'PlaneCount="{HUGE}"', ome=True),
    "OME width": lambda: stack('SizeX="5"', f'SizeX="{HUGE}"', ome=True),
    "pandas range": lambda: parquet(PLAIN, metadata=range_index(HUGE), flags="--sample-axes 1"),
    "HDF5 shape": lambda: tree("h5", sparse_parts() | {"X/shape": UNWRITTEN, "Y": X}),
    "npz shape": lambda: npz_declaring("shape", (HUGE,), "<i8") + " -d data",
}


@pytest.mark.parametrize(
    ("write", "words"),
    [
        pytest.param(*case, id=f"{kind}: {form}")
        for kind, cases in REFUSED.items()
        for form, case in cases.items()
    ],
)
def test_a_false_size_is_refused_within_the_budget(fit, write, words):
    status, output = fit(write())
    assert status == 2, output
    assert words in output


@pytest.mark.parametrize("write", READ.values(), ids=READ)
def test_a_false_size_that_is_not_needed_is_passed_over(fit, write):
    status, output = fit(write())
    assert status == 0, output


@pytest.mark.parametrize("write", [one_long_gene, long_listed_gene, lambda: plink(b"v" * 100_000)])
def test_one_long_name_among_many_takes_only_its_own_length(fit, write):
    status, output = fit(write())
    assert status == 0, output


def linked_mask():
    with h5py.File("far.h5", "w") as file:
        file["m"] = np.ones(4000)
    return tree("h5", {"X": ((2, 4000), "f4", (2, 4000)), "m": h5py.ExternalLink("far.h5", "m")})


@pytest.mark.parametrize(
    "write",
    [
        lambda: tree("h5", {"X": np.ones((2, 4000)), "m": np.ones(4000)}),
        lambda: tree("zarr", {"X": np.random.default_rng(0).random((2, 4000)), "m": np.ones(4000)}),
        linked_mask,
    ],
    ids=["HDF5", "Zarr", "linked"],
)
def test_a_large_array_is_read_where_the_files_account_for_it(write, monkeypatch):
    """The data and any linked file count, however well the array itself is compressed."""
    monkeypatch.setattr(declared, "FREE", 0)
    monkeypatch.setattr(declared, "_TIMES", 1)
    assert (
        streampca.open(write().strip(), dataset="X", columns="m", strict=False).n_features == 4000
    )


def test_a_long_line_is_read_where_the_file_accounts_for_it(monkeypatch):
    monkeypatch.setattr("streampca._formats.tables.text_cells.FREE", 32 * 5)
    np.savetxt("x.csv", X, "%d", ",")
    assert np.array_equal(streampca.open("x.csv", header=0)[:], X)


def test_a_matlab_struct_is_not_loaded_to_list_its_fields(monkeypatch):
    scipy.io.savemat("x.mat", {"s": {"c": CELLS, "t": {"X": X}}}, do_compression=True)
    monkeypatch.delattr(scipy.io, "loadmat")
    assert streampca.open("x.mat").shape == X.shape


def damage(name, values):
    """Flip a bit of the last value."""
    content = bytearray(Path(name).read_bytes())
    content[content.index(values.tobytes()) + values.nbytes - values.itemsize] ^= 1
    written(name, content)


@pytest.mark.parametrize(
    "read",
    [
        lambda source: streampca.fit(source, 1),
        lambda source: streampca.fit(source, 1, rows="0:9"),
        lambda source: source[:2],
        lambda source: pickle.dumps(source.matrix),
    ],
    ids=["fit", "rows", "slice", "sent to a worker"],
)
@pytest.mark.parametrize("part", ["dense", "data", "indices"])
def test_an_npz_that_fails_its_checksum_gives_no_values(part, read):
    matrix = scipy.sparse.csr_array(large := np.tile(X, (20, 1)))
    if part == "dense":
        np.savez("x.npz", X=large)
    else:
        scipy.sparse.save_npz("x.npz", matrix, compressed=False)
    damage("x.npz", large if part == "dense" else getattr(matrix, part))
    source = streampca.open("x.npz")
    with pytest.raises(InputError, match="fails its checksum"):
        read(source)


def test_the_checksum_of_an_npz_is_checked_once_and_not_at_opening(monkeypatch):
    checks, check = [], npy._check_crc
    monkeypatch.setattr(npy, "_check_crc", lambda *given: checks.append(given) or check(*given))
    np.savez("x.npz", X=X)
    source = streampca.open("x.npz")
    assert not checks
    assert np.allclose(streampca.fit(source, 2).project(source).mean(axis=0), 0)
    assert len(checks) == 1


class Unlisted(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("matrix", "lists", "shape"),
    [
        ("a.mtx", (), (3, 2)),
        ("GSM1_matrix.mtx", ("GSM1_barcodes.tsv", "GSM1_features.tsv"), (2, 3)),
        ("cells.mtx", ("cells.barcodes.txt", "cells.genes.txt"), (2, 3)),
    ],
)
def test_matrix_market_finds_its_lists_on_a_server_that_lists_no_folders(matrix, lists, shape):
    Path(mtx()).rename(matrix)
    for name, content in zip(lists, (b"A\nC\n", b"f\ng\nh\n"), strict=False):
        written(name, content)
    handler = partial(Unlisted, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            source = streampca.open(f"http://127.0.0.1:{server.server_port}/{matrix}")
        finally:
            server.shutdown()
    assert source.shape == shape
