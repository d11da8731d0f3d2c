"""Chunks are decoded outside h5py and zarr-python for speed, and must read as they do there."""

import ctypes
import os
import sys
from contextlib import contextmanager

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr import codecs

import streampca
from streampca._stores.arrays import chunks as moving
from streampca._stores.hdf5 import chunked
from streampca._stores.hdf5.library import LibraryReader
from tests.public import refused
from tests.stores.contract import check_source, read_all, warnings_of

pytestmark = pytest.mark.filterwarnings("ignore:::zarr")

SHAPE = (310, 150)
TYPES = ["?", "u1", "<i2", ">i2", "<f2", "<f4", ">f4", ">i8", "<f8"]
UNFILTERED_EDGES = 2  # H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS, which h5py cannot set
# Windows finds a function only in the library that has it, and not through one that loaded that.
HDF5 = "hdf5.dll" if sys.platform == "win32" else h5py.h5p.__file__
BUILT_IN = ["deflate", "shuffle", "fletcher32"]
PLUGINS = {
    "lzf": (h5py.h5z.FILTER_LZF, ()),
    "zstd": (hdf5plugin.ZSTD_ID, (1,)),
    "blosc": (hdf5plugin.BLOSC_ID, hdf5plugin.Blosc().filter_options),
    "snappy": (hdf5plugin.BLOSC_ID, hdf5plugin.Blosc("snappy").filter_options),
    "bitshuffle": (hdf5plugin.BSHUF_ID, hdf5plugin.Bitshuffle().filter_options),
    "bitshuffle in short blocks": (hdf5plugin.BSHUF_ID, hdf5plugin.Bitshuffle(72).filter_options),
    "bzip2": (hdf5plugin.BZIP2_ID, (1,)),
}
# If netCDF4 was imported first, h5py has found its Blosc plugin, which cannot write for h5py.
hdf5plugin.register("blosc", force=True)


def noise(shape, dtype, levels=256):
    return np.random.default_rng(0).integers(0, levels, shape).astype(dtype)


def check_like_library(path, read):
    """What the library refuses is refused, and what it reads is read alike."""
    try:
        expected = read()
    except Exception:
        with refused(match="cannot be read|truncated"):
            read_all(streampca.open(path, strict=False))
    else:
        source = streampca.open(path, strict=False)
        for rows in (slice(None), slice(len(expected) // 3, -1)):
            np.testing.assert_array_equal(source[rows], expected[rows])


def hdf5_dataset(file, dtype, chunks, filters=(), *, fill=None, raw_edges=False, **options):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk(chunks)
    for name in filters:
        if name in PLUGINS:
            properties.set_filter(PLUGINS[name][0], h5py.h5z.FLAG_OPTIONAL, PLUGINS[name][1])
        else:
            getattr(properties, f"set_{name}")(*[1] * (name == "deflate"))
    library, identifier = ctypes.CDLL(HDF5), ctypes.c_int64(properties.id)
    if raw_edges:
        assert library.H5Pset_chunk_opts(identifier, UNFILTERED_EDGES) >= 0
    if fill == "undefined":
        assert library.H5Pset_fill_value(identifier, ctypes.c_int64(0), None) >= 0
    elif fill and not np.dtype(dtype).shape:
        options["fillvalue"] = np.ones((), dtype)
    when = "never" if fill == "never" else "ifset"
    return file.create_dataset(
        "X", SHAPE, dtype, chunks=chunks, dcpl=properties, fill_time=when, **options
    )


@contextmanager
def reading(*, compiled=True, batch=chunked._BATCH):
    """Read with or without the C extension, and in batches of so many bytes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moving, "COMPILED", moving.COMPILED and compiled)
        patch.setattr(chunked, "_BATCH", batch)
        yield


@st.composite
def pipelines(draw):
    """Filters in an order that writers use, or any of the library's own in any order."""
    if not draw(st.integers(0, 3)):
        return draw(st.lists(st.sampled_from(BUILT_IN), max_size=4))
    compressor = draw(st.sampled_from(["deflate", *PLUGINS]))
    usual = [[compressor], ["shuffle", compressor], ["shuffle", compressor, "fletcher32"]]
    if "bitshuffle" not in compressor:  # which takes only whole values
        usual.append(["fletcher32", "shuffle", compressor])
    return draw(st.sampled_from(usual))


@settings(max_examples=120)
@given(
    dtype=st.sampled_from([*TYPES, "(3,)<i2", "(2,2)>f4"]),
    chunks=st.sampled_from([(155, 150), (128, 129), (113, 147), (31, 20), (4, 150)]),
    filters=pipelines(),
    fill=st.sampled_from([None, "one", "never", "undefined"]),
    raw_edges=st.booleans(),
    maxshape=st.sampled_from([None, (None, 150), (310, None), (None, None)]),
    libver=st.sampled_from(["earliest", "latest"]),
    written=st.sampled_from([310, 200, 100, 0]),
    levels=st.sampled_from([3, 256]),
    skipped=st.booleans(),
    compiled=st.sampled_from([True, True, False]),
    batch=st.sampled_from([2**20, 2**14]),
)
def test_hdf5_reads_as_in_h5py(
    tmp_path_factory,
    dtype,
    chunks,
    filters,
    fill,
    raw_edges,
    maxshape,
    libver,
    written,
    levels,
    skipped,
    compiled,
    batch,
):
    path, dtype = tmp_path_factory.getbasetemp() / "differential.h5", np.dtype(dtype)
    with h5py.File(path, "w", libver="latest" if raw_edges else libver) as file:
        dataset = hdf5_dataset(
            file, dtype, chunks, filters, fill=fill, raw_edges=raw_edges, maxshape=maxshape
        )
        if written:
            dataset[:written] = noise((written, SHAPE[1], *dtype.shape), dtype.base, levels)
        if skipped:
            plain = noise((*chunks, *dtype.shape), dtype.base).tobytes()
            dataset.id.write_direct_chunk((chunks[0], 0), plain, 2 ** len(filters) - 1)
    with h5py.File(path) as file, reading(compiled=compiled, batch=batch):
        check_like_library(path, lambda: file["X"][...])


@pytest.mark.skipif(not moving.COMPILED, reason="needs the C extension")
@pytest.mark.parametrize(
    "filters",
    [
        [],
        ["shuffle", "deflate", "fletcher32"],
        ["fletcher32", "shuffle", "deflate"],
        *([name] for name in PLUGINS if name not in ("snappy", "bzip2")),
    ],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "chunks"), [("u1", (3, 150)), ("f4", (129, 67))])
def test_common_filters_are_undone_without_the_library(
    tmp_path, monkeypatch, filters, dtype, chunks
):
    values = noise(SHAPE, dtype, 3)
    values[100:200] = noise((100, 150), dtype)  # too random for LZF, which then skips the chunk
    with h5py.File(tmp_path / "a.h5", "w") as file:
        hdf5_dataset(file, dtype, chunks, filters)[:] = values
    monkeypatch.delattr(LibraryReader, "fill")
    check_source(streampca.open(tmp_path / "a.h5"), values)


@pytest.mark.parametrize("name", ["deflate", "lzf", "zstd", "blosc", "bitshuffle"])
@pytest.mark.parametrize("harm", ["cut", "of a smaller chunk", "of a larger chunk"])
def test_an_hdf5_chunk_must_decode_to_its_full_size(tmp_path, name, harm):
    if name in ("lzf", "bitshuffle") and not moving.COMPILED:
        pytest.skip("the library does not check the size")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        rows = {"cut": 100, "of a smaller chunk": 50, "of a larger chunk": 200}[harm]
        hdf5_dataset(file, "i2", (rows, 150), [name])[:] = noise(SHAPE, "i2", 3)
        file.flush()
        raw = file["X"].id.read_direct_chunk((0, 0))[1]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        hdf5_dataset(file, "i2", (100, 150), [name])[:] = noise(SHAPE, "i2", 3)
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        file["X"].id.write_direct_chunk((200, 0), raw[:-9] if harm == "cut" else raw)
    with refused(match=r"The chunk at \(200, 0\) of .* cannot be read"):
        read_all(streampca.open(tmp_path / "a.h5"))


@pytest.mark.parametrize("filters", [["shuffle"], ["shuffle", "deflate"], ["fletcher32"]])
def test_edge_chunks_may_be_stored_unfiltered(tmp_path, filters):
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        hdf5_dataset(file, "i4", (128, 100), filters, raw_edges=True)[:] = noise(SHAPE, "i4")
    check_source(streampca.open(tmp_path / "a.h5"), noise(SHAPE, "i4"))


@pytest.mark.parametrize("filters", [[], ["deflate"]])
@pytest.mark.parametrize("fill", ["never", "undefined"])
def test_chunks_that_are_never_written_or_filled_are_zeros(tmp_path, filters, fill):
    layout = h5py.VirtualLayout(SHAPE, "f4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        hdf5_dataset(file, "f4", (31, 150), filters, fill=fill)[:93] = 5
        layout[:] = h5py.VirtualSource(file["X"])
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    for name in ("a.h5", "virtual.h5"):
        source = streampca.open(tmp_path / name, strict=False)
        assert "only its fill value 0.0" in warnings_of(source)[0]
        check_source(source, np.broadcast_to(5 * (np.arange(310)[:, None] < 93), SHAPE))


@pytest.mark.parametrize("options", [{}, {"chunks": (7,)}, {"compression": "gzip"}])
def test_elements_that_are_arrays_give_the_last_axes(tmp_path, options):
    values = noise((900, 4, 5), "f4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", (900,), np.dtype("(4,5)f4"), **options)[...] = values
        file["y"] = np.arange(900)
    source = streampca.open(tmp_path / "a.h5")
    assert source.shape == values.shape
    check_source(source, values)


def damage(path, start, size, harm, at):
    """Flip a bit of a range of a file, or cut the file off within that range."""
    at = start + min(int(at * size), size - 1)
    if harm == "cut":
        os.truncate(path, at)
    else:
        content = bytearray(path.read_bytes())
        content[at] ^= 8
        path.write_bytes(content)


PLACES = st.integers(0, 1000).map(lambda at: at / 1000)


@given(
    filters=st.lists(st.sampled_from(BUILT_IN), unique=True)
    | st.sampled_from([[name, "fletcher32"] for name in ("lzf", "zstd", "blosc", "bitshuffle")]),
    dtype=st.sampled_from(["u1", ">i2", "<f8"]),
    chunk=st.integers(0, 5),
    at=PLACES,
    compiled=st.booleans(),
)
def test_a_damaged_hdf5_chunk_reads_as_in_h5py(
    tmp_path_factory, filters, dtype, chunk, at, compiled
):
    path = tmp_path_factory.getbasetemp() / "damaged.h5"
    with h5py.File(path, "w") as file:
        hdf5_dataset(file, dtype, (129, 129), filters)[:] = noise(SHAPE, dtype, 50)
        stored = file["X"].id.get_chunk_info(chunk)
    damage(path, stored.byte_offset, stored.size, "flip", at)
    with h5py.File(path) as file, reading(compiled=compiled):
        check_like_library(path, lambda: file["X"][...])


ZARR_2 = st.fixed_dictionaries(
    {
        "zarr_format": st.just(2),
        "compressors": st.sampled_from(
            [
                None,
                numcodecs.Zstd(),
                numcodecs.Zstd(checksum=True),
                numcodecs.Zlib(),
                numcodecs.GZip(),
                numcodecs.LZ4(),
                numcodecs.Blosc("zstd", shuffle=2),
            ]
        ),
        "filters": st.sampled_from([None, None, None, [numcodecs.CRC32()]]),
        "order": st.sampled_from("CCCF"),
        "chunk_key_encoding": st.sampled_from([{"name": "v2", "separator": at} for at in "./"]),
    }
)
ZARR_3 = st.fixed_dictionaries(
    {
        "compressors": st.sampled_from(
            [
                None,
                codecs.ZstdCodec(),
                codecs.ZstdCodec(checksum=True),
                codecs.GzipCodec(),
                codecs.BloscCodec(),
                codecs.Crc32cCodec(),
                [codecs.ZstdCodec(), codecs.Crc32cCodec()],
            ]
        ),
        "serializer": st.sampled_from(["auto"] * 3 + [codecs.BytesCodec(endian="big")]),
        "filters": st.sampled_from([None] * 3 + [codecs.TransposeCodec(order=(1, 0))]),
        "shards": st.sampled_from(
            [None, *({"shape": (24, 14), "index_location": at} for at in ("start", "end"))]
        ),
        "chunk_key_encoding": st.sampled_from([{"name": "default"}, {"name": "v2"}]),
    }
)


@given(
    options=ZARR_2 | ZARR_3,
    dtype=st.sampled_from(TYPES),
    fill=st.sampled_from([None, 0, 1, np.nan]),
    written=st.sampled_from([30, 13, 0]),
)
def test_zarr_reads_as_in_zarr_python(tmp_path_factory, options, dtype, fill, written):
    path = tmp_path_factory.getbasetemp() / "differential.zarr"
    options = {**options, "fill_value": 1 if fill is np.nan and "f" not in dtype else fill}
    array = zarr.create_array(
        path, shape=(30, 16), dtype=dtype, chunks=(12, 7), overwrite=True, **options
    )
    array[:written] = noise((written, 16), dtype)
    check_like_library(path, lambda: zarr.open_array(path)[...])


@given(options=ZARR_2 | ZARR_3, harm=st.sampled_from(["flip", "cut"]), at=PLACES)
def test_a_damaged_zarr_chunk_reads_as_in_zarr_python(tmp_path_factory, options, harm, at):
    if "Blosc" in type(options["compressors"]).__name__:  # the library would read past its end
        options = {**options, "compressors": None}
    path, values = tmp_path_factory.getbasetemp() / "damaged.zarr", noise((24, 14), "i2", 9)
    zarr.create_array(path, data=values, chunks=(12, 7), overwrite=True, **options)
    chunk = min(each for each in path.rglob("*") if each.name[-1] == "0" and each.is_file())
    damage(chunk, 0, chunk.stat().st_size, harm, at)
    check_like_library(path, lambda: zarr.open_array(path)[...])


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "compressors": numcodecs.Blosc()},
        {"zarr_format": 2, "compressors": numcodecs.Blosc(), "order": "F"},
        {"compressors": codecs.BloscCodec()},
        {"compressors": codecs.BloscCodec(), "filters": codecs.TransposeCodec(order=(1, 0))},
    ],
)
@pytest.mark.parametrize("at", [0, 0.5, 1])
def test_a_truncated_blosc_chunk_is_an_error(tmp_path, options, at):
    zarr.create_array(tmp_path, data=noise(SHAPE, "u1"), chunks=SHAPE, **options)
    check_source(streampca.open(tmp_path), noise(SHAPE, "u1"))
    chunk = tmp_path / ("0.0" if "zarr_format" in options else "c/0/0")
    damage(chunk, 0, chunk.stat().st_size, "cut", at)
    with refused(match="Blosc chunk is truncated"):
        read_all(streampca.open(tmp_path))


@pytest.mark.parametrize("location", ["start", "end"])
def test_the_index_of_every_shard_must_pass_its_checksum(tmp_path, location):
    shards = {"shape": (20, 8), "index_location": location}
    zarr.create_array(
        tmp_path, data=noise((40, 8), "f8"), chunks=(5, 8), shards=shards, compressors=None
    )
    chunks = 0 if location == "start" else 20 * 8 * 8
    damage(tmp_path / "c/1/0", chunks + 16, 1, "flip", 0)  # the second chunk's offset
    with refused(match="index of its shard fails its checksum"):
        read_all(streampca.open(tmp_path))
