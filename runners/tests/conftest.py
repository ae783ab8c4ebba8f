import os
from pathlib import Path

import pytest
from runner_support.harness import Harness
from runner_support.ranks import Ranks


@pytest.fixture(scope="session")
def build():
    build = os.environ.get("FP8CHECK_BUILD_DIR")
    if not build:
        pytest.fail("set FP8CHECK_BUILD_DIR to the folder of a CMake build", pytrace=False)
    return Path(build).resolve()


@pytest.fixture
def harness(build, tmp_path):
    """The built harness, working in a folder of its own."""
    return Harness(build, tmp_path)


@pytest.fixture
def ranks(tmp_path):
    """Runs scripts under the probe, without the harness."""
    return Ranks(tmp_path)
