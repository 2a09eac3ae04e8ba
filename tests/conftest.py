import gc
import os
import tempfile

import checkout  # noqa: F401
import pytest

from adcompiler.driver.fallback import Fault

# A defect of the typed path must fail a test, and not hide behind the general path.
Fault.strict = True


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Tests neither read nor fill the user's own cache."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADCOMPILER_CACHE_DIR", os.path.join(folder, "cache"))
        patch.delenv("ADCOMPILER_BACKEND", raising=False)
        yield


def pytest_collection_finish():
    """Otherwise each full collection of garbage goes over all the tests and their tables."""
    gc.freeze()
    gc.set_threshold(20_000)
