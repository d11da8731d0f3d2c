"""Reads a model or moments file."""

import os

from .._storage.files import shown
from .._storage.output import read_record
from . import model_file
from .fields import Fields
from .model import Info, Model
from .moments import Moments


def load(path: str | os.PathLike[str]) -> Model | Moments:
    """The `Model` or `Moments` that `save` wrote. A file from anywhere is checked first."""
    fields = Fields(shown(path), read_record(path))
    if fields.text("streampca_kind", ("model", "moments")) == "moments":
        return Moments._read(fields)
    model, info = model_file.arguments_in(fields)
    return Model(**model, info=Info(**info))
