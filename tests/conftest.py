import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("MORPHOSCOPE_TEST_DATA")
    if not folder:
        pytest.skip("MORPHOSCOPE_TEST_DATA does not name a folder of real slides")
    return Path(folder)
