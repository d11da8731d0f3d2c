import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import streampca
from streampca._numerics.rank import _marchenko_pastur_median
from tests.oracle import samples


def noisy(n, d, rank, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d)) + rng.standard_normal(
        (n, d)
    )


@pytest.mark.parametrize(
    "x",
    [noisy(300, 20, 4), noisy(60, 40, 9), samples(200, 30), samples(50, 2), load_digits().data],
    ids=["planted", "few samples", "no gap", "two features", "digits"],
)
def test_mle_agrees_with_scikit_learn(x):
    varying = x[:, x.std(axis=0) > 0]  # it would take the digits' blank corners for noise
    theirs = PCA("mle", svd_solver="full").fit(varying)
    assert streampca.fit(x, "mle").n_components == theirs.n_components_


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("dead", ["constant", "absent", "of no weight"])
@pytest.mark.parametrize(
    ("rule", "n", "d"), [("mle", 300, 40), ("gavish-donoho", 300, 40), ("gavish-donoho", 60, 70)]
)
def test_dead_features_do_not_count_as_noise(rule, n, d, dead, solver):
    extra = {"constant": 7.1, "absent": np.nan, "of no weight": noisy(n, 3 * d, 1, seed=1)}[dead]
    x = np.hstack([noisy(n, d, 4), np.broadcast_to(extra, (n, 3 * d))])
    weights = np.arange(4 * d) < d if dead == "of no weight" else None
    options = {"solver": solver, "feature_weights": weights}
    assert streampca.fit(x, rule, **options).n_components == 4
    assert streampca.fit(x, 20, **options).truncate(rule).n_components == 4


@pytest.mark.parametrize("rule", ["mle", "gavish-donoho"])
def test_a_rule_keeps_one_component_of_constant_data(rule):
    assert streampca.fit(np.ones((10, 3)), rule).explained_variance.tolist() == [0]


@pytest.mark.parametrize("shape", [(400, 100), (100, 400), (200, 200)])
def test_gavish_donoho_finds_a_planted_rank(shape):
    x = noisy(*shape, 7)
    assert streampca.fit(x, "gavish-donoho").n_components == 7
    assert streampca.fit(x, 20).truncate("gavish-donoho").n_components == 7


def test_the_square_threshold_is_the_published_one():
    assert 4 / np.sqrt(3 * _marchenko_pastur_median(1)) == pytest.approx(2.858, abs=5e-4)


def test_a_rule_needs_the_whole_spectrum():
    x = noisy(100, 60, 3)
    with pytest.raises(ValueError, match="only the leading variances"):
        streampca.fit(x, "mle", solver="krylov")
    with pytest.raises(ValueError, match="whole spectrum"):
        streampca.fit(x, 5, solver="krylov").truncate("mle")
    with pytest.raises(ValueError, match="as many samples"):
        streampca.fit(x.T, "mle")
