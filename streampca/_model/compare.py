"""Comparing the components of two models on the features that both have."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._blas import matmul
from .._errors import Doubt, InputError, heed
from .._numerics.scale import reciprocal
from .._source.align import Match
from .._source.overlap import counterparts, examples, narrowed
from .._step import Step
from .._text import counted
from .parameters import Parameters, scale_of
from .rotation import as_rotated

# A component has the length 1. If less than this lies on the shared features, it may be only error.
_LEAST_LENGTH = 1e-6
_ALIKE = "The components would differ even for the same data. Fit both with the same"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How the components of two models differ, as `Model.compare` returns it.

    Below, k counts the components of the first model, whose method was called.

    Attributes
    ----------
    angles : array
        The principal angles between the spaces that the components span, in degrees, ascending.
        There is one for each dimension of the smaller space.
    matches : (k,) array of int
        The index of the other model's nearest component for each of the first model's, or −1 for a
        component that has no part on the shared features.
    cosines : (k,) array
        The signed cosine of each component with its match, or 0 if it has none.
    n_features : int
        The number of features that both models use, on which they were compared.
    """

    angles: np.ndarray
    matches: np.ndarray
    cosines: np.ndarray
    n_features: int

    def __repr__(self) -> str:
        return (
            f"<streampca.Comparison: {counted(len(self.angles), 'angle')} from "
            f"{self.angles[0]:.3g}° to {self.angles[-1]:.3g}°, on "
            f"{counted(self.n_features, 'shared feature')}>"
        )


def compare_models(
    model: Parameters,
    other: object,
    strict: bool = True,
    names: tuple[str, str] = ("this model", "the other model"),
) -> Comparison:
    """Compare two models. Messages call them by their `names`."""
    if not isinstance(other, Parameters):
        raise InputError(
            f"`compare` takes a model, as `fit` and `load` return it, not {type(other).__name__}."
        )
    ours, theirs, found = _shared(model, other, strict, names)
    # A feature that is absent from a model, or weighs 0 there, is no part of that model.
    weights = [np.asarray(scale_of(it).weights)[at] for it, at in ((model, ours), (other, theirs))]
    used = (weights[0] != 0) & (weights[1] != 0)
    if not used.any():
        raise InputError(
            f"The models have no feature in common: each of the {len(ours):,} that both name was "
            "missing in every sample of one, or has the weight 0 there."
        )
    doubts = [*found.doubts("The second model", "the first"), *_other_options(model, other, names)]
    if found.swapped is not None and not _mirrors(other):
        doubts.append(Doubt(f"The models count other alleles of some variants. {_ALIKE} alleles."))
    ratios = weights[0][used] / weights[1][used]
    if not np.allclose(ratios, ratios[0], rtol=1e-4, atol=0):
        doubts.append(Doubt(f"The models weigh the features differently. {_ALIKE} weights."))
    heed(doubts, strict)

    a, b = (
        as_rotated(model).components[:, ours[used]],
        as_rotated(other).components[:, theirs[used]],
    )
    if found.swapped is not None:
        b[:, found.swapped[used]] *= -1
    bases, shared = (_basis(a), _basis(b)), a.shape[1]
    for each, basis, name in zip((model, other), bases, names, strict=True):
        if not len(basis):
            raise InputError(
                f"The components of {name} have no part on the "
                f"{counted(shared, 'feature')} that the models share, so they cannot be compared."
            )
        if len(basis) == shared and each.n_components < np.count_nonzero(scale_of(each).factor):
            why = (
                f"The models share only {counted(shared, 'feature')}, which the components of "
                f"{name} span entirely, so every angle is 0. Compare fewer components."
            )
            heed([Doubt(why)], strict)
    return Comparison(_angles(*bases), *_nearest(a, b), shared)


def _shared(
    model: Parameters, other: Parameters, strict: bool, names: tuple[str, str]
) -> tuple[np.ndarray, np.ndarray, Match]:
    """Return the indices of the shared features in each model, and how those features differ."""
    ours, theirs = model._schema.final.identity, other._schema.final.identity
    positions = counterparts(ours, theirs)
    if positions is not None and (kept := np.flatnonzero(positions >= 0)).size:
        found = narrowed(ours, kept).verify(narrowed(theirs, positions[kept]), Match())
        return kept, positions[kept], found
    nothing = (
        f"The models have no feature in common: {names[0]} has {examples(ours)}, and {names[1]} "
        f"has {examples(theirs)}. Fit both to features with the same labels."
    )
    if not (whole := ours.match(theirs)):
        raise InputError(nothing)
    if positions is not None:
        heed([Doubt(nothing)], strict)
    every = np.arange(model.n_features)
    return every, every if whole.order is None else whole.order, whole


def _other_options(model: Parameters, other: Parameters, names: tuple[str, str]) -> Iterator[Doubt]:
    """Yield a doubt for each option by which the models saw the same values differently.

    What steps learnt may differ, since that is a part of how the data changed.
    """

    def doubt(option: str, ours: object, theirs: object) -> Doubt:
        return Doubt(
            f"The models differ in `{option}=`, which is {ours!r} for {names[0]} and {theirs!r} "
            f"for {names[1]}. {_ALIKE} options."
        )

    ours, theirs = _changing(model), _changing(other)
    same = (a.text == b.text or a.agrees(b) for a, b in zip(ours, theirs, strict=True))
    if len(ours) != len(theirs) or not all(same):
        yield doubt("steps", *([step.text for step in steps] for steps in (ours, theirs)))
    elif any(step.new_width for step in ours):
        # The labels cannot be followed through a function, so they must agree before it.
        before = model._schema.identity.match(other._schema.identity)
        if not before or before.unlike or before.order is not None:
            yield Doubt(f"The models' functions got other features. {_ALIKE} features, in order.")
    for option in ("center", "standardize"):
        if getattr(model, option) != getattr(other, option):
            yield doubt(option, getattr(model, option), getattr(other, option))
    layers = [each._schema.dataset or "X" for each in (model, other)]
    if layers[0] != layers[1] and any("layers/" in layer for layer in layers):
        yield doubt("dataset", *layers)


def _changing(model: Parameters) -> list[Step]:
    return [step for step in model._schema.steps if not step.picks_features]


def _mirrors(model: Parameters) -> bool:
    """Return whether counting a variant's other allele would only negate its loadings."""
    steps = _changing(model)
    return all(step.affine for step in steps) if steps else model.center


def _basis(rows: np.ndarray) -> np.ndarray:
    """Return orthonormal rows that span the same space. They are fewer if rank was lost."""
    _, lengths, directions = np.linalg.svd(rows, full_matrices=False)
    return directions[lengths > _LEAST_LENGTH]


def _angles(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the principal angles between the spaces of two sets of orthonormal rows, in degrees.

    A cosine alone cannot tell an angle below 1e-8 radians from 0, so the sines are found too: they
    are the singular values of the part of the smaller basis that lies outside the larger space.
    """
    small, large = sorted((a, b), key=len)
    inner = matmul(small, large.T)
    cosines = np.linalg.svdvals(inner)
    sines = np.linalg.svdvals(small - inner @ large)[::-1]
    return np.degrees(np.arctan2(sines, cosines))


def _nearest(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the row of `b` that is nearest to each row of `a`, and their cosine."""
    lengths = (np.linalg.norm(rows, axis=1) for rows in (a, b))
    ours, theirs = (reciprocal(each * (each > _LEAST_LENGTH)) for each in lengths)
    cosines = np.clip(ours[:, None] * matmul(a, b.T) * theirs, -1, 1)
    matches = abs(cosines).argmax(axis=1)
    return np.where(ours > 0, matches, -1), cosines[np.arange(len(a)), matches]
