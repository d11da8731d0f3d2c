"""The Krylov solver, for many samples and many features: one read for each product with ZᵀZ.

Wide data that is stored feature by feature, as genotypes are, is solved as its transpose.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ..._blas import matmul
from ..._protocols import Block, Demand, Run
from ..._workspace import Workspace
from ..eigen import mark_uncertain_zeros
from ..kernels import products_for
from ..kernels.products import ByteProducts, Probe, Products
from ..missing import Overflow
from ..moments import VECTORS, Sums
from ..problem import EPS, Eigenpairs, Features, Problem, Solution, Strategy
from ..rank import check_count
from ..scale import reciprocal
from . import lanczos, refined, transposed
from .sketch import Sketcher

_MOST_STEPS = 100  # a fit that has not converged after this many reads in float64 is refused
_LIKELY_STEPS = 6  # images, fields and counts took 3 to 9; a flat spectrum takes 40
_BASIS_SHARE = 0.5  # the share of the budget that the basis may take
# The most noise in fixed point, relative to the last variance. The last read squares the error,
# which would not be enough for more noise.
_MOST_NOISE = 1e-4
_FLOAT32_BIAS = 1.2e-7  # the relative error that rounding each centred value to float32 can leave


def strategy(problem: Problem, memory: int) -> Strategy:
    if problem.by_features:
        return transposed.strategy(problem, strategy(transposed.problem_of(problem), memory))
    width = lanczos.block_width(problem.planned, problem.d)
    ways = products_for(problem, width)
    first, last = (_demand(products, width, memory) for products in (ways[0], ways[-1]))
    seconds, solving = 2 * problem.row_values * width / ways[0].speed, problem.d * width**2 / 2e9
    passes = _sketch_demand(ways[0], width), *[first] * (_LIKELY_STEPS - 2), last
    demands = tuple(replace(each, seconds=seconds, solving=solving) for each in passes)
    return Strategy(demands, len(demands) * (problem.n * seconds + solving), ways[0].name)


def solve(problem: Problem, run: Run) -> Solution:
    """Iterate with the fastest products, and go on with more accurate ones if they prove coarse."""
    if problem.by_features:
        return transposed.solve(problem, run, solve)
    options, width = problem.options, lanczos.block_width(problem.planned, problem.d)
    *rounding, last = ways = products_for(problem, width)
    sketcher = Sketcher(problem, width, ways[0])
    sketch = run.fold("Sketching", sketcher, _sketch_demand(ways[0], width))
    sums, rng = sketch.sums, np.random.default_rng(options.seed)
    start = sketch.start(rng)
    del sketch
    features = Features.of(sums, options.standardize, problem.feature_weights, problem.absent)
    wanted, most = options.n_components, features.most_components()
    assert not isinstance(wanted, str)
    wanted = wanted if isinstance(wanted, float) else check_count(wanted or most, most)
    trace = features.variances(options.center).sum()

    def allows(width: int) -> bool:
        return run.fits(_demand(last, width, run.memory))

    memory = _BASIS_SHARE * run.memory
    search = lanczos.Search(wanted, most, trace, options.tol, memory, allows, rng)
    for products in rounding:
        covariance = _Covariance(products, run, sums, features)
        if isinstance(products, ByteProducts):
            with suppress(_TooCoarse):
                outcome = _in_fixed_point(search, covariance, start)
                return _solution(outcome, features, options.center, products)
        elif _suits_float32(problem, features):
            outcome = _in_floats(search, covariance, start, give_up=True)
            if outcome.converged:
                return _solution(outcome, features, options.center, products)
            start = outcome.block
    outcome = _in_floats(search, _Covariance(last, run, sums, features), start, give_up=False)
    return _solution(outcome, features, options.center, last)


def _in_floats(
    search: lanczos.Search, covariance: "_Covariance", start: np.ndarray, give_up: bool
) -> lanczos.Outcome:
    if covariance.products.dtype == np.float64:
        return search.run(covariance.times, start, _MOST_STEPS)
    search = replace(search, tol=max(search.tol - _FLOAT32_BIAS, 0))
    outcome = search.run(covariance.times, start, _MOST_STEPS, give_up)
    pairs = outcome.pairs  # float32 cannot tell a small variance from 0
    errors = np.where(pairs.values > 0, pairs.errors + _FLOAT32_BIAS, 1.0)
    return replace(outcome, pairs=replace(pairs, errors=errors))


class _TooCoarse(Exception):
    """Fixed point cannot reach the tolerance. `start` then holds the best vectors so far."""


def _in_fixed_point(
    search: lanczos.Search, covariance: "_Covariance", start: np.ndarray
) -> lanczos.Outcome:
    """Iterate on rounded products, and then find the variances along the result exactly.

    That squares the error of rounding, so the iteration is not shown it: its blocks are made
    symmetric. One more component than is wanted tells the gap to the rest of the spectrum.
    """
    k, steps = int(search.wanted), 0
    if k >= search.most:
        raise _TooCoarse

    def symmetric(rows: np.ndarray) -> np.ndarray:
        nonlocal steps
        image, steps = covariance.times(rows), steps + 1
        inner = image @ rows.T
        skew = (inner - inner.T) / 2
        if steps == 1:
            values, vectors = np.linalg.eigh(inner - skew)
            small = vectors[:, : len(rows) - k + 1]
            if not abs(small.T @ skew @ small).max() < _MOST_NOISE * values[-k - 1]:
                raise _TooCoarse
        image -= skew @ rows
        return image

    further = replace(search, wanted=k + 1, tol=0.75 * search.tol)
    outcome = further.run(symmetric, start, _MOST_STEPS)
    rough, rows = outcome.pairs.values, outcome.pairs.vectors
    start[: k + 1] = rows
    if not rough.all():
        raise _TooCoarse
    exact, moved = covariance.within(rows)
    # The values beyond are taken to fall as the last ones do, until they make up the variance.
    slope = (rough[k // 2] - rough[k]) / (k - k // 2)
    count = min(max(search.trace - rough[:k].sum(), 0) / rough[k] + 1, rows.shape[1])
    rounding = refined.errors(rough, exact, rough[k] - slope * np.arange(count))[:k]
    errors = outcome.pairs.errors[:k] + rounding + 2 * moved[:k]
    if outcome.converged and not errors.max() <= search.tol:
        raise _TooCoarse
    values, mixing = np.linalg.eigh(exact)
    return replace(outcome, pairs=Eigenpairs(values[:0:-1], mixing.T[:0:-1] @ rows, errors))


def _solution(
    outcome: lanczos.Outcome, features: Features, center: bool, products: Products
) -> Solution:
    remedy = 'Use `precision="float64"`.'
    if not outcome.converged:
        remedy = (
            "The Krylov solver did not converge: the spectrum is nearly flat. "
            'Raise `tol=` or `memory=`, or use `solver="covariance"` or `solver="gram"`.'
        )
    elif products.name == "float64":
        remedy = 'Rounding allows no better. Use `solver="covariance"`.'
    pairs = mark_uncertain_zeros(outcome.pairs, features, center)
    return Solution(features, pairs, products.name, remedy)


def _suits_float32(problem: Problem, features: Features) -> bool:
    """Return whether float32 can hold the data's squares, and a point near its mean."""
    sizes = np.hypot(features.std, features.mean)
    near = np.can_cast(problem.dtype, np.float32) or all(
        (sizes < 1e6 * features.std)[features.varying]
    )
    return near and all((sizes == 0) | ((sizes > 1e-12) & (sizes < 1e12)))


def _demand(products: Products, width: int, memory: int) -> Demand:
    problem, d = products.problem, products.problem.d
    rows, per_row, per_slice = products.footprint(width)
    room = lanczos.room_within(_BASIS_SHARE * memory, width, d)
    held = lanczos.footprint(width, room, d) + 8 * VECTORS * d  # with the features' statistics
    block, scores = 8 * d * width, 2 * 8 * width  # the scores before and after their weights
    return Demand(
        rows=rows,
        per_row=per_row + problem.weights.per_row(problem.row_values) + scores,
        state=block + per_slice,  # `block` is the image that the pass sums
        constants=products.dtype.itemsize * d * width,  # the probe
        held=held - block,  # the image is one of the iteration's blocks
        after=held + block,  # the components that are taken from the basis
    )


def _sketch_demand(products: Products, width: int) -> Demand:
    step, d = _demand(products, width, 0), products.problem.d
    centring = step.per_row + products.statistics_per_row
    # Beside a step's state: the probe, one slice's scaled probe, and the statistics.
    state = step.state + 8 * d * (2 * width + VECTORS)
    return replace(step, per_row=centring, state=state, constants=0, held=0, after=0)


@dataclass(frozen=True)
class _Covariance:
    """The covariance of the centred, scaled data. Each product with it is one read."""

    products: Products
    run: Run
    sums: Sums
    features: Features

    def times(self, rows: np.ndarray) -> np.ndarray:
        image = self._fold("Iterating", _Multiply(*self._parts(rows)))
        return np.multiply(image, self._factor, out=image)

    def within(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return P A Pᵀ, where P is the orthonormal `rows` after rounding.

        Also return the squared distance by which the rounding moved each row.
        """
        pass_ = _Square(*self._parts(rows))
        reduced = self._fold("Refining", pass_)
        rounded = pass_.probe.values * reciprocal(self._factor)
        rounded *= pass_.probe.steps[:, None]
        lengths, axes = np.linalg.eigh(matmul(rounded, rounded.T))
        whitening = axes / np.sqrt(np.maximum(lengths, EPS)) @ axes.T
        rounded -= rows
        return whitening @ reduced @ whitening, np.einsum("ij,ij->i", rounded, rounded)

    @property
    def _factor(self) -> np.ndarray:
        center = self.products.problem.options.center
        return self.features.scale.factor * (self.features.variances(center) > 0)

    def _parts(self, rows: np.ndarray) -> tuple[Products, np.ndarray, Probe, np.ndarray]:
        products, center = self.products, self.products.problem.options.center
        origin = products.origin(self.features.mean * center, self.features.std)
        rest = ((self.sums.origin - origin) + self.sums.offset) * center
        probe = products.probe(rows, self._factor)
        return products, origin, probe, probe.times(rest).astype(products.dtype)

    def _fold(self, title: str, pass_: "_Multiply") -> np.ndarray:
        demand = _demand(self.products, len(pass_.bias), self.run.memory)
        total = self.run.fold(title, pass_, demand).matrix
        if not np.isfinite(total).all():
            raise Overflow
        return np.divide(total, self.sums.weight - 1, out=total)


@dataclass(frozen=True)
class _Total:
    matrix: np.ndarray


@dataclass(frozen=True)
class _Multiply:
    """The pass that sums P (X − mean)ᵀ (X − mean).

    Blocks are only moved to `origin`. The rest of the mean comes out of the scores as `bias`, and
    need not come out of the last factor, since centred scores sum to zero.
    """

    products: Products
    origin: np.ndarray  # (d,)
    probe: Probe  # P (b, d)
    bias: np.ndarray  # (b,)

    def empty(self) -> _Total:
        return _Total(np.zeros(self.probe.values.shape))

    def add(self, state: _Total, start: int, block: Block, workspace: Workspace) -> _Total:
        block, weights = self.products.problem.weights.weigh(start, block, workspace)
        z = self.products.shifted(block, self.origin, workspace)
        scores = z.scores(self.probe) - self.bias
        if weights is not None:
            scores *= weights[:, None]
        z.add_image(state.matrix, scores, None)
        return state

    def merge(self, left: _Total, right: _Total) -> _Total:
        return _Total(np.add(left.matrix, right.matrix, out=left.matrix))


class _Square(_Multiply):
    """The pass that sums only the products of the scores, for data without sample weights."""

    def empty(self) -> _Total:
        return _Total(np.zeros((len(self.bias), len(self.bias))))

    def add(self, state: _Total, start: int, block: Block, workspace: Workspace) -> _Total:
        scores = self.products.shifted(block, self.origin, workspace).scores(self.probe) - self.bias
        return _Total(np.add(state.matrix, matmul(scores.T, scores), out=state.matrix))
