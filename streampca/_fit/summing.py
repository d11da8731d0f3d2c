"""The sum of the inputs of `fit` or `accumulate`: any moments, and any new data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._engine.engine import Preview
from .._engine.plan import OverBudget, suggesting_enough
from .._engine.price import of_merging
from .._engine.resources import Resources
from .._errors import InputError, heed
from .._model import Moments, Schema, Summary, checked_factor, whole_if_possible
from .._options import Options
from .._source.features import Features
from .._source.open import open_source
from .._source.reading import Reading
from .._source.streams import Stream, blocks_of, is_stream
from .._stores.files import File
from .._text import counted, size_text
from .accumulation import Accumulation, accumulate_stream, adds_up
from .inputs import summary_in
from .preprocess import needed_by_fit
from .steps import steps_of


@dataclass(frozen=True)
class Inputs:
    """The inputs of a call, and the options that say what to take from them."""

    parts: Sequence[Moments | File]
    data: Any
    """The new data. It is None if there are only moments."""
    reading: Reading
    options: Options
    sample_weights: Any = None
    fade: float = 1.0
    shard: Any = None

    def __post_init__(self) -> None:
        if checked_factor(self.fade, "`fade=`") != 1 and not self.parts:
            if not is_stream(self.data):
                open_source(self.data, self.reading)  # a mistyped path is the likelier fault
            raise InputError("`fade=` weighs the moments among the inputs, and there are none.")
        if self.parts and self.data is None:
            reason = "moments are already read, and there is no new data"
            self.reading.refuse([name for name in vars(self.reading) if name != "strict"], reason)
            for option in ("sample_weights", "shard"):
                if getattr(self, option) is not None:
                    raise InputError(f"`{option}=` does not apply: {reason}. Leave it out.")


@dataclass(frozen=True)
class Summing:
    """A sum that is ready to preview, or to run once. Only data that can be read again is left."""

    summed: Summary | None
    """The sum so far, whose scatter matrix may be overwritten."""
    new: Accumulation | None = None
    features: Features | None = None
    """The features of the new data, through which stored feature weights can be found."""
    loaded: int = 0
    """The count of the moments among the inputs."""

    @staticmethod
    def of(
        inputs: Inputs, resources: Resources, solving: Callable[[int], int] = lambda d: 0
    ) -> "Summing":
        """Add up the moments, and open the new data as theirs was opened. A stream is read now.

        `solving` gives the bytes that the caller will need afterwards, for d features.
        """

        def replan(memory: str) -> None:
            if inputs.parts and not is_stream(inputs.data):
                first = replace(inputs, parts=inputs.parts[:1])
                Summing.of(first, replace(resources, memory=memory), solving)

        with suggesting_enough(replan):
            earlier = _added(inputs, resources.budget, solving) if inputs.parts else None
            if earlier:
                inputs = replace(inputs, options=_inherited(inputs, earlier))
            job = Summing(earlier, loaded=len(inputs.parts))
            return job if earlier and inputs.data is None else job._with_data(inputs, resources)

    def _with_data(self, inputs: Inputs, resources: Resources) -> "Summing":
        data, reading, weights = inputs.data, inputs.reading, inputs.sample_weights
        earlier = self.summed
        options = Options(steps=inputs.options.steps, missing=inputs.options.missing)
        opener = replace(earlier.schema, owner="the earlier data").open if earlier else open_source
        if not is_stream(data):
            source = opener(data, reading)
        else:
            whole = all(it is None for it in (weights, reading.rows, inputs.shard))
            whole = whole and adds_up(options)
            needed = None if whole else needed_by_fit(options, weights, reading.rows)
            if earlier:
                opened = (opener(it, reading.before_rows) for it in blocks_of(data, reading.strict))
                stream = Stream(opened, resources, needed)
            else:
                stream = Stream.of(data, reading, resources, needed)
            if whole:
                total = accumulate_stream(stream.batches(), options, resources, earlier)
                heed(total.warnings, stream.first.strict)
                total = replace(total, warnings=())
                total = earlier.absorb(total, stream.first.strict) if earlier else total
                return replace(self, summed=total, features=stream.first.features)
            source = open_source(stream.spooled(), Reading(rows=reading.rows))
        new = Accumulation.of(source, options, weights, inputs.shard, earlier)
        new.check_new(resources)
        # Only shard 0 takes in the moments, so that all the shards together hold them once.
        summed = None if new.index else earlier
        return replace(self, summed=summed, new=new, features=new.source.features)

    @property
    def schema(self) -> Schema:
        assert self.summed
        return self.summed.schema

    def preview(self, resources: Resources) -> Preview:
        if not self.summed:
            assert self.new
            return self.new.preview(resources)
        sums = self.summed.sums
        size, d = sums.scatter.nbytes, len(sums.origin)
        samples = counted(whole_if_possible(sums.weight), "sample")
        held = f"moments of {samples} × {d:,} features"
        if self.new:
            own = self.new.preview(resources)
            rows = {"adds to": held} | own.rows
            return Preview(rows, own.price + of_merging(self.loaded * size, 0, 0), own.figures)
        rows = {"data": held, "passes": "0", "output": f"moments, {size_text(size)}"}
        return Preview(rows, of_merging(self.loaded * size, 0, size), {"n_features": d})

    def run(self, resources: Resources) -> Summary:
        if not self.new:
            assert self.summed
            return self.summed
        new = self.new.run(resources)
        return self.summed.absorb(new, self.new.source.strict) if self.summed else new


def _added(inputs: Inputs, budget: int, solving: Callable[[int], int]) -> Summary:
    """Add up the moments in a fixed order, so that the bits do not depend on the order given."""
    first, *others = sorted(inputs.parts, key=_order)
    total = summary_in(first)
    matrices = 2 if any(isinstance(part, File) for part in others) else 1  # with the next part's
    needed = max(matrices * total.sums.scatter.nbytes, solving(len(total.absent)))
    if needed > budget:
        raise OverBudget(needed, budget)
    # The first part's matrix is overwritten with the sum, so it is copied if the caller owns it.
    total = total if isinstance(first, File) else total.copy()
    for part in others:
        summary = summary_in(part)
        try:
            total = total.absorb(summary, inputs.reading.strict)
        except InputError as error:
            raise InputError(f"{part.name}: {error}" if isinstance(part, File) else error) from None
        del summary
    total = total.faded(float(inputs.fade))
    if total.missing == "error" and inputs.data is not None:
        # These moments had no gaps, so they are the same however gaps are treated.
        return replace(total, missing=inputs.options.missing)
    return total


def _order(part: Moments | File) -> tuple[str, int]:
    if isinstance(part, File):
        return part.path, 0
    first = summary_in(part).shards[0]
    return first.name, first.index


def _inherited(inputs: Inputs, earlier: Summary) -> Options:
    """Return the options with the `missing` and the steps of the moments. Refuse any others."""
    options, steps = inputs.options, earlier.schema.steps
    if options.missing not in ("error", earlier.missing):
        raise InputError(
            f'These moments were accumulated with `missing="{earlier.missing}"`, which this call '
            "cannot change. Leave out `missing=`, or accumulate their data again."
        )
    asked, own = ([step.text for step in each] for each in (options.steps, steps))
    if asked and asked != own:
        raise InputError(
            f"These moments were accumulated with the steps {own}, which this call cannot change. "
            "Leave out `steps=`, or accumulate their data again."
        )
    for at, step in enumerate(steps if inputs.data is not None else ()):
        if step.by_position:
            raise step.refusal(
                "of these moments goes by the samples' positions, and so cannot place new data. "
                "Give the samples times, and accumulate them all again."
            )
        if asked and options.steps[0].learnt_on and not step.agrees(options.steps[at]):
            raise step.refusal(
                "learnt other values in these moments than in `steps=`. Leave out `steps=`."
            )
    return replace(options, missing=earlier.missing, steps=steps_of(earlier.schema))
