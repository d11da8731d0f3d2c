"""`fit`: from data, a stream or moments to a model."""

import os
from typing import Any, Unpack

from .._engine.loop import copy_samples
from .._engine.resources import Resources
from .._errors import InputError
from .._model import Model, Moments
from .._options import Options
from .._output import record_kind
from .._source.open import open_source
from .._source.reading import OpenOptions, Reading
from .._source.streams import Stream, is_stream
from .._stores.files import File, find
from .accumulate import accumulate_stream, can_stream
from .checks import rows_to_peek
from .from_data import Fitting
from .from_gaps import check_em, refuse_em
from .from_moments import MomentsFitting, adds_up, moments_suffice
from .preprocess import needed_by_fit
from .steps import with_steps


def fit(
    data: Any,
    n_components: int | float | str | None = None,
    *,
    steps: Any = (),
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
    **reading: Unpack[OpenOptions],
) -> Model:
    """Find the principal components of data of any size.

    Parameters
    ----------
    data
        Anything that `open` takes; an iterable of row blocks; or `Moments`, or their files.
    n_components : int, float or str, optional
        A count, a fraction of the variance, "mle" or "gavish-donoho". By default all.
    steps : list of str or functions, or a model
        What raw values go through first, as in `["total=1e4", "log1p"]`. The model remembers
        them. A model, moments or their file lends its own steps, with what those have learnt.
    center, standardize : bool
        Whether to subtract each feature's mean, and to divide by its standard deviation.
    whiten : bool
        Whether scores are scaled to unit variance.
    missing : "error", "mean", "drop" or "em"
        What to do about NaN. "em" fills it from the components, again and again until these
        settle, and needs a count of them. A feature that is missing in every sample is always
        left out.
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
    **reading
        Any option of `open`, such as `dataset`, `sample_axes`, `columns` or `rows`.
    """
    options, asked = Options.of(locals()), Reading.given(reading)
    resources = Resources(memory, workers, client, checkpoint, progress)
    return prepare(data, asked, options, sample_weights, feature_weights, resources).run()


def prepare(
    data: Any,
    reading: Reading,
    options: Options,
    sample_weights: Any,
    feature_weights: Any,
    resources: Resources,
) -> Fitting | MomentsFitting:
    """A fit that can be previewed or run. Only a stream is read here."""
    options = with_steps(options)
    check_em(options)
    if parts := moments_in(data):
        refuse_em(options, "moments do not hold them")
        MomentsFitting.refuse_unusable(reading, options, sample_weights)
        return MomentsFitting(parts, options, feature_weights, resources)
    if is_stream(data):
        refuse_em(options, "an iterable gives them once")
        whole = sample_weights is None and reading.rows is None and adds_up(options)
        needed = None if whole else needed_by_fit(options, sample_weights, reading.rows)
        stream = Stream.of(data, reading, resources, needed)
        first, (n, d) = stream.first, stream.first.matrix.shape
        summed = whole and moments_suffice(options, d, resources.budget, n)
        if summed and (options.passes == 1 or can_stream(first, options, resources)):
            few = slice(0, min(n, rows_to_peek(d)))
            peeked = None if options.steps else copy_samples(first.matrix, few)
            moments = Moments(accumulate_stream(stream.batches(), options, resources))
            return MomentsFitting(
                [moments], options, feature_weights, resources, 1, peeked, first.features
            )
        data, reading = stream.spooled(), Reading(rows=reading.rows)
    return Fitting.of(
        open_source(data, reading), options, sample_weights, feature_weights, resources
    )


def moments_in(data: Any) -> list[Moments | File]:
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
