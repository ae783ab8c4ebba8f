"""What the first release shipped, read from git and used as it is.

Its records, results and checkpoints are stored samples, with tests beside their readers.
"""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
RELEASE = "b190813"
FILES = ["cases", "golden", "runners", ":!runners/python", ":!runners/tests"]


@pytest.fixture
def released(project):
    archive = subprocess.run(["git", "archive", RELEASE, *FILES], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.skip(f"this checkout lacks commit {RELEASE}")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=project.path, check=True)
    project.drop_sanitizers()
    return project


@pytest.mark.parametrize(
    ("folder", "count"),
    [
        ("cases", "1,739"),
        ("runners/cases", "48"),
        ("runners/examples", "6"),
        ("runners/starter/cases", "2"),
    ],
)
def test_its_case_files_and_manifests_list_the_same_cases(released, folder, count):
    listed = released("list", folder)
    assert listed.code == 0 and f"\n{count} cases selected" in listed.stdout, listed


def test_its_cases_pass_with_its_manifest_against_its_goldens(released):
    run = released("run", "cases/smoke.yaml", "--filter", "tp == 2 and dp == 1 and overlap == on")
    assert run.code == 0 and len(run.cases) == 6, run
    assert {case["checks"]["golden"] for case in run.cases.values()} == {"pass"}
    assert "fp8check golden" not in run.stdout
