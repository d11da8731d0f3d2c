"""Draws a model's leading components as one PNG image."""

from pathlib import Path

from ._canvas import plain_figure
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
    with plain_figure((sum(widths), rows * height)) as figure:
        grid = figure.add_gridspec(rows, len(columns), width_ratios=widths)
        for column, panels in enumerate(columns):
            for row, panel in enumerate(panels):
                panel.draw(ax=figure.add_subplot(grid[row, column]))
        figure.savefig(path, format="png", bbox_inches="tight")
