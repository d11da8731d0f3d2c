"""Checks the options of a fit, before any work."""

from collections.abc import Collection
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._errors import InputError
from .._numerics.choose import SOLVERS
from .._numerics.problem import Options, Wanted
from .._numerics.rank import checked_count


def checked(options: Options) -> Options:
    for name in ("center", "standardize", "whiten"):
        _one_of(name, getattr(options, name), (True, False))
    _one_of("missing", options.missing, ("error", "mean", "drop"))
    _one_of("solver", options.solver, ("auto", *SOLVERS))
    _one_of("passes", options.passes, ("auto", 1, 2))
    _one_of("precision", options.precision, ("auto", "float32", "float64"))
    if not (isinstance(options.tol, Real) and 0 < options.tol < 1):
        raise InputError(f"`tol=` must lie between 0 and 1, not {options.tol!r}.")
    if not (isinstance(options.seed, Integral) and options.seed >= 0):
        raise InputError(f"`seed=` must be a whole number of 0 or more, not {options.seed!r}.")
    return replace(
        options,
        n_components=checked_count(options.n_components),
        center=bool(options.center),
        standardize=bool(options.standardize),
        whiten=bool(options.whiten),
    )


def check_shape(name: str, n: float, d: int, wanted: Wanted) -> None:
    if d == 0:
        raise InputError(f"{name} has no features. Check `dataset=` and `sample_axes=`.")
    if n < 2:
        raise InputError(
            f"{name} has {n} sample{'s' * (n != 1)}, and PCA needs at least 2. "
            "Samples lie along axis 0 unless `sample_axes=` says otherwise."
        )
    if isinstance(wanted, int) and wanted > min(n, d):
        raise InputError(
            f"`n_components={wanted}` is too many: {name} has {n} samples and {d} features, "
            f"so it has at most {min(n, d)} components."
        )


def _one_of(name: str, value: Any, choices: Collection[object]) -> None:
    if np.ndim(value) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(f"`{name}=` must be one of {listed}; not {value!r}.")
