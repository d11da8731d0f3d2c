"""The sweeps over a block, with the C code and without it."""

import numpy as np
import pytest

from streampca._numerics import sweeps
from tests.numerics.test_integer import LAYOUTS

SHAPES = [(0, 3), (1, 1), (5, 17), (7, 1500), (2051, 3), (130, 64)]
compiled = pytest.mark.skipif(not sweeps._sweeps, reason="the C code was not built")


@pytest.fixture(params=[pytest.param("c", marks=compiled), "numpy"])
def either(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setattr(sweeps, "_sweeps", None)


def noise(shape, dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return rng.normal(3, 50, shape).astype(dtype)


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4", "f2", "f4", ">f4", "f8"])
def test_a_block_is_shifted_to_the_last_bit_and_summed(dtype):
    for shape, layout, to in ((s, it, t) for s in SHAPES for it in LAYOUTS.values() for t in "fd"):
        block, origin = layout(noise(shape, dtype)), noise(shape[1], to)
        wanted = (block - origin).astype(to)
        alone, summed = np.empty((2, *block.shape), to)
        sweeps.shift(block, origin, alone)
        totals = sweeps.shift_and_sum(block, origin, summed)
        assert np.array_equal(alone, wanted) and np.array_equal(summed, wanted)
        powers = np.stack([wanted, wanted], dtype=np.float64) ** [[[1]], [[2]]]
        bound = 20 * np.finfo(to).eps * abs(powers).sum(axis=1) * (1 if to == "f" else 100)
        assert (abs(totals - powers.sum(axis=1)) <= bound).all()


@pytest.mark.usefixtures("either")
def test_every_float16_is_read_as_numpy_reads_it():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    out = np.empty(every.shape, np.float32)
    with np.errstate(invalid="ignore"):
        sweeps.shift(every, np.zeros(256, np.float32), out)
        np.testing.assert_array_equal(out, every.astype(np.float32))


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_reaches_its_sum(bad):
    block = noise((43, 9), "f4")
    block[41, 7] = block[2, 1] = bad
    totals = sweeps.shift_and_sum(block, np.zeros(9, np.float32), np.empty_like(block))
    assert np.flatnonzero(~np.isfinite(totals[0])).tolist() == [1, 7]


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4"])
@pytest.mark.parametrize("floats", ["f4", "f8"])
def test_values_are_rounded_to_even_and_clipped(dtype, floats):
    halves = np.r_[np.arange(-300, 300, 0.5), np.arange(-70_000, 70_000, 63.5)].astype(floats)
    far = np.outer([1, -1], np.r_[1.5 * 2.0 ** np.arange(20, 100), np.inf]).astype(floats)
    values = np.hstack([halves, np.nextafter(halves, 0), far.ravel()])[None]
    limits, out = np.iinfo(dtype), np.empty(values.shape, dtype)
    wanted = np.rint(values.astype(np.float64)).clip(limits.min, limits.max)
    sweeps.round_into(values, out)
    # A float32 cannot hold the largest int32, so the nearest below it stands in.
    np.testing.assert_allclose(out, wanted, rtol=1e-7 if dtype == "i4" else 0)


@compiled
@pytest.mark.parametrize(
    "wrong",
    [
        {"block": np.ones(4)},
        {"origin": np.ones((1, 3))},
        {"origin": np.ones((1, 4), np.float32)},
        {"out": np.zeros((2, 4))},
        {"out": np.zeros((4, 3)).T},
        {"totals": np.zeros((1, 4))},
        {"totals": np.zeros((2, 4), np.float32)},
    ],
)
def test_the_c_code_leaves_alone_arrays_that_do_not_fit(wrong):
    fitting = {"block": np.ones((3, 4)), "origin": np.zeros((1, 4)), "out": np.zeros((3, 4))}
    fitting["totals"] = np.zeros((2, 4))
    given = fitting | wrong
    assert not sweeps._sweeps.shift(*given.values())
    assert not given["out"].any() and not given["totals"].any()
    assert sweeps._sweeps.shift(*fitting.values())
    assert not sweeps._sweeps.round_into(np.ones((3, 4)), np.empty((3, 3), np.uint8))
