import numpy as np

def add_products(
    out: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    offsets: np.ndarray,
    first: int,
    step: int,
    /,
) -> None:
    """Add xᵀx to the upper triangle in the rows out[first::step], with the GIL released.

    `values` (float64), `columns` and `offsets` (int32) are the vectors of x in CSR form. It takes
    8 bytes for each entry, and 4 for each feature.
    """
