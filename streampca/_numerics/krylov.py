"""The Krylov solver, for many samples and many features: one read for each product with ZᵀZ."""

from dataclasses import dataclass, replace

import numpy as np

from .._protocols import Block, Demand, Run
from .._workspace import Workspace
from . import lanczos
from .centring import origin_for, shifted
from .eigen import doubt_zeros
from .gaps import Intake, Overflow
from .problem import Features, Problem, Solution, Strategy
from .rank import check_count
from .sketch import Sketcher
from .spread import Spread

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
    options, dtype = problem.options, _dtype(problem)
    width = lanczos.block_width(problem.planned, problem.d)
    sketcher = Sketcher(problem.d, width, problem.intake, options, problem.feature_weights, dtype)
    sketch = run.fold("Surveying", sketcher, _sketch_demand(problem, width))
    spread, rng = sketch.spread, np.random.default_rng(options.seed)
    start = sketch.start(rng)
    del sketch
    features = Features.of(
        spread, options.standardize, problem.feature_weights, problem.intake.gaps.absent
    )
    wanted, most = options.n_components, features.most_components()
    assert not isinstance(wanted, str)
    wanted = wanted if isinstance(wanted, float) else check_count(wanted or most, most)
    trace = features.variances(options.center).sum()

    def allows(width: int) -> bool:
        return run.fits(_demand(problem, width, run.memory))

    memory = _BASIS_SHARE * run.memory
    search = lanczos.Search(wanted, most, trace, options.tol, memory, allows, rng)
    forced = options.precision == "float32"
    if dtype == np.float32 and (forced or _within_single_range(features)):
        operator = _operator(problem, run, spread, features, np.float32)
        single = replace(search, tol=max(options.tol - _SINGLE_BIAS, 0))
        outcome = single.run(operator, start, _MOST_STEPS, fussy=not forced)
        if forced or outcome.converged:
            return _solution(outcome, features, options.center, "float32")
        start = outcome.block
    operator = _operator(problem, run, spread, features, np.float64)
    return _solution(search.run(operator, start, _MOST_STEPS), features, options.center, "float64")


def _solution(outcome: lanczos.Outcome, features: Features, center: bool, kernel: str) -> Solution:
    pairs, remedy = outcome.pairs, 'Rounding allows no better. Use `solver="covariance"`.'
    if kernel == "float32":  # which cannot tell a small variance from none
        errors = np.where(pairs.values > 0, pairs.errors + _SINGLE_BIAS, 1.0)
        pairs, remedy = replace(pairs, errors=errors), 'Use `precision="float64"`.'
    if not outcome.converged:
        remedy = (
            "The Krylov solver did not converge: the spectrum is nearly flat. "
            'Raise `tol=` or `memory=`, or use `solver="covariance"` or `solver="gram"`.'
        )
    return Solution(features, doubt_zeros(pairs, features, center), kernel, remedy)


def _operator(
    problem: Problem, run: Run, spread: Spread, features: Features, dtype: type
) -> lanczos.Operator:
    """Multiplication by the covariance of the centred, scaled data, at one read each time."""
    center = problem.options.center
    origin = origin_for(features.mean * center, features.std, dtype)
    rest = ((spread.origin - origin) + spread.offset) * center
    factor = features.factor * (features.variances(center) > 0)

    def multiply(rows: np.ndarray) -> np.ndarray:
        probe = np.multiply(rows, factor, out=np.empty(rows.shape, dtype))
        pass_ = _Multiply(problem.intake, origin, probe, (probe @ rest).astype(dtype))
        image = run.fold("Iterating", pass_, _demand(problem, len(rows), run.memory)).image
        if not np.isfinite(image).all():
            raise Overflow
        return np.multiply(image, factor / (spread.weight - 1), out=image)

    return multiply


def _within_single_range(features: Features) -> bool:
    """Whether the squares of the values neither overflow nor vanish in float32."""
    sizes = np.hypot(features.std, features.mean)
    return all((sizes == 0) | ((sizes > 1e-12) & (sizes < 1e12)))


def _dtype(problem: Problem) -> np.dtype:
    """Of the products, at first."""
    options = problem.options
    if options.precision != "auto":
        return np.dtype(options.precision)
    work = problem.n * problem.d * lanczos.block_width(problem.planned, problem.d)
    narrow = np.can_cast(problem.dtype, np.float32) and not problem.sparse
    single = narrow and options.tol >= 4 * _SINGLE_BIAS and work >= _SINGLE_ABOVE
    return np.dtype(np.float32 if single else np.float64)


def _demand(problem: Problem, width: int, memory: int) -> Demand:
    """In float64 unless float32 is forced, so that a change of precision needs no more memory."""
    d, values = problem.d, problem.row_values
    size = 4 if problem.options.precision == "float32" else 8
    shifting = values * (40 if problem.sparse else size) + problem.intake.gaps.per_row(values)
    room = lanczos.room_within(_BASIS_SHARE * memory, width, d)
    held = lanczos.footprint(width, room, d) + 128 * d
    return Demand(
        rows=max(256, min(2**20 // values, 2**22 // width)) if not problem.sparse else 2**14,
        per_row=shifting + 16 * width,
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
    image: np.ndarray  # (b, d)


@dataclass(frozen=True)
class _Multiply:
    """The pass that sums P (X − mean)ᵀ (X − mean).

    Blocks are only moved to `origin`. The rest of the mean comes out of the scores as `bias`, and
    need not come out of the last factor, since centred scores sum to zero.
    """

    intake: Intake
    origin: np.ndarray  # (d,)
    probe: np.ndarray  # P (b, d)
    bias: np.ndarray  # (b,)

    def empty(self) -> _Image:
        return _Image(np.zeros(self.probe.shape))

    def add(self, state: _Image, start: int, block: Block, workspace: Workspace) -> _Image:
        block, weights = self.intake(start, block, workspace)
        z = shifted(block, self.origin, workspace)
        scores = z @ self.probe.T - self.bias
        if weights is not None:
            scores *= weights[:, None]
        return _Image(np.add(state.image, scores.T @ z, out=state.image))

    def merge(self, left: _Image, right: _Image) -> _Image:
        return _Image(np.add(left.image, right.image, out=left.image))
