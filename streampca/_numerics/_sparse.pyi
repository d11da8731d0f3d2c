import numpy as np

def add_band(
    out: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    top: int,
    bottom: int,
    /,
) -> None:
    """Add xᵀx to the upper triangle in out[top:bottom], with the GIL released.

    Sample s of x has the entries starts[s]:ends[s] (int64) of `columns` and `values`. `starts` is
    moved on past the columns before `bottom`, ready for a lower band.
    """
