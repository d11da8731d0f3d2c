"""Very many scores as an image, binned a block at a time."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm

from ._canvas import colour_bar
from ._labels import Colouring
from ._samples import Scores

_BINS = 240


def draw_density(ax: Axes, scores: Scores, colouring: Colouring | None) -> None:
    """Darker where there are more. With labels, a cell has the mean colour of its samples."""
    low, high = _extent(scores)

    def add(sums: np.ndarray, start: int, block: np.ndarray) -> None:
        kept = np.isfinite(block).all(axis=1)
        x, y = np.minimum((block[kept] - low) / (high - low) * _BINS, _BINS - 1).astype(int).T
        cells = y * _BINS + x
        np.add.at(sums[0], cells, 1.0)
        if colouring:
            colours = colouring.colours(slice(start, start + len(block)))[kept]
            for total, channel in zip(sums[1:], colours.T, strict=True):
                np.add.at(total, cells, channel)

    sums = scores.fold(np.zeros((4, _BINS**2)), add, np.add).reshape(4, _BINS, _BINS)
    counts = np.ma.masked_equal(sums[0], 0)
    norm = LogNorm(1, max(sums[0].max(), 10))
    extent = low[0], high[0], low[1], high[1]
    show = partial(ax.imshow, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    if colouring:
        opacity = np.ma.filled(0.35 + 0.65 * norm(counts), 0)
        show(np.dstack([*(sums[1:] / counts.filled(1)), opacity]).clip(0, 1))
    else:
        shades = ListedColormap(colormaps["YlGnBu"](np.linspace(0.3, 1, 256)))  # 1 must show
        colour_bar(ax, show(counts, cmap=shades, norm=norm), "Samples in a cell", format="{x:,.0f}")
    ax.use_sticky_edges = False
    ax.autoscale()


def _extent(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    def add(most: np.ndarray, start: int, block: np.ndarray) -> None:
        both = np.hstack([-block, block])
        np.maximum(most, both.max(axis=0, where=np.isfinite(both), initial=-np.inf), out=most)

    most = np.nan_to_num(scores.fold(np.full(4, -np.inf), add, np.maximum), neginf=0)
    low, high = -most[:2], most[2:]
    pad = (low == high) * (1 + abs(low))  # a component with no variance
    return low - pad, high + pad
