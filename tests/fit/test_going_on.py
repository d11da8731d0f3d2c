"""Moments go on: `fit` and `accumulate` add new data to them, and they fade."""

import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import streampca
from streampca import accumulate, fit
from tests.oracle import oracle, samples, variance_error
from tests.public import main, refused
from tests.systems import symlink

X = samples(90, 6, offset=1e3)
JAN, FEB, MAR = np.split(X, 3)
NAMES = [*"abcdef"]


@pytest.fixture(autouse=True)
def months(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, x in {"jan": JAN, "feb": FEB, "mar": MAR}.items():
        write(f"{name}.h5", X=x)


@pytest.fixture
def old():
    """The moments of January, which are also in old.h5."""
    moments = accumulate("jan.h5")
    moments.save("old.h5")
    return moments


def write(name, **arrays):
    with h5py.File(name, "w") as file:
        file.update(arrays)


def assert_of(result, x):
    """Check a model, or moments and their fit, against the oracle."""
    model = fit(result) if isinstance(result, streampca.Moments) else result
    truth = oracle(x)
    assert model.n_samples == len(x) and variance_error(model, truth) < 1e-10
    assert_allclose(model.mean, truth.mean, 1e-12, 1e-12)
    assert_allclose(model.components[0], truth.components[0], atol=1e-8)


def shell(line, status=0):
    assert main(line.split()) == status


@pytest.mark.parametrize("call", [fit, accumulate])
@pytest.mark.parametrize(
    "inputs",
    [
        lambda old: [old, "feb.h5", MAR],
        lambda old: ["feb.h5", Path("old.h5"), "mar.h5"],
        lambda old: ("[fm]??.h5", old),
        lambda old: [accumulate(MAR), scipy.sparse.csr_array(FEB), "old.h5"],
        lambda old: [old, iter([FEB, MAR[:-1], MAR[-1]])],
        lambda old: [old, streampca.open(["feb.h5", "mar.h5"])],
        lambda old: [old, accumulate("feb.h5"), accumulate(MAR)],
        lambda old: ["old.h5", "[fm]*.h5"],
    ],
)
def test_moments_and_new_data_give_the_fit_of_all(old, call, inputs):
    Path("jan.h5").unlink()
    assert_of(call(inputs(old)), X)
    assert_of(old, JAN)


@pytest.mark.parametrize("kind", [lambda it: it, lambda it: iter([it])], ids=["file", "iterable"])
@pytest.mark.parametrize("columns", [[4, 0, 2], [5, 0, 1, 2, 3, 4]])
@pytest.mark.parametrize("steps", [(), "log1p,keep=1:3"])
def test_new_data_is_read_as_the_old_was(kind, columns, steps):
    gappy = X.copy()
    gappy[[3, 40], 0] = -9999
    for name, x in (("a.h5", gappy[:30]), ("b.h5", gappy[30:])):
        write(name, T=x.T, other=np.ones((6, 70)))
    options = {"dataset": "T", "sample_axes": 1, "fill_value": -9999, "missing": "drop"}
    accumulate("a.h5", columns=columns, steps=steps, **options).save("m.h5")
    wanted = np.delete(X, [3, 40], 0)[:, columns]
    wanted = np.log1p(wanted)[:, 1:3] if steps else wanted
    assert_of(fit(["m.h5", kind("b.h5")]), wanted)
    assert_of(accumulate(["m.h5", "b.h5"], columns=columns, steps=steps, **options), wanted)


def test_features_are_lined_up_by_name():
    old = accumulate(pd.DataFrame(JAN, columns=NAMES))
    later = pd.DataFrame(X[30:], columns=NAMES).assign(extra=1.0).iloc[:, ::-1]
    later.to_csv("later.csv", index=False)
    assert_of(accumulate([old, "later.csv"]), X)
    assert_of(fit([old, iter([later[:9], later[9:]])]), X)
    with refused(r"lacks 1 of the earlier data's 6 features, such as 'c'(?!.*missing)"):
        fit([old, later.drop(columns="c")])


def test_steps_keep_what_they_learnt():
    times = pd.date_range("2000-01-01", periods=90, freq="MS")
    field = xr.DataArray(X.reshape(90, 2, 3), {"time": times}, ("time", "y", "x"))
    old = accumulate(field[:60], steps="anomaly=month,detrend,zscore")
    wanted = fit(field, steps=old).explained_variance
    for new in (field[60:], iter([field[60:70], field[70:]])):
        assert_allclose(fit([old, new]).explained_variance, wanted, 1e-10)
    with refused("learnt other values"):
        fit([old, field[60:]], steps=accumulate(field, steps="anomaly=month,detrend,zscore"))


def test_a_trend_by_position_cannot_go_on():
    with refused('"detrend" of these moments goes by the samples\' positions'):
        accumulate([accumulate(JAN, steps="detrend"), FEB])


@pytest.mark.parametrize("missing", ["mean", "drop"])
@pytest.mark.parametrize("gaps", [slice(35, 50), slice(30, None)], ids=["some", "all new"])
def test_clean_moments_take_in_data_with_gaps(old, missing, gaps):
    x = X.copy()
    x[gaps, 2] = np.nan
    filled = np.where(np.isnan(x), np.nanmean(x, 0), x)
    wanted = filled if missing == "mean" else np.delete(x, gaps, 0)
    assert_of(accumulate([old, x[30:]], missing=missing), wanted)


@pytest.mark.parametrize("kind", [np.asarray, lambda x: iter([x])])
def test_rows_and_weights_apply_to_the_new_data(old, kind):
    weights = np.arange(20) % 3
    model = fit([old, kind(FEB)], rows="10:", sample_weights=weights)
    assert_of(model, np.vstack([JAN, FEB[10:].repeat(weights, 0)]))


def test_the_shards_of_new_data_hold_the_moments_once(old):
    shards = [accumulate([old, "feb.h5"], shard=(index, 3)) for index in range(3)]
    assert_of(fit(shards), X[:60])
    with refused("Missing shard 0/3"):
        fit(shards[1:])


@pytest.mark.parametrize("call", [fit, accumulate])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "mean"}, 'accumulated with `missing="drop"`'),
        ({"steps": "l2"}, r"with the steps \[\]"),
        ({"columns": "1:4"}, "different `columns=`"),
        ({"columns": "1:5"}, "has 4 features, but the earlier data has 3"),
    ],
)
def test_options_that_contradict_the_moments_are_refused(call, options, message):
    old = accumulate("jan.h5", columns="0:3", missing="drop")
    with refused(message):
        call([old, np.full((5, 6), np.inf)], **options)  # reading would give another error


@pytest.mark.parametrize("options", [{"rows": ":5"}, {"shard": (0, 2)}, {"sample_weights": [1]}])
def test_options_for_new_data_need_some(old, options):
    with refused("there is no new data"):
        accumulate(old, **options)


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ("feb.h5", {}, "already hold samples from rows 0:30 of feb.h5, which"),
        (["mar.h5", "link.h5"], {"strict": False}, "already hold .* of link.h5"),
        ("feb.h5", {"rows": [3, 9]}, "already hold"),
        ("feb.h5", {"sample_weights": np.ones(30)}, "its weights have changed"),
        (["mar.h5", "mar.h5"], {}, "mar.h5 is repeated"),
    ],
)
def test_a_month_is_not_added_twice(new, options, message):
    symlink("link.h5", "feb.h5")
    accumulate(["jan.h5", "feb.h5"]).save("both.h5")
    with refused(message):
        accumulate(["both.h5", new], **options)


def test_moments_that_share_a_file_do_not_add():
    with refused("some of the same rows"):
        accumulate(["jan.h5", "feb.h5"]) + accumulate("feb.h5")
    even = np.arange(30) % 2 == 0
    for option in ("rows", "sample_weights"):
        halves = [accumulate("jan.h5", **{option: mask}) for mask in (even, ~even)]
        assert_of(sum(halves), JAN)
    write("two.h5", a=JAN, b=FEB)
    assert_of(accumulate([accumulate("two.h5", dataset="a"), "two.h5"], dataset="b"), X[:60])


def test_a_file_that_has_grown_gives_only_its_new_rows(old):
    write("jan.h5", X=X)
    with refused("rows 0:30 of jan.h5, though the data .* changed"):
        fit([old, "jan.h5"])
    assert_of(fit([old, "jan.h5"], rows="30:"), X)
    write("jan.h5", X=X[30:])
    with pytest.warns(UserWarning, match="changed"):
        assert_of(fit([old, "jan.h5"], strict=False), X)


def test_a_folder_of_images_that_has_grown_is_noticed():
    pixels = samples(12, 6, dtype="u1")
    Path("faces").mkdir()
    for at, face in enumerate(pixels):
        if at == 8:
            old = accumulate("faces")
        Image.fromarray(face.reshape(2, 3)).save(f"faces/{at:02}.png")
    with refused("already hold .* faces/00.png"):
        fit([old, "faces"])
    assert_of(fit([old, "faces/0[89].png", "faces/1*.png"]), pixels)


def test_a_glob_of_moments_and_their_own_data_counts_each_sample_once(old):
    assert_of(fit("*.h5"), X)
    with refused("already hold .* jan.h5"):
        fit(sorted(Path().glob("*.h5")))  # as a shell expands it
    Path("moved").mkdir()
    for name in "old.h5", "jan.h5":
        Path("moved", name).write_bytes(Path(name).read_bytes())
    with refused("old.h5, which do not record whether"):
        fit("moved/*.h5")
    accumulate([old, "feb.h5"]).save("old.h5", overwrite=True)
    Path("jan.h5").unlink()
    with refused("already hold .* feb.h5"):
        fit("*.h5")
    accumulate(JAN).save("old.h5", overwrite=True)
    with refused("old.h5, which do not record whether"):
        fit("*.h5")


def test_many_updates_lose_no_accuracy():
    x = samples(303, 4, offset=1e8)
    moments = accumulate(x[:3])
    for start in range(3, 303, 3):
        moments = accumulate([moments, x[start : start + 3]])
    moments.save("many.h5")
    assert_of(fit("many.h5"), x)


def test_stored_moments_of_every_format_fade():
    for version in ("v1", "v2", "v3"):
        path = Path(__file__).parents[1] / "stored" / version / "moments.h5"
        assert accumulate(path, fade=2).n_samples == 2 * streampca.load(path).n_samples


@pytest.mark.parametrize("call", [fit, accumulate])
def test_the_budget_holds_the_moments_too_and_its_suggestion_is_enough(call):
    x = samples(40, 300)
    inputs = [accumulate(x[:20]), x[20:]]
    with refused("budget is 100 kB") as refusal:
        call(inputs, memory="100kB")
    enough = str(refusal.value).split('"')[1]
    assert streampca._engine.resources.parse_size(enough) > 2 * 8 * 300**2
    assert call(inputs, memory=enough).n_samples == 40


def test_a_model_in_place_of_moments_is_pointed_to_accumulate(old):
    model = fit(JAN, 2)
    model.save("model.h5")
    for wrong in (
        lambda: fit(["model.h5", "feb.h5"], dataset="X"),
        lambda: accumulate([FEB, model]),
        lambda: fit(model),
        lambda: model + old,
        lambda: old + model.rotate(),
    ):
        with refused("`accumulate`"):
            wrong()


def test_the_covariance_and_the_correlation_are_numpys():
    x, weights = samples(50, 300, offset=1e4), np.arange(50) % 3
    x[:, 1], x[:, 2] = 0.1, np.nan
    moments = sum(accumulate(x[at::2], sample_weights=weights[at::2]) for at in range(2))
    x[:, 1] = 0  # NumPy would round the mean of 0.1
    with np.errstate(invalid="ignore"):
        assert_allclose(moments.covariance, np.cov(x.T, fweights=weights), 1e-8, 1e-13)
        assert_allclose(moments.correlation, np.corrcoef(x.repeat(weights, 0).T), 1e-8, 1e-11)
    assert_array_equal(moments.correlation, moments.correlation.T)
    moments.covariance[:] = 0
    assert moments.covariance[0, 0] == pytest.approx(moments.std[0] ** 2)
    assert np.isnan(accumulate(x[:1, 3:]).covariance).all()


@pytest.mark.parametrize(
    "faded",
    [
        lambda old: 0.25 * old + accumulate(FEB),
        lambda old: accumulate([old * np.float32(0.25), FEB]),
        lambda old: accumulate([pickle.loads(pickle.dumps(np.float64(0.25) * old)), FEB]),
        lambda old: accumulate([np.int64(2) * old, FEB], fade=0.125),
    ],
)
def test_faded_moments_equal_weighted_samples(old, faded):
    faded(old).save("faded.h5")
    weights = np.repeat([0.25, 1], 30)
    model, wanted = fit("faded.h5"), fit(X[:60], sample_weights=weights)
    assert model.n_samples == 37.5 and old.n_samples == 30
    assert_allclose(model.explained_variance, wanted.explained_variance, 1e-10)
    centred = X[:60] - np.average(X[:60], 0, weights)
    assert_allclose(streampca.load("faded.h5").covariance, weights * centred.T @ centred / 36.5)


@pytest.mark.parametrize("factor", [0, -1, np.nan, np.inf, True, 1e308])
def test_a_bad_factor_is_refused(old, factor):
    with refused("above 0|overflow"):
        factor * old
    with refused("above 0|overflow"):
        fit([old, FEB], fade=factor)


def test_only_a_number_fades_and_only_moments_do(old):
    for factor in ("0.9", np.ones(6), old, 1j):
        with pytest.raises(TypeError):
            factor * old
    with refused("`fade=` weighs the moments"):
        fit(X, fade=0.9)
    with refused("weights that add up to more than 1"):
        fit(0.01 * old)


def test_the_shell_goes_on(old, capsys):
    shell("accumulate old.h5 feb.h5 --dry-run")
    shell("fit feb.h5 old.h5 --fade 0.5 --dry-run")
    shell("accumulate old.h5 --dry-run")
    out = capsys.readouterr().out
    assert "moments of 30 samples" in out and "moments of 15 samples" in out and "feb.h5" in out
    shell("accumulate old.h5 feb.h5 -o new.h5 --checkpoint kept")
    shell("fit mar.h5 new.h5 -o model.h5 --checkpoint kept")
    assert_of(streampca.load("model.h5"), X)
    assert streampca.load("model.h5").info.passes == 1 and not any(Path("kept").glob("*.check*"))
    shell("accumulate new.h5 mar.h5 -o new.h5 --overwrite", 2)
    shell("accumulate new.h5 feb.h5 --dry-run", 2)
    shell("accumulate old.h5 feb.h5 --fade 2 -o twice.h5")
    assert_of(streampca.load("twice.h5"), np.vstack([JAN, JAN, FEB]))


@pytest.mark.parametrize(
    "job",
    [
        '[fit]\ndata = ["old.h5", "feb.h5"]\nfade = 2\n',
        '[accumulate]\ndata = ["old.h5", "feb.h5"]\nfade = 2\nout = "new.h5"\n[fit]\n',
        'data = ["jan.h5", "copy.h5", "feb.h5"]\nd = "X"\n[accumulate]\nout = "new.h5"\n[fit]\n',
    ],
)
def test_a_job_file_goes_on(old, job):
    shutil.copy("jan.h5", "copy.h5")
    own = "" if job.startswith("data") else 'data = "feb.h5"'
    Path("job.toml").write_text(f'{job}out = "model.h5"\n[project]\nout = "s.npy"\n{own}')
    shell("run job.toml --dry-run")
    shell("run job.toml")
    assert_of(model := streampca.load("model.h5"), np.vstack([JAN, JAN, FEB]))
    assert_allclose(np.load("s.npy")[-30:], model.project(FEB))
    assert Path("new.h5").exists() == ("accumulate" in job)


@pytest.mark.parametrize("start", ['[accumulate]\n{}\nout = "new.h5"\n[fit]', "{}\n[fit]"])
def test_later_tables_inherit_the_data_but_not_the_moments(old, start, capsys):
    def job(data, table):
        tables = start.format(f"data = {data}\nstrict = false")
        Path("job.toml").write_text(f'{tables}\nout = "model.h5"\n{table}')

    job(["old.h5", "feb.h5"], '[project]\nout = "s.npy"')
    shell("run job.toml")
    assert_allclose(np.load("s.npy"), streampca.load("model.h5").project(FEB))
    for data in ["old.h5", "feb.h5"], ["ol*.h5"]:
        job(data, '[report]\nout = "r.html"')
        shell("run job.toml --overwrite --dry-run")
    job(["old.h5"], '[project]\nout = "s.npy"')
    shell("run job.toml --overwrite", 2)
    assert "[project] needs data" in capsys.readouterr().err


def test_a_job_does_not_replace_the_moments_that_it_reads(old):
    tables = '[accumulate]\ndata = ["old.h5", "feb.h5"]\nout = "new.h5"\n[fit]\nout = "old.h5"'
    Path("job.toml").write_text(tables)
    shell("run job.toml --overwrite", 2)
    assert not Path("new.h5").exists()
