"""The rule for adding arrays to a HyperSpy file."""

import re

from ..._output.conventions import Outline, Rules, no_place, shapes_agree
from ..._output.writer import Shape


def _check(file: Outline, group: str, name: str, shape: Shape) -> None:
    """Refuse a name that HyperSpy would read as a signal, a model or the settings of an axis.

    An existing signal may be replaced by an array of the same shape, since its axes still fit.
    """
    is_signal = re.fullmatch(r"Experiments/[^/]+/data", name)
    if is_signal and shapes_agree(shape, file.shape(name) or ()):
        return
    if re.match(r"(Experiments/[^/]+/(data|axis-\d+)|Analysis/models)(/|$)", name):
        remedy = 'Use a name outside its signals, such as `out_dataset="pca/denoised"`'
        raise no_place(file.name, "a HyperSpy file", name, remedy)


RULES = Rules(_check)
