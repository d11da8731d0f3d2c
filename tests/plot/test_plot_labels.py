"""Where the labels of a picture come from, and how they are drawn."""

from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image
from scipy.io import savemat

import streampca
from streampca import StreamPCAWarning, plot
from tests.public import refused

NAMES = [f"s{at}" for at in range(6)]
KINDS = ["T cell", "B cell", "B cell", "T cell", "NK, bright", "B cell"]
X = np.c_[np.arange(6.0), np.arange(6) % 2 / 100]
NAMED = pd.DataFrame(X, index=NAMES)
TABLE = pd.DataFrame({"kind": KINDS}, index=NAMES)
MIXED = TABLE.iloc[[3, 5, 0, 2, 1, 4]]
MODEL = streampca.fit(X)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drawn(data, labels, **options):
    """What the legend says of each point, in the order of the samples."""
    ax = plot.scores(MODEL, data, labels=labels, ax=Figure().add_subplot(), **options)
    box, points = ax.get_legend(), ax.collections[0]
    pairs = zip(box.legend_handles, box.get_texts(), strict=True)
    names = {to_rgb(dot.get_color()): text.get_text() for dot, text in pairs}
    order = np.argsort(points.get_offsets()[:, 0])
    return [names[tuple(colour)] for colour in points.get_facecolors()[order, :3]]


def scores_with(labels, **options):
    scores = np.random.default_rng(0).normal(size=(len(labels), 2))
    return plot.scores(scores, labels=labels, ax=Figure().add_subplot(), **options)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def write(text, encoding="utf-8"):
    return lambda path: Path(path).write_bytes(text.encode(encoding))


def hdf5(path):
    with h5py.File(path, "w") as file:
        file["other"], file["meta/kind"] = X, np.array(KINDS, "S")


@pytest.mark.parametrize(
    ("labels", "save"),
    [
        ("y.txt", write("\n".join(KINDS) + "\n\n")),
        ("y.txt", write("# by eye\r\nkind\r\n" + "\r\n".join(KINDS), "utf-8-sig")),
        ("y.csv", lambda path: TABLE.to_csv(path, index=False)),
        ("y.csv", lambda path: TABLE.to_csv(path, index=False, header=False)),
        ("y.csv", TABLE.to_csv),
        ("y.csv", lambda path: TABLE.to_csv(path, header=False)),
        ("y.csv.gz:kind", TABLE.assign(age=3).to_csv),
        ("y.npy", lambda path: np.save(path, KINDS)),
        ("y.npz", lambda path: np.savez(path, kind=KINDS)),
        ("y.h5:/meta/kind", hdf5),
        ("y.parquet", TABLE.reset_index(drop=True).to_parquet),
        ("y.csv", lambda path: TABLE.reset_index().to_csv(path, index=False)),
        ("y.nc", xr.DataArray(KINDS, dims="cell", name="kind").to_netcdf),
        ("y.mat:kind", lambda path: savemat(path, {"kind": np.array(KINDS, object)})),
    ],
)
def test_a_file_of_labels_is_matched_by_position(labels, save):
    save(labels.partition(":")[0])
    assert drawn(X, labels) == KINDS
    assert drawn(X, Path(labels), rows=[4, 1, 2]) == [KINDS[at] for at in (1, 2, 4)]


@pytest.mark.parametrize(
    ("labels", "save"),
    [
        ("y.csv", MIXED.to_csv),
        ("y.csv", lambda path: MIXED.to_csv(path, header=False)),
        ("y.csv", lambda path: MIXED.to_csv(path, index_label=False)),  # as R writes it
        (
            "y.tsv:kind",
            lambda path: MIXED.assign(id=MIXED.index).to_csv(path, sep="\t", index=False),
        ),
        ("y.txt", lambda path: MIXED.to_csv(path, sep=" ")),
        ("y.csv", lambda path: pd.concat([TABLE.add_prefix("x", axis=0), MIXED]).to_csv(path)),
        ("y.csv:kind", MIXED.assign(note='two\nlines; "quoted"').to_csv),
        ("y.psv", lambda path: MIXED.to_csv(path, sep="|")),
        ("y.parquet", MIXED.to_parquet),
        ("y.h5", lambda path: MIXED.to_hdf(path, key="meta", format="table")),
        ("y.h5ad:obs/kind", lambda path: anndata.AnnData(obs=MIXED.copy()).write_h5ad(path)),
        ("y.parquet", MIXED.reset_index().to_parquet),
        ("y.h5ad:kind", lambda path: anndata.AnnData(obs=MIXED.copy()).write_h5ad(path)),
    ],
)
def test_a_file_of_labels_is_matched_by_the_names_of_samples(labels, save):
    save(labels.partition(":")[0])
    assert drawn(NAMED, labels) == KINDS
    assert drawn(NAMED, labels, rows=[1, 2, 4]) == [KINDS[at] for at in (1, 2, 4)]


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("ids", [NAMES, range(6)])
def test_a_column_of_ids_in_both_files_matches_them(ids):
    pd.DataFrame({"id": ids, "vector": list(X)}).to_parquet("x.parquet")
    pd.DataFrame({"id": ids, "kind": KINDS})[::-1].to_csv("y.csv", index=False)
    assert drawn("x.parquet", "y.csv") == KINDS
    pd.DataFrame({"id": list("uvwxyz"), "kind": KINDS}).to_csv("y.csv", index=False)
    with refused("names other samples"):
        drawn("x.parquet", "y.csv")


def test_images_are_matched_by_their_files_with_or_without_the_suffix():
    Path("images").mkdir()
    for at, name in enumerate(NAMES):
        Image.fromarray(np.array([[at, 0]], "u1")).save(f"images/{name}.png")
    for suffix in ("", ".png"):
        MIXED.add_suffix(suffix, axis=0).to_csv("y.csv")
        assert drawn("images", "y.csv") == KINDS


def test_a_series_is_matched_by_its_index_as_weights_are():
    assert drawn(NAMED, MIXED.kind) == KINDS
    assert drawn(X, MIXED.kind) == list(MIXED.kind)
    assert drawn(NAMED, pd.Series(KINDS)) == KINDS
    assert drawn(pd.DataFrame(X), pd.Series(KINDS)[::-1]) == KINDS
    assert drawn(NAMED.set_axis(range(5, -1, -1)), pd.Series(KINDS)) == KINDS[::-1]
    days = pd.date_range("2020-01-01", periods=6)
    daily = xr.DataArray(X, {"time": days}, ("time", "band"))
    assert drawn(daily, pd.Series(KINDS, days)[::-1]) == KINDS
    assert drawn(pd.DataFrame(X).iloc[[1, 4, 5]], pd.Series(KINDS)) == [
        KINDS[at] for at in (1, 4, 5)
    ]


def test_labels_with_coordinates_are_matched_by_them():
    data = xr.DataArray(X, {"depth": np.arange(6) * 10.0}, ("depth", "band"))
    xr.DataArray([1, 1, 2, 2, 2, 3], {"depth": data.depth}, name="zone")[::-1].to_netcdf("y.nc")
    assert drawn(data, "y.nc") == list("112223")
    assert drawn(data, xr.DataArray(KINDS, {"depth": data.depth})[::-1]) == KINDS


@pytest.mark.parametrize("lines", [KINDS, ["kind", *KINDS]])
def test_a_header_is_not_taken_for_the_sample_that_rows_leaves_out(lines):
    Path("y.txt").write_text("\n".join(lines))
    assert drawn(X, "y.txt", rows=":5") == KINDS[:5]


def test_a_first_line_that_could_be_a_header_or_a_label_is_refused():
    Path("y.txt").write_text("\n".join(["kind", *KINDS[:5]]))
    with refused(match="unclear whether 'kind'.*y.txt:kind"):
        drawn(X, "y.txt", rows=":5")
    assert drawn(X, "y.txt:kind", rows=":5") == KINDS[:5]


def test_blanks_within_labels_do_not_make_columns():
    clusters = [f"cluster {at % 2}" for at in range(6)]
    Path("y.txt").write_text("\n".join(clusters))
    assert drawn(NAMED, "y.txt") == clusters
    Path("y.txt").write_text("\n".join(["kind", *clusters]))
    assert drawn(NAMED, "y.txt:kind") == clusters
    pd.Series(clusters, NAMES)[::-1].to_csv("y.csv", header=False)
    assert drawn(NAMED, "y.csv") == clusters


def test_names_that_are_lacking_are_reported():
    MIXED[1:].to_csv("y.csv")
    with pytest.warns(StreamPCAWarning, match="no label for 1 of the 6 samples .* 's3'"):
        assert drawn(NAMED, "y.csv") == [*KINDS[:3], "no label", *KINDS[4:]]
    TABLE.add_suffix("-1", axis=0).to_csv("y.csv")
    with refused("'s0-1' for 's0'"):
        drawn(NAMED, "y.csv")
    with pytest.warns(StreamPCAWarning, match="'s0-1' for 's0'"):
        assert drawn(streampca.open(NAMED, strict=False), "y.csv") == KINDS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3.0e+00\n1\n\n1\nNA\n3\n", ["3", "1", "no label", "1", "no label", "3"]),
        ('kind\na\n\nb\na\nb\n""\n', ["a", "no label", "b", "a", "b", "no label"]),
        ("01\n" + "10\n" * 5, ["01"] + ["10"] * 5),
        ("01\n02\n" * 3, ["01", "02"] * 3),
        ("True\nFalse\n" * 3, ["True", "False"] * 3),
    ],
)
def test_cells_of_text_keep_their_meaning(text, expected):
    Path("y.txt").write_text(text)
    assert drawn(X, "y.txt") == expected


@pytest.mark.parametrize(
    ("labels", "save", "message"),
    [
        ("z.csv", lambda path: None, "no such file"),
        ("y.txt", write("a\nb\n"), "y.txt has 2 values, but .* 6 samples"),
        ("y.txt", write("y\n1\n2\n1\n2\n1\n"), "y.txt has 5 values"),
        ("y.txt", write(""), "has no samples"),
        ("y.txt", write("1 2 1 2 1 2\n"), "one row. Give one label on each line"),
        ("y.txt", write("1,2,1,2,1,2\n"), "one row. Give one label on each line"),
        ("y.txt", write("a, b\n" * 4 + "c\n" * 2), "line 5 has 1 cells.*double quotes"),
        ("y.h5ad", lambda path: anndata.AnnData(obs=TABLE.copy()).write_h5ad(path), "y.h5ad:kind"),
        ("y.h5:knd", hdf5, 'no dataset "knd"'),
        ("y.txt", write("é\n" * 6, "cp1252"), "Save it as UTF-8"),
        ("y.csv", TABLE.assign(age=3).to_csv, '"y.csv:age"`. It has "kind", "age"'),
        ("y.csv:knd", TABLE.to_csv, 'Did you mean "kind"'),
        ("y.csv", pd.concat([TABLE[:5], TABLE[:1]]).to_csv, "'s0' more than once"),
        ("y.npy", lambda path: np.save(path, np.array(KINDS, object)), "pickle"),
    ],
)
def test_a_wrong_file_of_labels_names_its_cause(labels, save, message):
    save(labels.partition(":")[0])
    with refused(match=message):
        drawn(NAMED, labels)


PEOPLE = np.arange(400) // 10 + 1


@pytest.mark.parametrize(
    "labels",
    [PEOPLE, PEOPLE + 100.0, PEOPLE[7:], np.char.add("s", PEOPLE.astype(str))]
    + [kind(PEOPLE[7:] * 7, dtype="category") for kind in (pd.Series, pd.array)],
    ids=["integers", "floats", "uneven", "text", "series", "categorical"],
)
def test_forty_people_get_forty_colours(labels):
    ax = scores_with(labels)
    assert legend(ax) == [str(name).removesuffix(".0") for name in dict.fromkeys(labels)]
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 40
    assert not ax.child_axes


@pytest.mark.parametrize("low, high", [(18, 90), (200, 3000), (0, 3000)])
def test_ages_and_counts_keep_their_colour_bar(low, high):
    ax = scores_with(np.random.default_rng(0).integers(low, high, 500))
    assert ax.child_axes
    assert not ax.get_legend()


def test_the_caller_may_say_what_numbers_are():
    assert scores_with(PEOPLE, categorical=False).child_axes[0].get_ylim() == (1, 40)
    assert legend(scores_with([0.5, 2, None, 2], categorical=True)) == ["0.5", "2", "no label"]


def test_classes_that_overlap_in_a_density_image_are_not_blended():
    ax = scores_with(np.arange(30_000) % 2)
    pixels = np.asarray(ax.images[0].get_array())
    colours, counts = np.unique(pixels[pixels[..., 3] > 0][:, :3], axis=0, return_counts=True)
    assert {*map(tuple, colours)} == {
        to_rgb(dot.get_color()) for dot in ax.get_legend().legend_handles
    }
    assert counts.max() < 1.1 * counts.min()
