"""Estimates the error left when components come from rounded products, and variances from exact.

With A + E decomposed in place of A, the exact variance along component i is too small by about
Σⱼ Eᵢⱼ² / (λᵢ − λⱼ), over the components j that were not kept. E is seen among those that were.
"""

import numpy as np

_SEEN = 4  # an entry of E is judged by a corner of at least this many rows and columns
_MARGIN = 2
_UNSEEN = 1e-9  # added to each error, for what a small corner may hide by chance


def errors(rough: np.ndarray, exact: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Return the relative error of each variance.

    `rough` (k,) holds the leading eigenvalues of A + E, and `rest` the others. `exact` (k, k) is A
    in the basis of the leading eigenvectors.
    """
    seen = abs(np.triu(exact - np.diag(rough))).max(axis=1)
    seen = np.maximum.accumulate(seen[::-1])[::-1]  # the largest in the corner from each row on
    sizes = _MARGIN * seen[np.minimum(np.arange(len(seen)), max(len(seen) - _SEEN, 0))]
    found = np.ones(len(rough))
    for i, (value, size) in enumerate(zip(rough, sizes, strict=True)):
        if value > 0:
            # Values nearer than an entry of E move by no more than the norm of those entries.
            gaps = np.maximum(value - rest, size * np.sqrt(np.arange(1, len(rest) + 1)))
            found[i] = _UNSEEN + (size / value * np.sum(size / gaps) if size else 0)
    return found
