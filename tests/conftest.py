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
def s3():
    """The URL of a bucket on a local S3 server, which child processes reach too."""
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        s3fs.S3FileSystem(skip_instance_cache=True).mkdir("bucket")
        yield "s3://bucket"
    server.stop()
