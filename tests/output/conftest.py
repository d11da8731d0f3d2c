import pytest

from tests.output.outputs import KINDS


@pytest.fixture(
    params=[pytest.param(it, id=name) for name, it in KINDS.items()],
    scope="module",
)
def kind(request):
    return request.param


@pytest.fixture
def store_path(request, tmp_path):
    """Where a Zarr store may go: on a disk, unless the test asks for "s3"."""
    remote = getattr(request, "param", None) == "s3"
    folder = f"{request.getfixturevalue('s3')}/{tmp_path.name}" if remote else tmp_path
    return f"{folder}/out.zarr"
