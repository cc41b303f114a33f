from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fanin.nn import small

# The same examples on every run, and no deadline: the first example of a test compiles kernels.
settings.register_profile(
    "fanin", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("fanin")


@pytest.fixture(autouse=True)
def small_graphs(request, monkeypatch):
    """Test graphs are so small that stock layers would never reach a kernel, so here they always do."""
    if getattr(request, "param", "fused") == "fused":
        monkeypatch.setattr(small, "MOST_VALUES", 0)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("fused_and_not"):
        metafunc.parametrize("small_graphs", ["fused", "unfused"], indirect=True)


def pytest_configure(config):
    config.addinivalue_line("markers", "fused_and_not: also runs stock layers as small graphs do by default")


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The folder of real graphs that may lie beside the repository; the test is skipped without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real graphs in ../shared/data")
    return folder


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch) -> Path:
    """An empty working folder, for commands that save runs under it."""
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("work"))
    return folder
