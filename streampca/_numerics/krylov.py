"""The Krylov solver, for many samples and many features: one read for each product with ZᵀZ."""

from dataclasses import dataclass, replace

import numpy as np

from .._protocols import Block, Demand, Run
from .._workspace import Workspace
from . import eigen, lanczos
from .centring import origin_for, shifted
from .gaps import Intake, Overflow
from .problem import Features, Problem, Solution, Strategy
from .rank import check_count
from .sketch import Sketcher

_MOST_STEPS = 100
_LIKELY_STEPS = 12  # a steep spectrum takes 4, a flat one 40
_BASIS_SHARE = 0.5  # of the budget
_SINGLE_ABOVE = 4e9  # multiplications in a pass; below it float32 saves nothing that matters
_SINGLE_BIAS = 1.2e-7  # the relative error that rounding each centred value to float32 can leave


def strategy(problem: Problem, memory: int) -> Strategy:
    dtype, width = _dtype(problem), lanczos.block_width(problem.planned, problem.d)
    values = problem.n * problem.row_values
    speed = 2e9 if problem.sparse else 1.6e11 / dtype.itemsize
    step = values * (2 * width / speed + 1e-9) + problem.d * width**2 / 1e9
    demands = _sketch_demand(problem, width), _demand(problem, width, memory)
    return Strategy(demands + demands[1:] * (_LIKELY_STEPS - 1), _LIKELY_STEPS * step, dtype.name)


def solve(problem: Problem, run: Run) -> Solution:
    options, d, dtype = problem.options, problem.d, _dtype(problem)
    wanted = options.n_components
    assert not isinstance(wanted, str)
    width = lanczos.block_width(problem.planned, d)
    sketcher = Sketcher(d, width, problem.intake, options, problem.feature_weights, dtype)
    sketch = run.fold("Surveying", sketcher, _sketch_demand(problem, width))
    spread, rng = sketch.spread, np.random.default_rng(options.seed)
    features = Features.of(
        spread, options.standardize, problem.feature_weights, problem.intake.gaps.absent
    )
    most, variances = features.most_components(), features.variances(options.center)
    if not isinstance(wanted, float):
        wanted = check_count(wanted or most, most)
    factor = features.factor * (variances > 0)

    def operator(rows: np.ndarray) -> np.ndarray:
        origin, rest = np.zeros(d, dtype), np.zeros(d)
        if options.center:
            origin = origin_for(features.mean, features.std, dtype)
            rest = (spread.origin - origin) + spread.offset
        probe = np.multiply(rows.T, factor[:, None], out=np.empty(rows.T.shape, dtype))
        pass_ = _Multiply(problem.intake, origin, probe, (rest @ probe).astype(dtype))
        image = run.fold("Iterating", pass_, _demand(problem, len(rows), run.memory)).image
        if not np.isfinite(image).all():
            raise Overflow
        return np.multiply(image.T, factor / (spread.weight - 1), order="C")

    start: np.ndarray | None = sketch.start(rng)
    del sketch
    search = lanczos.Search(
        wanted, most, variances.sum(), options.tol, _BASIS_SHARE * run.memory, rng
    )
    # Float32 also needs the squares of the values to lie well within its range.
    sizes = np.hypot(features.std, features.mean)[variances > 0]
    if options.precision == "auto" and not all((sizes > 1e-12) & (sizes < 1e12)):
        dtype = np.dtype(np.float64)
    if dtype == np.float32:
        single = replace(search, tol=max(options.tol - _SINGLE_BIAS, 0))
        pairs, start = single.run(operator, start, _MOST_STEPS, fussy=options.precision == "auto")
        pairs = replace(pairs, errors=pairs.errors + _SINGLE_BIAS)
        if start is not None and options.precision == "auto":
            dtype = np.dtype(np.float64)
    if dtype == np.float64:
        pairs, start = search.run(operator, start, _MOST_STEPS)

    if start is not None:
        remedy = (
            f"The Krylov solver did not converge in {_MOST_STEPS} passes: the spectrum is nearly "
            'flat. Raise `tol=` or `memory=`, or use `solver="covariance"` or `solver="gram"`.'
        )
    elif dtype == np.float32:
        remedy = 'Use `precision="float64"`.'
    else:
        remedy = 'Rounding allows no better. Raise `tol=`, or use `solver="covariance"`.'
    return Solution(
        features, eigen.doubt_zeros(pairs, features, options.center), dtype.name, remedy
    )


def _dtype(problem: Problem) -> np.dtype:
    """Of the products, at first."""
    options = problem.options
    if options.precision != "auto":
        return np.dtype(options.precision)
    work = problem.n * problem.d * lanczos.block_width(problem.planned, problem.d)
    single = np.can_cast(problem.dtype, np.float32) and not problem.sparse
    return np.dtype(
        np.float32 if single and options.tol >= 5e-7 and work >= _SINGLE_ABOVE else float
    )


def _demand(problem: Problem, width: int, memory: int) -> Demand:
    """In float64 unless float32 is forced, so that a change of precision needs no more memory."""
    d, values, size = (
        problem.d,
        problem.row_values,
        4 if problem.options.precision == "float32" else 8,
    )
    room = lanczos.room_within(_BASIS_SHARE * memory, width, d)
    held = lanczos.footprint(width, room, d) + 128 * d
    return Demand(
        rows=max(256, min(2**20 // values, 2**22 // width)) if not problem.sparse else 2**14,
        per_row=values * (40 if problem.sparse else size)
        + problem.intake.gaps.per_row(values)
        + 16 * width,
        state=(8 + size) * d * width,
        constants=size * d * width,
        held=held - 8 * d * width,
        after=held + 8 * d * width,
    )


def _sketch_demand(problem: Problem, width: int) -> Demand:
    step = _demand(problem, width, 0)
    return replace(step, state=problem.d * (32 * width + 160), constants=0, held=0, after=0)


@dataclass(frozen=True)
class _Image:
    image: np.ndarray  # (d, b)


@dataclass(frozen=True)
class _Multiply:
    """The pass that sums (X − mean)ᵀ (X − mean) P.

    Blocks are only moved to `origin`. The rest of the mean comes out of the scores as `bias`, and
    need not come out of the left factor, since centred scores sum to zero.
    """

    intake: Intake
    origin: np.ndarray  # (d,)
    probe: np.ndarray  # P (d, b)
    bias: np.ndarray  # (b,)

    def empty(self) -> _Image:
        return _Image(np.zeros(self.probe.shape))

    def add(self, state: _Image, start: int, block: Block, workspace: Workspace) -> _Image:
        block, weights = self.intake(start, block, workspace)
        z = shifted(block, self.origin, workspace)
        scores = z @ self.probe - self.bias
        if weights is not None:
            scores *= weights[:, None]
        return _Image(np.add(state.image, z.T @ scores, out=state.image))

    def merge(self, left: _Image, right: _Image) -> _Image:
        return _Image(np.add(left.image, right.image, out=left.image))
