"""Stand-ins for what a job's earlier calls will write, so that its later calls can be priced."""

from dataclasses import dataclass

import numpy as np

from .._fit import Fitting
from .._fit.from_moments import MomentsFitting
from .._model import Info, Model
from .._numerics.problem import Problem
from .._protocols import Block, Matrix
from .._workspace import Workspace


def unfitted(job: Fitting | MomentsFitting, k: object) -> Model:
    """Return a model of the shape that the fit will give, with dummy values.

    `k` is the `n_components` to which a later call truncates the model.
    """
    if isinstance(job, Fitting):
        schema, n = job.schema.without_samples(), job.problem.n
    else:
        schema = job.summing.schema
        n = schema.final.width
    options, d = job.options, schema.final.width
    k = k if isinstance(k, int) else Problem(n, d, np.dtype(float), options).planned
    ones = np.broadcast_to(1.0, (k, d))
    return Model(
        components=ones,
        explained_variance=ones[:, 0],
        total_variance=d,
        mean=ones[0],
        std=ones[0],
        scale=ones[0],
        feature_weights=None,
        n_samples=n,
        center=options.center,
        standardize=options.standardize,
        whiten=options.whiten,
        missing=options.missing,
        info=Info("", "", "", 0, 0.0, ()),
        _schema=schema,
        _errors=ones[:, 0],
        _spectrum=None,
    )


@dataclass(frozen=True, eq=False)
class Unwritten(Matrix):
    name: str
    shape: tuple[int, int]
    dtype: np.dtype
    compressed: bool = False

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        raise AssertionError(f"{self.name} is only for planning.")

    def stamp(self) -> str:
        return ""
