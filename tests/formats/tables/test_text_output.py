"""CSV outputs, and small files that are replaced whole."""

import csv
import tracemalloc

import numpy as np
import pandas
import pytest

import streampca
from streampca._output import replacing, write_csv
from tests.output.outputs import DATA, snapshot, store, user_file
from tests.public import main, refused


def cells(path, **options):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **options))


def test_formulas_are_defused_and_a_header_with_numbers_is_quoted(tmp_path):
    plain = ("SEPT2", "1E5", "-1.5", 'a "b",\nc', "banana", "µm")
    formulas = ("=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "＝1", "-1+1")
    store(tmp_path / "out.csv", pandas.DataFrame(np.ones((1, 14)), columns=plain + formulas))
    header, row = cells(tmp_path / "out.csv", quoting=csv.QUOTE_NONNUMERIC)
    assert (header, row) == ([*plain, *(f"'{name}" for name in formulas)], [1] * 14)
    assert (tmp_path / "out.csv").read_text("utf-8").startswith("\ufeff")


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_text_is_quoted_only_where_it_must_be(tmp_path, suffix):
    bare = ["NA12878", "T cell", "s1/10.pgm", "0.png", "AAACCTG-1", "march", "µm"]
    breaking = ["a,b", "a;=1+1", "a\tb", "a\nb", " a", "# a", "sep=;"]
    converted = ["007", "1E5", "SEPT2", "2-Sep", "1-2", "12%", "TRUE", "NA"]
    names, out = bare + breaking + converted, tmp_path / f"scores{suffix}"
    frame = pandas.DataFrame(np.random.default_rng(0).normal(size=(len(names), 3)), names)
    model = streampca.fit(frame, 1)
    model.project(frame, out=out, carry="index")
    delimiter, text = "," if suffix == ".csv" else "\t", out.read_text("utf-8-sig")
    assert text.startswith(f"index{delimiter}PC1\n")
    quoted = [name for name in names if f'\n"{name}"{delimiter}' in text]
    assert quoted == breaking + (converted if suffix == ".csv" else [])
    assert [row[0] for row in cells(out, delimiter=delimiter)[1:]] == names
    np.testing.assert_allclose(model.recover(out), model.denoise(frame))


def test_a_table_with_labels_is_read_back_though_its_names_were_defused(tmp_path):
    frame = pandas.DataFrame(DATA[:, :2], columns=["-5 nm", "=a"]).rename("s{}".format)
    model = streampca.fit(frame, 1)
    found = model.denoise(frame, out=tmp_path / "out.csv", carry="index")
    assert found.feature_names == ("-5 nm", "=a")
    np.testing.assert_allclose(found[:], model.denoise(frame), rtol=1e-6)


@pytest.fixture
def export(tmp_path_factory):
    model = tmp_path_factory.mktemp("model") / "model.h5"
    streampca.fit(DATA, 2).save(model)
    return lambda out: main(["export", str(model), "-o", str(out), "--overwrite"])


def test_an_export_never_replaces_a_data_file(tmp_path, export, capsys):
    path = user_file(tmp_path / "data.npz")
    assert (export(path), "HDF5" in capsys.readouterr().err) == (2, True)


def test_the_longest_name_can_be_staged(tmp_path, export):
    path = tmp_path / f"{'é' * 125}.csv"
    assert export(path) == 0
    assert list(tmp_path.iterdir()) == [path]
    assert [row[0] for row in cells(path)] == ["component", "PC1", "PC2"]


def test_a_small_table_mixes_text_and_numbers(tmp_path):
    rows = [("=A1", np.float32(0.1)), ("nan", -2), (np.str_("é"), None)]
    write_csv(tmp_path / "table.tsv", ["name", "value"], rows, False)
    found = cells(tmp_path / "table.tsv", delimiter="\t")
    assert found == [["name", "value"], ["'=A1", "0.1"], ["nan", "-2"], ["é", ""]]


def test_a_file_is_replaced_only_with_overwrite_and_only_when_whole(tmp_path):
    path = tmp_path / "report.html"
    with replacing(path, False) as draft:
        assert draft.suffix == ".html"
        draft.write_text("first")
    with refused(match="`overwrite=True`"), replacing(path, False):
        pass
    with pytest.raises(KeyboardInterrupt), replacing(path, True) as draft:
        draft.write_text("sec")
        raise KeyboardInterrupt
    assert snapshot(tmp_path) == {path: b"first"}
    with replacing(path, True) as draft:
        draft.write_text("third")
    assert snapshot(tmp_path) == {path: b"third"}


def test_no_samples_give_a_header_and_an_empty_source(tmp_path):
    model = streampca.fit(DATA, 2)
    assert model.project(DATA[:0], out=tmp_path / "out.csv").shape == (0, 2)
    assert cells(tmp_path / "out.csv") == [["PC1", "PC2"]]
    assert len(model.outliers(DATA[:0], out=tmp_path / "outliers.csv").q) == 0


def test_a_very_wide_table_is_written_in_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("wide.npy", np.random.default_rng(0).normal(size=(2, 70_000)))
    (model := streampca.fit("wide.npy", 1)).save("model.h5")
    peaks = []
    for name in ("out.npy", "out.csv"):
        tracemalloc.start()
        assert main(["denoise", "model.h5", "wide.npy", "-o", name]) == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 4e6
    header, *rows = cells(tmp_path / "out.csv")
    assert header == [f"denoised_{at}" for at in range(70_000)]
    np.testing.assert_array_equal(np.array(rows, float), model.denoise("wide.npy"))
