"""Describing a model in text and in HTML, for notebooks and the report. HTML text is escaped."""

from collections.abc import Iterable
from html import escape

import numpy as np

from .._text import VARIANCE_HEADINGS, counted, shape_text, variance_rows
from .parameters import Parameters
from .rotation import as_rotated

# How many components a notebook lists, and how many features it names for each.
_LEADING, _NAMED = 5, 3
_MISSING = {
    "mean": "missing values filled with the mean",
    "drop": "samples with missing values skipped",
    "em": "missing values filled from the components",
}
_LEFT = 'style="text-align: left"'


def summary_text(model: Parameters) -> str:
    k, kind = model.n_components, "principal" if model._rotation is None else "rotated"
    return (
        f"{counted(k, f'{kind} component')} {'holds' if k == 1 else 'hold'} "
        f"{model.explained_variance_ratio.sum():.1%} of the variance of "
        f"{model.n_samples:,.10g} samples with {counted(model.n_features, 'feature')}."
    )


def facts_of(model: Parameters) -> dict[str, str]:
    """Return short texts, by heading, about the model's features and how they were treated."""
    absent, features = np.count_nonzero(np.isnan(model.mean)), f"{model.n_features:,}"
    if len(model.feature_shape) > 1:
        features += f" ({shape_text(model.feature_shape)})"
    if absent:
        features += f", of which {absent:,} have no data"
    treatments = [
        "centred" if model.center else "not centred",
        "standardised" if model.standardize else None,
        "features weighted" if model.feature_weights is not None else None,
        "scores whitened" if model.whiten else None,
        "rotated by varimax" if model._rotation is not None else None,
        _MISSING.get(model.missing),
    ]
    steps = ", ".join(step.text for step in model._schema.steps)
    return {
        "Features": features,
        **({"Steps": steps} if steps else {}),
        "Treatment": ", ".join(filter(None, treatments)),
    }


def notebook_html(model: Parameters) -> str:
    """Return the model as HTML. No colour of text or background is set, so it suits any theme."""
    shown, kind = as_rotated(model), "Model" if model._rotation is None else "RotatedModel"
    shares, names = shown.explained_variance_ratio[:_LEADING], model.feature_names
    headings = cells("th", [*map(str.capitalize, VARIANCE_HEADINGS), ""])
    texts = variance_rows(shown.explained_variance[:_LEADING].tolist(), shares.tolist())
    if names:
        headings += f"<th {_LEFT}>Largest loadings</th>"
    rows = [headings]
    for text, share, loadings in zip(texts, shares, shown.components, strict=False):
        width = 6 * share / (shares.max() or 1)
        row = (
            f'<td><div style="background: #4a88c7; height: 0.8em; width: {width:.2f}em"></div></td>'
        )
        if names:
            largest = np.argsort(-abs(loadings), stable=True)[:_NAMED]
            listed = ", ".join(f"{names[at][:40]} ({loadings[at]:+.2f})" for at in largest)
            row += f"<td {_LEFT}>{escape(listed)}</td>"
        rows.append(cells("td", text) + row)
    if (more := model.n_components - _LEADING) > 0:
        rows.append(f'<td colspan="{len(VARIANCE_HEADINGS)}" {_LEFT}>and {more:,} more</td>')
    facts = " ".join(f"{label}: {text}." for label, text in facts_of(model).items())
    lines = [
        f"<p><b>streampca.{kind}</b>: {escape(summary_text(model))}<br>{escape(facts)}</p>",
        table(rows),
        *(f"<p><b>Warning:</b> {escape(warning)}</p>" for warning in model.info.warnings),
    ]
    # The classes keep Jupyter from reading a name with dollars in it as mathematics.
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *lines, "</div>"])


def cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def table(rows: Iterable[str], style: str = "") -> str:
    opening = f'<table class="{style}">' if style else "<table>"
    return "\n".join([opening, *(f"<tr>{row}</tr>" for row in rows), "</table>"])
