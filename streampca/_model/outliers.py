"""Outliers: one pass finds each sample's T² and Q, which are compared with the model's limits.

A file carries the quantiles of those values as attributes, which must be known when it is staged.
So the pass writes to scratch space, 16 bytes a sample, and the values are copied from there.
"""

import posixpath
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from .._axes import Axes
from .._engine.checkpoint import digest, prepare
from .._engine.engine import Preview
from .._engine.resources import Resources
from .._errors import Doubt, InputError, heed
from .._internals import is_instance
from .._numerics import limits, outliers
from .._numerics.limits import Values
from .._output import Extras, Layout, PathLike, Target, check_targets, staged_together, written
from .._protocols import Matrix, Transform
from .._signals import stop_on_sigterm
from .._source.open import open_source
from .._source.reading import Reading
from .._step import stepped
from .._stores.spool import spool
from .._workspace import Workspace
from .application import Application
from .carried_result import with_carried
from .coordinates import coordinates_for
from .gaussian import variances_of
from .labelled import labelled_result
from .mean_filling import mean_warnings
from .parameters import Parameters, distances_of, fill_of, gaps_of
from .provenance import provenance
from .shards import sharded
from .steps import before_scores
from .verb import is_alone, row_values

_NAMES = "t2", "q"
_PIECE = 2**15  # the samples that are read from the table of distances at one time
_COUNTS = 3 * 2**19  # bytes of the tables in which quantiles are found
_PER_SAMPLE = 48  # the bytes that finding quantiles takes for each sample of a piece
_SMALL_SHARE = 0.03  # in Gaussian data, far fewer samples than this have a Q below `least_q`
_CHANCE = 5  # so many samples may pass a limit by chance


@dataclass(frozen=True, eq=False)
class Outliers:
    """Each sample's distances from a model and their limits, as `Model.outliers` returns them.

    Attributes
    ----------
    t2, q : arrays of the sample shape, DataArrays, Series, or the Sources of a file's arrays
        Hotelling's T², and the squared residual, which is scaled to allow for a sample's gaps. Both
        are NaN for a sample that was dropped, or that has no values.
    alpha : float
        The share of ordinary samples that is expected to exceed each limit.
    t2_limit, q_limit : float
        The limits that a share `alpha` of new samples exceed, if they are like those of the fit.
        They depend on the model alone.
    q_method : str
        "sampled" if the limits were learnt from the fit's samples. Otherwise they hold only for
        Gaussian data, and this is "gaussian", or "bound" if `q_limit` is only an upper bound.
    t2_empirical_limit, q_empirical_limit : float
        The 1 − `alpha` quantiles of these samples' own distances.
    n_samples : int
        The number of samples that were not dropped.
    flagged : dict
        The count of samples above each limit, by the name of the limit.
    """

    t2: Any
    q: Any
    alpha: float
    t2_limit: float
    q_limit: float
    t2_empirical_limit: float
    q_empirical_limit: float
    q_method: str
    n_samples: int
    flagged: Mapping[str, int]


@dataclass(frozen=True)
class Screening:
    """A search of one source for outliers, ready to preview or to run."""

    model: Parameters
    job: Application
    alpha: float
    extras: Extras

    @staticmethod
    def of(
        model: Parameters,
        data: Any,
        reading: Reading,
        alpha: float,
        *,
        carry: str | Sequence[str] | None = None,
        shard: Any = None,
    ) -> "Screening":
        if not (isinstance(alpha, Real) and 0 < alpha < 1):
            raise InputError(
                f"`alpha=` is the share of good samples to flag, so it must lie between 0 and 1, "
                f"as 0.01 does; not {alpha!r}."
            )
        job = _distances(model, data, reading, shard)
        return Screening(model, job, float(alpha), Extras.carrying(job.source, carry))

    def preview(self, group: Target, resources: Resources) -> Preview:
        return self.job.preview(self.targets(group)[0], resources)

    def labelled(self, data: Any, resources: Resources) -> Outliers:
        """Find the distances, as DataArrays or Series with the labels of the samples."""
        found, both = self._in_memory(resources)
        # The distances are labelled as two scores would be.
        job = replace(self.job, kind="scores", attrs={**self.job.attrs, **_attributes(found)})
        # A polars Series could hold no labels, and one sample alone has only those of its features.
        is_plain = is_instance(data, "polars", "DataFrame") or is_alone(data, job.source)
        pair = labelled_result(both, job, None if is_plain else data, self.model._schema)

        def distance(at: int) -> Any:
            is_frame = is_instance(pair, "pandas", "DataFrame")
            own = pair.iloc[:, at] if is_frame else pair.isel({pair.dims[-1]: at}, drop=True)
            return with_carried(own.rename(_NAMES[at]), self.extras.carried, job.axes)

        return replace(found, t2=distance(0), q=distance(1))

    def run(self, group: Target, resources: Resources) -> Outliers:
        """Find the distances. `group` names the file and the group of it that get t2 and q."""
        targets, axes = self.targets(group), _samples_only(self.job.axes)
        if (out := group.path) is None:
            found, both = self._in_memory(resources)
            return replace(found, t2=both[..., 0], q=both[..., 1])
        extras, source = self.extras, self.job.source
        if extras.carried:
            extras.carried.read()  # so that a fault in the labels shows before the work
        with stop_on_sigterm(), self._measured(out, resources) as table:
            found = self._limits(table)
            attrs = {**self.job.attrs, **_attributes(found)}
            memory = resources.budget - source.matrix.resident
            auxiliary = coordinates_for(targets[0], source, axes)
            layout = Layout(axes, table.dtype, attrs, _PIECE, memory, auxiliary)
            with (
                staged_together(targets, [layout, layout], [source], extras=extras) as sinks,
                Workspace() as workspace,
            ):
                for start, piece in _pieces(table):
                    for column, sink in enumerate(sinks):
                        sink.write(start, piece[:, [column]], workspace)
        t2, q = (written(target, axes, extras) for target in targets)
        return replace(found, t2=t2, q=q)

    def _in_memory(self, resources: Resources) -> tuple[Outliers, np.ndarray]:
        """Return the limits, and the distances as an array of shape (*samples, 2)."""
        both = np.asarray(self.job.run(Target(None, "distances"), resources))
        return self._limits(open_source(both.reshape(-1, 2), Reading()).matrix), both

    def targets(self, group: Target) -> list[Target]:
        """Return the targets of t2 and q in a group, after checking that they can be written."""
        targets = distance_targets(group)
        check_targets(targets, [self.job.source], extras=self.extras)
        return targets

    @contextmanager
    def _measured(self, out: PathLike, resources: Resources) -> Iterator[Matrix]:
        """Run the pass, and yield the (samples, 2) table of distances from scratch space."""
        attrs = {key: it for key, it in self.job.attrs.items() if key != "streampca_shard"}
        job = replace(self.job, axes=Axes(self.job.axes.flat_shape), attrs=attrs)
        if resources.checkpoint is None:
            with TemporaryDirectory(prefix="streampca-") as folder:
                distances = job.run(Target(Path(folder, "distances.npy"), "distances"), resources)
                yield open_source(distances, Reading()).matrix
            return
        # Only a Zarr output can be resumed after a stop. Zarr is slow to read many times, so the
        # distances are then copied to scratch space.
        name = digest(job.source.name, str(out)).hex()[:16]
        store = Path(resources.checkpoint, f"streampca-{name}.zarr")
        prepare(store.parent)
        distances = job.run(Target(store, "distances", overwrite=True), resources)
        table = spool(
            (piece for _, piece in _pieces(open_source(distances, Reading()).matrix)), "T² and Q"
        )
        shutil.rmtree(store)
        yield table

    def _limits(self, table: Matrix) -> Outliers:
        """Return the `Outliers` of a table of distances, with None as `t2` and `q`."""
        t2, q, alpha = _column(table, 0), _column(table, 1), self.alpha
        t2_limit, q_limit, method = _limits_of(self.model, alpha)
        found = {
            "t2_limit": (t2, t2_limit),
            "q_limit": (q, q_limit),
            "t2_empirical_limit": (t2, t2.quantile(1 - alpha)),
            "q_empirical_limit": (q, q.quantile(1 - alpha)),
        }
        flagged = {name: values.count_over(limit) for name, (values, limit) in found.items()}
        if method == "gaussian":
            most = max(flagged["t2_limit"], flagged["q_limit"])
            heed(self._doubts(q, most), self.job.source.strict)
        return Outliers(
            t2=None,
            q=None,
            alpha=alpha,
            q_method=method,
            n_samples=q.count,
            flagged=flagged,
            **{name: limit for name, (_, limit) in found.items()},
        )

    def _doubts(self, q: Values, flagged: int) -> tuple[str, ...]:
        """Return a doubt if Gaussian limits flag many samples of data that is not Gaussian.

        A fault only raises Q. So the sign of other data is that Q is also often too small.
        """
        n = q.count
        small = n - q.count_over(limits.least_q(variances_of(self.model)) or -np.inf)
        if small < _CHANCE + _SMALL_SHARE * n or flagged < _CHANCE + 3 * self.alpha * n:
            return ()
        return (
            Doubt(
                f"A limit flags {flagged / n:.1%} of {self.job.source.name}, where `alpha=` is "
                f"{self.alpha:g}. The model has learnt nothing from single samples, so its limits "
                "hold only for Gaussian data, and this data is not. Fit again to a file of the "
                "samples or to some of them in memory, or use the empirical limits of good samples."
            ),
        )


def distance_targets(group: Target) -> list[Target]:
    """Return the targets of t2 and q within a group."""
    return [replace(group, dataset=posixpath.join(group.dataset, it)) for it in _NAMES]


def _limits_of(model: Parameters, alpha: float) -> tuple[float, float, str]:
    """Return the limits of T² and Q, and the name of the method that found them."""
    if model._quantiles:
        k = int(np.count_nonzero(model.explained_variance))
        return *model._quantiles().limits(k, alpha), "sampled"
    variances = variances_of(model)
    method = "bound" if variances.rest is None else "gaussian"
    return limits.t2_limit(variances, alpha), limits.q_limit(variances, alpha), method


def _distances(model: Parameters, data: Any, reading: Reading, shard: Any) -> Application:
    """Return the job that maps data to an array of T² and Q, of shape (*samples, 2)."""
    source = model._schema.open(data, reading)
    axes = source.axes.with_features(2, "distance", _NAMES)
    source, axes, attrs = sharded(source, axes, provenance("outliers", model, source.matrix), shard)
    # Only absent features are filled by a step. Other gaps must reach the map, to be allowed for.
    shifted, steps = before_scores(replace(model, missing="error"), source)
    matrix, k = stepped(source.matrix, steps), int(np.count_nonzero(model.explained_variance))
    has_gaps = model.missing in ("mean", "em") and matrix.dtype.kind == "f"

    def transform() -> Transform:
        own = replace(model, mean=shifted.mean)
        if not has_gaps:
            return distances_of(own)
        # A normal variable exceeds its median by two deviations in 2.3 % of cases.
        median, high = (float(np.cbrt(_limits_of(model, share)[1])) for share in (0.5, 0.023))
        variance = max((high / median - 1) / 2, 0) ** 2
        usual = model._quantiles().gap_blur if model._quantiles else 0.0
        means = fill_of(own) if model.missing == "mean" else None
        return outliers.DistancesWithGaps(
            distances_of(own), gaps_of(own), median, variance, usual, means
        )

    demand = outliers.demand(row_values(matrix), model.n_features, k)
    if has_gaps:
        demand = outliers.with_gaps(demand, model.n_features, model.n_components)
    return Application(
        "outliers",
        source,
        steps,
        transform,
        replace(demand, after=_COUNTS + _PER_SAMPLE * min(source.n_samples, _PIECE)),
        axes,
        np.dtype(np.float64),
        attrs,
        look=lambda: mean_warnings(model, source),
    )


def _samples_only(axes: Axes) -> Axes:
    return Axes(axes.sample_shape, axes.sample_axes, axes.dims and axes.dims[:-1], axes.coords)


def _pieces(table: Matrix) -> Iterator[tuple[int, np.ndarray]]:
    n = table.shape[0]
    with Workspace() as workspace:
        for start in range(0, max(n, 1), _PIECE):  # `spool` takes its width from a first piece
            yield start, table.read(slice(start, min(start + _PIECE, n)), slice(0, 2), workspace)


def _column(table: Matrix, column: int) -> Values:
    return Values(lambda: (piece[:, column] for _, piece in _pieces(table)))


def _attributes(found: Outliers) -> dict[str, Any]:
    """Return the limits as attributes.

    One that is not finite is left out, as JSON cannot hold it.
    """
    numbers = {name: getattr(found, name) for name in ("alpha", *found.flagged)}
    finite = {name: number for name, number in numbers.items() if np.isfinite(number)}
    return finite | {"q_method": found.q_method}
