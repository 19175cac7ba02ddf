import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    folder = os.environ.get("TWINDEX_DATA")
    if not folder:
        pytest.skip("set TWINDEX_DATA to the folder of real data sets")
    return Path(folder).resolve()
