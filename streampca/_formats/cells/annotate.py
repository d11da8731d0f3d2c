"""Storing a model's results in an AnnData or its file, just as `scanpy.pp.pca` stores them."""

import os
import posixpath
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..._engine.engine import Preview
from ..._engine.resources import Resources
from ..._errors import InputError
from ..._internals import is_instance
from ..._model import Application, Project
from ..._model.parameters import Parameters
from ..._output import Extras, PathLike, Target
from ..._privacy import shown
from ..._source.align import line_up
from ..._source.reading import Reading
from ..._source.source import Source
from ..._steps import kept_by
from ..._stores.detect import open_file
from ..._stores.files import File, find
from ..._stores.tree import Node, Tree
from .anndata import AnnData
from .anndata_output import as_element
from .gene_names import numbered

_SCORES, _LOADINGS, _SUMMARY = "obsm/X_pca", "varm/PCs", "uns/pca"
_MATRIX = re.compile(r"(?P<root>(.*/)??)(X|raw[/.]X|layers/(?P<layer>[^/]+))")
# The copies of the loadings at the peak: the original, and those that a library makes to write it.
_COPIES = 4


@dataclass(frozen=True)
class Annotation:
    """The annotation of one file or object, ready to preview or to run."""

    job: Application
    elements: dict[str, Any]
    """Everything to be stored except the scores, by its path in the AnnData."""
    target: Target
    table: Any = None  # the AnnData, if it is an object

    @staticmethod
    def of(
        model: Parameters, data: Any, reading: Reading, dtype: DTypeLike | None, overwrite: bool
    ) -> "Annotation":
        reading.refuse(["rows"], "every cell needs its scores")
        if is_instance(data, "anndata", "AnnData"):
            return _of_object(model, data, reading, dtype, overwrite)
        if not isinstance(data, str | os.PathLike):
            raise InputError(
                f"`annotate` takes an AnnData or the path of its file, not a {type(data).__name__}."
            )
        return _of_file(model, data, reading, dtype, overwrite)

    def preview(self, resources: Resources) -> Preview:
        return self.job.preview(self.target, resources)

    def run(self, resources: Resources) -> None:
        scores = self.job.write(self.target, resources)
        if self.table is not None:
            for path, value in {_SCORES: scores, **self.elements}.items():
                slot, key = path.split("/")
                getattr(self.table, slot)[key] = value


def _of_object(
    model: Parameters, table: Any, reading: Reading, dtype: DTypeLike | None, overwrite: bool
) -> Annotation:
    for path in () if overwrite else (_SCORES, _LOADINGS, _SUMMARY):
        if posixpath.basename(path) in getattr(table, posixpath.dirname(path)):
            raise InputError(
                f"The AnnData already has {path}. Use `overwrite=True` to replace it, or annotate "
                "a copy."
            )
    job = Project(model, dtype).job(table, reading)
    read = (job.source.features.part.dataset or "X").strip("/")
    elements = _elements(model, job.source, read, tuple(map(str, table.var_names)))
    return Annotation(job, elements, Target(None, _SCORES), table)


def _of_file(
    model: Parameters, path: PathLike, reading: Reading, dtype: DTypeLike | None, overwrite: bool
) -> Annotation:
    file, *others = find(path)
    if others:
        raise InputError(f"{shown(path)} matches several files. Annotate one at a time.")
    job = Project(model, dtype).job(path, reading)
    read = job.source.matrix.places[0][1].strip("/") if job.source.matrix.places else ""
    root = found["root"] if (found := _MATRIX.fullmatch(read)) else ""
    genes = _stored_genes(file, root)
    elements = _elements(model, job.source, read, genes)
    extras = Extras(elements={root + name: as_element(value) for name, value in elements.items()})
    demand = replace(job.demand, after=_COPIES * elements[_LOADINGS].nbytes)
    job = replace(job, extras=extras, demand=demand)
    return Annotation(job, elements, Target(file.path, root + _SCORES, overwrite))


def _elements(
    model: Parameters, source: Source, dataset: str, genes: tuple[str, ...]
) -> dict[str, Any]:
    if not (found := _MATRIX.fullmatch(dataset)) or source.sample_axes != (0,):
        raise InputError(
            f"The features of {source.name} are not the genes, so they have no place in "
            f"{_LOADINGS}. Give `dataset=` X or a layer, or use `project` for the scores alone."
        )
    places = _gene_of_each_feature(model, source, genes)
    loadings, used = np.zeros((len(genes), model.n_components)), np.zeros(len(genes), bool)
    loadings[places[places >= 0]] = model.components.T[places >= 0]
    used[places[places >= 0]] = True
    # With `use_highly_variable`, scanpy would look for a column of `var` that need not be there.
    params = {"zero_center": model.center, "use_highly_variable": False, "mask_var": used}
    summary = {
        "params": params | ({"layer": found["layer"]} if found["layer"] else {}),
        "variance": model.explained_variance.copy(),
        "variance_ratio": model.explained_variance_ratio,
    }
    return {_LOADINGS: loadings, _SUMMARY: summary}


def _gene_of_each_feature(model: Parameters, source: Source, genes: tuple[str, ...]) -> np.ndarray:
    """Return the position of each of the model's features in `genes`, or −1 if it is absent."""
    if model._schema.final.stored is not model._schema.stored:
        raise InputError(
            f"A function among the model's steps makes new features, which have no place in "
            f"{_LOADINGS}. Use `project` for the scores alone."
        )
    places = source.features.places
    if (kept := kept_by(model._schema.steps)) is not None:
        places = places[kept]
    names = source.features.stored.feature_names
    if names and names != genes:  # `raw` has its own list of genes
        places = np.append(line_up(numbered(names), numbered(genes)).positions, -1)[places]
    return places


def _stored_genes(file: File, root: str) -> tuple[str, ...]:
    """Return the gene names (the index of `var`) of the AnnData in the group `root` of a file.

    Raise if the group is not an AnnData, or has a layout too old for results to be added.
    """
    genes, slots = None, []
    with open_file(file) as tree:
        if isinstance(tree, Tree) and tree.node(f"{root}obs"):
            genes = AnnData(tree).gene_names(Node(f"{root}X"))
            slots = [tree.node(root + name) for name in ("obsm", "varm")]
    if genes is None:
        raise InputError(
            f"{file.name} is not an AnnData file, so it cannot be annotated. Save it as one, or "
            "use `project` for the scores alone."
        )
    if any(node and node.dtype is not None for node in slots):
        raise InputError(
            f"{file.name} has obsm or varm as anndata stored them before version 0.7, so they "
            "can take no more. Read it with anndata and write it again, or annotate the object."
        )
    return tuple(map(str, genes.tolist()))
