"""The short table of variances that both the page and the commands show."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

HEADINGS = "component", "variance", "share", "cumulative"

_LEADING = 10  # components that are always listed
_MILESTONES = 0.5, 0.8, 0.9, 0.95, 0.99  # of the variance; the component that reaches each is too


def variance_rows(variances: Sequence[float], shares: Sequence[float]) -> list[tuple[str, ...]]:
    """The leading components, those that reach a round share of the variance, and the last."""
    k, totals = len(shares), list(accumulate(shares))
    listed = {*range(_LEADING), *(bisect_left(totals, share) for share in _MILESTONES), k - 1}
    return [
        (f"{i + 1}", f"{variances[i]:.6g}", f"{shares[i]:.2%}", f"{totals[i]:.2%}")
        for i in sorted(listed)
        if i < k
    ]
