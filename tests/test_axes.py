import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streampca._axes import Axes


@given(
    data=st.data(),
    shape=st.lists(st.integers(1, 4), min_size=1, max_size=4),
    order=st.sampled_from("CF"),
)
def test_regions_cover_a_block_exactly_once(data, shape, order):
    chosen = data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))
    axes = Axes(tuple(shape), tuple(sorted(chosen)))
    array = np.arange(1, np.prod(shape) + 1).reshape(shape)
    flat = array.transpose(axes.sample_axes + axes.feature_axes).reshape(axes.flat_shape)
    samples, features = (
        slice(*sorted(data.draw(st.tuples(*[st.integers(0, length)] * 2)))) for length in flat.shape
    )
    block = np.zeros(flat[samples, features].shape, int, order)
    for region, view in axes.regions(samples, block, features):
        view += array[region]
    np.testing.assert_array_equal(block, flat[samples, features])


def test_whole_samples_along_the_first_axis_are_one_region():
    regions = Axes((9, 3, 4)).regions(slice(2, 7), np.empty((5, 12)), slice(0, 12))
    assert [region for region, _ in regions] == [(slice(2, 7), slice(0, 3), slice(0, 4))]
