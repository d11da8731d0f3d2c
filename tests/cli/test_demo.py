import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from matplotlib.image import imread

import streampca
from streampca._cli.faces import write_faces
from streampca._system import command_line


def test_faces_are_seeded_varied_and_upright(tmp_path):
    sets = []
    for name, count, seed in [("a", 1600, 0), ("b", 100, 0), ("c", 100, 1)]:
        write_faces(tmp_path / name, count, seed)
        with h5py.File(tmp_path / name) as file:
            sets.append(file["X"][...])
    faces, fewer, others = sets
    assert (faces.shape, faces.dtype) == ((1600, 32, 32), np.uint8)
    assert (faces[:100] == fewer).all()
    assert (fewer != others).any()
    assert len(np.unique(faces, axis=0)) == 1600
    mean = faces.mean(axis=0)
    assert abs(mean - mean[:, ::-1]).mean() < abs(mean - mean[::-1]).mean() / 5


def test_the_demo_recovers_its_faces_and_draws_them(cli):
    assert "synthetic" in cli("demo here --count 1000").out
    faces, recovered = (streampca.open(f"here/{it}")[...] for it in ("faces.h5", "recovered.zarr"))
    assert np.var(faces - recovered.astype(float)) < 0.05 * faces.var(axis=0).mean()
    assert imread("here/demo.png").std() > 0.1


def words_of(line):
    """The arguments that the system's shell makes of a line."""
    show = "import sys; print(*sys.argv[1:], sep=chr(10))"
    command = f"{command_line([sys.executable, '-c', show])} {line}"
    return subprocess.check_output(command, shell=True, text=True).splitlines()


def test_the_demo_runs_twice_and_its_commands_do_the_same(cli):
    folder = Path("-it's $HOME [1]")
    demo = f"demo --count 1000 -- {shlex.quote(str(folder))}"
    cli(demo)
    (folder / "notes.txt").write_text("mine")
    printed = cli(demo).out
    assert (folder / "notes.txt").read_text() == "mine"

    for line in re.findall(r"^  streampca (.*)", printed, re.MULTILINE):
        cli(shlex.join(words_of(line)))
    names = "recovered.zarr", "my-recovered.zarr"
    np.testing.assert_array_equal(*(streampca.open(folder / name)[...] for name in names))
    assert (folder / "my-report.html").exists()

    (folder / "recovered.zarr" / "notes.txt").write_text("mine")
    assert "recovered.zarr was not made by the demo, or has changed" in cli(demo, 2).err
    assert (folder / "faces.h5").exists()


@pytest.mark.parametrize("name", ["faces.h5", "report.html", "recovered.zarr/thesis.tex"])
def test_the_demo_leaves_other_files_alone(cli, name):
    mine = Path("streampca-demo", name)
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    assert "not made by the demo" in cli("demo", 2).err
    assert [path for path in Path().rglob("*") if path.is_file()] == [mine]
    assert mine.read_text() == "mine"


def test_the_tutorial_gives_the_published_results_for_the_course_points(cli, real):
    tutorial = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text("utf-8")
    shutil.copy(real / "ex7data1.mat", ".")
    for line in re.findall(r"^\$ streampca (.*\bex7\.h5.*)", tutorial, re.MULTILINE):
        cli(line)
    found = [
        *streampca.load("ex7.h5").components[0],
        *streampca.open("ex7-scores.csv")[0],
        *streampca.open("ex7-recovered.csv")[0],
    ]
    published = [0.70710678, 0.70710678, -1.48127391, -1.04741883, -1.04741883]
    np.testing.assert_allclose(found, published, atol=1e-8)
    assert all(f"{value:.8f}".replace("-", "−") in tutorial for value in published)
