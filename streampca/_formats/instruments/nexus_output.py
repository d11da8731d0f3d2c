"""The rule for replacing an array of NeXus data or a level of an OME-Zarr image."""

from ..._output.conventions import Outline, Rules, shapes_agree
from ..._output.refusals import not_replaceable
from ..._output.writer import Shape


def _check_replacing(file: Outline, name: str, shape: Shape) -> None:
    """Refuse another shape, which the axes that are stored beside the array would not fit."""
    if not shapes_agree(shape, file.shape(name) or ()):
        raise not_replaceable(
            f"{file.name}:/{name}", "part of NeXus or OME-Zarr data of another shape"
        )


RULES = Rules(check_replacing=_check_replacing)
