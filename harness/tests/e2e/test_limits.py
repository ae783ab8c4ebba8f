"""Input past a limit is refused clearly, by a harness whose time and memory are capped."""

import os
import resource
from pathlib import Path

import pytest

HEAD = "trainer: {command: x}\ntier: L0\n"
BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))
AXES = "matrix:\n" + "".join(f"  a{i}: [1, 2, 3]\n" for i in range(60))
PAST_A_LIMIT = {
    "size": ("# " + "x" * (5 << 20), "larger than the limit"),
    "nesting": ("config: {a: " + "[" * 300 + "]" * 300 + "}", "nests deeper"),
    "aliases": (BOMB, "expands past the limit"),
    "matrix": (AXES, "past the limit of 1,000,000"),
    "cover": (AXES + "cover: 5", "past the limit of 5,000,000"),
    "ranks": ("config: {tp: 99999999999, dp: 99999999999}", "1 to 16,384 ranks"),
    "steps": ("config: {steps: 1e12}", "use at most"),
    "expression": ("exclude: " + "not " * 100000 + "on", "more than 1000 operators"),
    "mistakes": ("".join(f"k{i}: 1\n" for i in range(200_000)), "and at least 170 more"),
    "bad values": (
        "matrix:\n  steps:\n" + "".join(f"  - x{i}\n" for i in range(100_000)),
        "and at least 170 more",
    ),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_case_file_past_a_limit_is_refused(project, limit):
    text, message = PAST_A_LIMIT[limit]
    project.write("cases/large.yaml", HEAD + text)
    if build := os.environ.get("FP8CHECK_BUILD_DIR"):
        project.harness = str(Path(build) / "bin/fp8check")  # sanitizers reserve terabytes
    run = project("list", preexec_fn=cap)
    assert run.code == 4 and message in run.stderr and "large.yaml" in run.stderr, run
    assert len(run.stderr) < 2000 + 250 * run.stderr.count("remedy:") < 10_000
