"""What AnnData asks of an array that is added to one of its files, in HDF5 or Zarr."""

from collections.abc import Container, Mapping
from typing import Any

from ..._errors import InputError

ARRAY = {"encoding-type": "array", "encoding-version": "0.2.0"}
GROUP = {"encoding-type": "dict", "encoding-version": "0.1.0"}


def is_root(attrs: Mapping[str, Any], members: Container[str]) -> bool:
    # Before version 0.8 a file did not say what it was.
    declared = attrs.get("encoding-type") in ("anndata", b"anndata")
    return declared or all(name in members for name in ("X", "obs", "var"))


def check_slot(file: str, name: str, shape: tuple[int, ...], cells: int, genes: int) -> None:
    """Refuse a name or shape that would stop anndata from opening the file.

    `shape` may be just the leading axes, while the rest is not yet known.
    """
    slots = {
        "obsm": (cells,),
        "varm": (genes,),
        "layers": (cells, genes),
        "obsp": (cells, cells),
        "varp": (genes, genes),
    }
    group = name.rpartition("/")[0]
    if name.startswith("uns/"):
        return
    if name != "X" and group not in slots:
        raise InputError(
            f"{file} is an AnnData file, which has no place for /{name}. Use "
            '`out_dataset="obsm/X_pca"` for scores, or a name under "layers/" or "uns/".'
        )
    wanted = slots[group or "layers"]
    if shape[: len(wanted)] != wanted[: len(shape)] or (len(wanted) == 2 and len(shape) > 2):
        raise InputError(
            f"{file} has {cells:,} observations and {genes:,} variables, so /{name} cannot hold "
            f"an output of {' × '.join(f'{side:,}' for side in shape)}. Write to another file."
        )
