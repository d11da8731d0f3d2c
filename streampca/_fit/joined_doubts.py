"""The doubts about a fit of several joined arrays, whose result would mean little."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from .._errors import Doubt
from .._model import Schema
from .._source.features import Features, owners
from .._source.units import same_units
from .._step import Step
from .._steps.samples import BySample
from .._steps.variable import Variable


def units_doubt(schema: Schema, standardize: bool) -> tuple[Doubt, ...]:
    """Return a doubt if the units alone would decide how much each joined variable counts."""
    variables = schema.description.variables
    if not variables or standardize or not all(step.keeps_units for step in schema.steps):
        return ()
    used = (variables[at] for at in np.unique(owners(variables, schema.final.columns)))
    units = [(it.name, stated) for it in used if (stated := it.description.attrs.get("units"))]
    if all(same_units(ours, theirs) for (_, ours), (_, theirs) in combinations(units, 2)):
        return ()
    listed = ", ".join(f"{name} in {stated}" for name, stated in units)
    return (
        Doubt(
            f"The joined variables have different units ({listed}), so the one with the largest "
            'numbers would decide the components. Give `steps="balance"` to make each variable '
            "count equally, or `standardize=True` to make each feature count equally."
        ),
    )


def steps_doubt(features: Features, steps: Sequence[Step]) -> tuple[Doubt, ...]:
    """Return a doubt if a step that measures whole samples would take joined datasets as one."""
    variables = features.variables
    if not variables or not variables[0].is_dataset:
        return ()
    used = [variables[at].name for at in np.unique(owners(variables, features.indices))]
    for step in steps if used[1:] else ():
        if isinstance(step, BySample | Variable):
            return (
                Doubt(
                    f'The step "{step.text}" would treat {" and ".join(used)} as one measurement. '
                    "Prepare each of them first, as with scanpy, and join the prepared arrays."
                ),
            )
        if step.picks_features:
            break
    return ()
