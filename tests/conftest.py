import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from streampca._blas import blas_threads

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def _no_cluster_is_left():
    """Its threads would go on allocating while other tests count bytes."""
    yield
    if clusters := sys.modules.get("tests.engine.clusters"):
        clusters.close_shared()


@pytest.fixture(scope="module", autouse=True)
def _blas_on_one_thread():
    """Files of tests run side by side, and BLAS's threads would spin while they wait for a core."""
    with blas_threads(1):
        yield


@pytest.fixture(scope="session")
def real():
    """The folder of real files written by other people's tools."""
    folder = os.environ.get("STREAMPCA_TEST_DATA")
    if not folder:
        pytest.skip("STREAMPCA_TEST_DATA does not name the folder of real data files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def s3_service():
    """A local S3 server, which child processes reach too."""
    from tests.stores.servers import s3_server

    with s3_server("bucket") as server:
        yield server


@pytest.fixture(scope="session")
def s3(s3_service):
    """The URL of its bucket."""
    return "s3://bucket"


def pytest_collection(session):
    """Importing the tests makes millions of lasting objects, so seeking garbage is wasted."""
    gc.disable()


def pytest_collection_finish(session):
    """Keep those objects out of every later collection of garbage too."""
    gc.freeze()
    gc.enable()
