"""Turns a command's arguments into the models, weights and files that they name."""

import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._errors import InputError
from .._model import Model, Moments, load, unwrapped
from .._output import Places, record_kind
from .._privacy import shown
from .._source.open import open_unchecked
from .._source.reading import Reading
from .._source.selection_text import label_in, name_files, terms
from .._source.source import Source
from .._steps import parse_steps
from .._steps.keep import Keep
from .._stores.files import find


def load_model(
    path: str, n_components: int | float | str | None = None, data: Sequence[str] = ()
) -> Model:
    """Load a model, truncated to `n_components` if that is given.

    `data` lists the command's other files, so that the error can say if the model was put last.
    """
    try:
        model = load(path)
    except InputError:
        if data and record_kind(data[-1]) == "model":
            raise InputError(
                f"{shown(path)} is not a model, but {shown(data[-1])} is. Give the model first."
            ) from None
        raise
    if isinstance(model, Moments):
        raise InputError(
            f"{shown(path)} holds moments, not a model. Make a model of them with `streampca fit`."
        )
    model = unwrapped(model)
    return model if n_components is None else model.truncate(n_components)


def weights(word: str | None) -> Any:
    """Open the file of weights with this name, if there is one.

    Otherwise return the name itself, which then stands for a dataset or a rule.
    """
    return open_unchecked(word, Reading()) if word and _is_file(word) else word


def _is_file(weights: str) -> bool:
    is_store = "://" in weights or weights.rstrip("/").endswith(".zarr")
    return weights != "coslat" and (is_store or os.path.isfile(weights))  # noqa: PTH113 (any length)


def files_of(data: Sequence[str], *others: Any) -> Places:
    """Return every file that these paths, globs, weights and steps name.

    An output must not replace any of them.
    """
    return [(file.place, "") for word in (*data, *files_among(others)) for file in find(word)]


def files_among(values: Iterable[Any]) -> list[str]:
    """Return the option values that name a file, looking inside lists too."""
    words = (word for value in values for word in (value if isinstance(value, list) else [value]))
    return [word for word in words if word and isinstance(word, str) and _is_file(word)]


def side_files_of(params: Mapping[str, Any]) -> list[str]:
    """Return the files that a command's options name: weights, steps, labels and lists of names."""
    labels = params.get("labels") or ""  # FILE or FILE:NAME
    label_files = [labels[:at] for at, mark in enumerate(f"{labels}:") if mark == ":"]
    others = map(params.get, ("sample_weights", "feature_weights", "steps"))
    return [*files_among([*others, label_files]), *name_files_of(params)]


def name_files_of(params: Mapping[str, Any]) -> list[str]:
    """Return the files of names that a command's `rows`, `columns` and "keep" steps read."""
    selections, steps = [params.get("rows"), params.get("columns")], params.get("steps")
    for text in steps if isinstance(steps, list) else [steps]:
        with suppress(InputError):  # the steps may be a model's, and any fault is reported later
            keeps = (it for it in parse_steps(str(text)) if isinstance(it, Keep))
            selections += [it.given or it.columns for it in keeps]
    return [str(path) for wanted in selections for path in name_files(wanted).values()]


def places_named(data: Sequence[Source], words: Iterable[object]) -> Places:
    """Return every place where the named weights and labels may be: a file, or beside the data."""
    places: list[tuple[str, str]] = []
    for word in words:
        if not isinstance(word, str) or not word.strip("/"):
            continue
        if _is_file(word):
            with suppress(InputError):  # a file of names holds no array
                places += open_unchecked(word, Reading()).matrix.places
        names = {word, *map(label_in, terms(word))} - {""}
        for file, dataset in (place for source in data for place in source.matrix.places):
            for name in names:
                places += [(file, name), (file, posixpath.join(posixpath.dirname(dataset), name))]
    return places
