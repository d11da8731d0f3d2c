"""From the words of a command to the things that they name."""

from pathlib import Path
from typing import Any

from .._errors import InputError
from .._model.load import load
from .._model.model import Model
from .._source import Source, as_matrix
from .._storage.files import shown
from .._storage.reading import Reading


def load_model(path: str, n_components: int | float | str | None = None) -> Model:
    model = load(path)
    if not isinstance(model, Model):
        raise InputError(
            f"{shown(path)} holds moments, not a model. Make a model of them with `streampca fit`."
        )
    return model if n_components is None else model.truncate(n_components)


def weights(word: str | None) -> Any:
    """The numbers in a file, if there is one of this name; else the name, of a dataset or rule."""
    if word is None or word == "coslat":
        return word
    is_file = "://" in word or word.rstrip("/").endswith(".zarr") or Path(word).is_file()
    return Source(as_matrix(word, Reading())) if is_file else word
