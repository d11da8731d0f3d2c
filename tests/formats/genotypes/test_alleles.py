"""What genotype files declare: alleles, ploidy, chromosomes and missing phenotypes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zarr
from bed_reader import to_bed

import streampca
from streampca import StreamPCAWarning, accumulate, fit
from tests.oracle import oracle, variance_error
from tests.public import refused
from tests.stores.contract import labels

RNG = np.random.default_rng(0)
CALLS = RNG.binomial(2, RNG.uniform(0.2, 0.8, (2, 40)).repeat(15, axis=0)).astype(float)
IDS = np.array([f"rs{at}" for at in range(40)])
SWAPPED = np.arange(40) % 3 == 0
close = np.testing.assert_allclose


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bed(name, calls, counted="A", other="G", ids=IDS, **lists):
    alleles = {"allele_1": np.broadcast_to(counted, 40), "allele_2": np.broadcast_to(other, 40)}
    to_bed(f"{name}.bed", np.ascontiguousarray(calls), {"sid": ids, **alleles, **lists})
    return f"{name}.bed"


def vcz(name, calls, counted="A", other="G", ids=IDS, ploidy=2, contigs=None):
    store = zarr.open_group(f"{name}.vcz", mode="w")
    copies = calls.T[..., None] > np.arange(ploidy)
    store.create_array("call_genotype", data=copies.astype(np.int8))
    alleles = np.c_[np.broadcast_to(other, 40), np.broadcast_to(counted, 40)]
    texts = {"variant_id": ids, "variant_allele": alleles, "contig_id": contigs or ["1"] * 40}
    for key, values in texts.items():
        store.create_array(key, shape=np.shape(values), dtype=str)[:] = values
    store.create_array("variant_contig", data=np.arange(40))
    return f"{name}.vcz"


def swapped(write, calls, order=slice(None)):
    alleles = np.where(SWAPPED, "G", "A")[order], np.where(SWAPPED, "a", "G")[order]
    return write("swapped", np.where(SWAPPED, 2 - calls, calls)[:, order], *alleles, IDS[order])


def scaled(calls, ploidy=2):
    p = calls.mean(axis=0) / ploidy
    return (calls - ploidy * p) / np.sqrt(ploidy * p * (1 - p))


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)], ids=["same", "reversed"])
@pytest.mark.parametrize("write", [bed, vcz])
def test_swapped_alleles_are_flipped_wherever_genotypes_meet(write, order):
    first, second = bed("first", CALLS[::2]), swapped(write, CALLS[1::2], order)
    for data in ([first, second], iter([first, second]), [accumulate(first), accumulate(second)]):
        assert variance_error(fit(data, 3), oracle(CALLS, 3)) < 1e-6
    fit(first, 3, steps="binomial", columns="5:").save("model.h5")
    model, plain = streampca.load("model.h5"), CALLS[1::2, 5:]
    close(model.project(second), model.project(plain), atol=1e-5)
    close(model.outliers(second).q, model.outliers(plain).q, rtol=1e-5)
    denoised = model.denoise(plain)
    close(model.denoise(second), np.where(SWAPPED[5:], 2 - denoised, denoised), atol=1e-5)


def test_the_steps_of_a_model_get_the_alleles_that_they_learnt_on():
    model = fit(bed("first", CALLS), 3, steps="binomial")
    again = fit(swapped(bed, CALLS, slice(None, None, -1)), 3, steps=model)
    close(again.components, model.components, atol=1e-5)


def test_other_alleles_and_another_ploidy_are_refused_and_unknown_alleles_are_not():
    model = fit(bed("first", CALLS), 3)
    other_strand = bed("other", CALLS, np.where(IDS == "rs7", "T", "A"))
    with refused("other alleles.* 1 variant, such as 'rs7'"):
        model.project(other_strand)
    with pytest.warns(StreamPCAWarning, match="other alleles"):
        close(model.project(other_strand, strict=False), model.project("first.bed"))
    with refused("another ploidy than the model: 4 for 2"):
        model.project(vcz("four", CALLS, ploidy=4))
    close(model.project(bed("unseen", CALLS, "0")), model.project("first.bed"))
    close(model.project(bed("unseen", 2 - CALLS, "0", "A")), model.project("first.bed"))


@pytest.mark.parametrize("ploidy", [1, 2, 4])
def test_binomial_follows_the_ploidy(ploidy):
    calls = np.random.default_rng(1).binomial(ploidy, 0.5, CALLS.shape)
    fit(vcz("calls", calls, ploidy=ploidy), 3, steps="binomial").save("model.h5")
    model, truth = streampca.load("model.h5"), oracle(scaled(calls, ploidy), 3)
    assert variance_error(model, truth) < 1e-6
    close(model.project("calls.vcz"), truth.scores, atol=1e-4)


@pytest.mark.parametrize(
    ("write", "last", "kept"),
    [
        (bed, ["XY", "X", "Y", "MT"], 37),
        (bed, ["25", "23", "24", "26"], 37),
        (bed, ["23", "24", "26", "29"], 40),
        (vcz, ["chr23", "chrX", "chrY", "chrM"], 37),
    ],
)
def test_binomial_takes_the_autosomes_unless_columns_says_otherwise(write, last, kept):
    path = write("a", CALLS, **{"chromosome" if write is bed else "contigs": ["1"] * 36 + last})
    model, truth = fit(path, 3, steps="binomial"), oracle(scaled(CALLS[:, :kept]), 3)
    assert variance_error(model, truth) < 1e-6
    close(model.project(path), truth.scores, atol=1e-4)
    assert accumulate(path, steps="binomial").n_features == kept
    assert accumulate(path, steps=model).n_features == kept
    assert fit(path, 3, steps="binomial", columns=":").n_features == fit(path, 3).n_features == 40


@pytest.mark.parametrize(
    ("columns", "steps", "kept"),
    [
        ("pruned.txt & bp_position=34:", "", [34]),
        ("bp_position=30:37", "", range(30, 36)),
        (np.arange(40) > 29, "", range(30, 36)),
        (None, "keep=pruned.txt", range(0, 36, 2)),
        (None, "keep=~0:30,keep=bp_position=33:", [33, 34, 35]),
        ("bp_position=30:", "variable=6", range(30, 36)),
        (None, "keep=bp_position=30:,variable=6", range(30, 36)),
        ("chromosome=1,X & bp_position=34:", "", range(34, 40)),
        (": & pruned.txt", "", range(0, 40, 2)),
        (":", "keep=pruned.txt", range(0, 40, 2)),
        ([1, 39], "", [1, 39]),
        (None, "keep=rs1,rs39", [1, 39]),
        (None, "keep=34:,keep=~rs34", range(35, 40)),
    ],
)
def test_binomial_takes_the_x_chromosome_only_if_it_is_asked_for(columns, steps, kept):
    path = bed("a", CALLS, chromosome=["1"] * 36 + ["X"] * 4, bp_position=range(40))
    Path("pruned.txt").write_text("\n".join(IDS[::2]))
    model = fit(path, 1, columns=columns, steps=f"{steps},binomial".lstrip(","))
    assert model.feature_names == tuple(IDS[kept])
    close(model.project(path), oracle(scaled(CALLS[:, kept]), 1).scores, atol=1e-4)


@pytest.mark.parametrize("header", ["", "#FID\tIID\n"])
def test_people_are_listed_by_family_and_name(header):
    path = bed("a", CALLS[:4], fid=[*"AABB"], iid=[*"1212"])
    Path("keep.txt").write_text(f"{header}B\t1\nA 2 0 0 1 -9\n")
    np.testing.assert_array_equal(streampca.open(path, rows="keep.txt")[:], CALLS[[2, 1]])
    close(accumulate(iter([path]), rows="~keep.txt").mean, CALLS[[0, 3]].mean(axis=0))
    Path("keep.txt").write_text(f"{header}A 1\nC 2\n")
    with refused("1 of the lines name no sample, such as 'C 2'"):
        streampca.open(path, rows="keep.txt")


def test_a_file_of_one_sex_chromosome_is_fitted_whole():
    assert fit(bed("x", CALLS, chromosome=["X"] * 40), 3, steps="binomial").n_features == 40


@pytest.mark.parametrize(
    ("given", "wanted"),
    [([-9, 0, 1.5], [np.nan, 0, 1.5]), ([0, 1, 2], [np.nan, 1, 2]), ([-9, 0, 1], [np.nan, 0, 1])],
)
def test_missing_phenotypes(given, wanted):
    source = streampca.open(bed("a", CALLS[:3], pheno=list(map(str, given))))
    np.testing.assert_array_equal(labels(source, "pheno"), wanted)


def test_a_model_of_format_2_gets_the_counts_as_they_are_stored():
    paths, counts = [bed("first", CALLS), swapped(bed, CALLS)], np.where(SWAPPED, 2 - CALLS, CALLS)
    model = fit(stored := np.r_[CALLS, counts], 3)
    old = replace(model, _schema=replace(model._schema, reads_as_format_2=True))
    for data in (paths, streampca.open(paths)):
        close(old.project(data), model.project(stored), atol=1e-5)


def test_a_stored_model_of_format_3_keeps_its_alleles_fill_value_and_limits():
    model = streampca.load(Path(__file__).parents[2] / "stored/v3/genotypes.h5")
    close(model.project(swapped(bed, CALLS)), oracle(scaled(CALLS), 3).scores, atol=1e-4)
    found = model.outliers("swapped.bed")
    assert (found.q_method, found.q_limit) == ("sampled", pytest.approx(68.109131))
    with refused("NaN at sample 0"):
        model.project(-CALLS.clip(1, 1))
