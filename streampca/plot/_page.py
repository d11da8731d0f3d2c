"""Writes the report's HTML. Text is escaped and pictures are images, so the page runs no code."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from html import escape

from .._model import Model, as_rotated
from .._model.display import cells, facts_of, summary_text, table
from .._privacy import without_folders
from .._text import VARIANCE_HEADINGS, variance_rows
from .._version import __version__
from ._report import Picture, Report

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
section > * { min-width: 0; overflow-x: auto }
figure { margin: 0; break-inside: avoid }
img { width: 100% }
figcaption, footer, th { color: #57606a; font-size: 0.9rem }
footer { margin-top: 2rem }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 0.15rem 0.6rem; text-align: right; border-bottom: 1px solid #eaeef2 }
.facts :is(th, td) { text-align: left; vertical-align: baseline }
.facts th { width: 14em }
table:not(.facts) { white-space: nowrap }
.wide, .facts, .warning { grid-column: 1 / -1 }
.warning { margin: 0; padding: 0.5rem 1rem; background: #fff8c5; border-left: 4px solid #bf8700 }
@media screen and (max-width: 760px) {
  section { grid-template-columns: 100% }
  th, td { padding-inline: 0.3rem; font-size: 0.85rem }
  .facts th { width: 7em }
  .wide img { min-width: 700px }
  figcaption { position: sticky; left: 0 }
}
</style>"""


def page(name: str, report: Report, spell: Callable[[str], str]) -> str:
    """Return the whole page. `spell` rewrites the Python options in a message as flags."""
    model, sampled = report.model, report.sampled
    matrix = sampled.data.matrix if sampled else None
    places, of_data = (sampled.data.matrix.places, sampled.data.warnings) if sampled else ((), ())
    warnings = dict.fromkeys(
        [*model.info.warnings, *(without_folders(it, places) for it in of_data)]
    )
    sections = {
        "Warnings": [_tag("p", spell(warning), "warning") for warning in warnings],
        "Variance": [*_figures(report.variance()), _variance_table(as_rotated(model))],
        "Components": _figures(report.components()),
        "Scores": _figures(report.scores()),
        "Recovery": _figures(report.recoveries()),
        "How it was fitted": [_facts_table(model, spell)],
    }
    data = matrix and without_folders(matrix.name, places)
    origin = f" The samples shown are from {data}." if data else ""
    lines = [_HEAD, _tag("title", name), _tag("h1", name), _tag("p", summary_text(model) + origin)]
    for heading, parts in sections.items():
        lines += [_tag("h2", heading), "<section>", *parts, "</section>"] if parts else []
    return "\n".join([*lines, _tag("footer", f"Made by streampca {__version__}."), "</html>\n"])


def _figures(chosen: Iterable[Picture]) -> list[str]:
    return [
        f'<figure class="{"wide" * picture.is_wide}"><img alt="{escape(picture.caption)}" '
        f'src="data:image/svg+xml;base64,{b64encode(picture.svg()).decode()}">'
        f"{_tag('figcaption', picture.caption)}</figure>"
        for picture in chosen
    ]


def _variance_table(model: Model) -> str:
    rows = variance_rows(model.explained_variance.tolist(), model.explained_variance_ratio.tolist())
    headings = cells("th", map(str.capitalize, VARIANCE_HEADINGS))
    return f"<div>{table([headings, *(cells('td', row) for row in rows)])}</div>"


def _facts_table(model: Model, spell: Callable[[str], str]) -> str:
    info = model.info
    facts = {
        "Samples": f"{model.n_samples:,.10g}",
        **facts_of(model),
        "Total variance": f"{model.total_variance:.6g}",
        "Solver": f"{info.solver} ({spell(info.reason)})",
        "Kernel": info.kernel,
        "Passes over the data": str(info.passes),
        "Estimated error": f"{info.error_estimate:.1e} of a kept variance, at most",
    }
    return table([_tag("th", label) + _tag("td", text) for label, text in facts.items()], "facts")


def _tag(name: str, text: str, style: str = "") -> str:
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{escape(text)}</{name}>"
