"""From the words of a command to the things that they name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._errors import InputError
from .._model.load import load
from .._model.model import Model
from .._source import Source, as_matrix
from .._storage.files import shown
from .._storage.output import record_kind
from .._storage.reading import Reading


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
