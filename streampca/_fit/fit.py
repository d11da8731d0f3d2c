"""`fit`: from data, a stream or moments to a model."""

import os
from itertools import chain
from typing import Any

from .._engine.resources import Resources
from .._errors import InputError
from .._model.model import Model
from .._model.moments import Moments
from .._numerics.problem import Options
from .._protocols import Matrix
from .._source import as_matrix
from .._storage.files import File, find
from .._storage.output import record_kind
from .._storage.reading import Columns, Reading, SampleAxes
from .accumulate import accumulate_stream
from .from_data import Fitting
from .from_moments import MomentsFitting
from .options import checked
from .stream import batches, is_stream, spooled


def fit(
    data: Any,
    n_components: int | float | str | None = None,
    *,
    dataset: str | None = None,
    sample_axes: SampleAxes | None = None,
    columns: Columns | None = None,
    center: bool = True,
    standardize: bool = False,
    whiten: bool = False,
    missing: str = "error",
    sample_weights: Any = None,
    feature_weights: Any = None,
    solver: str = "auto",
    passes: int | str = "auto",
    precision: str = "auto",
    tol: float = 1e-6,
    seed: int = 0,
    memory: str | int | None = None,
    workers: int | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Model:
    """Find the principal components of data of any size.

    Parameters
    ----------
    data
        Anything that `open` takes; an iterable of row blocks; or `Moments`, or their files.
    n_components : int, float or str, optional
        A count, a fraction of the variance, "mle" or "gavish-donoho". By default all.
    dataset, sample_axes, columns
        As for `open`.
    center, standardize : bool
        Whether to subtract each feature's mean, and to divide by its standard deviation.
    whiten : bool
        Whether scores are scaled to unit variance.
    missing : "error", "mean" or "drop"
        What to do about NaN. A feature that is missing in every sample is always left out.
    sample_weights : (n,) array or a dataset's name, optional
        Frequencies: a weight of 2 equals a repeated sample.
    feature_weights : array, a dataset's name or "coslat", optional
        Factors for the features, applied after scaling.
    solver : "auto", "covariance", "gram" or "krylov"
    passes : "auto", 1 or 2
        With 2, means and standard deviations are found in a read of their own.
    precision : "auto", "float32" or "float64"
        Of the products. "auto" takes float32 only where the error stays below 1e-6.
    tol, seed
        The relative error at which the Krylov solver stops, and the seed of its start.
    memory : str or int, optional
        The most that the job may add to the interpreter, such as "512MB". By default half of what
        the process may use; the job takes less where more brings no speed.
    workers : int, optional
        Threads. By default one for each core that the process may use.
    client : distributed.Client, optional
        Runs the passes on a Dask cluster.
    checkpoint : path, optional
        A folder from which the same call goes on after a stop.
    progress : bool
        Whether to show progress on stderr.
    """
    options = Options(
        n_components, center, standardize, whiten, missing, solver, passes, precision, tol, seed
    )
    reading = Reading(dataset, sample_axes, columns)
    resources = Resources(memory, workers, client, checkpoint, progress)
    return prepare(data, reading, options, sample_weights, feature_weights, resources).run()


def prepare(
    data: Any,
    reading: Reading,
    options: Options,
    sample_weights: Any,
    feature_weights: Any,
    resources: Resources,
) -> Fitting | MomentsFitting:
    """A fit that can be previewed or run. Only a stream is read here."""
    options = checked(options)
    if parts := _moments_in(data):
        MomentsFitting.refuse_unusable(reading, options, sample_weights)
        return MomentsFitting(parts, options, feature_weights, resources)
    if is_stream(data):
        matrices = batches(data, reading, resources)
        first = next(matrices)
        matrices = chain([first], matrices)
        if sample_weights is None and _one_read_serves(first, options, resources):
            moments = accumulate_stream(matrices, options, resources)
            return MomentsFitting([moments], options, feature_weights, resources, passes=1)
        data, reading = spooled(matrices), Reading()
    return Fitting.of(as_matrix(data, reading), options, sample_weights, feature_weights, resources)


def _one_read_serves(first: Matrix, options: Options, resources: Resources) -> bool:
    if options.missing != "error" or options.passes == 2 or options.precision == "float32":
        return False
    n, d = first.shape
    # A stream that is wide, or ends while it is still short, may suit another solver better.
    roomy = d <= max(2 * n, 512) and 48 * d**2 <= resources.budget
    return options.solver == "covariance" or (
        options.solver == "auto" and (roomy or options.passes == 1)
    )


def _moments_in(data: Any) -> list[Moments | File]:
    """The moments, or their files, that `data` gives; none if it is data."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    if not items or not isinstance(items[0], Moments | str | os.PathLike):
        return []
    parts: list[Moments | File] = []
    for item in items:
        if isinstance(item, Moments):
            parts.append(item)
            continue
        for file in find(item) if isinstance(item, str | os.PathLike) else [None]:
            if file and record_kind(file.path) == "moments":
                parts.append(file)
            elif parts:
                raise InputError(
                    f"{file.name if file else 'An input'} is missing, damaged or not moments, as "
                    "the inputs before it are. Accumulate it first."
                )
            else:
                return []
    return parts
