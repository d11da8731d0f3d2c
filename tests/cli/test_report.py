import shutil
from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

import h5py
import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from matplotlib.axes import Axes
from PIL import Image
from scipy import sparse
from scipy.spatial import KDTree

import streampca
from tests.systems import need_dask, not_on_windows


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


@not_on_windows("file names with < or >")
def test_names_stay_text_and_warnings_are_shown(cli):
    names = ["<script>alert(1)</script>", r"$\bad{$", "温度", 'a"&\x01b']
    frame = pd.DataFrame(normal(30, 4), columns=names).assign(**{"<b>": ["</svg>", "_x"] * 15})
    frame.to_csv("<i>.csv", index=False)
    cli("fit '<i>.csv' --columns ':4,<b>' -k 2 -o '<u>.h5'")
    cli("report '<u>.h5' '<i>.csv' --labels '<b>' -o report.html")
    page = Page()
    assert not page.tags & {"script", "b", "i", "u", "svg", "link"}
    assert 'picks "<b>"' in page.text
    assert "--columns" in page.text
    assert {*names[:3], 'a"& b', "<b>", "</svg>", "_x"} <= page.pictures[2]


def test_flat_rows_become_images(cli):
    page = report(cli, normal(20, 12), "-k 2", "--image-shape 3x4 --image-order F")
    assert "The leading components, row by row" in page.text
    assert "The mean image" in page.text
    assert {"original", "k = 1", "k = 2"} <= page.pictures[-1]


def test_embeddings_get_no_spectra_and_take_labels_from_a_file(cli):
    Path("topics.txt").write_text("sport\nlaw\n" * 20)
    page = report(cli, normal(40, 256), "-k 2", "--labels topics.txt")
    assert "highest and the lowest loadings" in page.text
    assert "Recovery" not in page.text
    assert "--image-shape" not in page.text
    assert {"topics", "sport", "law"} <= page.pictures[-1]


def test_images_are_coloured_by_their_folders(cli):
    for at, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 6, 5), "u1")):
        Path("faces", person := ("ann", "bob")[at % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"faces/{person}/{at}.png")
    cli("fit faces -k 2 -o model.h5")
    cli("report model.h5 faces -o report.html")
    assert {"folder", "ann", "bob"} <= Page().pictures[3]


JOB = """data = "data.h5"
checkpoint = "checkpoints"
[fit]
k = 2
rows = ":100"
out = "model.h5"
[report]
labels = "y.txt"
continuous = true
image_shape = [2, 3]
out = "report.html"
"""


def test_a_job_ends_with_a_report_of_the_samples_that_it_fitted(cli, x):
    Path("y.txt").write_text("1\n2\n" * 50)
    Path("job.toml").write_text(JOB)
    assert "report.html" in cli("run job.toml --dry-run").out
    cli("run job.toml")
    page = Page()
    assert "The mean image" in page.text
    assert {"y", "1.4"} <= page.pictures[3]  # a colour bar


@pytest.mark.parametrize(
    ("labels", "change", "message"),
    [
        (7, ("", ""), "y.txt has 7 values"),
        (100, ("[2, 3]", "[2, 4]"), "has 8 values"),
        (100, ("report.html", "report.pdf"), "report.html"),
    ],
)
def test_a_job_checks_its_report_before_it_fits(cli, x, labels, change, message):
    Path("y.txt").write_text("1\n" * labels)
    Path("job.toml").write_text(JOB.replace(*change))
    assert message in cli("run job.toml", 2).err
    assert not Path("model.h5").exists()


def test_components_that_sampling_could_mix_are_named(cli):
    axes = np.linalg.qr(normal(200, 5) - normal(200, 5).mean(axis=0))[0]
    np.save("x.npy", axes * np.sqrt([100, 50, 46, 43, 10]))  # the errors are a tenth of these
    cli("fit x.npy -o model.h5")
    cli("report model.h5 -o report.html")
    assert "do not tell apart components 2 to 4." in Page().text


def test_a_rotated_model_gets_its_own_variances(cli):
    x = normal(30, 2) @ [[3, 1], [0, 1]]
    page, rotated = report(cli, x, "-k 2 --rotate"), streampca.fit(x, 2).rotate()
    assert all(f"{variance:.6g}" in page.text for variance in rotated.explained_variance)
    assert "2 rotated components" in page.text
    assert "North" not in page.text
    assert "principal" not in page.text


def test_a_cube_gets_score_maps(cli):
    page = report(cli, normal(5, 6, 20), "-k 2 --sample-axes 0,1")
    assert page.text.count("where their samples lie") == 2


def test_two_features_get_their_axes(cli):
    assert {"PC1", "recovered"} <= report(cli, normal(20, 2), "-k 1").pictures[-1]


def test_data_with_no_variance_is_reported(cli):
    assert "hold 0.0% of the variance" in report(cli, np.ones((5, 3)), "-k 2").text


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_large_data_is_sampled_in_runs_that_keep_their_labels(cli, form, monkeypatch):
    monkeypatch.setattr("streampca.plot._report._MOST_SAMPLES", 1024)
    x = normal(50_000, 3)
    with h5py.File("x.h5", "w") as file:
        file["row"] = np.arange(len(x))
        if form is np.asarray:
            file["X"] = x
        else:
            group = file.create_group("X")
            group.attrs.update({"encoding-type": "csr_matrix", "shape": x.shape})
            group.update({part: getattr(form(x), part) for part in ("data", "indices", "indptr")})
    model = streampca.fit(x)
    model.save("model.h5")
    with patch.object(Axes, "scatter", autospec=True, side_effect=Axes.scatter) as scatter:
        cli("report model.h5 x.h5 --dataset X --labels row -o report.html")
    points, scores = np.transpose(scatter.call_args.args[1:]), model.project(x)[:, :2]
    rows = KDTree(scores).query(points)[1]
    assert (len(set(rows)), rows.min(), rows.max()) == (1024, 0, 49_999)
    np.testing.assert_allclose(points, scores[rows])
    colours = colormaps["viridis"](rows / 49_999)[:, :3]
    np.testing.assert_array_equal(scatter.call_args.kwargs["color"], colours)


def test_the_page_stays_small_however_many_samples(cli):
    page = report(cli, normal(1_100_000, 3).astype("f4"), "-k 2")
    assert "Of 1,048,576 samples" in page.text
    assert Path("report.html").stat().st_size < 1e6


def test_a_cluster_gives_the_same_page(cli, x):
    need_dask()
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
    shutil.copy(real / "ostia_monthly.nc", "sst.nc")
    cli("fit sst.nc -k 1 -o model.h5")
    cli("report model.h5 sst.nc -o report.html")
    page = Page()
    assert "2,055 have no data" in page.text
    assert "longitude (degrees east)" in page.pictures[1]
    assert "2008" in page.pictures[2]
