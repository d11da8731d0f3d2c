"""Models and moments: what they hold, how they are stored, and how a model is applied."""

from .apply import Application, denoising, open_scores, projection, recovery
from .export import write_affine, write_loadings, write_netcdf, write_variance
from .model import Model, RotatedModel, load, schema_of, unwrapped, wrapped
from .moments import Moments, summary_of
from .outliers import Screening
from .parameters import Info, treating
from .rotation import as_rotated
from .schema import Schema
from .summary import Shard, Summary, whole_if_possible

__all__ = [
    "Application",
    "Info",
    "Model",
    "Moments",
    "RotatedModel",
    "Schema",
    "Screening",
    "Shard",
    "Summary",
    "as_rotated",
    "denoising",
    "load",
    "open_scores",
    "projection",
    "recovery",
    "schema_of",
    "summary_of",
    "treating",
    "unwrapped",
    "whole_if_possible",
    "wrapped",
    "write_affine",
    "write_loadings",
    "write_netcdf",
    "write_variance",
]
