"""Draws a model's leading components as one PNG image."""

import warnings
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from ._report import Report

_ACROSS = 2  # panels, unless they are wide


def draw_components(report: Report, path: Path) -> None:
    """Save the eigenfaces, maps, curves or bars, whichever the report would show.

    Joined datasets stand side by side, with a row for each component.
    """
    columns = [each.panels() for each in report.variables]
    if not columns[1:] and not columns[0][0].is_wide:
        columns = [panels for at in range(_ACROSS) if (panels := columns[0][at::_ACROSS])]
    widths = [panels[0].size[0] for panels in columns]
    rows, height = max(map(len, columns)), max(panels[0].size[1] for panels in columns)
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure = Figure((sum(widths), rows * height), dpi=130, layout="constrained")
        grid = figure.add_gridspec(rows, len(columns), width_ratios=widths)
        for column, panels in enumerate(columns):
            for row, panel in enumerate(panels):
                panel.draw(ax=figure.add_subplot(grid[row, column]))
        figure.savefig(path, format="png", bbox_inches="tight")
