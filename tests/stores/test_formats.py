"""Every format and layout keeps the contract."""

import io
import shutil
import struct
import subprocess
import sys

import fsspec
import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.io
import zarr
from scipy import sparse

import streampca
from tests.public import refused
from tests.stores.contract import Workspace, check_source, info, read_all, warnings_of

CUBE = np.random.default_rng(0).normal(size=(90, 7, 40)).astype("f4")


def hdf5(file_options=None, **options):
    def write(path, values):
        with h5py.File(path, "w", **(file_options or {})) as file:
            file.create_dataset("X", data=values, **options)

    return write


def zarr_array(**options):
    return lambda path, values: zarr.create_array(path, data=values, **options)


def by_stream(save):
    def write(path, values):
        with path.open("wb") as stream:
            save(stream, values)

    return write


def zipped_zarr(path, values):
    zarr.create_array(path.parent / "packed" / "a.zarr", name="X", data=values, chunks=(32, 7, 40))
    shutil.move(shutil.make_archive(path, "zip", path.parent / "packed"), path)


def matlab_73(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("X", data=values.T, chunks=(20, 7, 45), compression="gzip")
        file["X"].attrs["MATLAB_class"] = np.bytes_("single")
        file["#refs#/a"] = np.ones((3, 3))
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def classic_netcdf(path, values):
    with scipy.io.netcdf_file(path, "w") as file:
        for name, length in zip("tyx", (None, *values.shape[1:]), strict=True):
            file.createDimension(name, length)
        file.createVariable("t", "d", ("t",))[:] = np.arange(len(values))  # records interleave
        file.createVariable("X", "f", tuple("tyx"))[:] = values


def external(path, values):
    raw = [(path.parent / name, 8, values.nbytes // 2) for name in ("a.raw", "b.raw")]
    hdf5(external=raw)(path, values)


def virtual(path, values):
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    for name, rows in (("a.h5", slice(0, 50)), ("b.h5", slice(50, 90))):
        hdf5(chunks=(25, 7, 40), compression="gzip")(path.parent / name, values[rows])
        layout[rows] = h5py.VirtualSource(name, "X", values[rows].shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)


def linked(path, values):
    hdf5({"userblock_size": 512})(path.parent / "a.h5", values)
    with h5py.File(path, "w") as file:
        file["X"] = h5py.ExternalLink("a.h5", "X")


WRITERS = {
    "hdf5": hdf5(),
    "hdf5 big-endian behind a user block": hdf5({"userblock_size": 32768}, dtype=">f4"),
    "hdf5 one-row chunks": hdf5(chunks=(1, 7, 40), compression="gzip"),
    "hdf5 chunks that split the columns": hdf5(chunks=(40, 3, 9)),
    "hdf5 gzip": hdf5({"libver": "latest"}, chunks=(32, 7, 30), compression="gzip", shuffle=True),
    "hdf5 lzf": hdf5(chunks=(32, 7, 30), compression="lzf"),
    "hdf5 plugin": hdf5(chunks=(32, 7, 40), **hdf5plugin.Zstd()),
    "hdf5 external": external,
    "hdf5 virtual": virtual,
    "hdf5 link": linked,
    "zarr 3": zarr_array(chunks=(32, 7, 40)),
    "zarr 3 raw": zarr_array(chunks=(32, 4, 30), compressors=None),
    "zarr 3 sharded": zarr_array(chunks=(16, 7, 20), shards=(48, 7, 40)),
    "zarr 3 index first": zarr_array(
        chunks=(16, 7, 20), shards={"shape": (48, 7, 40), "index_location": "start"}
    ),
    "zarr 3 gzip": zarr_array(chunks=(50, 7, 40), compressors=zarr.codecs.GzipCodec()),
    "zarr 3 big-endian": zarr_array(
        chunks=(50, 7, 40), serializer=zarr.codecs.BytesCodec(endian="big")
    ),
    "zarr 3 transposed": zarr_array(
        chunks=(50, 7, 40), filters=zarr.codecs.TransposeCodec(order=(2, 1, 0))
    ),
    "zarr 2": zarr_array(chunks=(32, 7, 30), zarr_format=2),
    "zarr 2 fortran": zarr_array(chunks=(50, 7, 30), zarr_format=2, order="F"),
    "zarr zipped": zipped_zarr,
    "npy": by_stream(np.save),
    "npy fortran big-endian": by_stream(lambda f, x: np.save(f, np.asfortranarray(x, ">f4"))),
    "npz": by_stream(lambda f, x: np.savez(f, y=np.arange(90), X=x)),
    "npz compressed": by_stream(lambda f, x: np.savez_compressed(f, y=np.arange(90), X=x)),
    "matlab": by_stream(lambda f, x: scipy.io.savemat(f, {"y": np.arange(90), "X": x, "s": "a"})),
    "matlab struct": by_stream(
        lambda f, x: scipy.io.savemat(
            f, {"s": {"rate": 1, "none": {}, "in": {"X": x}}}, do_compression=True
        )
    ),
    "matlab 7.3": matlab_73,
    "classic netcdf": classic_netcdf,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_is_known_by_its_content_and_keeps_the_contract(tmp_path, writer):
    WRITERS[writer](path := tmp_path / "data", CUBE)
    source = streampca.open(path)
    assert (source.shape, source.dtype, warnings_of(source)) == (CUBE.shape, np.float32, ())
    assert source.matrix.portable
    assert source.matrix.places[0][0] == path.as_posix()
    check_source(source, CUBE)
    turned = streampca.open(path, sample_axes=(0, -1))
    np.testing.assert_array_equal(read_all(turned), CUBE.transpose(0, 2, 1).reshape(-1, 7))
    assert [tuple(found["shape"]) for found in info(path)["arrays"] if found["default"]] == [
        CUBE.shape
    ]
    assert writer.split()[0] in info(path)["format"].lower()


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i2", "u8", "f2", ">f8", "longdouble"])
@pytest.mark.parametrize("writer", [hdf5(), hdf5(compression="gzip"), by_stream(np.save)])
def test_every_real_type_is_read(tmp_path, writer, dtype):
    values = (np.arange(60).reshape(12, 5) % 7).astype(dtype)
    writer(tmp_path / "data", values)
    check_source(streampca.open(tmp_path / "data"), values)


def test_an_hdf5_type_that_numpy_lacks_is_converted(tmp_path):
    twelve_bits = h5py.h5t.STD_U16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    values = np.arange(12, dtype="u2").reshape(4, 3)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.h5d.create(file.id, b"X", twelve_bits, h5py.h5s.create_simple((4, 3)))
        file["X"][...] = values
    check_source(streampca.open(tmp_path / "a.h5"), values)


@pytest.mark.parametrize("order", "CF")
def test_long_rows_are_read_in_both_directions(tmp_path, order):
    values = np.random.default_rng(0).integers(0, 256, (3, 5, 300_000), np.uint8)
    np.save(tmp_path / "a.npy", np.asarray(values, order=order))
    check_source(streampca.open(tmp_path / "a.npy"), values)


class Vast(fsspec.AbstractFileSystem):
    """Serves one .npy of zeros that ends in a 7, which on some disks would take 2 GB."""

    protocol, rows = "vast", 2**31 + 1

    def __init__(self, **options):
        super().__init__(**options)
        fields = {"descr": "u1", "fortran_order": False, "shape": (self.rows, 1)}
        np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
        self.header, self.end = header.getvalue(), header.tell() + self.rows

    def info(self, path):
        return {"name": path, "type": "file", "size": self.end}

    def cat_file(self, path, start, end):
        part = self.header[start:end].ljust(min(end, self.end) - start, b"\0")
        return part if end < self.end else part[:-1] + b"\7"


def test_rows_beyond_two_to_the_31_are_reached(tmp_path):
    n = Vast.rows
    fsspec.register_implementation(Vast.protocol, Vast)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", (n,), np.uint8, chunks=(2**16,), compression="gzip")[-1] = 7
    for path in ("vast://a.npy", tmp_path / "a.h5"):
        matrix = streampca.open(path, strict=False).matrix
        assert matrix.block_end(0, n - 2, 100) == n
        with Workspace() as workspace:
            assert matrix.read(slice(n - 2, n), slice(0, 1), workspace).tolist() == [[0], [7]]


@pytest.mark.parametrize(
    ("writer", "chunks"),
    [("hdf5", (1, 280)), ("npy fortran big-endian", (90, 1)), ("zarr 3 raw", (32, 160))],
)
def test_chunks_are_what_storage_fetches_together(tmp_path, writer, chunks):
    WRITERS[writer](tmp_path / "data", CUBE)
    assert streampca.open(tmp_path / "data").matrix.chunks == chunks


def test_matlab_keeps_small_doubles_as_stored_and_counts_them_in_the_budget(tmp_path):
    values = np.arange(600, dtype=np.uint8).reshape(20, 30)
    scipy.io.savemat(path := tmp_path / "a.mat", {"X": values})
    with path.open("r+b") as stream:
        stream.seek(144)
        stream.write(struct.pack("<B", 6))  # the class "double", as MATLAB would have it
    source = streampca.open(path)
    assert source.dtype == np.uint8
    assert source.matrix.resident >= values.nbytes
    check_source(source, values)


@pytest.mark.parametrize("version", "45")
@pytest.mark.parametrize("kind", [np.asarray, sparse.csc_array])
def test_matlab_matrices_are_read_dense_or_sparse(tmp_path, version, kind):
    values = np.triu(CUBE[:9, 0, :12]).astype(float)
    scipy.io.savemat(tmp_path / "a.mat", {"X": kind(values), "k": 3}, format=version)
    check_source(streampca.open(tmp_path / "a.mat"), values)


def test_a_plain_file_loads_no_heavy_library_and_a_plugin_loads_on_need(tmp_path):
    WRITERS["hdf5 gzip"](tmp_path / "plain.h5", CUBE)
    WRITERS["hdf5 plugin"](tmp_path / "plugin.h5", CUBE)
    program = """if True:
        import sys
        from streampca import open
        plain = open("plain.h5")[...]
        assert not {"zarr", "dask", "hdf5plugin", "pandas", "pyarrow"} & set(sys.modules)
        assert (open("plugin.h5")[...] == plain).all()
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("writer", ["hdf5", "hdf5 gzip", "zarr 3", "classic netcdf"])
def test_a_url_is_read_like_a_path(tmp_path, s3, writer):
    import s3fs

    values = CUBE[:40]  # each chunk is a request
    WRITERS[writer](tmp_path / "data", values)
    url = f"{s3}/read/{writer.replace(' ', '-')}"
    s3fs.S3FileSystem().put(str(tmp_path / "data"), url, recursive=True)
    source = streampca.open(url)
    assert (source.matrix.places[0][0], warnings_of(source)) == (url, ())
    check_source(source, values)


def test_urls_are_globbed_stamped_and_missed_like_paths(tmp_path, s3):
    import s3fs

    def put(name, values):
        hdf5()(tmp_path / name, values)
        s3fs.S3FileSystem().put(str(tmp_path / name), f"{s3}/parts/{name}")

    put("10.h5", CUBE[5:9])
    put("9.h5", CUBE[:5])
    source = streampca.open(f"{s3}/parts/*.h5")
    np.testing.assert_array_equal(read_all(source), CUBE[:9].reshape(9, -1))
    before = source.matrix.stamp()
    put("9.h5", -CUBE[:5])
    assert source.matrix.stamp() != before
    with refused(match="none.h5 does not exist"):
        streampca.open(f"{s3}/parts/none.h5")


def test_credentials_in_a_url_are_never_shown(tmp_path):
    import fsspec

    url = "memory://user:hunter2@host/a.npy?signature=hunter2"
    with refused() as missing:
        streampca.open(url)
    with fsspec.open(url, "wb", expand=False) as stream:
        np.save(stream, CUBE)
    source = streampca.open(url)
    check_source(source, CUBE)
    assert (
        "hunter2"
        not in f"{missing.value}{source.name}{source.matrix.places}{source.matrix.stamp()}"
    )
    fsspec.filesystem("memory").rm_file(url)
