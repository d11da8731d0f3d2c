"""Models and moments: what they hold, how they are stored, and how a model is applied."""

from .application import Application
from .compare import compare_models
from .denoise import Denoise
from .export import write_affine, write_loadings, write_netcdf, write_variance
from .model import Model, RotatedModel, load, schema_of, unwrapped, wrapped
from .moments import Moments, checked_factor, not_moments, summary_of
from .onnx_export import write_onnx
from .outliers import Screening, distance_targets
from .parameters import Info, treating
from .project import Project
from .recover import Recover, open_scores
from .rotation import as_rotated
from .schema import Schema
from .summary import Shard, Summary, whole_if_possible

__all__ = [
    "Application",
    "Denoise",
    "Info",
    "Model",
    "Moments",
    "Project",
    "Recover",
    "RotatedModel",
    "Schema",
    "Screening",
    "Shard",
    "Summary",
    "as_rotated",
    "checked_factor",
    "compare_models",
    "distance_targets",
    "load",
    "not_moments",
    "open_scores",
    "schema_of",
    "summary_of",
    "treating",
    "unwrapped",
    "whole_if_possible",
    "wrapped",
    "write_affine",
    "write_loadings",
    "write_netcdf",
    "write_onnx",
    "write_variance",
]
