"""Outliers: one pass finds each sample's T² and Q, and the limits follow from those values.

A file carries the limits as attributes, which must be known when it is staged. So the pass writes
to scratch space, 16 bytes a sample, and the values are copied from there.
"""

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
from .._errors import InputError
from .._numerics import limits, outliers
from .._numerics.blocks import origin_for
from .._numerics.limits import Values
from .._output import Extras, Layout, PathLike, Target, check_targets, staged_together, written
from .._protocols import Matrix
from .._signals import stop_on_sigterm
from .._source.open import open_source
from .._source.reading import Reading
from .._step import stepped
from .._stores.spool import spool
from .._workspace import Workspace
from .application import Application
from .coordinates import coordinates_for
from .gaussian import variances_of
from .parameters import Parameters, centre_of, scale_of, skips
from .provenance import provenance
from .shards import sharded
from .steps import before_scores, mean_warnings
from .verb import pads, row_values

_NAMES = "t2", "q"
_PIECE = 2**15  # the samples that are read from the table of distances at one time
_COUNTS = 3 * 2**19  # bytes of the tables in which quantiles are found
_PER_SAMPLE = 48  # the bytes that finding quantiles takes for each sample of a piece


@dataclass(frozen=True, eq=False)
class Outliers:
    """Each sample's distances from a model and their limits, as `Model.outliers` returns them.

    Attributes
    ----------
    t2, q : arrays of the sample shape, or Sources if they were written to a file
        Hotelling's T², and the squared residual. Both are NaN for a sample that was dropped.
    alpha : float
        The share of ordinary samples that is expected to exceed each limit.
    t2_limit, q_limit : float
        The limits that a share `alpha` of the samples would exceed if the data were Gaussian.
    q_method : str
        The name of the method by which `q_limit` was found.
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

    def preview(self, out: PathLike | None, overwrite: bool, resources: Resources) -> Preview:
        targets = self._targets(out, overwrite)
        return self.job.preview(targets[0], resources)

    def run(self, out: PathLike | None, overwrite: bool, resources: Resources) -> Outliers:
        targets, axes = self._targets(out, overwrite), _samples_only(self.job.axes)
        if out is None:
            both = np.asarray(self.job.run(targets[0], resources))
            found = self._limits(open_source(both.reshape(-1, 2), Reading()).matrix)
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

    def _targets(self, out: PathLike | None, overwrite: bool) -> list[Target]:
        targets = [Target(out, name, overwrite) for name in _NAMES]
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
        variances, alpha = variances_of(self.model), self.alpha
        t2, q = _column(table, 0), _column(table, 1)
        q_limit, method = limits.q_limit(variances, alpha, q)
        found = {
            "t2_limit": (t2, limits.t2_limit(variances, alpha)),
            "q_limit": (q, q_limit),
            "t2_empirical_limit": (t2, t2.quantile(1 - alpha)),
            "q_empirical_limit": (q, q.quantile(1 - alpha)),
        }
        return Outliers(
            t2=None,
            q=None,
            alpha=alpha,
            q_method=method,
            n_samples=q.count,
            flagged={name: values.count_over(limit) for name, (values, limit) in found.items()},
            **{name: limit for name, (_, limit) in found.items()},
        )


def _distances(model: Parameters, data: Any, reading: Reading, shard: Any) -> Application:
    """Return the job that maps data to an array of T² and Q, of shape (*samples, 2)."""
    source = model._schema.open(data, reading, pads(model))
    axes = source.axes.with_features(2, "distance", _NAMES)
    source, axes, attrs = sharded(source, axes, provenance("outliers", model, source.matrix), shard)
    model, steps = before_scores(model, source)
    # A component with no variance is an arbitrary direction, so a move along it belongs to Q.
    k = int(np.count_nonzero(model.explained_variance))

    def transform() -> outliers.Distances:
        centre = centre_of(model)
        return outliers.Distances.of(
            origin_for(centre, model.std, np.float64),
            centre,
            scale_of(model),
            model.components[:k],
            model.explained_variance[:k],
            drops=skips(model),
        )

    demand = outliers.demand(row_values(stepped(source.matrix, steps)), model.n_features, k)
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
