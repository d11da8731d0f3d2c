import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real():
    """The folder of real files written by other people's tools."""
    folder = os.environ.get("STREAMPCA_TEST_DATA")
    if not folder:
        pytest.skip("STREAMPCA_TEST_DATA does not name the folder of real data files")
    return Path(folder).resolve()
