"""The HTML. Text enters only through `escape`, and pictures as images, which run nothing."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from html import escape

import numpy as np

from .._model.model import Model
from .._version import __version__
from ..plot._grid import Order, Shape
from . import pictures
from .survey import Survey
from .variance import HEADINGS, variance_rows

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #24292f; background: white;
       max-width: 1100px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; margin: 0 }
h2 { font-size: 1.15rem; margin: 2rem 0 1rem; border-bottom: 1px solid #d0d7de }
section { display: grid; grid-template-columns: 1fr 1fr; gap: 1.5rem 2rem; align-items: start }
figure { margin: 0; break-inside: avoid }
img { width: 100% }
figcaption, footer, th { color: #57606a; font-size: 0.9rem }
footer { margin-top: 2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.15rem 0.6rem; text-align: right; border-bottom: 1px solid #eaeef2 }
.facts :is(th, td) { text-align: left; vertical-align: baseline }
th { white-space: nowrap }
.wide, .facts, .warning { grid-column: 1 / -1 }
.warning { margin: 0; padding: 0.5rem 1rem; background: #fff8c5; border-left: 4px solid #bf8700 }
@media (max-width: 760px) { section { grid-template-columns: 100% } }
</style>"""


def page(
    name: str,
    model: Model,
    survey: Survey | None,
    shape: Shape | None,
    order: Order,
    spell: Callable[[str], str],
) -> str:
    """`spell` rewords a message for the page's reader."""
    doubts = dict.fromkeys([*model.info.warnings, *(survey.data._matrix.doubts if survey else ())])
    sections = {
        "Warnings": [_tag("p", spell(doubt), "warning") for doubt in doubts],
        "Variance": [*_figures([pictures.scree(model)]), _variance_table(model)],
        "Components": _figures(pictures.of_components(model, shape, order)),
        "Scores": _figures(pictures.of_scores(survey, shape, order) if survey else ()),
        "Recovery": _figures(pictures.of_recoveries(survey, shape, order) if survey else ()),
        "How it was fitted": [_facts_table(model, spell)],
    }
    lines = [_HEAD, _tag("title", name), _tag("h1", name), _tag("p", _summary(model, survey))]
    for heading, parts in sections.items():
        lines += [_tag("h2", heading), "<section>", *parts, "</section>"] if parts else []
    return "\n".join([*lines, _tag("footer", f"Made by streampca {__version__}."), "</html>\n"])


def _summary(model: Model, survey: Survey | None) -> str:
    k = model.n_components
    text = (
        f"{k:,} principal {'component holds' if k == 1 else 'components hold'} "
        f"{model.explained_variance_ratio.sum():.1%} of the variance of "
        f"{model.n_samples:,.10g} samples with {model.n_features:,} features."
    )
    return f"{text} The samples shown are from {survey.data.name}." if survey else text


def _figures(chosen: Iterable[pictures.Picture]) -> list[str]:
    return [
        f'<figure class="{"wide" * picture.is_wide}"><img alt="{escape(picture.caption)}" '
        f'src="data:image/svg+xml;base64,{b64encode(picture.svg()).decode()}">'
        f"{_tag('figcaption', picture.caption)}</figure>"
        for picture in chosen
    ]


def _variance_table(model: Model) -> str:
    rows = variance_rows(model.explained_variance.tolist(), model.explained_variance_ratio.tolist())
    headings = _row("th", [heading.capitalize() for heading in HEADINGS])
    return "\n".join(["<table>", headings, *(_row("td", row) for row in rows), "</table>"])


def _facts_table(model: Model, spell: Callable[[str], str]) -> str:
    info, absent = model.info, np.count_nonzero(np.isnan(model.mean))
    features = f"{model.n_features:,}"
    if len(model.feature_shape) > 1:
        features += f" ({' × '.join(map(str, model.feature_shape))})"
    steps = {
        "centred": model.center,
        "not centred": not model.center,
        "standardised": model.standardize,
        "features weighted": model.feature_weights is not None,
        "scores whitened": model.whiten,
        "missing values filled with the mean": model.missing == "mean",
        "samples with missing values skipped": model.missing == "drop",
    }
    facts = {
        "Samples": f"{model.n_samples:,.10g}",
        "Features": features + f", of which {absent:,} have no data" * bool(absent),
        "Treatment": ", ".join(step for step, taken in steps.items() if taken),
        "Total variance": f"{model.total_variance:.6g}",
        "Solver": f"{info.solver} ({spell(info.reason)})",
        "Kernel": info.kernel,
        "Passes over the data": str(info.passes),
        "Estimated error": f"{info.error_estimate:.1e} of a kept variance, at most",
    }
    rows = [f"<tr>{_tag('th', label)}{_tag('td', text)}</tr>" for label, text in facts.items()]
    return "\n".join(['<table class="facts">', *rows, "</table>"])


def _row(cell: str, texts: Sequence[str]) -> str:
    return f"<tr>{''.join(_tag(cell, text) for text in texts)}</tr>"


def _tag(name: str, text: str, style: str = "") -> str:
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{escape(text)}</{name}>"
