"""The rules for adding arrays to a Loom file, which stores its matrices as genes × cells."""

import html
import posixpath

from ..._output.conventions import Outline, Rules, Storage, no_place, shapes_agree, wrong_shape
from ..._output.writer import Indexes, Shape
from .gene_names import numbered
from .loom import CELLS, GENES

_RESERVED = "layers", "row_attrs", "col_attrs", "row_graphs", "col_graphs", "attrs", "matrix"


def _is_layer(name: str) -> bool:
    return name == "matrix" or posixpath.dirname(name) == "layers"


def _check(file: Outline, group: str, name: str, shape: Shape) -> None:
    if name.partition("/")[0] not in _RESERVED:
        return
    genes, cells = file.shape("matrix") or ()
    shapes: dict[str, Shape] = {"col_attrs": (cells, ...), "row_attrs": (genes, ...)}
    # A layer arrives as cells × genes, and is transposed as it is stored.
    wanted = (cells, genes) if _is_layer(name) else shapes.get(posixpath.dirname(name))
    if wanted is None:
        remedy = 'Use `out_dataset="col_attrs/X_pca"` for scores, or a name under "layers/"'
        raise no_place(file.name, "a Loom file", name, remedy)
    if not shapes_agree(shape, wanted):
        raise wrong_shape(file.name, f"{cells:,} cells and {genes:,} genes", name, shape)


def _storage(name: str) -> Storage:
    # Loom's readers would read a stored coordinate as one more layer or attribute.
    return Storage(named_dimensions=False, transposed=_is_layer(name))


def _indexes(file: Outline, group: str, name: str) -> Indexes:
    cells, genes = (next(filter(file.shape, paths), None) for paths in (CELLS, GENES))
    if _is_layer(name):
        return Indexes(cells, genes, lambda names: numbered(list(map(html.unescape, names))))
    return Indexes({"col_attrs": cells, "row_attrs": genes}.get(posixpath.dirname(name)))


RULES = Rules(_check, storage=_storage, indexes=_indexes)
