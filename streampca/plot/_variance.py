"""The scree plot: each component's share of the variance, with its sampling error."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from .._model import Model, as_rotated, unwrapped
from ._canvas import BLUE, INK, RED, AnyModel, canvas, is_rotated, open_frame

_MOST_MARKS = 30


def scree(model: AnyModel, *, ax: Axes | None = None) -> Axes:
    """Draw each component's share of the total variance, and the running sum on a second axis.

    The shares have their `sampling_error` as whiskers or, if they are many, as a band. Shares that
    are many, or far apart, are a line on a logarithmic scale, where an elbow shows.
    """
    ax, model = canvas(ax), unwrapped(model)
    shares = as_rotated(model).explained_variance_ratio
    numbers, positive = np.arange(1, len(shares) + 1), shares[shares > 0]
    few = len(shares) <= _MOST_MARKS
    style = "o-" if few else "-"
    if len(positive) < 3 or (few and positive[0] < 100 * positive[-1]):
        ax.bar(numbers, shares, color=BLUE, alpha=0.75, width=0.7)
    else:
        ax.semilogy(numbers[: len(positive)], positive, style, color=BLUE, markersize=4)
        ax.yaxis.set_minor_formatter(NullFormatter())
        if positive[0] < 300 * positive[-1]:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if not is_rotated(model):  # North's rule is for eigenvalues
        errors = model.sampling_error[: len(positive)] / (model.total_variance or 1)
        _draw_errors(ax, numbers[: len(positive)], positive, errors, few)
    if ax.get_yscale() == "linear" and shares[0] > 0.5:
        ax.set_ylim(0, 1)  # two scales that nearly agree would be taken for one
    ax.yaxis.set_major_formatter(_percent)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.set(xlabel="Component", xlim=(0.4, len(shares) + 0.6) if few else (0, len(shares) + 1))
    ax.set_ylabel("Share of the variance", color=BLUE)
    open_frame(ax)

    running = ax.twinx()
    running.plot(numbers, shares.cumsum(), style, color=RED, markersize=4, clip_on=False)
    running.set_ylim(0, 1.08 * shares.sum() if 0 < shares.sum() < 0.5 else 1)
    running.yaxis.set_major_formatter(_percent)
    running.set_ylabel("Cumulative", color=RED)
    running.spines["top"].set_visible(False)
    return ax


def inseparable(model: Model, count: int) -> list[range]:
    """Return the ranges of components in which each is within its sampling error of the next.

    Only the first `count` components are considered.
    """
    variances, errors = model.explained_variance[:count], model.sampling_error[:count]
    starts = np.flatnonzero(-np.diff(variances) >= errors[:-1]) + 1
    edges = [0, *starts.tolist(), len(variances)]
    return [range(a, b) for a, b in pairwise(edges) if b - a > 1]


def _draw_errors(
    ax: Axes, numbers: np.ndarray, shares: np.ndarray, errors: np.ndarray, few: bool
) -> None:
    below = np.minimum(errors, 0.99 * shares)  # with two samples, the error equals the variance
    if few:
        bars = np.stack([below, errors])
        ax.errorbar(numbers, shares, bars, fmt="none", ecolor=INK, elinewidth=1, capsize=2.5)
    else:
        ax.fill_between(numbers, shares - below, shares + errors, color=BLUE, alpha=0.25, lw=0)


def _percent(share: float, _: float) -> str:
    return f"{100 * share:.4g}%"
