"""Splitting recovered samples into the datasets whose features were joined for the fit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import lcm

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._output import Target
from .._protocols import Sink
from .._source.carried import array_name
from .._source.features import Description
from .._source.own_files import KIND
from .._step import Step
from .._stores.detect import open_file
from .._stores.files import File
from .._stores.tree import Tree
from .._workspace import Workspace
from .coordinates import of_field, recovered_axes
from .schema import Piece, Schema


@dataclass(frozen=True)
class Recovered:
    """One variable of a result, with its own axes, units and coordinates."""

    piece: Piece
    axes: Axes
    description: Description

    def with_samples(self, samples: Axes) -> "Recovered":
        return replace(self, axes=recovered_axes(self.piece.schema, samples))


def recovered_variables(
    schema: Schema, samples: Axes, left: tuple[Step, ...] | None
) -> dict[str, Recovered]:
    """Describe each variable of a result that has these samples.

    `left` holds the steps that are not undone, and is None if the values are standardized.
    """
    found = {}
    for name, piece in schema.final.variables.items():
        axes = recovered_axes(piece.schema, samples)
        found[name] = Recovered(piece, axes, of_field(piece.schema, None, axes, left))
    return found


def targets_for(target: Target, kind: str, variables: Sequence[str]) -> list[Target]:
    """Return a target for each variable, under its own name or after the caller's `out_dataset`."""
    prefix = "" if target.dataset == kind else f"{target.dataset}_"
    return [replace(target, dataset=prefix + array_name(name)) for name in variables]


def refuse_replacing_data(targets: Sequence[Target], kind: str) -> None:
    """Refuse to write variables under their own names over data, such as that of the fit.

    This holds even with `overwrite`, since the caller never named those arrays.
    """
    for each in filter(_holds_data, targets):
        raise InputError(
            f"{each.label} holds data, which the {kind} values would replace. Write them to "
            'another file, or put a word before their names with `out_dataset="pca"`.'
        )


def _holds_data(target: Target) -> bool:
    """Return whether the target's array exists, and is not a result of streampca."""
    assert target.path is not None
    with suppress(InputError), open_file(File.at(target.path), target.name) as tree:
        if isinstance(tree, Tree):
            node = tree.node(f"{tree.start}/{target.name}".lstrip("/"))
            return node is not None and KIND not in node.attrs
        return tree.holds(target.name)
    return False


@dataclass(frozen=True)
class Splitting:
    """A sink that gives each of several sinks its own features of a block."""

    sinks: tuple[Sink, ...]
    places: tuple[slice | np.ndarray, ...]

    @staticmethod
    def of(sinks: Sequence[Sink], variables: Mapping[str, Recovered]) -> "Splitting":
        every = (each.piece.places for each in variables.values())
        # A range of a block is a view, and takes no memory.
        places = (slice(it[0], it[-1] + 1) if (np.diff(it) == 1).all() else it for it in every)
        return Splitting(tuple(sinks), tuple(places))

    @property
    def alignment(self) -> int:
        return lcm(*(sink.alignment for sink in self.sinks))

    @property
    def portable(self) -> bool:
        return all(sink.portable for sink in self.sinks)

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        for at, (sink, places) in enumerate(zip(self.sinks, self.places, strict=True)):
            sink.write(start, block[:, places], workspace.part(("variable", at)))
