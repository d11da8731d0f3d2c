from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streampca
from streampca._report import survey


class Page(HTMLParser):
    """The page's tags and text, and the words in each picture."""

    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.text, self.pictures = set(), "", []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        assert not any(name == "href" or name.startswith("on") for name, _ in attrs)
        if source := dict(attrs).get("src"):
            kind, content = source.split(",")
            assert kind == "data:image/svg+xml;base64"
            texts = ElementTree.fromstring(b64decode(content)).iterfind(".//{*}text")
            self.pictures.append({"".join(text.itertext()) for text in texts})

    def handle_data(self, data):
        self.text += data + " "


def report(cli, values, fit="", flags=""):
    np.save("x.npy", values)
    cli(f"fit x.npy {fit} -o model.h5")
    cli(f"report model.h5 x.npy {flags} -o report.html")
    return Page()


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_a_model_alone_gives_its_variances_and_its_fit(cli, x):
    cli("fit data.h5 --standardize -o model.h5")
    assert cli("report model.h5 -o report.html").out == "Wrote report.html.\n"
    page, model = Page(), streampca.load("model.h5")
    assert all(f"{variance:.6g}" in page.text for variance in model.explained_variance)
    assert "centred, standardised" in page.text
    assert model.info.solver in page.text
    assert len(page.pictures) == 2


def test_names_stay_text_and_warnings_are_shown(cli):
    names = ["<script>alert(1)</script>", r"$\bad{$", "温度", 'a"&\x01b']
    frame = pd.DataFrame(normal(30, 4), columns=names).assign(**{"<b>": ["</svg>", "_x"] * 15})
    frame.to_csv("<i>.csv", index=False)
    cli("fit '<i>.csv' -k 2 -o '<u>.h5'")
    cli("report '<u>.h5' '<i>.csv' --labels '<b>' -o report.html")
    page = Page()
    assert not page.tags & {"script", "b", "i", "u", "svg", "link"}
    assert '<i>.csv: left out "<b>"' in page.text
    assert "--columns" in page.text
    assert {*names[:3], 'a"& b', "<b>", "</svg>", "_x"} <= page.pictures[2]


def test_flat_rows_become_images(cli):
    page = report(cli, normal(20, 12), "-k 2", "--image-shape 3x4 --image-order F")
    assert "The leading components, row by row" in page.text
    assert {"original", "k = 1", "k = 2"} <= page.pictures[-1]


def test_a_cube_gets_score_maps(cli):
    page = report(cli, normal(5, 6, 20), "-k 2 --sample-axes 0,1")
    assert page.text.count("where their samples lie") == 2


def test_two_features_get_their_axes(cli):
    assert {"PC1", "recovered"} <= report(cli, normal(20, 2), "-k 1").pictures[-1]


def test_data_with_no_variance_is_reported(cli):
    assert "hold 0.0% of the variance" in report(cli, np.ones((5, 3)), "-k 2").text


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_large_data_is_surveyed_in_runs_that_keep_their_labels(form, monkeypatch, tmp_path):
    from streampca._engine.resources import Resources

    monkeypatch.setattr(survey, "_MOST_SAMPLES", 1024)
    x = normal(50_000, 3)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["row"] = np.arange(len(x))
        if form is np.asarray:
            file["X"] = x
        else:
            group = file.create_group("X")
            group.attrs.update({"encoding-type": "csr_matrix", "shape": x.shape})
            group.update({part: getattr(form(x), part) for part in ("data", "indices", "indptr")})
    model, data = streampca.fit(x), streampca.open(tmp_path / "x.h5", dataset="X")
    found = survey.Survey.of(model, data._matrix, "row", Resources())
    rows = found.colours.values
    assert (len(set(rows)), rows[0], rows[-1]) == (1024, 0, 49_999)
    np.testing.assert_allclose(streampca.Source(found.held)[...], model.project(x)[rows])


def test_the_page_stays_small_however_many_samples(cli):
    page = report(cli, normal(1_100_000, 3).astype("f4"), "-k 2")
    assert "Of 1,048,576 samples" in page.text
    assert Path("report.html").stat().st_size < 1e6


def test_a_cluster_gives_the_same_page(cli, x):
    cli("fit data.h5 -k 2 -o model.h5")
    cli("report model.h5 data.h5 -o threads.html")
    cli("report model.h5 data.h5 --scheduler local --workers 1 -o report.html")
    assert Page().pictures == Page("threads.html").pictures


def test_a_page_is_replaced_only_when_asked_and_is_reproducible(cli, x):
    cli("fit data.h5 -o model.h5")
    Path("report.html").write_text("mine")
    assert "--overwrite" in cli("report model.h5 -o report.html", 2).err
    assert Path("report.html").read_text() == "mine"
    cli("report model.h5 -o report.html --overwrite")
    cli("report model.h5 -o again.html")
    assert Path("report.html").read_bytes() == Path("again.html").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o data.h5 --overwrite", "-o report.html"),
        ("--labels y -o r.html", "need DATA"),
        ("data.h5 --labels y -o r.html", 'no dataset "y"'),
        ("data.h5 --labels y -k 1 -o r.html", "two components"),
        ("--image-shape 4,4 -o r.html", "16 values, but a sample has 6"),
        ("--image-shape big -o r.html", "such as 32,32"),
        ("--image-order F -o r.html", "Give their shape"),
    ],
)
def test_a_wrong_call_writes_nothing(cli, x, words, message):
    cli("fit data.h5 -o model.h5")
    assert message in cli(f"report model.h5 {words}", 2).err
    assert {path.name for path in Path().iterdir()} == {"data.h5", "model.h5"}


def test_a_real_field_gets_maps_and_dates(cli, real):
    Path("sst.nc").symlink_to(real / "ostia_monthly.nc")
    cli("fit sst.nc -k 1 -o model.h5")
    cli("report model.h5 sst.nc -o report.html")
    page = Page()
    assert "2,055 have no data" in page.text
    assert "longitude (degrees east)" in page.pictures[1]
    assert "2008" in page.pictures[2]
