"""Matrix Market files, and the folders that Cell Ranger makes of them."""

import gzip
import io
from dataclasses import replace

import fsspec
import numpy as np
import pytest
import scipy.io
from scipy import sparse

import streampca
from tests.public import refused
from tests.stores.contract import check_memory, check_source, labels, read_all

COUNTS = np.random.default_rng(0).poisson(0.4, (40, 9))
GENES = tuple(f"gene {at}" for at in range(9))
CELLS = [f"AC{at}-1" for at in range(40)]


@pytest.fixture(autouse=True)
def _in_several_pieces(monkeypatch):
    monkeypatch.setattr("streampca._formats.cells.matrix_market._PIECE", 200)


def text_of(matrix, **options):
    scipy.io.mmwrite(stream := io.BytesIO(), matrix, **options)
    return stream.getvalue()


def write(folder, names, values=None):
    texts = (
        text_of(sparse.csc_array(COUNTS.T) if values is None else values),
        "".join(f"{cell}\n" for cell in CELLS).encode(),
        "".join(f"ENSG{at}\t{gene}\n" for at, gene in enumerate(GENES)).encode(),
    )
    for name, text in zip(names.split(), texts, strict=True):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


@pytest.mark.parametrize(
    "names",
    [
        "matrix.mtx.gz barcodes.tsv.gz features.tsv.gz",
        "hg19/matrix.mtx hg19/barcodes.tsv hg19/genes.tsv",
        "GSM1_a_matrix.mtx.gz GSM1_a_barcodes.tsv.gz GSM1_a_genes.tsv",
        "GSM1_a.mtx GSM1_barcodes_a.tsv GSM1_features_a.tsv",
    ],
)
def test_cells_are_the_samples_of_a_folder(tmp_path, names):
    write(tmp_path, names)
    for path in (tmp_path, tmp_path / names.split()[0]):
        source = streampca.open(path)
        check_source(source, COUNTS)
        assert (source.feature_names, source.matrix.nonzeros) == (GENES, (COUNTS > 0).sum())
    assert labels(source, "barcodes").tolist() == CELLS
    check_source(streampca.open(tmp_path, rows=["AC7-1"], columns=["gene 2"]), COUNTS[[7]][:, [2]])


@pytest.mark.parametrize("scale", [1, 0.5, 2**40])
@pytest.mark.parametrize("turned", [False, True])
def test_values_may_come_in_any_order(tmp_path, scale, turned):
    matrix = sparse.coo_array((COUNTS.T if turned else COUNTS) * scale)
    order = np.random.default_rng(0).permutation(matrix.nnz)
    shuffled = sparse.coo_array(
        (matrix.data[order], np.array(matrix.coords)[:, order]), matrix.shape
    )
    write(tmp_path, "x_genes.mtx x_genes.barcodes.txt x_genes.genes.txt", shuffled)
    check_source(streampca.open(tmp_path), COUNTS * scale)


@pytest.mark.parametrize("field", ["integer", "real", "pattern"])
def test_a_file_alone_is_read_as_scipy_reads_it(tmp_path, field):
    text = text_of(sparse.csr_array(COUNTS), field=field, comment="a\nb")
    (path := tmp_path / "a.txt").write_bytes(text.replace(b"\n", b"\r\n") + b"\r\n\r\n")
    check_source(streampca.open(path), scipy.io.mmread(path).toarray())


def test_the_samples_of_a_series_are_joined_by_the_pattern_that_is_advised(tmp_path):
    for sample in ("GSM1_", "GSM2_"):
        write(tmp_path, f"{sample}matrix.mtx.gz {sample}barcodes.tsv.gz {sample}features.tsv.gz")
    with refused(match="not one data set") as caught:
        streampca.open(tmp_path)
    source = streampca.open(str(caught.value).split()[-1].rstrip("."))
    check_source(source, np.r_[COUNTS, COUNTS])
    assert source.feature_names == GENES
    fsspec.filesystem("memory").put(f"{tmp_path}/GSM1_*", "/cells/")
    assert streampca.open("memory://cells").feature_names == GENES


@pytest.mark.parametrize(
    ("name", "harm", "symptom"),
    [
        ("matrix.mtx", lambda text: text[: text.index(b"\n", 400) + 1], "values where its header"),
        ("matrix.mtx", lambda text: text[:-8] + b"\n99 1 1\n", "matrix.mtx cannot be read: value"),
        ("matrix.mtx", lambda text: text + b"1  1\n1 1 1\n", "matrix.mtx cannot be read: value"),
        ("matrix.mtx", lambda _: text_of(COUNTS), "array integer general.*mmread"),
        ("barcodes.tsv", lambda text: b"barcode\n" + text, "lists 41 barcodes"),
        ("genes.tsv", lambda text: text + b"more\n", "lists 10 genes"),
    ],
)
def test_files_that_do_not_fit_are_named(tmp_path, name, harm, symptom):
    write(tmp_path, "matrix.mtx barcodes.tsv genes.tsv")
    (tmp_path / name).write_bytes(harm((tmp_path / name).read_bytes()))
    with refused(match=symptom):
        streampca.open(tmp_path)


@pytest.mark.parametrize("prefix", ["", "GSM1_"])
@pytest.mark.parametrize("name", ["spliced.mtx", "UniqueAndMult-EM.mtx.gz"])
def test_the_matrices_of_starsolo_share_their_lists(tmp_path, prefix, name):
    write(tmp_path, f"{prefix}{name} {prefix}barcodes.tsv {prefix}features.tsv")
    check_source(source := streampca.open(tmp_path / f"{prefix}{name}"), COUNTS)
    assert (source.feature_names, labels(source, "barcodes").tolist()) == (GENES, CELLS)


@pytest.mark.parametrize("shape", [(5, 7), (9, 7), (40, 40)])
def test_the_lists_of_another_matrix_raise_no_alarm(tmp_path, shape):
    values = np.arange(np.prod(shape)).reshape(shape)
    write(tmp_path, "other.mtx barcodes.tsv features.tsv", sparse.coo_array(values))
    source = streampca.open(tmp_path / "other.mtx")
    assert (source.shape, source.feature_names) == (shape, None)


def with_line(folder, field, line):
    """Write a file whose 61st value has this line, and lies in a later piece than the first."""
    rows = "".join(f"{at} 1{' 7' * (field != 'pattern')}\n" for at in range(1, 61))
    header = f"%%MatrixMarket matrix coordinate {field} general\n61 2 61\n"
    (path := folder / "a.mtx").write_bytes(f"{header}{rows}{line}\n".encode())
    return path


@pytest.mark.parametrize("field", ["integer", "real"])
@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("61 2 1e+05", 1e5),
        ("61 2 2.7", 2.7),
        ("61\t2  -.5E-1 \r", -0.05),
        ("61 2 NaN", np.nan),
        ("  \n61 2 3", 3),
        ("  \n\t\r\n\n61 2 3\n \n", 3),
    ],
)
def test_a_value_is_read_whole_and_a_line_of_blanks_is_none(tmp_path, field, line, value):
    values = read_all(streampca.open(with_line(tmp_path, field, line)))
    np.testing.assert_array_equal(values, [[7, 0]] * 60 + [[0, value]])


@pytest.mark.parametrize(
    ("field", "line"),
    [
        ("real", "61 2 2,5"),
        ("real", "61 2 2.5D3"),
        ("real", "61 1.5 3"),
        ("integer", "61 2 1 0 3"),  # an early STARsolo wrote three counts on each line
        ("integer", "61 2 0x10"),
        ("pattern", "61 2 5"),
    ],
)
def test_a_line_that_would_be_cut_short_is_refused(tmp_path, field, line):
    with refused(f"Value 61 of .*a.mtx is the line '{line}'"):
        streampca.open(with_line(tmp_path, field, line), strict=False)


def test_a_model_of_format_2_reads_what_its_release_read(tmp_path):
    write(tmp_path, "spliced.mtx barcodes.tsv features.tsv")
    cut = np.array([[7, 0]] * 60 + [[0, 1]])
    files = tmp_path / "spliced.mtx", with_line(tmp_path, "integer", "61 2 1e+05")
    for path, read in zip(files, (COUNTS.T, cut), strict=True):
        model = streampca.fit(read, 1)
        old = replace(model, _schema=replace(model._schema, reads_as_format_2=True))
        np.testing.assert_allclose(old.project(path), model.project(read), 1e-5, 1e-5)


def test_reading_takes_no_more_than_its_estimate(tmp_path, monkeypatch):
    monkeypatch.undo()
    scipy.io.mmwrite(tmp_path / "a.mtx", sparse.csr_array(np.ones((600, 500), int)))
    for axis in (0, 1):
        check_memory(streampca.open(tmp_path / "a.mtx").matrix, axis, 300)


def test_a_real_folder_has_the_counts_of_its_hdf5_file(real):
    folder, file = map(streampca.open, (real / "10x_v3_mtx", *real.glob("10x_v3_*.h5")))
    check_source(folder, read_all(file))
    assert folder.feature_names == file.feature_names
    model = streampca.fit(folder, 3, steps="total=1e4,log1p,zscore=10")
    np.testing.assert_allclose(model.explained_variance, [5.917056, 2.395955, 2.092044], 1e-6)
