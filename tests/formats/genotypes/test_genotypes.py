"""PLINK's .bed and VCF-Zarr, as counts of alleles with people as the samples."""

import os
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from bed_reader import open_bed, to_bed

import streampca
from tests.public import refused
from tests.stores.contract import check_memory, check_source, info, labels

NAN = np.nan
COUNTS = np.random.default_rng(0).choice([0, 1, 2, NAN], (23, 31), p=[0.5, 0.3, 0.15, 0.05])


@pytest.mark.parametrize("major", ["SNP", "individual"])
def test_a_bed_file_is_read_with_its_people_and_variants(tmp_path, major):
    properties = {"fid": ["a"] * 20 + ["b#"] * 3, "sid": [".", *map("rs{}".format, range(30))]}
    properties |= {"chromosome": ["X"] * 31, "bp_position": range(5, 36), "pheno": range(23)}
    to_bed(path := tmp_path / "a.1.bed", COUNTS, properties, major=major)
    bim = path.with_suffix(".bim")
    bim.write_text(bim.read_text().replace("\t", " ").rstrip())
    source = streampca.open(path)
    check_source(source, COUNTS)
    assert source.feature_names[:2] == ("X:5", "rs0")
    assert labels(source, "fid").tolist() == properties["fid"]
    assert labels(source, "pheno").tolist() == list(range(23))
    check_source(streampca.open(path, rows=["iid3"], columns=["rs1"]), COUNTS[[2]][:, [2]])


def test_a_set_that_is_not_whole_is_named(tmp_path):
    to_bed(path := tmp_path / "a.bed", COUNTS)
    for given, advice in [("a", "Give .*a.bed"), ("a.fam", "Give the .bed")]:
        with refused(match=advice):
            streampca.open(tmp_path / given)
    os.truncate(path, 100)
    with refused(match="a.bed has 100 bytes, but the 23 people .* take 189"):
        streampca.open(path)
    (tmp_path / "a.bim").unlink()
    with refused(match="needs .*a.bim beside it"):
        streampca.open(path)


CALLS = np.int8(
    [
        [[0, 0], [0, 1], [1, 1], [-1, -1]],
        [[0, 2], [1, 2], [-1, 1], [0, -1]],
        [[0, -2], [1, -2], [1, 0], [-1, -2]],
    ]
)
CALLED = np.array([[0, 1, 2, NAN], [1, 2, NAN, NAN], [0, 1, 1, NAN]]).T


def vcf_zarr(path, calls, chunks):
    """As bio2zarr writes it. Its first versions left the fill value at 0."""
    group = zarr.create_group(path, zarr_format=2)

    def add(name, values, *dims, **options):
        group.create_array(name, data=values, attributes={"_ARRAY_DIMENSIONS": dims}, **options)

    add("call_genotype", calls, "variants", "samples", "ploidy", chunks=chunks, fill_value=0)
    add("call_genotype_mask", calls < 0, "variants", "samples", "ploidy")
    return add


def test_vcf_zarr_is_read_as_counts_of_the_other_alleles(tmp_path):
    add = vcf_zarr(tmp_path, CALLS, (2, 3, 2))
    add("sample_id", np.array([*"ABCD"], "T"), "samples")
    add("contig_id", np.array(["1", "X"], "T"), "contigs")
    add("variant_id", np.array(["rs1", ".", "."], "T"), "variants")
    add("variant_contig", np.int8([0, 0, 1]), "variants")
    add("variant_position", np.int8([10, 20, 30]), "variants")
    source = streampca.open(tmp_path)
    check_source(source, CALLED)
    assert source.feature_names == ("rs1", "1:20", "X:30")
    assert info(tmp_path)["arrays"][0]["name"] == "call_genotype"
    check_source(streampca.open(tmp_path, rows=["C", "A"]), CALLED[[2, 0]])
    for axes in (None, 1, "samples"):
        for data in (tmp_path, tmp_path / "call_genotype", zarr.open(tmp_path)["call_genotype"]):
            check_source(streampca.open(data, sample_axes=axes), CALLED)
    check_source(streampca.open(tmp_path, sample_axes="variants"), CALLED.T)
    with refused(match="counts of alleles"):
        streampca.open(tmp_path, sample_axes=(1, 2))


def test_the_calls_of_scikit_allel_are_counted_too(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"2L/calldata/GT": CALLS, "2L/variants/ID": ["a", "b", "c"]})
    check_source(source := streampca.open(tmp_path / "a.h5"), CALLED)
    assert source.feature_names == ("a", "b", "c")


def test_reading_takes_no_more_than_its_estimate(tmp_path):
    to_bed(tmp_path / "a.bed", np.ones((1000, 2000), "i1"))
    vcf_zarr(tmp_path / "a.vcz", np.ones((2000, 1000, 2), "i1"), (500, 1000, 2))
    for name in ("a.bed", "a.vcz"):
        for axis in (0, 1):
            check_memory(streampca.open(tmp_path / name).matrix, axis, 1000)


def test_hapmap_gives_the_variances_of_plink(real):
    with open_bed(path := real / "hapmap3_chr1.bed") as bed:
        check_source(streampca.open(path), bed.read())
    model = streampca.fit(path, 3, steps="binomial", missing="mean")
    np.testing.assert_allclose(
        model.explained_variance * 956 / 1129, [28.0119, 25.0681, 7.80522], 3e-6
    )


def test_a_table_of_covariates_has_the_header_and_the_ids_that_plink2_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = ["007", "1-2", "SEPT2", *(f"NA{at}" for at in range(20))]
    to_bed("a.bed", COUNTS, {"iid": ids, "chromosome": ["1"] * 31})
    model = streampca.fit("a.bed", 2, steps="binomial", missing="mean")
    scores = model.project("a.bed", out="covariates.tsv", carry="FID,IID")[:]
    header, *rows = map(str.split, Path("covariates.tsv").read_text().splitlines())
    assert header == ["FID", "IID", "PC1", "PC2"]
    assert [row[:2] for row in rows] == [["0", name] for name in ids]
    if shutil.which("plink2"):
        command = "plink2 --bfile a --covar covariates.tsv --write-covar --out read"
        subprocess.run(command.split(), check=True, capture_output=True)
        read = np.loadtxt("read.cov", usecols=(-2, -1))
        np.testing.assert_allclose(read, scores, rtol=1e-4)
