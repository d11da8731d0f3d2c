"""Formats numbers for messages, tables and the report."""

from bisect import bisect_left
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import accumulate

VARIANCE_HEADINGS = "component", "variance", "share", "cumulative"

_LEADING = 10  # this many leading components are always listed
# The component that reaches each of these shares of the variance is listed too.
_MILESTONES = 0.5, 0.8, 0.9, 0.95, 0.99


def variance_rows(variances: Sequence[float], shares: Sequence[float]) -> list[tuple[str, ...]]:
    """Return the rows of the table of variances.

    It lists the leading components, those that reach a round share of the variance, and the last.
    """
    k, totals = len(shares), list(accumulate(shares))
    listed = {*range(_LEADING), *(bisect_left(totals, share) for share in _MILESTONES), k - 1}
    return [
        (f"{i + 1}", f"{variances[i]:.6g}", f"{shares[i]:.2%}", f"{totals[i]:.2%}")
        for i in sorted(listed)
        if i < k
    ]


def size_text(size: float) -> str:
    """Return a count of bytes as text such as "1.5 GB", which `memory` also accepts."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} PB"


def shape_text(shape: Sequence[int]) -> str:
    return " × ".join(f"{length:,}" for length in shape)


def nearest(word: str, known: Sequence[str], kind: str) -> str:
    """Return a sentence that gives the known words nearest to a word, or else the first ones."""
    if len(known) < 10**5 and (close := get_close_matches(word, known)):
        return f"The nearest {kind} are {', '.join(map(repr, close))}."
    verb = "are" if len(known) <= _LEADING else "begin"
    return f"The {kind} {verb} {', '.join(map(repr, known[:_LEADING]))}."


def counted(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
