"""Joining sources of the same samples along their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._axes import Axes, texts
from .._errors import Doubt, InputError
from .align import Labelled, Match
from .alleles import Alleles
from .features import Features, Variable, owners
from .join import common_attrs, joined_warnings
from .part import NoSuchLabel, Part
from .pick import pick_rows, with_name_files
from .reading import Columns
from .same_samples import comparable, keys_of, match_samples, numbered, spelt
from .samples import Samples
from .source import Source
from .views.side_by_side import SideBySide

VARIABLE = "variable"
"""The label of the features that says which of the joined arrays each comes from."""

_SAME_SAMPLES = "Pick the samples that all have, with `rows=`."


def side_by_side(
    pieces: Sequence[Source], names: Sequence[str], rows: Columns | None, are_datasets: bool
) -> Source:
    """Return the features of each piece in turn, for the samples that `rows` picks.

    The samples have the order and the labels of the first piece.
    """
    pieces = _with_same_samples(pieces, rows)
    first, matrix = pieces[0], SideBySide([piece.matrix for piece in pieces])
    variables = tuple(
        _variable(name, piece, are_datasets) for name, piece in zip(names, pieces, strict=True)
    )
    axes = first.axes.with_features(matrix.shape[1], "feature", _feature_names(variables, pieces))
    own = first.features.part
    part = JoinedPart(
        matrix.name,
        axes,
        tuple(_without_samples(piece.features) for piece in pieces),
        variables,
        dataset=None if are_datasets else own.dataset,
        text_options=own.text_options,
        alleles=_joined_alleles([piece.features.alleles for piece in pieces]),
    )
    # Picking rows later finds the unwritten samples again, but only among those of the first piece.
    # The doubts about the other pieces become plain ones, which picking does not remove.
    warnings = [
        Doubt(it) if isinstance(it, Doubt) and it not in first.warnings else it
        for it in joined_warnings(pieces, matrix.name)
    ]
    attrs = common_attrs([piece.attrs for piece in pieces])
    if not all("units" in piece.attrs for piece in pieces):
        attrs.pop("units", None)
    return Source(
        matrix,
        replace(first.samples, beside=tuple(_bare(piece.samples) for piece in pieces[1:])),
        replace(Features.of(part), variables=variables, pieces=part.pieces),
        axes.sample_axes,
        attrs,
        tuple(warnings),
        all(piece.strict for piece in pieces),
        first.fill_value,
    )


def _with_same_samples(pieces: Sequence[Source], rows: Columns | None) -> list[Source]:
    """Return the pieces with the samples that `rows` picks, all in the order of the first."""
    matches = [Match(), *(match_samples(pieces[0].samples, it.samples) for it in pieces[1:])]
    if rows is not None and any(not it or it.unlike for it in matches):
        # Records of different lengths may still agree in the period that is picked.
        return _with_same_samples([pick_rows(piece, rows) for piece in pieces], None)
    first, ordered = pieces[0], []
    for piece, found in zip(pieces, matches, strict=True):
        if not found:
            raise InputError(_difference(first, piece))
        if found.unlike:
            piece = piece.warned(Doubt(_difference(first, piece)))
        ordered.append(piece if found.order is None else piece.with_rows(found.order))
    if rows is None:
        return ordered
    indices = _picked_in_any(ordered, rows)
    return [with_name_files(pick_rows(piece, indices), rows) for piece in ordered]


def _picked_in_any(pieces: Sequence[Source], rows: Columns) -> np.ndarray:
    """Return the indices that `rows` picks in the first piece that has the labels for it."""
    errors = []
    for piece in pieces:
        try:
            picked_from = pick_rows(piece, rows).samples.picked_from
        except InputError as error:
            errors.append(error)
        else:
            assert picked_from
            return np.asarray(picked_from[1])
    raise errors[0]


def _difference(first: Source, piece: Source) -> str:
    """Return the message that says how the samples of two pieces differ, and what to do."""
    text = "Features are joined only for the same samples, but "
    for one, other in (first, piece), (piece, first):
        pairs = comparable(keys_of(one.samples), keys_of(other.samples))
        if not pairs or not one.n_samples or not other.n_samples:
            continue
        if (lacking := np.flatnonzero(~np.isin(*numbered(pairs)))).size:
            example = ", ".join(spelt(ours[lacking[:1]]).item() for ours, _ in pairs)
            start, end = spelt(pairs[0][1][[0, -1]]).tolist()
            remedy = _SAME_SAMPLES if len(lacking) < one.n_samples else "Give both the same labels."
            return (
                f"{text}{other.name} lacks {len(lacking):,} of the {one.n_samples:,} of "
                f"{one.name}, such as {example!r}. Its own {other.n_samples:,} run from "
                f"{start!r} to {end!r}. {remedy}"
            )
    if first.sample_shape == piece.sample_shape:
        return (
            f"{text}those of {piece.name} are not in the order of those of {first.name}, and some "
            "share a label. Put both in one order."
        )
    return (
        f"{text}those of {piece.name} have the shape {piece.sample_shape}, and those of "
        f"{first.name} {first.sample_shape}. {_SAME_SAMPLES}"
    )


def _bare(samples: Samples) -> Samples:
    """Return the samples without their coordinates, which would be held for each piece."""
    parts = tuple(replace(it, axes=replace(it.axes, coords={})) for it in samples.parts)
    return Samples(Axes((len(samples),), ()), parts, samples.index)


def _without_samples(features: Features) -> Features:
    """Return the features without the samples' coordinates, which would be held for each piece."""
    part = replace(features.part, axes=features.part.axes.without_samples)
    return replace(features, stored=features.stored.without_samples, part=part)


def _variable(name: str, piece: Source, is_dataset: bool) -> Variable:
    features = piece.features
    if not is_dataset:  # only the joined features are ever matched, by their names
        described = replace(features.description(piece.attrs, places=False), variables=())
        return Variable(name, Axes((0, piece.n_features)), None, None, described, False)
    stored = replace(features.stored.without_samples, feature_names=None)
    described = features.description(piece.attrs)
    return Variable(name, stored, features.indices, piece.feature_names, described)


def _feature_names(
    variables: Sequence[Variable], pieces: Sequence[Source]
) -> tuple[str, ...] | None:
    """Return names such as "rain/Paris" for all the features, or None unless all can have one."""
    names: list[str] = []
    for variable, piece in zip(variables, pieces, strict=True):
        if piece.feature_names:
            prefix = f"{variable.name}/" if variable.is_dataset else ""
            names += (prefix + name for name in piece.feature_names)
        elif piece.feature_shape:
            return None
        else:
            names.append(variable.name)
    return tuple(names)


def _joined_alleles(pieces: Sequence[Alleles | None]) -> Alleles | None:
    known = [each for each in pieces if each]
    if len(known) < len(pieces) or len({each.ploidy for each in known}) > 1:
        return None
    autosomal = [
        np.ones(len(each.codes), bool) if each.autosomal is None else each.autosomal
        for each in known
    ]
    codes = np.concatenate([each.codes for each in known])
    return Alleles(codes, known[0].ploidy, np.concatenate(autosomal))


@dataclass(frozen=True, eq=False)
class JoinedPart(Part):
    """The labels of joined features, each of which is read from the piece that it came from."""

    pieces: tuple[Features, ...]
    variables: tuple[Variable, ...]

    def stored_feature_labels(self, name: str) -> Labelled:
        if name == VARIABLE:
            values = texts(each.name for each in self.variables)[owners(self.variables, None)]
            return Labelled(values, Axes(values.shape, ()))
        found = [_of_each_feature(piece, name) for piece in self.pieces]
        values = np.concatenate([each.values for each in found])
        return Labelled(values, Axes(values.shape, ()), found[0].attrs)

    def stored_label_names(self, of_samples: bool) -> list[str]:
        names = [VARIABLE]
        for piece in self.pieces:
            names += *piece.stored.feature_grid.coords, *piece.part.stored_label_names(False)
        return list(dict.fromkeys(names))


def _of_each_feature(features: Features, name: str) -> Labelled:
    found = features.part.stored_feature_labels(name)
    if (values := features.values_of(found, f'"{name}"', bool(found.grid.dims))) is None:
        raise NoSuchLabel(f'"{name}" has no value for each feature of {features.part.name}.')
    return replace(found, values=values)
