"""Reads a model or moments file."""

import os

from . import _model_file
from ._fields import Fields
from ._model import Info, Model
from ._moments import Moments
from ._storage.files import shown
from ._storage.output import read_record


def load(path: str | os.PathLike[str]) -> Model | Moments:
    """The `Model` or `Moments` that `save` wrote. A file from anywhere is checked first."""
    fields = Fields(shown(path), read_record(path))
    if fields.text("streampca_kind", ("model", "moments")) == "moments":
        return Moments._read(fields)
    model, info = _model_file.arguments_in(fields)
    return Model(**model, info=Info(**info))
