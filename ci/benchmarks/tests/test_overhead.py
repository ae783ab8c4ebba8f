"""The benchmark's made-up cases are still ones that the harness accepts."""

import os
from pathlib import Path

import pytest

from benchmarks import overhead
from benchmarks.bench import ROOT, Bench

PROGRAMS = Path(os.environ.get("FP8CHECK_BUILD_DIR", ROOT / "build")).resolve() / "bin"


@pytest.fixture
def bench(tmp_path):
    return Bench(PROGRAMS, tmp_path, runs=1)


def test_the_idle_cases_pass(bench):
    overhead.cost_of_running(bench, 10)
    assert [case["outcome"] for case in bench.results()] == ["pass"] * 10


def test_the_made_results_are_blamed_on_their_cause(bench):
    overhead.cost_of_blame(bench, 1000)
    assert "b == 3 and c == 7" in bench.output
