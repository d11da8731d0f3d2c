"""Markdown tables, a description of the machine, and the history of runs as JSON."""

import json
import platform
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from statistics import median
from textwrap import indent
from typing import Any

import psutil

from streampca import __version__

from .contenders import CORES
from .measure import Result
from .targets import MB, Results, Verdict

PACKAGES = (
    *("streampca", "numpy", "scipy", "h5py", "zarr", "dask"),
    *("scikit-learn", "scikit-learn-intelex", "dask-ml", "faiss-cpu", "scanpy"),
)


def machine() -> str:
    installed = {package.name.replace("_", "-"): package.version for package in distributions()}
    installed["streampca"] = __version__  # an editable install records the version only once
    versions = [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    return (
        f"{CORES} cores of {processor()}, {psutil.virtual_memory().total / 1e9:.0f} GB. "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def processor() -> str:
    """Describe the processor.

    Model numbers are added, since a virtual machine may give only a brand.
    """
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    numbers = [f"{key} {cpu[key]}" for key in ("cpu family", "model") if key in cpu]
    known = "avx2", "avx512f", "avx512_vnni", "amx_int8"
    vectors = [flag for flag in known if flag in cpu.get("flags", "")]
    return f"{cpu.get('model name', platform.machine())} ({', '.join(numbers + vectors)})"


def section(title: str, about: str, results: Results, verdicts: Sequence[Verdict]) -> str:
    """Return a benchmark's tables. A note's lines after the first are shown below the results."""
    figures = [*dict.fromkeys(key for result in results.values() for key in result.figures)]
    head = ["Contender", "Seconds", "Range", "Loading + fitting", "Peak MB", "Error", *figures]
    rows = [_row(name, result, figures) for name, result in results.items()]
    parts = [f"## {title}", about, _table([*head, "Note"], rows)]
    for name, result in results.items():
        if details := result.note.partition("\n")[2]:
            parts += [f"{name}:", indent(details, "    ")]
    if verdicts:
        rows = [(v.claim, v.bound, _figure(v.value), v.outcome) for v in verdicts]
        parts.append(_table(["Target", "Bound", "Measured", "Outcome"], rows))
    return "\n\n".join(filter(None, parts)) + "\n"


def record(path: Path, results: Results, verdicts: Sequence[Verdict], **about: Any) -> None:
    """Add one benchmark's run to the history."""
    entry = {
        **about,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": machine(),
        "results": {name: asdict(result) for name, result in results.items()},
        "targets": [asdict(verdict) for verdict in verdicts],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([*_history(path), entry], indent=1))


def latest(path: Path, size: object) -> dict[str, dict[str, Result]]:
    """Return each contender's last measurement at this size, by benchmark."""
    found: dict[str, dict[str, Result]] = {}
    for run in _history(path):
        for name, result in run["results"].items():
            if run["size"] == size and result["times"]:
                found.setdefault(run["benchmark"], {})[name] = Result(**result)
    return found


def _history(path: Path) -> list[dict[str, Any]]:
    return json.loads(path.read_text()) if path.exists() else []


def _row(name: str, result: Result, figures: Sequence[str]) -> Sequence[str]:
    times, note = result.times, result.note.partition("\n")[0].replace("|", r"\|")
    further = [_median_and_range(result.figures.get(key, ())) for key in figures]
    if not times:
        return name, "", "", "", "", "", *further, note
    spread = f"{_seconds(min(times))}–{_seconds(max(times))}" if times[1:] else "one run"
    parts = ""
    if result.loadings:
        fittings = [time - loading for time, loading in zip(times, result.loadings, strict=True)]
        parts = f"{_seconds(median(result.loadings))} + {_seconds(median(fittings))}"
    error = "" if result.error is None else f"{result.error:.0e}"
    peak = f"{result.peak / MB:,.0f}"
    return name, _seconds(result.seconds), spread, parts, peak, error, *further, note


def _median_and_range(values: Sequence[float]) -> str:
    if not values:
        return ""
    middle, least, most = (f"{pick(values):.1f}" for pick in (median, min, max))
    return middle if least == most else f"{middle} ({least}–{most})"


def _seconds(time: float) -> str:
    return f"{time:.2f}" if time >= 1 else f"{time:#.3g}"


def _figure(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [head, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
