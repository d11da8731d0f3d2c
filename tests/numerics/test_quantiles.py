import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streampca._numerics.limits import Values


@given(
    st.lists(st.floats(min_value=0) | st.sampled_from([0.0, 1.0, np.nan, -np.nan]), max_size=60),
    st.integers(1, 7),
    st.sampled_from([1e-9, 0.125, 0.5, 0.75, 1]),
)
def test_quantiles_are_exact_however_the_values_are_cut(numbers, parts, share):
    array = np.array([*numbers, 3.0])
    values = Values(lambda: np.array_split(array, parts))
    present = np.sort(array[~np.isnan(array)])
    assert values.count == len(present)
    assert values.quantile(share) == present[int(np.ceil(share * len(present))) - 1]


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.07, 0.3])
def test_a_round_share_is_not_moved_by_rounding(alpha):
    values = Values(lambda: [np.arange(100.0)])
    assert values.count_over(values.quantile(1 - alpha)) == round(100 * alpha)
