"""Pictures of a model and its data, drawn with Matplotlib. None loads the data whole.

Each function draws on `ax`, or else on a new pyplot figure, and returns the axes. `data` and
`dataset` are as for `Model.project`. `components` and `samples` are indices, counted from 0.

A first or last axis of length 3 or 4 is drawn as colour, unless it has other labels. Any other
extra axis of an image or a map is cut at its middle. A curvilinear grid is drawn by its indices.
Features that are missing or left out are blank, which on a map is grey, since white means 0.
"""

from ._components import loadings, mean, score_map
from ._images import eigenimages, images, recoveries
from ._points import biplot, principal_axes, scores
from ._variance import scree

__all__ = [
    "biplot",
    "eigenimages",
    "images",
    "loadings",
    "mean",
    "principal_axes",
    "recoveries",
    "score_map",
    "scores",
    "scree",
]
