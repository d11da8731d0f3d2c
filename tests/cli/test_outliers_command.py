import h5py
import numpy as np
import pytest

import streampca
from tests.oracle import samples
from tests.public import main

X = samples(500, 6)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    model = streampca.fit(X, 4)
    model.save("model.h5")
    return model


@pytest.mark.parametrize("out", [[], ["-o", "out.h5"]])
def test_the_limits_and_the_counts_above_them_are_shown(model, capsys, out):
    assert main(["outliers", "model.h5", "x.npy", "-k", "2", "--alpha", "0.1", *out]) == 0
    wanted = model.truncate(2).outliers(X, alpha=0.1)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    for name, count in wanted.flagged.items():
        assert [name, f"{getattr(wanted, name):.6g}", str(count), f"{count / 500:.2%}"] in lines
    if out:
        with h5py.File("out.h5") as file:
            np.testing.assert_allclose(file["q"], wanted.q)


def test_a_dry_run_or_a_wrong_alpha_writes_nothing(model, capsys, tmp_path):
    assert main(["outliers", "model.h5", "x.npy", "-o", "out.h5", "--dry-run"]) == 0
    assert "500 samples" in capsys.readouterr().out
    assert main(["outliers", "model.h5", "x.npy", "-o", "out.h5", "--alpha", "5"]) == 2
    assert "--alpha" in capsys.readouterr().err
    assert not (tmp_path / "out.h5").exists()
