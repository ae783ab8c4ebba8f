"""ci/benchmark's table: its rows still fit the harness, and work that fails gets no figure."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CI = Path(__file__).resolve().parents[3] / "ci"


def benchmark(*arguments, **variables):
    return subprocess.run(
        [sys.executable, "-m", "benchmarks", "--runs", "1", *arguments],
        env=os.environ | {"PYTHONPATH": str(CI), "CUDA_VISIBLE_DEVICES": ""} | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def verdicts(result):
    rows = [line.split("|") for line in result.stdout.splitlines()[4:]]
    return {row[1].strip(): row[3].strip() for row in rows}


def test_chosen_rows_are_measured():
    result = benchmark("overhead", "list", "blame", "x10-layers")
    assert result.returncode == 0, result.stderr
    assert list(verdicts(result)) == ["overhead", "list", "blame", "x10-layers"]
    assert set(verdicts(result).values()) <= {"met", "missed"}


@pytest.mark.parametrize("status", [0, 1])
def test_a_harness_that_skips_the_work_gets_no_figure(tmp_path, status):
    harness = tmp_path / "bin/fp8check"
    harness.parent.mkdir()
    harness.write_text(f"#!/bin/sh\nexit {status}\n")
    harness.chmod(0o755)
    result = benchmark("list", FP8CHECK_BUILD_DIR=str(tmp_path))
    assert (result.returncode, verdicts(result)) == (1, {"list": "FAILED"})


def test_a_row_that_was_asked_for_and_cannot_run_is_an_error():
    result = benchmark("cast")
    assert (result.returncode, verdicts(result)) == (1, {"cast": "not run"})
    assert "there is no row fast; choose among" in benchmark("fast").stderr
