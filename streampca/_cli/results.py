"""What a command has to tell when it ends, as text for people and as JSON for programs."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from .._text import size_text
from .messages import facts_table, respelt

if TYPE_CHECKING:
    from .._engine.engine import Preview
    from .._engine.price import Price

_STARTING = 0.5  # seconds, for Python and its imports
_UNITS = ("days", 86_400), ("h", 3600), ("min", 60), ("s", 1)


@dataclass(frozen=True)
class Result:
    """Every command returns one, and does not print it. The caller chooses the form."""

    facts: dict[str, Any]
    lines: list[str]  # already escaped for a terminal
    usage: dict[str, float] = field(default_factory=dict)  # the time and the memory that it took

    def show(self, as_json: bool = False) -> None:
        if as_json:
            # Reading it back turns NaN and infinity, which JSON does not have, into null.
            strict = json.loads(json_text(self.facts), parse_constant=lambda _: None)
            click.echo(json.dumps(strict, indent=2))
        elif self.lines:
            click.echo("\n".join(self.lines))


def json_text(value: object) -> str:
    """Return a value as JSON. It may hold NumPy's numbers and arrays."""
    return json.dumps(value, default=lambda numbers: numbers.tolist())


def plan_result(preview: "Preview") -> Result:
    """Return the result of a dry run."""
    plan = {label: respelt(text) for label, text in preview.rows.items()}
    facts: dict[str, Any] = {"plan": plan, **preview.figures}
    if preview.price.seconds:
        facts |= _estimate_facts(preview.price)
    return Result(facts, facts_table(plan_rows(preview)))


def plan_rows(preview: "Preview") -> dict[str, str]:
    rows = preview.rows | (_estimate_rows(preview.price) if preview.price.seconds else {})
    return {label: respelt(text) for label, text in rows.items()}


def estimate_result(price: "Price") -> Result:
    return Result(_estimate_facts(price), facts_table(_estimate_rows(price)))


def _estimate_facts(price: "Price") -> dict[str, float]:
    return {
        "to_read": round(price.read),
        "to_write": round(price.written),
        "checkpoint": round(price.checkpoint),
        "seconds": price.seconds + _STARTING,
    }


def _estimate_rows(price: "Price") -> dict[str, str]:
    return {
        "to read": f"{size_text(price.read)} uncompressed",
        "to write": f"{size_text(price.written)} uncompressed",
        "checkpoint": f"up to {size_text(price.checkpoint)}, if one is kept",
        "time": f"about {_time_text(price.seconds + _STARTING)}",
    }


def _time_text(seconds: float) -> str:
    """Return a duration as text, to two significant figures since it is only an estimate."""
    unit, length = next(each for each in _UNITS if seconds >= 2 * each[1] or each[1] == 1)
    return f"{float(f'{seconds / length:.2g}'):,g} {unit}"
