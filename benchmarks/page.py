"""Make the tables of the manual from the JSON of one run.

In docs/benchmarks.md and README.md, the text between `<!-- NAME -->` and `<!-- end -->` is
replaced by what the method NAME of `Run` returns. If RESULTS is given, it first replaces
docs/benchmarks.json.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import click

from .locked import LOCKED
from .measure import Result
from .targets import MB

ROOT = Path(__file__).parents[1]
RECORD = ROOT / "docs" / "benchmarks.json"
PAGES = ROOT / "docs" / "benchmarks.md", ROOT / "README.md"

_BLOCK = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


@dataclass(frozen=True)
class Pair:
    """One row of a table, which sets an entry of streampca against a peer's."""

    benchmark: str
    title: str
    peer: str = "scikit-learn"
    ours: str = "streampca"


FITS = (
    Pair("faces", "1,000,000 faces of 1,024 bytes"),
    Pair("embeddings", "500,000 embeddings of 768 float32"),
    Pair("narrow", "6,000,000 × 64 float32"),
    Pair("d4096", "50,000 × 4,096 float32"),
    Pair("wide", "16,000 × 65,536 bytes, by Krylov"),
    Pair("few-samples", "1,000 × 1,000,000 bytes, by Gram"),
)
FIELDS = (
    Pair("cells", "200,000 cells × 20,000 genes, from raw counts", "scanpy covariance_eigh"),
    Pair("sparse", "500,000 × 2,000, 5 % non-zero", "scanpy arpack", "streampca with scores"),
    Pair("genotypes", "10,000 people × 100,000 variants", "plink2", "streampca with scores"),
    Pair("jpeg", "50,000 JPEG files of 4,096 pixels"),
    Pair("gaps", "200,000 × 512 float32, 30 % missing"),
)
CHUNKS = (
    Pair("auto-chunks", "Embeddings, with h5py's `chunks=True`"),
    Pair("sample-chunks", "Embeddings, one in each chunk"),
    Pair("zarr-default", "Embeddings, with Zarr's defaults"),
    Pair("lzf-images", "Faces, one in each chunk, LZF"),
    Pair("gzip-images", "Faces, gzip, in h5py's own chunks"),
    Pair("gzip", "Faces, gzip, 1,024 in each chunk"),
)
IN_MEMORY = (
    Pair("uint16", "200,000 × 768 uint16"),
    Pair("few-embeddings", "50,000 × 384 float32"),
)
MAPS = (
    *(
        Pair(f"{verb}-{data}", f"{verb.title()} the {data}", "numpy")
        for verb in ("project", "recover")
        for data in ("faces", "embeddings")
    ),
    Pair("whole-job", "Fit, project and recover the faces, from the shell"),
)


@dataclass(frozen=True)
class Run:
    """The records of one run, by the names of their benchmarks."""

    records: dict[str, dict[str, Any]]

    @staticmethod
    def read(path: Path) -> "Run":
        records = {each["benchmark"]: each for each in json.loads(path.read_text("utf-8"))}
        if len({each["machine"] for each in records.values()}) != 1:
            raise click.UsageError(f"{path} mixes machines or versions. Run them all again.")
        return Run(records)

    def filled(self, page: str) -> str:
        return _BLOCK.sub(lambda it: f"{it[1]}\n{getattr(self, it[2])()}\n\n{it[3]}", page)

    def machine(self) -> str:
        return f"> {self.records['faces']['machine']}"

    def headline(self) -> str:
        return self._pairs([*FITS[:2], FIELDS[0]])

    def fits(self) -> str:
        return self._pairs(FITS)

    def fields(self) -> str:
        return self._pairs(FIELDS)

    def chunks(self) -> str:
        return self._pairs(CHUNKS)

    def arrays(self) -> str:
        return self._pairs(IN_MEMORY)

    def maps(self) -> str:
        return self._pairs(MAPS)

    def peers(self) -> str:
        results = self._results("embeddings")
        others = (
            it for it in results if it.split()[0] not in ("streampca", "scikit-learn", "limit")
        )
        rows = ((name, *_cells(results[name])) for name in others)
        return _table(("Peer", "Seconds", "Peak MB", "Error"), rows)

    def memory(self) -> str:
        results, rows = self._results("memory"), []
        for name in results:
            if found := re.fullmatch(r"(.*) (\d+)MB 10x", name):
                peaks = (_cells(results[it])[1] for it in (name.replace("10x", "1x"), name))
                rows.append((found[1], found[2], *peaks))
        return _table(("Job", "Budget, MB", "Peak MB at 50,000 samples", "At 500,000"), rows)

    def beyond_ram(self) -> str:
        results = self._results("beyond-ram")
        rows = ((name, *_cells(it)) for name, it in results.items() if not name.startswith("limit"))
        return _table(("Command", "Seconds", "Peak MB", "Error"), rows)

    def variants(self) -> str:
        changes = [
            ("Two threads, against one", "workers", "workers=2", "workers=1"),
            ("Two Dask workers, against two threads", "cluster", "dask", "threads"),
            ("`tol=1e-4`, against the default", "tol", "tol=1e-04", "tol=1e-06"),
            ("`tol=1e-2`, against the default", "tol", "tol=1e-02", "tol=1e-06"),
            ("The faces with `checkpoint`, against without", "checkpoint", "checkpoint", ""),
        ]
        rows = []
        for title, benchmark, *names in changes:
            new, old = (self._results(benchmark)[f"streampca {it}".strip()] for it in names)
            rows.append((title, f"{new.seconds / old.seconds:.2f}"))
        return _table(("Fit", "Ratio of the times"), rows)

    def locks(self) -> str:
        results = self._results("locked")
        shares = [median(it.figures[LOCKED]) for name, it in results.items() if name != "control"]
        return (
            f"In {len(shares)} fits to dense HDF5 and Zarr, a pass held the GIL or h5py's lock for "
            f"{min(shares):.1f} to {max(shares):.1f} % of its time. So it could keep at most "
            f"{100 / max(shares):.0f} to {100 / min(shares):.0f} cores busy."
        )

    def estimates(self) -> str:
        ratios = [
            it.estimate / it.seconds
            for benchmark in self.records
            for it in self._results(benchmark).values()
            if it.estimate
        ]
        return (
            f"Over the {len(ratios)} jobs of this run, the estimate was {min(ratios):.2g} to "
            f"{max(ratios):.2g} times the measured time. For "
            f"{sum(0.5 <= ratio <= 2 for ratio in ratios)} of them it was within a factor of 2."
        )

    def _results(self, benchmark: str) -> dict[str, Result]:
        results = self.records[benchmark]["results"]
        return {name: Result(**result) for name, result in results.items() if result["times"]}

    def _pairs(self, pairs: Iterable[Pair]) -> str:
        rows = []
        for pair in pairs:
            ours, peer = (self._results(pair.benchmark)[it] for it in (pair.ours, pair.peer))
            both = (f"**{a}** / {b}" for a, b in zip(_cells(ours), _cells(peer), strict=True))
            rows.append((pair.title, pair.peer.split()[0].replace("numpy", "NumPy"), *both))
        return _table(("Data", "Peer", "Seconds", "Peak MB", "Error"), rows, texts=2)


def _cells(result: Result) -> tuple[str, str, str]:
    error = "" if result.error is None else f"{result.error:.0e}".replace("e-0", "e-")
    seconds = f"{result.seconds:#.3g}".rstrip(".")
    return seconds, f"{result.peak / MB:,.0f}", error


def _table(head: Sequence[str], rows: Iterable[Sequence[str]], texts: int = 1) -> str:
    """Return a Markdown table whose columns after the first `texts` hold numbers."""
    rule = ["---"] * texts + ["--:"] * (len(head) - texts)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


@click.command(help=__doc__)
@click.argument("results", type=click.Path(exists=True, path_type=Path), required=False)
def main(results: Path | None) -> None:
    run = Run.read(results or RECORD)
    # Each benchmark takes one line. The verdicts are left out, since the code has the targets.
    kept = ({key: it[key] for key in it if key != "targets"} for it in run.records.values())
    RECORD.write_text("[\n" + ",\n".join(map(json.dumps, kept)) + "\n]\n", "utf-8")
    for page in PAGES:
        page.write_text(run.filled(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.page")
