"""The steps that prepare values for PCA, and the functions that parse and chain them.

`streampca._step` defines what a step is.

To add a step, write its `apply`, give it a row in `STEPS`, and then go through this list:

- If it takes an argument, write `parse`.
- If it changes 0, make `keeps_zeros` false. It then gets dense blocks.
- If it can be undone, write `undo`. Set `needs_sample` if scores alone are not enough for that.
- If it needs times or labels, set `needs_labels`, and say which with `needs_times` and `label`.
  Take them from the source in `bound`, into a field with `compare=False`.
- If it depends on a sample's position, picks features or is affine, give `by_position`, `kept` or
  `affine`.
- If it needs only the values and is not affine, write `formula` for the export to ONNX. Give
  `domain` if it refuses some values.

`Learning` in `_fit/steps.py` fits the steps in turn and shares their reads. `chain` then orders
them for the least work. The statistics that steps learn skip NaN and respect the sample weights.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from .._errors import InputError
from .._protocols import FEATURES, SAMPLES, Matrix
from .._source.copied_labels import Needed
from .._step import Step, restricted
from .balance import Balance
from .detrend import Detrend
from .keep import Keep
from .regress import Anomaly, known_files
from .samples import L2, Poisson, Snv, Total
from .standard import Binomial, Zscore
from .values import Asinh, Cast, Log1p, Sqrt
from .variable import Variable

STEPS: dict[str, type[Step]] = {
    "total": Total,
    "l2": L2,
    "snv": Snv,
    "log1p": Log1p,
    "sqrt": Sqrt,
    "asinh": Asinh,
    "keep": Keep,
    "variable": Variable,
    "zscore": Zscore,
    "balance": Balance,
    "poisson": Poisson,
    "binomial": Binomial,
    "anomaly": Anomaly,
    "detrend": Detrend,
}
"""Each step's class, by the name that users write and that model files store."""

# The fewest values for which steps run in float32 ("narrow"). On fewer it saves little.
_NARROW_FROM = 10**7
# The most features for which steps run in float32. A longer sum would lose accuracy.
_WIDEST_NARROW = 4096

NARROW_ERROR = 3e-7
"""The rounding error of a sample after steps in float32, relative to the sample's norm."""


def parse_steps(text: str) -> list[Step]:
    """Parse the text of `steps=`. Commas separate the steps, and also the items of a "keep"."""
    texts: list[str] = []
    for part in map(str.strip, text.split(",")):
        if texts and texts[-1].startswith("keep") and part.partition("=")[0].strip() not in STEPS:
            texts[-1] += f",{part}"
        elif part:
            texts.append(part)
    return list(map(_parse, texts))


def _parse(text: str) -> Step:
    name, equals, argument = map(str.strip, text.partition("="))
    if name not in STEPS:
        near = get_close_matches(name.lower(), STEPS, n=1)
        advice = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(STEPS)}."
        raise InputError(f"`steps=` has the unknown step {text!r}. {advice}")
    try:
        step = STEPS[name].parse(argument if equals else None)
        return replace(step, text=step.text or text)
    except ValueError as error:
        raise InputError(f"`steps=` has {text!r}, but {name} takes {error}.") from None


def kept_by(steps: Sequence[Step]) -> np.ndarray | None:
    """Return the indices of the features that all the steps keep, or None if no step selects."""
    kept = None
    for step in steps:
        if step.kept is not None:
            kept = step.kept if kept is None else kept[step.kept]
    return kept


def knows_kept(steps: Sequence[Step]) -> bool:
    """Return whether `kept_by` gives the real features, rather than a stand-in's for a plan."""
    return not any(isinstance(step, Variable) and step.is_stand_in for step in steps)


def can_be_narrow(steps: Sequence[Step], matrix: Matrix) -> bool:
    n, d = matrix.shape[SAMPLES], matrix.shape[FEATURES]
    floats = matrix.dtype.kind == "f" and matrix.dtype.itemsize < 8 and matrix.nonzeros is None
    suited = floats and n * d >= _NARROW_FROM and d <= _WIDEST_NARROW
    return suited and bool(steps) and all(step.narrow and not step.learns for step in steps)


def chain(
    steps: Sequence[Step], matrix: Matrix, *, narrow: bool = False, centred: bool = False
) -> tuple[Step, ...]:
    """Return the cheapest sequence of steps that gives the same result as some fitted steps.

    With `centred`, the caller promises to centre the result. Sparse data may then stay sparse,
    because the chain leaves out a constant, which `offset_of` returns.
    """
    if not steps:
        return ()
    cast = Cast(np.dtype(np.float32 if narrow else np.float64))
    *before, last = picking_first((cast, *steps))
    sparse = matrix.nonzeros is not None and all(step.keeps_sparse for step in before)
    return *before, last.for_centring() if centred and sparse else last


def picking_first(steps: Sequence[Step]) -> list[Step]:
    """Move each selection ahead of the steps that treat each feature on its own.

    Those steps then do no work on features that will be dropped.
    """
    ordered: list[Step] = []
    for step in steps:
        at = len(ordered)
        while at and step.kept is not None and _commutes(ordered[at - 1]):
            at -= 1
            ordered[at] = restricted(ordered[at], step.kept)
        ordered.insert(at, step)
    return ordered


def offset_of(steps: Sequence[Step]) -> np.ndarray | float:
    return steps[-1].left_out if steps else 0.0


def _commutes(step: Step) -> bool:
    return not (step.whole_samples or step.needs_sample or step.needs_labels or step.picks_features)


def labels_needed(steps: Sequence[Step]) -> Needed:
    """Return the labels that some steps may ask for, which must be copied from a stream."""
    columns = tuple(step.label for step in steps if step.label)
    times = any(step.needs_times for step in steps)
    return Needed(columns, times=times, known_files=known_files(steps))
