"""Each step in plain NumPy and pandas, on a whole float64 array."""

import numpy as np
import pandas as pd


def counts(n=120, d=30, seed=0):
    """Sparse counts with some structure, an empty sample and an empty feature."""
    rng = np.random.default_rng(seed)
    rates = rng.gamma(0.6, size=(n, 3)) @ rng.gamma(0.8, size=(3, d)) * rng.lognormal(size=d)
    x = rng.poisson(rates / 2).astype(float)
    x[7] = x[:, 4] = 0
    return x


def _over(x, divisors):
    return x / np.where(divisors == 0, np.inf, divisors)


def _variable(x, count):
    table = pd.DataFrame(np.expm1(x)).agg(["mean", "var"]).T
    mean = table["mean"].replace(0, 1e-12)
    dispersion = np.log((table["var"] / mean).replace(0, np.nan))
    groups = dispersion.groupby(pd.cut(np.log1p(mean), 20), observed=True)
    score = (dispersion - groups.transform("mean")) / groups.transform("std")
    score[dispersion.notna() & (groups.transform("count") == 1)] = 1
    return np.flatnonzero(score >= score.nlargest(count).min() - 1e-9)


def _detrended(x):
    time, result = np.arange(len(x)), x.copy()
    for column, has in zip(result.T, ~np.isnan(x).T, strict=True):
        column -= np.polyval(np.polyfit(time[has], column[has], 1), time)
    return result


def step(x, text, groups=None):
    name, _, argument = text.partition("=")
    sums, mean = np.nansum(x, axis=1, keepdims=True), np.nanmean(x, axis=0)
    match name:
        case "total":
            return _over(x, sums) * float(argument or np.median(sums[sums != 0]))
        case "l2":
            return _over(x, np.sqrt(np.nansum(x**2, axis=1, keepdims=True)))
        case "snv":
            deviation = np.nanstd(x, axis=1, ddof=1, keepdims=True)
            return _over(x - np.nanmean(x, axis=1, keepdims=True), deviation)
        case "log1p" | "sqrt":
            return getattr(np, name)(x)
        case "asinh":
            return np.arcsinh(x / float(argument))
        case "keep":
            return x[:, slice(*map(int, argument.split(":")))]
        case "variable":
            return x[:, _variable(x, int(argument))]
        case "zscore":
            limit = float(argument or np.inf)
            return np.clip(_over(x - mean, np.nanstd(x, axis=0, ddof=1)), -limit, limit)
        case "balance":
            return x / np.sqrt(np.nanvar(x, axis=0, ddof=1).sum())
        case "poisson":
            return _over(x, np.sqrt(sums * np.nansum(x, axis=0)))
        case "binomial":
            return _over(x - mean, np.sqrt(mean * (1 - mean / 2)))
        case "anomaly":
            return x - pd.DataFrame(x).groupby(groups).transform("mean").to_numpy()
        case "detrend":
            return _detrended(x)
    raise AssertionError(text)


def after(x, steps, groups=None):
    for text in steps:
        x = step(np.array(x, float), text, groups)
    return x
