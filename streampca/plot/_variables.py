"""The variables of a model that joined several datasets, each of which is drawn on its own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from .._errors import InputError
from .._model import Model, Schema, schema_of
from .._model.schema import Piece
from ._canvas import canvas, plain

_PANEL = 7, 3.2  # inches


def names_to_draw(schema: Schema, variable: str | None) -> list[str | None]:
    """Return the variables that get a picture each, or `[None]` for one picture of all features.

    Features that all have names, as those of tables do, are drawn together by default.
    """
    known = schema.final.variables
    if variable is None:
        return list(known) if known and not schema.final.feature_names else [None]
    if variable not in known:
        advice = f"Choose from {', '.join(known)}." if known else "Only one dataset was read."
        raise InputError(f"`variable=` has {variable!r}, which is not a joined dataset. {advice}")
    return [variable]


def piece_of(schema: Schema, name: str | None) -> Piece:
    """Return the features of one variable after the steps, or for None all of them."""
    if name is None:
        return Piece(schema.final, np.arange(schema.final.width))
    return schema.final.variables[name]


def narrowed(model: Model, name: str | None) -> Model:
    """Return a model of only one variable's features, which may be drawn but not applied."""
    if name is None:
        return model
    whole = schema_of(model)
    own, at = piece_of(whole, name)
    described = replace(own.description, attrs=own.attrs_after(whole.steps))
    return replace(
        model,
        components=model.components[:, at],
        mean=model.mean[at],
        std=model.std[at],
        scale=model.scale[at],
        feature_weights=None,
        _schema=replace(own, description=described),
    )


def in_panels(
    schema: Schema,
    variable: str | None,
    ax: Axes | None,
    draw: Callable[[str | None, Axes | None], Axes],
) -> Axes:
    """Call `draw` for each variable, one panel below another. Return the axes of the first."""
    names = names_to_draw(schema, variable)
    panels: list[Axes | None] = [ax]
    if names[1:]:
        ax = canvas(ax, (_PANEL[0], _PANEL[1] * len(names)))
        if (place := ax.get_subplotspec()) is None:
            raise InputError("These axes cannot be divided into panels. Choose one `variable=`.")
        cells = place.subgridspec(len(names), 1)
        ax.set_subplotspec(cells[0])
        panels = [ax, *(ax.figure.add_subplot(cells[at]) for at in range(1, len(names)))]
    drawn = [draw(name, panel) for name, panel in zip(names, panels, strict=True)]
    for name, panel in zip(names, drawn, strict=True):
        if name is not None:
            panel.set_title(": ".join(filter(None, [plain(name), panel.get_title()])))
    return drawn[0]
