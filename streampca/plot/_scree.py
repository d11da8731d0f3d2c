"""The share of the variance that each component holds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._model.model import Model
from ._canvas import BLUE, RED, canvas, open_frame

_MOST_MARKS = 30


def scree(model: Model, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the total variance, and the running sum on a second axis.

    Shares that are many, or far apart, are a line on a logarithmic scale, where an elbow shows.
    """
    ax = canvas(ax)
    shares = model.explained_variance_ratio
    numbers, positive = np.arange(1, len(shares) + 1), shares[shares > 0]
    few = len(shares) <= _MOST_MARKS
    style, top = "o-" if few else "-", 1.0
    if len(positive) < 3 or (few and positive[0] < 100 * positive[-1]):
        top = min(1.08 * shares.sum(), 1) or 1
        ax.bar(numbers, shares, color=BLUE, width=0.7)
        ax.set_ylim(0, top)
    else:
        ax.semilogy(numbers[: len(positive)], positive, style, color=BLUE, markersize=4)
        ax.yaxis.set_minor_formatter("" if positive[0] > 10 * positive[-1] else _percent)
    ax.yaxis.set_major_formatter(_percent)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.set(xlabel="Component", xlim=(0.4, len(shares) + 0.6) if few else (0, len(shares) + 1))
    ax.set_ylabel("Share of the variance", color=BLUE)
    open_frame(ax)

    running = ax.twinx()
    running.plot(numbers, shares.cumsum(), style, color=RED, markersize=4, clip_on=False)
    running.set_ylim(0, top)
    running.yaxis.set_major_formatter(_percent)
    running.set_ylabel("Cumulative", color=RED)
    running.spines["top"].set_visible(False)
    return ax


def _percent(share: float, _: float) -> str:
    return f"{100 * share:.4g}%"
