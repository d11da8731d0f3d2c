"""OME-TIFF data that is spread over files, or that was not written to its end."""

from pathlib import Path

import fsspec
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import StreamPCAWarning
from tests.oracle import oracle
from tests.stores.contract import check_source

MOVIE = np.random.default_rng(0).integers(200, size=(6, 2, 8, 9), dtype=np.uint16)
MOVIE[:, 1] += 1000
SPLITS = {
    "channel": lambda t, c: f"c{c}",
    "time": lambda t, c: f"t{t}",
    "plane": lambda t, c: f"c{c}_t{t}",
    "size": lambda t, c: f"part{(2 * t + c) // 5}",
}
OME = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()


def described(file_of, order="XYCZT", times=6, values=MOVIE):
    """Return the metadata of one image, and the planes of each of its files."""
    files, data = {}, ""
    for t, c in np.ndindex(6, 2):
        planes = files.setdefault(name := f"{file_of(t, c)}.ome.tif", [])
        data += f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{len(planes)}" PlaneCount="1">'
        data += f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        planes.append(values[t, c])
    sizes = f'SizeX="9" SizeY="8" SizeZ="1" SizeC="2" SizeT="{times}"'
    return (
        f'<Image><Pixels DimensionOrder="{order}" Type="uint16" {sizes}>{data}</Pixels></Image>',
        files,
    )


def write(images, files, companion=None, **options):
    for name, planes in files.items():
        body = f'<BinaryOnly MetadataFile="{companion}"/>' if companion else images
        body = images if name == companion else body
        xml = f'{OME}UUID="urn:uuid:{name}">{body}</OME>'
        layout = {"metadata": None, "ome": False, "photometric": "minisblack", **options}
        tifffile.imwrite(f"run/{name}", np.squeeze(planes), description=xml, **layout)
    if companion and companion not in files:
        Path("run", companion).write_text(f'{OME}UUID="urn:uuid:all">{images}</OME>')
    return [f"run/{name}" for name in files]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("order", ["XYCZT", "XYZTC"])
def test_a_set_is_one_array_whether_one_file_is_given_or_all(split, order):
    names = write(*described(SPLITS[split], order), compression="zlib")
    for data in ("run", "run/*.tif", names[-1]):
        source = streampca.open(data)
        assert_array_equal(source[...], tifffile.imread(names[0]))
    truth = oracle(MOVIE.reshape(6, -1), 2)
    assert_allclose(streampca.fit(source, 2).explained_variance, truth.variance, 1e-6)


@pytest.mark.parametrize("companion", ["run.companion.ome", "c0.ome.tif"])
def test_the_metadata_may_be_in_one_file_only(companion):
    write(*described(SPLITS["channel"]), companion)
    check_source(streampca.open("run"), MOVIE)
    assert_array_equal(streampca.open("run/c1.ome.tif")[...], MOVIE)


def test_a_set_is_read_by_url():
    write(*described(SPLITS["time"]))
    (memory := fsspec.filesystem("memory")).put("run", "ome", recursive=True)
    assert_array_equal(streampca.open("memory://ome")[...], MOVIE)
    memory.rm("ome", recursive=True)


def test_the_pages_of_a_set_are_turned_and_resized_as_any_are():
    write(*described(SPLITS["plane"]), extratags=[(274, "H", 1, 6, False)])
    assert_array_equal(streampca.open("run")[...], np.rot90(MOVIE, 3, (2, 3)))
    assert streampca.open("run", image_size=(4, 3))[...].shape == (6, 2, 4, 3)


def test_positions_that_share_their_metadata_are_joined():
    one, two = (described(lambda t, c, at=at: f"p{at}c{c}", values=MOVIE + at) for at in (0, 1))
    write(one[0] + two[0], one[1] | two[1])
    assert_array_equal(streampca.open("run/p1c0.ome.tif")[...], MOVIE + 1)
    assert_array_equal(streampca.open("run")[...], [*MOVIE, *(MOVIE + 1)])


def test_a_renamed_file_that_is_whole_in_itself_is_read():
    (name,) = write(*described(lambda t, c: "all"))
    assert_array_equal(streampca.open(Path(name).rename("other.tif"))[...], MOVIE)


@pytest.mark.parametrize("split", ["channel", "plane"])
@pytest.mark.parametrize("companion", [None, "run.companion.ome"])
def test_a_set_that_lacks_a_file_is_refused(split, companion):
    names = write(*described(SPLITS[split]), companion)
    Path(f"run/{companion}" if companion else names.pop()).unlink()
    with pytest.raises(ValueError, match="names a file that is not in its folder.*`strict=False`"):
        streampca.open("run")
    with pytest.warns(StreamPCAWarning, match="plain stack") as caught:
        model = streampca.fit("run", 2, strict=False)
    assert (model.n_features, len(caught)) == (72, 1)


def test_a_file_in_another_folder_is_not_read():
    write(*described(lambda t, c: "../" * c + f"c{c}"))
    with pytest.raises(ValueError, match="not in its folder"):
        streampca.open("run")


def test_a_part_of_a_set_is_not_taken_for_the_whole():
    write(*described(SPLITS["plane"]))
    with pytest.raises(ValueError, match="has 12 files.*only 6 were given"):
        streampca.open("run/c0*")
    tifffile.imwrite("run/a.tif", MOVIE[0, 0])
    with pytest.raises(ValueError, match="one plane of an OME set"):
        streampca.fit("run", 2)


@pytest.mark.parametrize("split", [SPLITS["channel"], lambda t, c: "all"])
def test_a_recording_that_was_stopped_ends_with_its_last_whole_time(split):
    images, files = described(split, times=100)
    write(images, files)
    assert_array_equal(streampca.open("run")[...], MOVIE)
    [*files.values()][-1].pop()
    write(images, files)
    with pytest.warns(StreamPCAWarning, match="stopped within a step along T"):
        assert_allclose(streampca.fit("run", 2).mean, MOVIE[:5].mean(axis=0).ravel())


def test_a_gap_among_the_planes_is_refused():
    images, files = described(SPLITS["time"])
    files["t2.ome.tif"].pop()
    write(images, files)
    with pytest.raises(ValueError, match="only some of the planes"):
        streampca.open("run")


def test_every_file_of_a_set_is_an_input():
    first, second = write(*described(SPLITS["channel"]))
    model, stamp = streampca.fit(first, 2), streampca.open(first).matrix.stamp()
    with pytest.raises(ValueError, match="input"):
        model.denoise(first, out=second, overwrite=True)
    Path(second).write_bytes(Path(second).read_bytes() + b"\0")
    assert streampca.open(first).matrix.stamp() != stamp
