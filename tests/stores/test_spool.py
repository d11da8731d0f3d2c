import signal
import tempfile

import numpy as np
import pytest

from streampca import StreamPCAError
from streampca._stores.spool import spool
from tests.public import refused
from tests.stores.contract import check_matrix
from tests.systems import open_files


@pytest.mark.parametrize("shape", [(50, 7), (9, 2000), (20, 3, 4), (0, 3), (70_000, 5)])
def test_blocks_come_back_in_any_range(shape):
    data = np.random.default_rng(0).normal(size=shape).astype(">f4")
    matrix = spool((np.asfortranarray(part) for part in np.array_split(data, 11)), "blocks")
    assert ((matrix.shape[0], *matrix.feature_shape), matrix.dtype, matrix.portable) == (
        shape,
        np.float32,
        False,
    )
    check_matrix(matrix, data)


def test_the_type_widens_to_hold_later_blocks():
    blocks = [np.eye(2, dtype=bool), np.full((1, 2), -300, "i2"), np.full((2, 2), 0.1)]
    check_matrix(spool(blocks, "blocks"), np.vstack(blocks))


def test_masked_values_are_missing():
    check_matrix(spool([np.ma.masked_equal([[1, 2], [3, 4]], 2)], "x"), [[1, np.nan], [3, 4]])


def test_the_stamp_follows_the_values():
    first, same, other = (spool([np.full((2, 2), value)], "x").stamp() for value in (1, 1, 2))
    assert first == same != other


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([], "no blocks"),
        ([np.ones((2, 3)), np.ones((2, 4))], r"Block 1 of x has samples of shape \(4,\)"),
        ([np.ones(3)], "samples × features"),
        ([np.ones((2, 2), complex)], "complex128"),
    ],
)
def test_unusable_blocks_are_named(blocks, message):
    with refused(match=message):
        spool(blocks, "x")


def test_thousands_of_spools_share_a_descriptor():
    before = open_files()
    matrices = [spool([np.full((2, 2), index)], "x") for index in range(2000)]
    assert open_files() <= before + 1
    check_matrix(matrices[1234], np.full((2, 2), 1234))


def test_a_spool_made_while_another_is_written_stays_apart():
    inner = []

    def blocks():
        for index in range(3):
            yield np.full((1, 2), index)
            inner.append(spool([np.full((1, 2), -1)], "inner"))

    check_matrix(spool(blocks(), "outer"), [[0, 0], [1, 1], [2, 2]])
    check_matrix(inner[1], [[-1, -1]])


def test_a_full_disk_names_the_folder_and_spares_earlier_spools():
    resource = pytest.importorskip("resource")
    earlier = spool([np.eye(2)], "earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(StreamPCAError, match=f"{tempfile.gettempdir()}.*TMPDIR") as caught:
            spool([np.ones((1000, 1000))], "x")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not isinstance(caught.value, ValueError)
    check_matrix(earlier, np.eye(2))
