"""From the words of a command to the things that they name."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from typing import Any

from .._errors import InputError
from .._model import Model, Moments, load, unwrapped
from .._output import Places, record_kind
from .._privacy import shown
from .._protocols import Matrix
from .._source.reading import Reading
from .._source.source import Source, as_matrix
from .._stores.files import find


def load_model(
    path: str, n_components: int | float | str | None = None, data: Sequence[str] = ()
) -> Model:
    """`data` is the command's other files, in case the model was put last."""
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
    """The numbers in a file, if there is one of this name; else the name, of a dataset or rule."""
    return Source(as_matrix(word, Reading())) if word and _is_file(word) else word


def _is_file(weights: str) -> bool:
    is_store = "://" in weights or weights.rstrip("/").endswith(".zarr")
    return weights != "coslat" and (is_store or os.path.isfile(weights))  # noqa: PTH113 (any length)


def files_of(data: Sequence[str], *others: Any) -> Places:
    """Every file that these paths, globs, weights and steps name, so that no output replaces it."""
    return [(file.place, "") for word in (*data, *files_among(others)) for file in find(word)]


def files_among(values: Iterable[Any]) -> list[str]:
    """Those values of options, or items of them, that name a file."""
    words = (word for value in values for word in (value if isinstance(value, list) else [value]))
    return [word for word in words if word and isinstance(word, str) and _is_file(word)]


def places_named(data: Sequence[Matrix], words: Iterable[object]) -> Places:
    """Where the weights and masks that these words name may be: in a file, or beside the data."""
    places: list[tuple[str, str]] = []
    for word in words:
        if not isinstance(word, str) or not word.strip("/"):
            continue
        if _is_file(word):
            places += as_matrix(word, Reading()).places
        for file, dataset in (place for matrix in data for place in matrix.places):
            places += [(file, word), (file, posixpath.join(posixpath.dirname(dataset), word))]
    return places
