"""A chart of time and memory side by side, with a row of bars for each benchmark that has peers."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from .targets import MB, Results

OURS, PEER, LIMIT = "#1f6fb2", "#9aa3ab", "#dfe3e6"


def draw(benchmarks: Mapping[str, Results], caption: str, path: Path) -> bool:
    """Draw the chart into `path`. Return False if no benchmark has both streampca and a peer."""
    shown = {
        name: results
        for name, results in benchmarks.items()
        if {OURS, PEER} <= set(map(_colour, results))
    }
    if not shown:
        return False
    heights = [len(results) for results in shown.values()]
    figure = Figure(figsize=(9, 0.22 * sum(heights) + 0.4 * len(shown) + 0.7), layout="constrained")
    grid = figure.subplots(len(shown), 2, squeeze=False, height_ratios=heights, width_ratios=[3, 2])
    for (time, memory), (title, results) in zip(grid, shown.items(), strict=True):
        names = sorted(results, key=lambda name: (_colour(name) == LIMIT, results[name].seconds))
        rows = [results[name] for name in names]
        colours = [_colour(name) for name in names]

        bars = time.barh(names, [row.seconds for row in rows], color=colours)
        labels = [
            f"{row.seconds:.3g} s" + ("" if row.error is None else f",  error {row.error:.0e}")
            for row in rows
        ]
        time.bar_label(bars, labels, padding=4, fontsize=8)
        time.set_title(title, loc="left", fontsize=10, fontweight="bold", pad=3)

        bars = memory.barh(names, [row.peak / MB for row in rows], color=colours)
        memory.bar_label(bars, fmt="{:,.0f} MB", padding=4, fontsize=8)
        memory.set_yticks([])

        for axes, room in [(time, 0.45), (memory, 0.3)]:
            axes.set(xticks=[], xmargin=room, ylim=(len(names) - 0.5, -0.5))
            axes.tick_params(length=0, labelsize=9)
            axes.spines[:].set_visible(False)
    figure.suptitle("Time and peak memory: shorter is better", fontsize=12)
    figure.supxlabel(caption, fontsize=7, color="0.4", wrap=True)
    figure.savefig(path, dpi=130)
    return True


def _colour(name: str) -> str:
    return {"streampca": OURS, "limit": LIMIT}.get(name.split()[0], PEER)
