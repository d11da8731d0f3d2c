"""The right answer: the SVD of the centred data in float64."""

from types import SimpleNamespace

import numpy as np
import scipy.sparse


def oracle(data, k=None, *, center=True, standardize=False, feature_weights=None):
    x = data.toarray() if scipy.sparse.issparse(data) else np.asarray(data)
    x = x.reshape(len(x), -1).astype(np.float64)
    # Centring twice takes out the rounding of a large mean.
    mean = x.mean(axis=0)
    centred = x - mean
    centred -= centred.mean(axis=0)
    std = np.sqrt((centred**2).sum(axis=0) / (len(x) - 1))
    scale = np.where(std > 1e-15 * abs(mean), std, 1) if standardize else np.ones_like(std)
    z = (centred if center else x) / scale
    if feature_weights is not None:
        z = z * np.ravel(feature_weights)
    singular, components = _svd(z)
    size = abs(components)
    largest = np.argmax(size >= size.max(axis=1, keepdims=True) * (1 - 1e-9), axis=1)
    components *= np.sign(components[np.arange(len(components)), largest])[:, None]
    variance = singular**2 / (len(x) - 1)
    return SimpleNamespace(
        mean=mean,
        std=std,
        scale=scale,
        components=components[:k],
        variance=variance[:k],
        total=variance.sum(),
        scores=z @ components[:k].T,
    )


def _svd(z):
    """The singular values and right vectors. LAPACK is quicker on tall matrices, and without Q."""
    if len(z) >= z.shape[1]:
        return np.linalg.svd(np.linalg.qr(z, mode="r"))[1:]
    vectors, singular, _ = np.linalg.svd(z.T, full_matrices=False)
    return singular, vectors.T


def variance_error(model, truth):
    """The largest relative error among the variances that the oracle does not put at zero."""
    found, wanted = model.explained_variance, truth.variance[: len(model.explained_variance)]
    real = wanted > 1e-26 * wanted[0]
    assert (found[~real] == 0).all()
    return np.max(abs(found[real] / wanted[real] - 1), initial=0)


def samples(n, d, *, dtype=np.float64, offset=0.0, decay=1.0, seed=0):
    """Correlated samples whose variances fall as 1/i^decay."""
    rng = np.random.default_rng(seed)
    rank = min(n, d)
    basis = np.linalg.qr(rng.standard_normal((d, rank)))[0].T
    x = rng.standard_normal((n, rank)) * np.arange(1, rank + 1) ** (-decay / 2) @ basis
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return x > 0
    if dtype.kind == "f":
        return (x + offset).astype(dtype)
    middle = 128 if dtype.kind == "u" else 0
    return (np.clip(np.rint(x / x.std() * 35), -128, 127) + middle).astype(dtype)
