from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no deadline: the first example of a test compiles kernels.
settings.register_profile(
    "fanin", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("fanin")


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The folder of real graphs that may lie beside the repository; the test is skipped without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real graphs in ../shared/data")
    return folder
