"""The attributes that record what made an output, and their check when scores are recovered.

`streampca_kind` says what the array holds, such as "scores" or "recovered". `streampca_source` is
the input's file and dataset, without folders. `streampca_model` is a fingerprint of the model, and
`streampca_components` is the count of components. Scores of unit length also have
`streampca_normalized`, which is 1. Parquet keeps these as the `attrs` of a pandas frame, and TIFF
keeps them in ImageJ's Show Info.
"""

from collections.abc import Iterator
from typing import Any

from .._engine.checkpoint import digest
from .._errors import Doubt
from .._privacy import without_folders
from .._protocols import Matrix
from .._source.source import Source
from .._version import __version__
from .parameters import Parameters, cached


def provenance(kind: str, model: Parameters, matrix: Matrix) -> dict[str, Any]:
    return {
        "streampca_kind": kind,
        "streampca_version": __version__,
        "streampca_source": without_folders(matrix.name, matrix.places),
        "streampca_model": _fingerprint(model),
        "streampca_components": model.n_components,
    }


@cached
def _fingerprint(model: Parameters) -> str:
    """Return a digest of the model. Its truncations have the same one, since they share scores."""
    turned = () if model._rotation is None else (model._rotation,)
    return digest(model.components[0], model.mean, model.scale, model.whiten, *turned).hex()[:16]


def doubts_about(scores: Source, model: Parameters) -> Iterator[Doubt]:
    """Yield the reasons why this model cannot recover the samples from these scores."""
    if scores.attrs.get("streampca_model", _fingerprint(model)) != _fingerprint(model):
        yield Doubt(
            f"{scores.name} was projected with another model than this one. Recover it with that "
            "model, or project again with this one."
        )
    if scores.attrs.get("streampca_normalized"):
        yield Doubt(
            f"{scores.name} was projected with `normalize=True`, so the samples have lost their "
            "distances from the mean. Project again without it to get them back."
        )
