"""Principal component analysis of data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._errors import StreamPCAError, StreamPCAWarning
from ._version import __version__

if TYPE_CHECKING:
    from . import plot
    from ._fit.accumulate import accumulate
    from ._fit.fit import fit
    from ._model.compare import Comparison
    from ._model.model import Model, RotatedModel, load
    from ._model.moments import Moments
    from ._model.outliers import Outliers
    from ._source.open import open
    from ._source.source import Source
    from .estimator import StreamingPCA

__all__ = [
    "Comparison",
    "Model",
    "Moments",
    "Outliers",
    "RotatedModel",
    "Source",
    "StreamPCAError",
    "StreamPCAWarning",
    "StreamingPCA",
    "__version__",
    "accumulate",
    "fit",
    "load",
    "open",
    "plot",
]

# Names load on first use, so that `import streampca` and `--help` do not wait for NumPy.
_HOMES = {
    "Comparison": "_model.compare",
    "Model": "_model.model",
    "Moments": "_model.moments",
    "Outliers": "_model.outliers",
    "RotatedModel": "_model.model",
    "Source": "_source.source",
    "_unpickle": "_model.model",  # stored pickles call it by this name
    "accumulate": "_fit.accumulate",
    "fit": "_fit.fit",
    "load": "_model.model",
    "open": "_source.open",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "plot":
            return import_module(".plot", __name__)
        if name == "StreamingPCA":
            return _estimator()
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)

    def _estimator() -> Any:
        """Return `StreamingPCA` or, without scikit-learn, a function that says how to install it.

        `from streampca import *` then works without scikit-learn.
        """
        try:
            return import_module(".estimator", __name__).StreamingPCA
        except StreamPCAError:
            return lambda *_, **__: import_module(".estimator", __name__)


def __dir__() -> list[str]:
    return __all__
