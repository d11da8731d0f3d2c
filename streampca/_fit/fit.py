"""`fit`: from data, a stream or moments to a model."""

import os
from typing import Any, Unpack

from .._engine.loop import copy_samples
from .._engine.resources import Resources
from .._model import Model
from .._options import Options
from .._source.open import open_source
from .._source.reading import OpenOptions, Reading
from .._source.streams import Stream, is_stream
from .accumulation import accumulate_stream, adds_up, can_stream
from .checks import rows_to_peek
from .from_data import Fitting
from .from_gaps import check_em, refuse_em
from .from_moments import MomentsFitting, moments_suffice
from .inputs import split
from .limits import Reservoir
from .preprocess import needed_by_fit
from .steps import with_steps
from .summing import Inputs, Summing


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
    fade: float = 1.0,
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
        Anything that `open` takes; an iterable of blocks of samples; or `Moments`, their files,
        or a list or glob of them. The list may also hold new data, which is read as the moments'
        data was. An iterable is copied to the temporary folder if the fit needs a second read, or
        has too many features for a covariance matrix.
    n_components : int, float or str, optional
        How many components to keep: a count, a fraction of the variance such as 0.95, or one of
        the rules "mle" and "gavish-donoho". By default all are kept.
    steps : list of str or functions, or a model
        The steps that prepare the raw values, as in `["total=1e4", "log1p"]`. The model applies
        them to new data too. Give a model, moments or their file to reuse their steps, together
        with what the steps have learnt. A function gets a float64 copy of a block of whole samples,
        which is sparse if the data is, and returns a row of one fixed length for each sample.
    center : bool
        Whether to subtract each feature's mean.
    standardize : bool
        Whether to divide each feature by its standard deviation.
    whiten : bool
        Whether scores are scaled to unit variance.
    missing : "error", "mean", "drop" or "em"
        What to do about NaN. "mean" fills it with its feature's mean, and "drop" skips its
        sample. "em" fills it from the components and fits again until they settle; it needs a
        count as `n_components`. A feature that is missing in every sample is always left out. "em"
        takes no iterable or moments. Each of its workers holds about 4 (k + 3)² bytes for each
        feature, with k components, and a sample with no values is not counted in `n_samples`.
    sample_weights : (n,) array or str, optional
        A weight for each sample, or the name of a dataset or column that holds the weights. A
        weight of 2 equals a repeated sample. With `rows`, give a weight for each of all the
        samples, or for each that is picked.
    feature_weights : array or str, optional
        Factors by which the features are multiplied after scaling: an array that broadcasts to
        the features, the name of a dataset, or "coslat" for √cos(latitude). They may be given for
        the features that enter the steps, or for those that the steps leave. A weight may be NaN
        where its feature is missing in every sample.
    fade : float
        A factor for the weights of the moments among the inputs, so that old data counts less.
    solver : "auto", "covariance", "gram" or "krylov"
        "auto" chooses the quickest solver that fits in memory. The rules "mle" and "gavish-donoho"
        need every variance, which the Krylov solver does not find.
    passes : "auto", 1 or 2
        With 1, a second read of the data is forbidden. With 2, the means and standard deviations
        are found in a read of their own. A step that learns needs its own read, so 1 refuses it.
    precision : "auto", "float32" or "float64"
        The type in which products are computed. "auto" chooses the fastest arithmetic that keeps
        the promised accuracy.
    tol : float
        The relative error of the variances at which the Krylov solver stops. Above 1e-6, it also
        lets any solver use faster arithmetic.
    seed : int
        The seed of the Krylov solver's random start.
    memory : str or int, optional
        The most memory that the job may add to the interpreter's, such as "512MB" or a count of
        bytes. By default it is half of what the process may use. The job takes less if more
        would not make it faster.
    workers : int, optional
        The number of threads. By default there is one for each core that the process may use. With
        `client`, it is the most threads of the cluster that work at once, and by default the plan
        is made for those that the cluster has when the call begins.
    client : distributed.Client, optional
        The client of a Dask cluster, whose workers then run the passes. It must have workers
        already, so call its `wait_for_workers` first. Its scheduler needs streampca too, and each
        worker needs its own credentials for object storage.
    checkpoint : path, optional
        A folder in which progress is saved, so that the same call can resume after a stop. It
        cannot be a URL. It needs room for the partial sums of every pass until the job ends.
    progress : bool
        Whether to show progress on stderr.
    **reading
        Any option of `open`, such as `dataset`, `sample_axes`, `columns` or `rows`.

    Returns
    -------
    Model
    """
    options, asked = Options.of(locals()), Reading.given(reading)
    resources = Resources(memory, workers, client, checkpoint, progress)
    return prepare(data, asked, options, sample_weights, feature_weights, resources, fade).run()


def prepare(
    data: Any,
    reading: Reading,
    options: Options,
    sample_weights: Any,
    feature_weights: Any,
    resources: Resources,
    fade: float = 1.0,
) -> Fitting | MomentsFitting:
    """Return a fit that can be previewed or run. A stream is read now, and other data later."""
    options = with_steps(options)
    check_em(options)
    inputs = Inputs(*split(data, reading), reading, options, sample_weights, fade)
    if inputs.parts:
        refuse_em(options, "moments do not hold them")
        return MomentsFitting.of(inputs, feature_weights, resources)
    if is_stream(data):
        refuse_em(options, "an iterable gives them once")
        whole = sample_weights is None and reading.rows is None and adds_up(options)
        needed = None if whole else needed_by_fit(options, sample_weights, reading.rows)
        stream = Stream.of(data, reading, resources, needed)
        first, (n, d) = stream.first, stream.first.matrix.shape
        summed = whole and moments_suffice(options, d, resources.budget, n)
        if summed and (options.passes == 1 or can_stream(first, options, resources)):
            few = slice(0, min(n, rows_to_peek(d)))
            peeked = None if options.steps else copy_samples(first.matrix, [few])[0]
            drawn = Reservoir(resources)
            batches = drawn.watching(stream.batches())
            summing = Summing(accumulate_stream(batches, options, resources), None, first.features)
            return MomentsFitting(
                summing, options, feature_weights, resources, first.strict, peeked, drawn
            )
        data, reading = stream.spooled(), Reading(rows=reading.rows)
    return Fitting.of(
        open_source(data, reading), options, sample_weights, feature_weights, resources
    )
