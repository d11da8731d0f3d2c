"""Every call that reads data takes every option of `open`.

Each option has a file that is misread without it. A call on that file, with the option, must give
what it gives on a NumPy array of the right values. Models are fitted to that array, so they
remember no option that could stand in for the one that is given.
"""

from contextlib import suppress
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import streampca
from streampca import StreamPCAError, StreamPCAWarning, plot

X = np.random.default_rng(0).integers(10, 250, (8, 4)).astype(float)


def lines(x, delimiter, cell="{:.0f}".format):
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in x)


def names(x, delimiter):
    return delimiter.join("abcd"[: x.shape[1]]) + "\n"


def saved(folder, values):
    np.save(folder / "x.npy", values)
    return folder / "x.npy"


def written(folder, text, encoding="utf-8"):
    (folder / "x.csv").write_text(text, encoding)
    return folder / "x.csv"


def pictures(folder, shape, convert):
    """Write images of a shape. Return their folder, and their pixels after Pillow's `convert`."""
    stack = np.random.default_rng(1).integers(0, 256, (8, *shape), np.uint8)
    images = [Image.fromarray(pixels) for pixels in stack]
    for at, image in enumerate(images):
        image.save(folder / f"{at}.png")
    return folder, np.array([convert(image) for image in images], float)


# Each function writes a file with as many features as `x` has. It returns the file's path, the
# option's value and the right values.


def dataset(folder, x):
    with h5py.File(folder / "x.h5", "w") as file:
        file["other"], file["wanted"] = x[::-1] / 2, x
    return folder / "x.h5", "wanted", x


def sample_axes(folder, x):
    return saved(folder, x.T), 1, x


def columns(folder, x):
    return saved(folder, np.c_[x.sum(axis=1), x[:, ::-1]]), list(range(x.shape[1], 0, -1)), x


def rows(folder, x):
    return saved(folder, np.r_[x[:3] / 2, x]), "3:", x


def delimiter(folder, x):
    return written(folder, names(x, "!") + lines(x, "!")), "!", x


def decimal(folder, x):
    return written(folder, names(x, ";") + lines(x, ";", "{:.0f},125".format)), ",", x + 0.125


def header(folder, x):
    return written(folder, lines(x[:1] + 1, ",") + lines(x, ",")), 1, x


def encoding(folder, x):
    return written(folder, names(x, ",") + lines(x, ","), "cp500"), "cp500", x


def image_size(folder, x):
    height, width = x.shape[1] // 2, 2
    bilinear = Image.Resampling.BILINEAR
    path, values = pictures(folder, (5, 6), lambda it: it.resize((width, height), bilinear))
    return path, (height, width), values


def gray(folder, x):
    path, values = pictures(folder, (x.shape[1] // 2, 2, 3), lambda it: it.convert("L"))
    return path, True, values


OPTIONS = [
    dataset,
    sample_axes,
    columns,
    rows,
    delimiter,
    decimal,
    header,
    encoding,
    image_size,
    gray,
]


@pytest.fixture(scope="module", params=OPTIONS)
def cases(request, tmp_path_factory):
    """Return one option's case with two features, and with the four that a picture needs."""
    name, found = request.param.__name__, {}
    for width in (2, 4):
        path, value, values = request.param(tmp_path_factory.mktemp(name), X[:, :width])
        # With all its components, the model can take the same file as scores.
        model = streampca.fit(values)
        found[width] = SimpleNamespace(path=path, option={name: value}, values=values, model=model)
    return found


def drawn(function, *arguments, **options):
    """Return the numbers behind a plot's points, lines and images."""
    ax = function(*arguments, ax=Figure().add_subplot(), **options)
    found = [points.get_offsets() for points in ax.collections]
    found += [line.get_ydata() for line in ax.lines]
    found += [image.get_array() for image in ax.images]
    return np.concatenate([np.ma.filled(it, 0).ravel() for it in found])


def summary(fitted):
    return np.r_[fitted.n_samples, fitted.mean, fitted.std]


CALLS = {
    "fit": lambda _, data, **options: summary(streampca.fit(data, 2, **options)),
    "accumulate": lambda _, data, **options: summary(streampca.accumulate(data, **options)),
    "project": lambda model, data, **options: model.project(data, **options),
    "denoise": lambda model, data, **options: model.denoise(data, **options),
    "outliers": lambda model, data, **options: model.outliers(data, **options).t2,
    "recover": lambda model, data, **options: model.recover(data, **options),
    "plot.scores": lambda *given, **options: drawn(plot.scores, *given, **options),
    "plot.biplot": lambda *given, **options: drawn(plot.biplot, *given, **options),
    "plot.score_map": lambda *given, **options: drawn(plot.score_map, *given, **options),
    "plot.recoveries": lambda *given, **options: drawn(plot.recoveries, *given, **options),
    "plot.principal_axes": lambda *given, **options: drawn(plot.principal_axes, *given, **options),
    "plot.images": lambda _, data, **options: drawn(plot.images, data, shape=(2, 2), **options),
}


def test_the_file_is_read_right_only_with_its_option(cases):
    case = cases[2]
    source = streampca.open(case.path, **case.option)
    np.testing.assert_allclose(summary(streampca.accumulate(source)), summary(case.model))
    with suppress(StreamPCAError, StreamPCAWarning):
        assert not np.array_equal(streampca.open(case.path)[:], case.values)


@pytest.mark.parametrize("call", CALLS)
def test_a_call_heeds_the_option(call, cases):
    case = cases[4 if call == "plot.images" else 2]
    wanted = CALLS[call](case.model, case.values)
    option = case.option
    if call == "recover" and {"image_size", "gray"} & {*option}:
        option = option | {"sample_axes": 0}  # By default, images of scores are maps of components.
    found = CALLS[call](case.model, case.path, **option)
    if call == "denoise" and "sample_axes" in case.option:
        wanted = wanted.T  # Denoised data comes back in its own layout.
    np.testing.assert_allclose(np.ravel(found), np.ravel(wanted), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("call", CALLS)
def test_an_unknown_keyword_is_a_type_error_that_names_it(call):
    with pytest.raises(TypeError, match="delimeter"):
        CALLS[call](streampca.fit(X[:, :2], 2), X[:, :2], delimeter=";")


def test_open_names_an_unknown_keyword_too():
    with pytest.raises(TypeError, match="delimeter"):
        streampca.open(X, delimeter=";")
