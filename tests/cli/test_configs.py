"""The example job files, whole and damaged. tests/test_slurm.py runs those that need Slurm."""

import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

import streampca
from tests.cli.faces import write_faces
from tests.oracle import oracle, samples, variance_error
from tests.public import main

CONFIGS = Path(__file__).parents[2] / "configs"


def run(cli, name):
    shutil.copy(CONFIGS / name, name)
    assert cli(f"run {name}").err == ""


def test_the_exercise_on_an_ellipse(cli):
    points = 2 * np.random.RandomState(0).random_sample((1000, 2)) - 1
    scipy.io.savemat("ex7data1.mat", {"X": points[points**2 @ [1, 4] <= 1]})
    run(cli, "exercise.toml")
    model = streampca.load("exercise-model.h5")
    assert_allclose(model.explained_variance, [1.04955086])
    assert_allclose(model.components, [[0.5**0.5] * 2])


def test_the_exercise_gives_the_published_answers(cli, real):
    shutil.copy(real / "ex7data1.mat", "ex7data1.mat")
    run(cli, "exercise.toml")
    assert_allclose(abs(streampca.open("exercise-scores.csv")[0]), 1.48127391)
    assert_allclose(streampca.open("exercise-recovered.csv")[0], [-1.04741883] * 2)


def test_eigenfaces(cli):
    write_faces("faces.h5", 300)
    run(cli, "eigenfaces.toml")
    truth = oracle(streampca.open("faces.h5"), 100, standardize=True)
    assert variance_error(streampca.load("eigenfaces.h5"), truth) < 1e-10
    wanted = (truth.scores @ truth.components * truth.scale + truth.mean).clip(0, 255)
    found = np.asarray(streampca.open("eigenfaces-recovered.zarr"))
    assert found.dtype == np.uint8
    assert_allclose(found, wanted.reshape(300, 32, 32), atol=0.501)


VALUES = [
    *("0", "-1", "2", "0.5", "nan", "inf", "1e400", str(2**63 - 1), "9" * 5000, "true"),
    *('""', '"x"', '"."', '"*"', '"faces.h5"', r'"\u0000"', r'"\u001b[2J\n"', f'"{"n" * 5000}"'),
    *("[]", "[1, 2]", '["x", 1]', "[[]]", "{}", "{a = {b = 1}}", "1979-05-27", "07:32:00"),
]


def keys(cli):
    """All that a table may have: the flags that the commands' help shows, and their arguments."""
    shown = "".join(cli(f"{name} --help").out for name in ("fit", "project", "recover"))
    flags = {flag.replace("-", "_") for flag in re.findall(r" --?([a-z][a-z-]*)", shown)}
    return sorted(
        flags - {"h", "help", "debug", "dry_run", "scheduler"} | {"data", "model", "kind"}
    )


def damaged(text, known, dice):
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    at = dice.randrange(len(lines))
    match dice.randrange(6):
        case 0:
            del lines[at]
        case 1:
            lines.insert(dice.randrange(len(lines)), lines.pop(at))
        case 2:
            lines[at] = re.sub("=.*", lambda _: f"= {dice.choice(VALUES)}", lines[at])
        case 3 | 4:
            lines.insert(at, f"{dice.choice(known)} = {dice.choice(VALUES)}")
        case 5:
            content = bytearray("\n".join(lines).encode())
            content[dice.randrange(len(content))] = dice.choice(b'\0\n"[]=.#x9\xff')
            return content[: dice.choice([None, dice.randrange(len(content))])]
    return "\n".join(lines).encode()


@pytest.mark.parametrize("name", ["exercise.toml", "eigenfaces.toml", "slurm.toml"])
def test_a_damaged_job_is_planned_or_refused_in_one_line(cli, capsys, name):
    write_faces("faces.h5", 120)
    scipy.io.savemat("ex7data1.mat", {"X": samples(50, 2)})
    dice, known, statuses = random.Random(name), keys(cli), set()
    for _ in range(150):
        Path(name).write_bytes(job := damaged((CONFIGS / name).read_text(), known, dice))
        status, err = main(["run", name, "--dry-run"]), capsys.readouterr().err
        assert (status, err.count("\n")) in [(0, 0), (2, 1)], (job[:2000], err[:2000])
        assert "\x1b" not in err
        statuses.add(status)
    assert statuses == {0, 2}
    assert len(list(Path().iterdir())) == 3
