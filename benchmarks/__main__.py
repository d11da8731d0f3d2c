"""The command that runs the suite."""

from pathlib import Path

import click

from . import chart, report
from .measure import Entry, measure
from .suite import SUITE
from .workloads import Size


def _size(text: str) -> Size:
    return "tiny" if text == "tiny" else click.FloatRange(min=0, min_open=True)(text)


@click.command(epilog=f"Benchmarks: {', '.join(SUITE)}. d20000 and locked-lines run only by name.")
@click.argument("names", nargs=-1, type=click.Choice([*SUITE]), metavar="[NAME]...")
@click.option("--size", type=_size, default="1", metavar="FRACTION|tiny", help="Of the full size.")
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
@click.option(
    "--only",
    default="",
    metavar="CONTENDER,...",
    help='Names as in the tables, or their first words. "all" adds the slow peers everywhere.',
)
@click.option("--data", type=Path, default="bench-data", show_default=True, metavar="DIR")
@click.option("--out", type=Path, metavar="DIR", help="For JSON and chart. Default: DATA/results.")
def main(
    names: tuple[str, ...], size: Size, repeats: int, only: str, data: Path, out: Path | None
) -> None:
    """Measure time, peak memory and error, and hold them against the targets.

    The error is the largest relative error of a kept variance or, for project and recover, the
    largest error in a sample of the rows, relative to their largest value.
    """
    chosen = [SUITE[name] for name in names] or [b for b in SUITE.values() if not b.on_request]
    wanted = [name.strip() for name in only.split(",") if name.strip()]
    for name in wanted:
        if not any(benchmark.select(size, [name]) for benchmark in chosen):
            known = sorted({entry.name.split()[0] for b in chosen for entry in b.entries})
            raise click.UsageError(f"No contender is called {name}. Try {', '.join(known)}.")

    out = out or data / "results"
    history = out / "results.json"
    click.echo(f"{report.machine()}\n")
    for benchmark in chosen:
        if not (entries := benchmark.select(size, wanted)):
            continue
        click.echo(f"{benchmark.name} (the first run also makes data and oracle)", err=True)
        results = measure(entries, data, repeats)
        verdicts = benchmark.judge(results)
        workloads = {str(entry.workload): None for entry in entries if isinstance(entry, Entry)}
        about = "; ".join(workloads) if len(workloads) <= 2 else ""
        click.echo(report.section(benchmark.name, about, results, verdicts))
        report.record(history, results, verdicts, benchmark=benchmark.name, size=size, data=about)

    latest = report.latest(history, size)
    ordered = {name: latest[name] for name in SUITE if name in latest and SUITE[name].charted}
    if chart.draw(ordered, report.machine(), out / "chart.png"):
        click.echo(f"Drew {out / 'chart.png'}", err=True)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
