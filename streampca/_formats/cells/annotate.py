"""Storing a model's results in an AnnData or its file, just as `scanpy.pp.pca` stores them."""

import os
import posixpath
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._engine.engine import Preview
from ..._engine.resources import Resources
from ..._errors import InputError
from ..._internals import is_instance
from ..._model import Application, Project, as_rotated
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

_PATHS = "obsm/X_pca", "varm/PCs", "uns/pca"  # of the scores, the loadings and the summary
_MATRIX = re.compile(r"(?P<root>(.*/)??)(X|raw[/.]X|layers/(?P<layer>[^/]+))")
# The copies of the loadings at the peak: the original, and those that a library makes to write it.
_COPIES = 4
_JOINED = (
    "The features of joined datasets are not the genes of one matrix, so they have no place in "
    'varm. For the scores alone, use `project` with `out=` and `out_dataset="obsm/X_pca"`.'
)


@dataclass(frozen=True)
class Annotation:
    """The annotation of one file or object, ready to preview or to run."""

    job: Application
    paths: tuple[str, ...]
    """The paths in the AnnData of the scores, the loadings and the summary."""
    elements: tuple[np.ndarray, dict[str, Any]]  # the loadings and the summary
    target: Target
    table: Any = None  # the AnnData, if it is an object

    @staticmethod
    def of(
        verb: Project, data: Any, reading: Reading, key: str | None, overwrite: bool
    ) -> "Annotation":
        """Prepare the job. `key` names all three results, as `key_added` does in scanpy."""
        reading.refuse(["rows"], "every cell needs its scores")
        if verb.model._schema.variables:
            raise InputError(_JOINED)
        if key is not None and (not key.strip(".") or "/" in key):
            raise InputError(
                f'`out_dataset=` is one key for obsm, varm and uns, such as "pca_30", not {key!r}.'
            )
        paths = tuple(f"{posixpath.dirname(it)}/{key}" if key else it for it in _PATHS)
        if is_instance(data, "anndata", "AnnData"):
            return _of_object(verb, data, reading, paths, overwrite)
        if not isinstance(data, str | os.PathLike):
            raise InputError(
                f"`annotate` takes an AnnData or the path of its file, not a {type(data).__name__}."
            )
        return _of_file(verb, data, reading, paths, overwrite)

    def preview(self, resources: Resources) -> Preview:
        return self.job.preview(self.target, resources)

    def run(self, resources: Resources) -> None:
        scores = self.job.write(self.target, resources)
        if self.table is not None:
            for path, value in zip(self.paths, (scores, *self.elements), strict=True):
                slot, key = path.split("/")
                getattr(self.table, slot)[key] = value


def _of_object(
    verb: Project, table: Any, reading: Reading, paths: tuple[str, ...], overwrite: bool
) -> Annotation:
    for path in () if overwrite else paths:
        if posixpath.basename(path) in getattr(table, posixpath.dirname(path)):
            raise InputError(
                f"The AnnData already has {path}. Use `overwrite=True` to replace it, or annotate "
                "a copy."
            )
    job = verb.job(table, reading)
    read = (job.source.features.part.dataset or "X").strip("/")
    elements = _elements(verb.model, job.source, read, tuple(map(str, table.var_names)))
    return Annotation(job, paths, elements, Target(None, paths[0]), table)


def _of_file(
    verb: Project, path: PathLike, reading: Reading, paths: tuple[str, ...], overwrite: bool
) -> Annotation:
    file, *others = find(path)
    if others:
        raise InputError(f"{shown(path)} matches several files. Annotate one at a time.")
    job = verb.job(path, reading)
    read = job.source.matrix.places[0][1].strip("/") if job.source.matrix.places else ""
    root = found["root"] if (found := _MATRIX.fullmatch(read)) else ""
    genes = _stored_genes(file, root)
    elements = _elements(verb.model, job.source, read, genes)
    by_path = zip(paths[1:], elements, strict=True)
    extras = Extras(elements={root + name: as_element(value) for name, value in by_path})
    demand = replace(job.demand, after=_COPIES * elements[0].nbytes)
    job = replace(job, extras=extras, demand=demand)
    return Annotation(job, paths, elements, Target(file.path, root + paths[0], overwrite))


def _elements(
    model: Parameters, source: Source, dataset: str, genes: tuple[str, ...]
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the loadings and the summary, which are rotated if the scores are."""
    model = as_rotated(model)
    if any(each.is_dataset for each in source.features.variables):
        raise InputError(_JOINED)
    if not (found := _MATRIX.fullmatch(dataset)) or source.sample_axes != (0,):
        raise InputError(
            f"The features of {source.name} are not the genes, so they have no place in "
            "varm. Give `dataset=` X or a layer, or use `project` for the scores alone."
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
    return loadings, summary


def _gene_of_each_feature(model: Parameters, source: Source, genes: tuple[str, ...]) -> np.ndarray:
    """Return the position of each of the model's features in `genes`, or −1 if it is absent."""
    if model._schema.final.stored is not model._schema.stored:
        raise InputError(
            "A function among the model's steps makes new features, which have no place in "
            "varm. Use `project` for the scores alone."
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
