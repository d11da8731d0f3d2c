"""A model's results in an AnnData or its file, where and as `scanpy.pp.pca` puts them."""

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
from ..._model.apply import Application, projection
from ..._model.parameters import Parameters
from ..._output import Extras, PathLike, Target
from ..._privacy import shown
from ..._protocols import FEATURES, Matrix, View
from ..._source.align import line_up
from ..._source.labels import first_part, stored_genes
from ..._source.open import dataset_of
from ..._source.reading import Reading
from ..._source.views.columns import Selected
from ..._source.views.reshaped import Padded
from ..._steps import kept_by
from ..._stores.files import find
from ..._stores.lazy_inputs import is_instance
from .anndata_output import as_element

_SCORES, _LOADINGS, _SUMMARY = "obsm/X_pca", "varm/PCs", "uns/pca"
_MATRIX = re.compile(r"(?P<root>(.*/)??)(X|raw[/.]X|layers/(?P<layer>[^/]+))")
_COPIES = 4  # of the loadings: themselves, and as a file's library lays them out and writes them


@dataclass(frozen=True)
class Annotation:
    """The annotation of one file or object, ready to preview or to run."""

    job: Application
    elements: dict[str, Any]
    """All but the scores, by path."""
    target: Target
    table: Any = None  # the AnnData, if it is an object

    @staticmethod
    def of(
        model: Parameters, data: Any, dataset: str | None, dtype: DTypeLike | None, overwrite: bool
    ) -> "Annotation":
        if is_instance(data, "anndata", "AnnData"):
            return _of_object(model, data, dataset, dtype, overwrite)
        if not isinstance(data, str | os.PathLike):
            raise InputError(
                f"`annotate` takes an AnnData or the path of its file, not a {type(data).__name__}."
            )
        return _of_file(model, data, dataset, dtype, overwrite)

    def preview(self, resources: Resources) -> Preview:
        return self.job.preview(self.target, resources)

    def run(self, resources: Resources) -> None:
        scores = self.job.write(self.target, resources)
        if self.table is not None:
            for path, value in {_SCORES: scores, **self.elements}.items():
                slot, key = path.split("/")
                getattr(self.table, slot)[key] = value


def _of_object(
    model: Parameters, table: Any, dataset: str | None, dtype: DTypeLike | None, overwrite: bool
) -> Annotation:
    for path in () if overwrite else (_SCORES, _LOADINGS, _SUMMARY):
        if posixpath.basename(path) in getattr(table, posixpath.dirname(path)):
            raise InputError(
                f"The AnnData already has {path}. Use `overwrite=True` to replace it, or annotate "
                "a copy."
            )
    job = projection(model, table, Reading(dataset), dtype)
    read = (dataset_of(job.matrix) or "X").strip("/")
    elements = _elements(model, job.matrix, read, tuple(map(str, table.var_names)))
    return Annotation(job, elements, Target(None, _SCORES), table)


def _of_file(
    model: Parameters, path: PathLike, dataset: str | None, dtype: DTypeLike | None, overwrite: bool
) -> Annotation:
    file, *others = find(path)
    if others:
        raise InputError(f"{shown(path)} matches several files. Annotate one at a time.")
    job = projection(model, path, Reading(dataset), dtype)
    read = job.matrix.places[0][1].strip("/") if job.matrix.places else ""
    root = found["root"] if (found := _MATRIX.fullmatch(read)) else ""
    genes = stored_genes(file, root)
    elements = _elements(model, job.matrix, read, genes)
    extras = Extras(elements={root + name: as_element(value) for name, value in elements.items()})
    demand = replace(job.demand, after=_COPIES * elements[_LOADINGS].nbytes)
    job = replace(job, extras=extras, demand=demand)
    return Annotation(job, elements, Target(file.path, root + _SCORES, overwrite))


def _elements(
    model: Parameters, matrix: Matrix, dataset: str, genes: tuple[str, ...]
) -> dict[str, Any]:
    if not (found := _MATRIX.fullmatch(dataset)) or matrix.axes.sample_axes != (0,):
        raise InputError(
            f"The features of {matrix.name} are not the genes, so they have no place in "
            f"{_LOADINGS}. Give `dataset=` X or a layer, or use `project` for the scores alone."
        )
    places = _gene_of_each_feature(model, matrix, genes)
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


def _gene_of_each_feature(model: Parameters, matrix: Matrix, genes: tuple[str, ...]) -> np.ndarray:
    """Its number among `genes`, or −1 if it is not among them."""
    if model._schema.final.stored is not model._schema.stored:
        raise InputError(
            f"A function among the model's steps makes new features, which have no place in "
            f"{_LOADINGS}. Use `project` for the scores alone."
        )
    places, stored = _places(matrix)
    if (kept := kept_by(model._schema.steps)) is not None:
        places = places[kept]
    if (names := stored.axes.feature_names) and names != genes:  # `raw` has genes of its own
        places = np.append(line_up(names, genes).positions, -1)[places]
    return places


def _places(matrix: Matrix) -> tuple[np.ndarray, Matrix]:
    """Where each feature lies in the stored matrix, and that matrix."""
    if isinstance(matrix, Selected):
        places, stored = _places(matrix.matrix)
        return places[matrix.indices], stored
    if isinstance(matrix, Padded):
        places, stored = _places(matrix.matrix)
        return np.append(places, np.full(matrix.shape[FEATURES] - len(places), -1)), stored
    if isinstance(matrix, View) and matrix is not first_part(matrix):
        return _places(matrix.matrix)
    return np.arange(matrix.shape[FEATURES]), matrix
