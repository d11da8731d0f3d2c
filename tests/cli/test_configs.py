"""The example job files, whole and damaged. test_slurm.py runs those that need Slurm."""

import random
import re
import shutil
from pathlib import Path

import anndata
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose

import streampca
from streampca._steps import STEPS as KNOWN_STEPS
from tests.cli.faces import write_faces
from tests.oracle import oracle, samples, variance_error
from tests.public import main
from tests.steps import plain

CONFIGS = Path(__file__).parents[2] / "configs"


def run(cli, name):
    shutil.copy(CONFIGS / name, name)
    assert cli(f"run {name} --dry-run").err == ""
    assert cli(f"run {name} --no-log").err == ""


def test_every_example_is_run_by_a_test():
    here = re.findall(r'run\(cli, "([^"]+)"\)', Path(__file__).read_text("utf-8"))
    slurm = Path(__file__).with_name("test_slurm.py").read_text("utf-8")
    there = re.findall(r'CONFIGS / "([^"]+)"', slurm)
    assert {path.name for path in CONFIGS.glob("[!.]*")} == {*here, *there}


def test_the_exercise_on_an_ellipse(cli):
    points = 2 * np.random.RandomState(0).random_sample((1000, 2)) - 1
    scipy.io.savemat("ex7data1.mat", {"X": points[points**2 @ [1, 4] <= 1]})
    run(cli, "exercise.toml")
    model = streampca.load("exercise-model.h5")
    assert_allclose(model.explained_variance, [1.04955086])
    assert_allclose(model.components, [[0.5**0.5] * 2])
    truth = oracle(scipy.io.loadmat("ex7data1.mat")["X"], 1, standardize=True)
    assert_allclose(streampca.open("exercise-scores.csv")[:], truth.scores)
    assert_allclose(streampca.open("exercise-recovered.csv")[:], truth.scores @ truth.components)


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
    assert_allclose(streampca.open("eigenfaces-scores.h5")[:], truth.scores, atol=1e-4)
    wanted = (truth.scores @ truth.components * truth.scale + truth.mean).clip(0, 255)
    found = np.asarray(streampca.open("eigenfaces-recovered.zarr"))
    assert found.dtype == np.uint8
    assert_allclose(found, wanted.reshape(300, 32, 32), atol=0.501)


LAYOUTS = {"csr": scipy.sparse.csr_matrix, "csc": scipy.sparse.csc_matrix, "dense": np.asarray}


def write_cells(x, layout):
    groups = {"group": np.arange(len(x)) % 3}
    anndata.AnnData(LAYOUTS[layout](x), groups).write_h5ad("cells.h5ad")


@pytest.mark.parametrize(("layout", "genes"), [("csr", 2200), ("csc", 200), ("dense", 200)])
def test_cells(cli, layout, genes):
    counts = plain.counts(90, genes)
    write_cells(counts.astype("f4"), layout)
    run(cli, "cells.toml")
    truth = oracle(plain.after(counts, ["total=1e4", "log1p", "variable=2000", "zscore=10"]), 50)
    assert variance_error(streampca.load("cells-model.h5"), truth) < 1e-6
    cells = anndata.read_h5ad("cells.h5ad")
    assert_allclose(cells.obsm["X_pca"], truth.scores, atol=1e-3)
    assert cells.X.sum() == counts.sum()


STEPS = [
    *("total", "l2", "snv", "log1p", "sqrt", "asinh=5", "keep=2:20", "variable=12", "zscore=10"),
    *("balance", "poisson", "binomial", "anomaly=group", "detrend"),
]


def test_the_table_of_steps_is_whole():
    assert [step.partition("=")[0] for step in STEPS] == list(KNOWN_STEPS)


@pytest.mark.parametrize("step", STEPS)
def test_a_job_is_planned_before_its_steps_have_learnt(cli, step):
    """Later tables are planned with stand-ins for what [fit] will find."""
    genotypes = plain.counts(40, 24).clip(0, 2)
    job = f"""data = "cells.h5ad"
        fit = {{steps = ["{step}"], missing = "%s", n_components = 2, out = "model.h5"}}
        project.out = "scores.npy"
        recover = {{out = "recovered.npy", step_units = true}}
    """
    for layout, missing in zip([*LAYOUTS, "csr"], ("mean", "drop", "em", "error"), strict=True):
        write_cells(genotypes, layout)
        Path("job.toml").write_text(job % missing)
        assert "40 × 2 float64" in cli("run job.toml --dry-run").out
    cli("run job.toml")
    truth = oracle(plain.after(genotypes, [step], np.arange(40) % 3), 2)
    assert_allclose(np.load("scores.npy"), truth.scores, atol=1e-8)


@pytest.mark.parametrize("flags", ["", "--dry-run"])
@pytest.mark.parametrize("memory", ["1kB", "400kB"])
def test_the_budget_that_a_job_asks_for_is_enough_for_all_its_tables(cli, memory, flags):
    """The larger budget is enough for [fit], but not for a file that is loaded whole."""
    np.save("x.npy", samples(20, 2000))
    np.savez_compressed("whole.npz", x=np.ones((40, 2000)))
    job = """data = "x.npy"
        memory = "%s"
        fit = {n_components = 2, out = "model.h5"}
        project = {data = "whole.npz", out = "scores.npy"}
        recover.out = "recovered.npy"
    """
    Path("job.toml").write_text(job % memory)
    refusal = cli(f"run job.toml {flags}", status=2).err
    assert not Path("model.h5").exists()
    Path("job.toml").write_text(job % re.search(r"Use .*?([\d.]+[kM]B)", refusal)[1])
    cli("run job.toml")
    assert np.load("recovered.npy").shape == (40, 2000)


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
        Path(name).write_bytes(job := damaged((CONFIGS / name).read_text("utf-8"), known, dice))
        status, err = main(["run", name, "--dry-run"]), capsys.readouterr().err
        assert (status, err.count("\n")) in [(0, 0), (2, 1)], (job[:2000], err[:2000])
        assert "\x1b" not in err
        statuses.add(status)
    assert statuses == {0, 2}
    assert len(list(Path().iterdir())) == 3
