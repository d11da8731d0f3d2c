import bz2
import gzip
import lzma
import re
import tracemalloc
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pyarrow
import pytest

import streampca
from tests.public import refused
from tests.stores.contract import (
    arrays_in,
    check_source,
    info,
    labels,
    read_all,
    warnings_of,
)

NAN = np.nan
CLEAN = "city,x,y\nOslo,1.5,20\nRio,-2.25,3\nSan José,4,1000\n"
VALUES = [[1.5, 20], [-2.25, 3], [4, 1000]]


@pytest.fixture
def table(tmp_path):
    def table(text, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return streampca.open(path, **options)

    return table


SPELLINGS = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces round cells": CLEAN.replace(",", " , "),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "decimal comma and thousands": "x;y\n1,5;20\n-2,25;3\n4;1.000\n",
    "quoted decimal comma": 'x,y\n"1,5",20\n"-2,25",3\n4,1000\n',
    "thousands": CLEAN.replace("1000", '"1,000"'),
    "typeset": CLEAN.replace("-", "−").replace("1.5", "１．５"),
    "aligned": '  city   x   y\n Oslo  1.5\t20\n Rio -2.25  3 \n "San José" 4 1e3\n',
    "aligned, decimal comma": 'n x y\n"a, b" 1,5 20\n"c, d" -2,25 3\n"e, f" 4,0 1000\n',
    "title, decimal comma": "Survey, 2020\nx;y\n1,5;20\n-2,25;3\n4,0;1000\n",
    "title": "Survey,,\n,,\n" + CLEAN,
    "details": "Made by,me\nRows: 3\n\n" + CLEAN,
    "comments": "# a, b, c\n" + CLEAN.replace("Rio", "# checked\nRio") + "# end\n",
    "excel separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names": ",size,\n" + CLEAN,
    "units": CLEAN.replace("y\n", "y\n,m,m\n"),
    "units without labels": "x,y\nm/s,-\n1.5,20\n-2.25,3\n4,1000\n",
    "header repeated": CLEAN.replace("Rio", "city,x,y\nRio") + "\ufeffcity,x,y\ncity,x,y",
    "a sample made a comment": "x,y\n1.5,20\n# 9,9\n-2.25,3\n4,1000\n",
    "every name like a comment": "n,x,y\n# 1,1.5,20\n# 2,-2.25,3\n# 3,4,1000\n",
    "trailing separators": CLEAN.replace("\n", ",\n") + ",,,\n",
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",y,", ",y"),
    "line break in a label": CLEAN.replace("Rio", '"Rio,\nBrazil"'),
    "label like a comment": CLEAN.replace("Rio", "#ff0000"),
    "dates": "day,x,y\n2020-01-01,1.5,20\n01/02/2020,-2.25,3\n3.1.2020,4,1000\n",
    "labels with underscores": "id,x,y\n20_1,1.5,20\n20_2,-2.25,3\n20_3,4,1000\n",
    "pandas index": ",x,y\n0,1.5,20\n1,-2.25,3\n2,4,1000\n",
    "pandas index twice": ",Unnamed: 0,x,y\n0,0,1.5,20\n1,1,-2.25,3\n2,2,4,1000\n",
    "r row names": '"x" "y"\n"1" 1.5 20\n"2" -2.25 3\n"7" 4 1000\n',
    "r row names, trailing separators": "x,y,\n1,1.5,20,\n2,-2.25,3,\n7,4,1000,\n",
    "savetxt": "# x y\n1.5 20\n-2.25 3\n4 1000\n",
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_ordinary_spellings_read_alike(table, text):
    source = table(text)
    assert (source.feature_names, warnings_of(source)) == (("x", "y"), ())
    np.testing.assert_array_equal(read_all(source), VALUES)


def test_a_table_keeps_the_contract(table, tmp_path):
    source = table(CLEAN)
    check_source(source, VALUES)
    assert source.matrix.places == (((tmp_path / "t.csv").as_posix(), ""),)
    assert '"city"' in warnings_of(table(CLEAN, columns="city,x"))[0]
    assert warnings_of(table(CLEAN, columns="x,y")) == ()
    assert warnings_of(table(CLEAN.removeprefix("city"), columns="0:")) == ()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2\n3,5\n", [[1, 2], [3, 5]]),
        ("5.1,3.5,setosa\n4.9,3,setosa\n", [[5.1, 3.5], [4.9, 3]]),
        ("nan nan\n1 2\n3 4\n", [[NAN, NAN], [1, 2], [3, 4]]),
        (",2.5\n3.5,4.5\n1.5,2\n", [[NAN, 2.5], [3.5, 4.5], [1.5, 2]]),
        ("7\n8\n", [[7], [8]]),
        ("1,5 2,5\n3,5 4,25\n", [[1.5, 2.5], [3.5, 4.25]]),
    ],
)
def test_a_first_line_like_the_others_is_a_sample(table, text, values):
    source = table(text)
    assert source.feature_names is None
    np.testing.assert_array_equal(read_all(source), values)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("names", [range(3), range(900, 920, 2), np.geomspace(4000, 400, 12)])
def test_numbers_can_be_names(table, names, index):
    data = np.random.default_rng(0).normal(size=(6, len(names)))
    source = table(pd.DataFrame(data, columns=names).to_csv(index=index))
    assert source.feature_names == tuple(map(str, names))
    assert warnings_of(source) == ()
    np.testing.assert_array_equal(read_all(source), data)
    joined = table(2 * pd.DataFrame(data, columns=names).to_csv(index=index))
    np.testing.assert_array_equal(read_all(joined), np.vstack([data, data]))


def test_a_sample_may_have_the_cells_of_the_header(table):
    source = table("1,2,3\n4,0,2\n1,2,3\n0,5,1\n", header=1)
    np.testing.assert_array_equal(read_all(source), [[4, 0, 2], [1, 2, 3], [0, 5, 1]])


def test_numbers_in_quotes_over_bare_ones_are_names(table):
    source = table('"7","2"\n1,5\n')
    assert (source.feature_names, warnings_of(source)) == (("7", "2"), ())


def test_samples_may_be_columns(table):
    source = table(CLEAN, sample_axes=1)
    assert source.feature_names == ("Oslo", "Rio", "San José")
    check_source(source, np.transpose(VALUES))


def test_missing_markers_and_truth_values(table):
    source = table("a,b,c\nNA,,True\nn/a,#N/A,FALSE\nnull,NaN,true\n1,2,\n")
    expected = [[NAN, NAN, 1], [NAN, NAN, 0], [NAN, NAN, 1], [1, 2, NAN]]
    np.testing.assert_array_equal(read_all(source), expected)


def test_columns_that_start_empty_are_judged_by_what_follows(table):
    source = table("x,late,note\n" + "1,,\n" * 1500 + "2,7,seen\n")
    assert source.feature_names == ("x", "late")
    np.testing.assert_array_equal(read_all(source)[-2:], [[1, NAN], [2, 7]])


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("x,y\n1,2\n3,?\n5,6\n", "line 3, column \"y\": '\\?'", {"columns": "x"}, [1, 3, 5]),
        ("x,y\n1,<LOD\n3,<LOD\n5,6\n", 'line 2, column "y"', {"columns": 0}, [1, 3, 5]),
        ("x,y\n1,5%\n3,6%\n", 'line 2, column "y"', {"columns": 0}, [1, 3]),
        ("n,x\na,oops\nb,2\nc,3\n", "line 2.*`header=2`", {"header": 2}, [2, 3]),
        ("x;y\n1,234;1\n2,345;2\n", "line 2.*`decimal=", {"decimal": ","}, [1.234, 1, 2.345, 2]),
        ("x;y\n1.234;1\n2.345;2\n", "line 2.*`decimal=", {"decimal": ","}, [1234, 1, 2345, 2]),
        ("x\n1,5\n1,25\n", "`delimiter=`", {"delimiter": ";"}, [1.5, 1.25]),
        ("2001,2002,2003,2004\n5,9,7,1\n", "`header=1` or", {"header": 1}, [5, 9, 7, 1]),
        ("0,1,2\n3,4,5\n", "`header=0`", {"header": False}, [0, 1, 2, 3, 4, 5]),
        ("g,31,7\n" + "a,.5,.5\n" * 5, "`header=1` or", {"header": 1}, [0.5] * 10),
        ("2 3\na 1 2 3\nb 4 5 6\n", "line 1.*`header=`", {"header": 1}, [1, 2, 3, 4, 5, 6]),
        ("é,y\n1,2\n".encode("cp1252"), "`encoding=", {"encoding": "cp1252"}, [1, 2]),
        ("x\ty\n1\t2\n".encode("utf-16"), "`encoding=", {"encoding": "utf-16"}, [1, 2]),
    ],
)
def test_a_refusal_names_the_option_that_mends_it(table, text, message, options, values):
    with refused(match=message):
        table(text)
    np.testing.assert_array_equal(read_all(table(text, **options)).ravel(), values)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no samples"),
        ("x,y\n", {}, "no samples"),
        ("a,b\nc,d\n", {}, "no column of numbers"),
        ("x,y\n1,2\n3,4\n5\n6,7\n", {}, "line 4"),
        ("x,y\n1,2\n3,4\nx,z\n5,6\n", {}, "line 4"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", {}, "2 names for 4 columns"),
        ('x,n\n1,"open\n2,b\n3,c\n', {}, "line 2.*quote"),
        ("x,y\n" + "1,?\n" * 1100 + "1,2\n" * 1200, {}, 'line 2, column "y"'),
        ("x;y\n" + "1;2\n" * 1100 + "1;2,5\n", {}, 'line 1102.*`decimal=","`'),
        (CLEAN, {"dataset": "x"}, "`dataset=` does not apply"),
        (CLEAN, {"sample_axes": (0, 1)}, "0 or 1"),
        (CLEAN, {"delimiter": ",,"}, "one character"),
        (CLEAN, {"decimal": "'"}, "`decimal=` takes"),
        (CLEAN, {"header": -1}, "`header=` takes"),
        (CLEAN, {"header": 99}, "after line 99"),
        (CLEAN, {"encoding": "klingon"}, "no known encoding"),
    ],
    ids=range(16),
)
def test_what_cannot_be_read_is_named(table, text, options, message):
    with refused(match=message):
        table(text, **options)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("names", [["x"], ["x", "y", "z"]])
def test_empty_rows_keep_their_places_unless_they_end_the_file(table, names, header):
    data = np.random.default_rng(0).normal(size=(9, len(names)))
    data[[0, 3, 4, 8]] = NAN
    source = table(pd.DataFrame(data, columns=names).to_csv(index=False, header=header))
    np.testing.assert_array_equal(read_all(source), data[:8])
    assert warnings_of(source) == ()


@pytest.mark.parametrize("delimiter", [",", " ", ";"])
@pytest.mark.parametrize(
    "odd",
    ["", "b,NA,", "b,None,true", "# c,1,2", ",,", '"two\nlines",7,8', "b,1,oops", "b,1", "n,x,y"],
)
def test_large_files_read_as_small_ones_do(table, monkeypatch, delimiter, odd):
    text = "n,x,y\n" + "a,1.5,-2e3\n" * 14 + odd + "\n" + '"c",3,0.25\n' * 14
    total = delimiter.join(["Total", "63", "-27996"])
    text = text.replace(",", delimiter).replace(".", "," if delimiter == ";" else ".")

    def outcome():
        try:
            source = table(text + total, strict=False)
        except streampca.StreamPCAError as error:
            return str(error)
        return read_all(source).tobytes(), warnings_of(source)

    small = outcome()
    monkeypatch.setattr("streampca._formats.tables.text_layout._HEAD", 0)
    monkeypatch.setattr("streampca._formats.tables.text_parser._SLOW_BATCHES", 0)
    for size in (1, 100):
        monkeypatch.setattr("streampca._formats.tables.text_parser._BATCH", size)
        assert outcome() == small


def test_a_long_file_is_never_held_whole_and_is_checked_to_its_end(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("n,x,y\n" + ("a" * 4000 + ",1,2\n") * 6000 + "b,3,4x\n")
    streampca.open(path, columns="x")  # imports are not the reader's memory
    tracemalloc.start()
    try:
        with refused(match='line 6002, column "y"'):
            streampca.open(path)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", pyarrow.Codec("zstd").compress),
        ("lz4", pyarrow.Codec("lz4").compress),
    ],
)
def test_compressed_text(tmp_path, suffix, compress):
    path = tmp_path / f"t [1].CSV.{suffix}"
    path.write_bytes(compress(CLEAN.encode()))
    assert info(path)["format"] == "text table"
    check_source(streampca.open(path), VALUES)
    path.write_bytes(path.read_bytes()[:-12])
    with refused(match="cannot be read"):
        streampca.open(path)


def test_a_zip_must_hold_one_table(tmp_path):
    path = tmp_path / "t.csv.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._t.csv", "\0")
        archive.writestr("t.csv", CLEAN)
    check_source(streampca.open(path), VALUES)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.csv", CLEAN)
    with refused(match="holds 2 files"):
        streampca.open(path)


def test_a_url():
    fsspec.filesystem("memory").pipe("tables/t.csv", CLEAN.encode())
    check_source(streampca.open("memory://tables/t.csv"), VALUES)


def test_other_files_are_not_tables(tmp_path):
    for name, content in {"a.dat": b"\0\1\2", "b.json": b"[1]", "c": b"<html>"}.items():
        (tmp_path / name).write_bytes(content)
        with refused(match="no known format"):
            streampca.open(tmp_path / name)
    with refused(match="is a folder"):
        streampca.open(tmp_path)
    with refused(match="the data is an array"):
        streampca.open(np.eye(2), delimiter=",")


def test_a_column_serves_as_weights_or_labels(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text(CLEAN, "utf-8")
    assert arrays_in(path) == [("", (3, 2), np.float64)]
    assert labels(streampca.open(path, columns="x"), "y").tolist() == [20, 3, 1000]
    assert labels(streampca.open(path), "city").tolist() == ["Oslo", "Rio", "San José"]
    path.write_text(CLEAN.replace("Rio", ",,\nRio") + ",,\n", "utf-8")
    assert labels(streampca.open(path), "city").tolist() == ["Oslo", "", "Rio", "San José"]
    with refused(match='Did you mean "city"'):
        labels(streampca.open(path), "City")


def test_real_files_give_their_known_values(real):
    def variances(name, standardize=False, **options):
        data = read_all(streampca.open(real / name, **options))
        data = (data - data.mean(0)) / (data.std(0, ddof=1) if standardize else 1)
        return np.linalg.svd(data, compute_uv=False) ** 2 / (len(data) - 1)

    deviations = np.sqrt(variances("USArrests.csv", standardize=True))
    np.testing.assert_allclose(deviations, [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=1e-7)
    spectra = variances("gasoline.csv", columns="1:")
    np.testing.assert_allclose(spectra[:2] / spectra.sum(), [0.72565138, 0.11338019], atol=1e-8)
    np.testing.assert_allclose(variances("NumAcc4.txt"), [0.01], rtol=1e-7)


@pytest.mark.parametrize("word", ["#", "##", '"', '"the', '"""', "```", "sep=", "\xa0"])
@pytest.mark.parametrize("rows", [[0], [9, 10], [3, 1100]])
def test_any_word_has_its_vector(tmp_path, word, rows):
    values = np.random.default_rng(0).normal(size=(1200, 5)).round(3)
    words = [word if row in rows else f"w{row}" for row in range(len(values))]
    lines = (" ".join(map(str, [name, *row])) for name, row in zip(words, values, strict=True))
    (tmp_path / "t.txt").write_text("\n".join(lines), "utf-8")
    source = streampca.open(tmp_path / "t.txt", columns="1:")
    np.testing.assert_array_equal(read_all(source), values)
    assert labels(source, "0").tolist() == [name.strip() for name in words]
    assert warnings_of(source) == ()


@pytest.mark.parametrize(
    "text",
    [
        'n,x,y\na,1,2\n",3,4\n",5,6\n',
        'n,x,y\n"a\n# b",1,2\nc,3,4\n"d",5,6\n',
        "n,x,y\n# in 2020\na,1,2\nb,3,4\nc,5,6\n\n",
    ],
    ids=["ditto marks", "a mark inside a label", "a comment"],
)
def test_marks_take_no_rows_with_them(table, text):
    source = table(text, columns="x,y")
    np.testing.assert_array_equal(read_all(source), [[1, 2], [3, 4], [5, 6]])
    assert warnings_of(source) == ()


FIXED = "x,y\n" + "".join(f"{row % 4},{row / 4:.2f}\n" for row in range(12))
RANKS = "1,2,3,4,5,6,7,8\n2,1,3,5,4,8,7,6\n8,1,3,5,4,2,7,6\n"
CURVES = "1.1,2,3.5,4,5,7,8,9\n1.2,2,3,4,3.9,7,8,9\n1.3,1,3,4,5,7,8,9\n"


@pytest.mark.parametrize(
    ("text", "message", "options", "firsts"),
    [
        (
            "n,x,y\na,1,2\n# of cases,3,4\n# b,5,6\nc,7,9\n",
            "line 3 starts",
            {"rows": ":"},
            [1, 3, 5, 7],
        ),
        (",x,y\n1,1,2\n# 2,3,4\n3,7,9\n", "line 3 starts", {"rows": "0,2"}, [1, 7]),
        ("a 1 2\n# 3 4\nc 7 9\n", "line 2 starts", {"rows": ":"}, [1, 3, 7]),
        ("# of cases,3,4\na,1,2\nc,7,9\n", "line 1: it is unclear", {"header": 1}, [1, 7]),
        ("# a,3,4\nb,1,2\nc,7,9\n", "`header=0`", {"header": 0, "rows": ":"}, [3, 1, 7]),
        ("a,?,?\nb,1,2\nc,7,9\n", "line 1: it is unclear", {"header": 1}, [1, 7]),
        ("0.5,ERR,ERR\n1,2,2\n7,9,2\n", "`header=0`", {"header": 0, "columns": 0}, [0.5, 1, 7]),
        (
            "x,y,z\n3,<LOD,n.d.\n1,2,2\n7,9,2\n",
            "line 2 may",
            {"header": 1, "columns": 0},
            [3, 1, 7],
        ),
        ("x,y,z\n1,n.d.,low\n1,2,2\n7,9,2\n", "`header=2`", {"header": 2}, [1, 7]),
        ("n,x,y\na,n.d.,?\nb,1,2\nc,7,9\n", "`header=2`", {"header": 2}, [1, 7]),
        (RANKS, "`header=0`", {"header": 0}, [1, 2, 8]),
        (CURVES, "`header=0`", {"header": 0}, [1.1, 1.2, 1.3]),
        ("x\n1\n\n7\n", "line 3 is blank", {"strict": False}, [1, 7]),
        (FIXED + "9,3.2", "cut short", {"columns": "x"}, [0, 1, 2, 3] * 3 + [9]),
        (
            "x\n" + "0.123456789\n" * 10 + "0.12",
            "cut short",
            {"strict": False},
            [0.123456789] * 10 + [0.12],
        ),
    ],
    ids=range(15),
)
def test_a_line_that_may_be_a_sample_or_not_is_doubted(table, text, message, options, firsts):
    with refused(match=f"{message}.*`strict=False`"):
        table(text)
    assert re.search(message, warnings_of(table(text, strict=False))[0])
    assert read_all(table(text, **options))[:, 0].tolist() == firsts


def test_a_header_that_is_not_on_its_line_is_doubted(table):
    with refused(match="line 2: it is unclear"):
        table("\n5,3\n1,2\n7,9\n", header=1)
    assert warnings_of(table("\nx,y\n1,2\n7,9\n", header=1)) == ()


@pytest.mark.parametrize("text", [FIXED + "9,3.20", FIXED + "9,3.2\n", "x\n" + "1.5\n" * 30 + "2"])
def test_a_last_line_that_may_well_be_whole_passes(table, text):
    assert warnings_of(table(text)) == ()


def test_a_stray_quote_does_not_join_two_rows(table):
    with refused(match="line 3.*quote"):
        table('n,x,y\na,1,2\n"b,3,4\n"c,5,6\nd,7,8\n')


def test_rows_counts_a_row_of_totals_in_an_iterable_and_for_the_estimator():
    table = pd.DataFrame(np.arange(36.0).reshape(12, 3) ** 2 % 7, columns=[*"abc"]).add_prefix(
        "s", axis=0
    )
    table.loc["Total"] = table.sum()
    assert streampca.fit(iter([table]), 1, rows=":-1").n_samples == 12
    assert streampca.StreamingPCA(1, rows=":-1").fit(table).n_samples_ == 12
