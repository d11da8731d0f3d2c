"""What a job would do, worked out without reading the data."""

from dataclasses import dataclass
from math import ceil

from .._errors import size_text
from .._protocols import SAMPLES, Demand
from .engine import Engine


@dataclass(frozen=True)
class Preview:
    """Rows of a small table, each a label and its text."""

    rows: dict[str, str]

    @staticmethod
    def of(engine: Engine, demands: tuple[Demand, ...], output: str, **rows: str) -> "Preview":
        matrix, schedules = engine.matrix, [engine.plan(demand) for demand in demands]
        main = max(schedules, key=lambda schedule: schedule.memory)
        n, d = matrix.shape
        length = len(engine.samples) if main.axis == SAMPLES else d
        unit = "samples" if main.axis == SAMPLES else "features"
        shared = f", of {main.threads} threads each" if main.threads > 1 else ""
        return Preview(
            {
                "data": f"{matrix.name}: {n:,} samples × {d:,} features, {matrix.dtype}",
                "passes": str(len(demands)),
                **rows,
                "blocks": f"{ceil(length / main.block):,} of up to {main.block:,} {unit}",
                "workers": f"{main.workers}{shared}",
                "memory": f"{size_text(main.memory)} of a budget of {size_text(engine.budget)}",
                "output": output,
            }
        )
