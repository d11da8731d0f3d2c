"""What a solver is asked, and what it answers."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from .._errors import InputError
from .._protocols import Demand
from .gaps import Intake, Overflow
from .spread import Spread

EPS = float(np.finfo(np.float64).eps)

Wanted = int | float | str | None
"""A count of components, a fraction of the variance, the name of a rule, or all."""


@dataclass(frozen=True)
class Options:
    """The choices of a fit that decide its result, already checked."""

    n_components: Wanted = None
    center: bool = True
    standardize: bool = False
    whiten: bool = False
    missing: str = "error"
    solver: str = "auto"
    passes: int | str = "auto"
    precision: str = "auto"
    tol: float = 1e-6
    seed: int = 0


@dataclass(frozen=True)
class Problem:
    n: int
    d: int
    dtype: np.dtype
    options: Options
    nonzeros: int | None = None
    intake: Intake = Intake()  # noqa: RUF009  # frozen
    feature_weights: np.ndarray | None = None

    @property
    def sparse(self) -> bool:
        return self.nonzeros is not None

    @property
    def row_values(self) -> int:
        """The values that a row stores, on average."""
        return self.d if self.nonzeros is None else ceil(self.nonzeros / max(self.n, 1)) + 1

    @property
    def bytewise(self) -> bool:
        """Whether the exact integer kernel can serve."""
        return (
            self.dtype.itemsize == 1
            and not self.sparse
            and self.intake.weights is None
            and self.options.precision == "auto"
        )

    @property
    def promise(self) -> float:
        """The relative error that a direct solver must not exceed where it can be helped."""
        narrow = self.dtype.kind == "f" and self.dtype.itemsize < 8
        return 1e-6 if narrow or self.options.precision == "float32" else 1e-10

    @property
    def planned(self) -> int:
        """The components to make room for. A fraction or a rule is taken to keep few."""
        wanted, most = self.options.n_components, min(self.n, self.d)
        return most if wanted is None else min(wanted if isinstance(wanted, int) else 32, most)


@dataclass(frozen=True)
class Strategy:
    """A solver's forecast, made without reading."""

    demands: tuple[Demand, ...]  # one for each pass
    seconds: float  # of arithmetic on one core; rough, and only for ranking solvers
    kernel: str


@dataclass(frozen=True)
class Features:
    """Each feature's statistics. The matrix to decompose is (x − mean) · factor."""

    count: int
    weight: float
    mean: np.ndarray
    std: np.ndarray
    scale: np.ndarray
    factor: np.ndarray  # the feature's weight over its scale
    varying: np.ndarray  # False where it is constant to within rounding
    absent: np.ndarray  # True where it is missing in every sample

    @staticmethod
    def of(
        spread: Spread,
        standardize: bool,
        weights: np.ndarray | None = None,
        absent: np.ndarray | None = None,
    ) -> "Features":
        if spread.count < 2 or spread.weight <= 1 + 1e-4:  # shares may add up to just over 1
            raise InputError(
                f"PCA needs at least 2 samples, with weights that add up to more than 1, but "
                f"{spread.count} are left, of weight {spread.weight:g}, once `missing=` and "
                "`sample_weights=` are applied. A weight says how often a sample occurs."
            )
        mean, std = spread.mean, np.sqrt(spread.squares / (spread.weight - 1))
        if not np.isfinite(std).all():
            raise Overflow
        varying = std > 4 * EPS * abs(mean)
        scale = np.where(varying & standardize, std, 1.0)
        factor = (1.0 if weights is None else weights) / scale
        absent = np.zeros(len(mean), bool) if absent is None else absent
        return Features(spread.count, spread.weight, mean, std, scale, factor, varying, absent)

    def variances(self, center: bool) -> np.ndarray:
        """The diagonal of the covariance that is decomposed."""
        about_mean = (self.std * self.factor * self.varying) ** 2
        if center:
            return about_mean
        return about_mean + (self.mean * self.factor) ** 2 * (self.weight / (self.weight - 1))

    def greatest_rank(self, center: bool) -> int:
        """n centred samples span n − 1 directions, whatever rounding says."""
        varying = int(np.count_nonzero(self.variances(center=True)))
        return min(self.count - 1, varying) + (0 if center else 1)

    def most_components(self) -> int:
        return min(self.count, int(np.count_nonzero(~self.absent)))


@dataclass(frozen=True)
class Eigenpairs:
    values: np.ndarray  # (k,) descending; exactly 0 beyond the numerical rank
    vectors: np.ndarray  # (k, d) orthonormal rows; any finite numbers where the value is 0
    errors: np.ndarray  # (k,) estimated, relative
    spectrum: np.ndarray | None = None  # all the values, where they are known


@dataclass(frozen=True)
class Solution:
    features: Features
    pairs: Eigenpairs
    kernel: str
    remedy: str
    """What to change if the errors are too large."""
