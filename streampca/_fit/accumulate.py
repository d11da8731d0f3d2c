"""`accumulate`: from data, a stream or earlier moments to `Moments`."""

import os
from typing import Any, Unpack

from .._engine.resources import Resources
from .._model import Moments
from .._options import Options
from .._source.reading import OpenOptions, Reading
from .from_gaps import refuse_em
from .inputs import split
from .steps import with_steps
from .summing import Inputs, Summing


def accumulate(
    data: Any,
    *,
    shard: tuple[int, int] | None = None,
    steps: Any = (),
    missing: str = "error",
    sample_weights: Any = None,
    fade: float = 1.0,
    memory: str | int | None = None,
    workers: int | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **reading: Unpack[OpenOptions],
) -> Moments:
    """Read data into moments, which add with `+` and which `fit` takes in place of the data.

    Parameters
    ----------
    data
        Anything that `open` takes, or an iterable of blocks of samples. A list may also hold
        `Moments` or their files, to which the new data is added. It is read as theirs was.
    shard : (i, n), optional
        Read only part i of n nearly equal parts of the new samples, counted from 0. Any moments
        among the inputs go into part 0 alone. All the shards must read the data from the same path.
    steps
        As for `fit`. A step that learns reads all the data, and not only the shard. To avoid
        that, give moments or a model whose steps have already learnt.
    missing : "error", "mean" or "drop"
        As for `fit`. "mean" and "drop" first read all the data, and not only the shard. When new
        data is added to moments, "mean" fills its gaps with the mean of the old and the new
        samples, and the old gaps keep their fill.
    sample_weights, fade, memory, workers, client, checkpoint, progress
        As for `fit`.
    **reading
        Any option of `open`, such as `dataset`, `sample_axes`, `columns` or `rows`.

    Returns
    -------
    Moments
        The count, mean and scatter matrix of the samples.
    """
    options, asked = Options(missing=missing, steps=steps), Reading.given(reading)
    resources = Resources(memory, workers, client, checkpoint, progress)
    job = prepare_sum(data, asked, options, sample_weights, resources, fade, shard)
    return Moments(job.run(resources))


def prepare_sum(
    data: Any,
    reading: Reading,
    options: Options,
    sample_weights: Any,
    resources: Resources,
    fade: float,
    shard: Any,
) -> Summing:
    """Return an accumulation that can be previewed or run."""
    options = with_steps(options)
    refuse_em(options, "`accumulate` keeps only their moments")
    inputs = Inputs(*split(data, reading), reading, options, sample_weights, fade, shard)
    return Summing.of(inputs, resources)
