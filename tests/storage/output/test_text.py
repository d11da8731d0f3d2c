"""CSV outputs, and small files that are replaced whole."""

import csv

import numpy as np
import pytest

from streampca._errors import InputError
from streampca._storage.output import replacing, write_csv
from tests.storage.output.outputs import load, snapshot, store, user_file


def cells(path, **options):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **options))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_floats_round_trip(tmp_path, dtype):
    bits = np.random.default_rng(0).integers(0, 256, 8 * 30_000, "u1").view(dtype)
    values = np.r_[bits[np.isfinite(bits)], np.nan, np.inf].astype(dtype)[:, None]
    store(tmp_path / "out.csv", values, rows=10_000)
    np.testing.assert_array_equal(load(tmp_path / "out.csv").astype(dtype), values)


def test_names_are_quoted_and_formulas_defused(tmp_path):
    plain = ("SEPT2", "1E5", "-1.5", 'a "b",\nc', "banana", "µm")
    formulas = ("=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "＝1", "-1+1")
    store(tmp_path / "out.csv", np.ones((1, 14)), feature_names=plain + formulas)
    header, row = cells(tmp_path / "out.csv", quoting=csv.QUOTE_NONNUMERIC)
    assert (header, row) == ([*plain, *(f"'{name}" for name in formulas)], [1] * 14)
    assert (tmp_path / "out.csv").read_text("utf-8").startswith("\ufeff")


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
    with pytest.raises(InputError, match="`overwrite=True`"), replacing(path, False):
        pass
    with pytest.raises(KeyboardInterrupt), replacing(path, True) as draft:
        draft.write_text("sec")
        raise KeyboardInterrupt
    assert snapshot(tmp_path) == {path: b"first"}
    with replacing(path, True) as draft:
        draft.write_text("third")
    assert snapshot(tmp_path) == {path: b"third"}


def test_a_report_never_replaces_a_data_file(tmp_path):
    with pytest.raises(InputError, match="HDF5"), replacing(user_file(tmp_path / "data.h5"), True):
        pass


def test_the_longest_name_can_be_staged(tmp_path):
    write_csv(tmp_path / f"{'é' * 125}.csv", ["a"], [], False)
    assert list(snapshot(tmp_path).values()) == [b'"a"\n']
