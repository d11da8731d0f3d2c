"""The `Problem` that a solver is given, and the `Solution` that it returns."""

from dataclasses import dataclass, field
from math import ceil

import numpy as np

from .._errors import InputError
from .._options import Options
from .._protocols import Demand
from .missing import Overflow
from .moments import Sums
from .scale import Scale, varies
from .weights import SampleWeights

EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Problem:
    n: int
    d: int
    dtype: np.dtype
    options: Options
    nonzeros: int | None = None
    weights: SampleWeights = field(default_factory=SampleWeights)
    feature_weights: np.ndarray | None = None
    absent: np.ndarray | None = None
    """(d,) marks the features that are missing in every sample, and have been filled with 0."""
    filled: float = 0.0
    """The share of the values that are missing, not counting absent features."""
    keeps_sums: bool = False
    """Whether the solution should carry the sums, if the solver finds them."""
    by_features: bool = False
    """Whether the Krylov solver should read blocks of features, as the storage favours."""

    @property
    def sparse(self) -> bool:
        return self.nonzeros is not None

    @property
    def row_values(self) -> int:
        """Return how many values a row stores, on average."""
        return self.d if self.nonzeros is None else ceil(self.nonzeros / max(self.n, 1)) + 1

    @property
    def promise(self) -> float:
        """Return the relative error that a direct solver must stay within, if the data allows."""
        if self.options.tol > Options.tol:
            return self.options.tol
        narrow = self.dtype.name in ("float32", "float16", "bfloat16")
        return 1e-6 if narrow or self.options.precision == "float32" else 1e-10

    @property
    def planned(self) -> int:
        """Return how many components to make room for. A fraction or a rule is taken to keep 32."""
        wanted, most = self.options.n_components, min(self.n, self.d)
        return most if wanted is None else min(wanted if isinstance(wanted, int) else 32, most)


@dataclass(frozen=True)
class Strategy:
    """A solver's estimate of its passes and its time, made without reading the data."""

    demands: tuple[Demand, ...]  # one for each pass
    seconds: float  # the time of the arithmetic on one core; rough, and only for ranking solvers
    kernel: str


@dataclass(frozen=True)
class Features:
    """Each feature's statistics. The matrix to decompose is `scale` applied to x − mean."""

    count: int
    weight: float
    mean: np.ndarray
    std: np.ndarray
    scale: Scale
    varying: np.ndarray  # False where it is constant to within rounding
    absent: np.ndarray  # True where it is missing in every sample

    @staticmethod
    def of(
        sums: Sums,
        standardize: bool,
        weights: np.ndarray | None = None,
        absent: np.ndarray | None = None,
    ) -> "Features":
        # Weights that are shares of 1 may add up to just over 1.
        if sums.count < 2 or sums.weight <= 1 + 1e-4:
            raise InputError(
                f"PCA needs at least 2 samples, with weights that add up to more than 1, but "
                f"{sums.count} are left, of weight {sums.weight:g}, once `missing=` and "
                "`sample_weights=` are applied. A weight says how often a sample occurs."
            )
        mean, std = sums.mean, np.sqrt(sums.squares / (sums.weight - 1))
        if not np.isfinite(std).all():
            raise Overflow
        scale = Scale.of(mean, std, standardize, weights)
        absent = np.zeros(len(mean), bool) if absent is None else absent
        return Features(sums.count, sums.weight, mean, std, scale, varies(mean, std), absent)

    def variances(self, center: bool) -> np.ndarray:
        """Return the diagonal of the covariance that is decomposed."""
        about_mean = (self.std * self.scale.factor * self.varying) ** 2
        if center:
            return about_mean
        return about_mean + (self.mean * self.scale.factor) ** 2 * (self.weight / (self.weight - 1))

    def greatest_rank(self, center: bool) -> int:
        """Return the highest possible rank, since n centred samples span n − 1 directions."""
        return min(self.count - 1, self.count_varying()) + (0 if center else 1)

    def count_varying(self) -> int:
        """Count the features that are not constant, absent or of weight 0."""
        return int(np.count_nonzero(self.variances(center=True)))

    def most_components(self) -> int:
        return min(self.count, int(np.count_nonzero(~self.absent)))


@dataclass(frozen=True)
class Eigenpairs:
    values: np.ndarray  # (k,) descending; exactly 0 beyond the numerical rank
    vectors: np.ndarray  # (k, d) orthonormal rows; any finite numbers where the value is 0
    errors: np.ndarray  # (k,) the estimated relative error of each value
    spectrum: np.ndarray | None = None  # all the values, where they are known


@dataclass(frozen=True)
class Solution:
    features: Features
    pairs: Eigenpairs
    kernel: str
    remedy: str
    """The advice to give the user if the errors are too large."""
    sums: Sums | None = None
    filled: float = 0.0
    """The share of the values that were missing, not counting absent features."""
