"""A format that is not read is named, and the advice for it leads to something that is."""

import gzip
import io
import re
import shutil
import subprocess
import zipfile

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest

import streampca
from tests.public import main, refused
from tests.stores.contract import check_source

IDX = b"\0\0\x08\x03" + np.array([2, 2, 2], ">i4").tobytes() + bytes(8)
VCF = (
    b"##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\tA\tB\n"
    b"1\t5\t.\tA\tG\t.\t.\t.\tGT\t0/1\t./.\n1\t6\t.\tA\tG,T\t.\t.\t.\tGT\t0/2\t1/1\n"
)
ENVI = b"ENVI\nsamples = 2\n"


def zipped(name):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, bytes(9))
    return stream.getvalue()


FILES = {
    "train-images-idx3-ubyte": (IDX, "IDX"),
    "train-images-idx3-ubyte.gz": (gzip.compress(IDX), "IDX"),
    "a.vcf": (VCF, "VCF text"),
    "a.txt": (VCF, "VCF text"),
    "a.vcf.bgz": (gzip.compress(VCF), "VCF text"),
    "sift.fvecs": (np.int32([1, 0]).tobytes(), "vector search"),
    "cube.hdr": (ENVI, "header of an ENVI"),
    "a.pt": (zipped("a/data.pkl"), "PyTorch"),
    "a.xlsx": (zipped("[Content_Types].xml"), "spreadsheet"),
    "sheet.csv": (zipped("[Content_Types].xml"), "spreadsheet"),
    "a.ods": (zipped("mimetype"), "spreadsheet"),
}


@pytest.mark.parametrize("name", FILES)
def test_another_format_is_neither_damaged_nor_to_be_unpacked(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name][0])
    with refused(match=FILES[name][1]) as caught:
        streampca.open(tmp_path / name)
    assert not re.search("damaged|truncated|npack", str(caught.value).replace(str(tmp_path), ""))


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_the_command_that_is_advised_for_vcf_works(tmp_path):
    (tmp_path / "FILE").write_bytes(VCF)
    with refused() as caught:
        streampca.open(tmp_path / "FILE")
    command = re.search("plink2 [^,]*", str(caught.value))[0].split()
    subprocess.run([*command, "--memory", "640"], cwd=tmp_path, check=True, capture_output=True)
    check_source(streampca.open(tmp_path / "plink2.bed"), [[1], [np.nan]])


def test_a_folder_is_to_be_joined_and_an_archive_unpacked(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name in "abc":
        (folder / f"{name}.fvecs").write_bytes(bytes(8))
    with refused(match="files, such as a.fvecs, are not of a kind that is read"):
        streampca.open(folder)
    np.save(folder / "a.npy", np.eye(3))
    with refused(match=r"such as .*/a\.npy, or .*/\*\.npy"):
        streampca.open(folder)
    (tmp_path / "a.gz").write_bytes(gzip.compress((folder / "a.npy").read_bytes()))
    for path in (
        tmp_path / "a.gz",
        *(shutil.make_archive(folder, f, folder) for f in ("zip", "tar", "gztar")),
    ):
        with refused(match="Unpack it"):
            streampca.open(path)


LOGGED = {
    "Delta": ("_delta_log/0.json", "year=2020/a.parquet"),
    "Hudi": (".hoodie/hoodie.properties", "2020/01/a.parquet"),
    "Iceberg": ("metadata/00000-f.metadata.json", "data/a.parquet"),
}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("kind", LOGGED)
def test_a_table_with_a_log_is_not_the_rows_of_its_files(tmp_path, kind, remote):
    table = f"{'memory://' if remote else ''}{tmp_path}/{kind}/table"
    log, part = LOGGED[kind]
    for name, content in {log: b"{}", part: pd.DataFrame({"x": [1.5, 2]}).to_parquet()}.items():
        with fsspec.open(f"{table}/{name}", "wb") as file:
            file.write(content)
    folder = f"{table}/{part}".rpartition("/")[0]
    for data in (table, folder, f"{table}/**/*.parquet"):
        with refused(match=f"table is an? {kind} table.*Arrow table"):
            streampca.open(data)
    check_source(streampca.open(folder, strict=False), [[1.5], [2]])
    check_source(streampca.open([f"{table}/{part}"]), [[1.5], [2]])


def test_a_folder_named_metadata_is_no_log(tmp_path):
    for name in ("data", "metadata"):
        (tmp_path / name).mkdir()
        pd.DataFrame({"x": [1.5, 2]}).to_parquet(tmp_path / name / "a.parquet")
    check_source(streampca.open(tmp_path / "data"), [[1.5], [2]])


def test_info_shows_the_default_first_among_hundreds(tmp_path, capsys):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"a{at}": [1, 2] for at in range(200)}, z=np.eye(3))
    assert main(["info", str(tmp_path / "a.h5")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert re.match("z .*read by default", lines[2])
    assert lines[-1] == "And 161 more, which --json lists."
