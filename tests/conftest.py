import os
import sys
from functools import cache

import pytest
from hypothesis import settings

import support
from rooftop.config import load_config

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

# The user's own config and measured roofs neither reach the tests nor are changed by them.
os.environ["XDG_CONFIG_HOME"] = str(support.ROOT / ".test_cache" / "no-config")
os.environ["XDG_CACHE_HOME"] = str(support.ROOT / ".test_cache")
os.environ["LANG"] = "C.UTF-8"
for name in ("NO_COLOR", "LC_ALL", "LC_CTYPE", "TMUX", "COLUMNS", "LINES", "GOMP_SPINCOUNT"):
    os.environ.pop(name, None)


@cache
def _gpus():
    return [each for each in support.document("--once")["devices"] if each["kind"] == "gpu"]


@pytest.fixture
def gpus():
    return _gpus()


@pytest.fixture(scope="session")
def config():
    return load_config()


@pytest.fixture(autouse=True)
def seeded_torch():
    """Each process seeds torch differently, so a test near its tolerance would fail only now and then."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("load") or item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.xdist_group("load"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _gpus():
        (pytest.fail if os.environ.get("ROOFTOP_TEST_ALL") == "gpu" else pytest.skip)("needs an NVIDIA GPU")
    if item.get_closest_marker("cuda_double") and not os.environ.get("ROOFTOP_CUDA_DOUBLE"):
        pytest.skip("needs the CUDA double, which .ci/run sets up where it can")
