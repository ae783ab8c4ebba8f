"""./fp8check sets up only what the cases need, and ci/runner/serve outlives failures."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
# Stands in for the set-up's slow parts, and notes which were asked for.
SETUP = """
build=$FP8CHECK_BUILD_DIR
lock_build() { :; }; unlock_build() { :; }; need_toolchain() { :; }
has_torch() { python=$FP8CHECK_PYTHON; [[ -e $root/torch ]]; }
find_torch() { has_torch || { touch "$root/torch"; echo torch >>"$root/done"; }; }
configure() { echo "${@:2}" >>"$root/configured"; }
compile() { [[ $* != *fp8check-reference* ]] || echo core >>"$root/done"; }
"""


@pytest.mark.parametrize(
    ("trainer", "done"),
    [
        ({}, []),
        ({"probe": False}, []),
        ({"probe": True}, ["torch"]),
        ({"requires": [{"packages": {"torch": ""}}]}, ["torch"]),
        ({"command": ["{bin}/fp8check-reference"]}, ["torch", "core"]),
    ],
)
def test_torch_and_the_core_wait_until_a_case_needs_them(project, trainer, done):
    project.write("checkout/ci/setup.sh", SETUP)
    log = project.write("checkout/done", "")
    project.write("build/bin/fp8check", f'#!/bin/sh\nexec "{project.harness}" "$@"\n').chmod(0o755)
    project.harness = shutil.copy(ROOT / "fp8check", project.path / "checkout")
    project.case_file(trainer=trainer, matrix={"dp": [1, 2]})
    run = project("run", "--filter", "dp == 2", env={"FP8CHECK_BUILD_DIR": "build"})
    assert log.read_text().split() == done, run
    assert run.code == 0 or "core" in done or trainer.get("probe"), run
    assert "FP8CHECK_WERROR=OFF" in (project.path / "checkout/configured").read_text()


def test_the_python_that_was_given_is_never_made_anew(project):
    kept = project.write("venv/bin/python", "")
    script = f'root="{ROOT}"; . "$root/ci/setup.sh"; python="{kept}"'
    script += f'; tool_venv "{project.path}/venv" /dev/null'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode != 0 and "cannot be that one" in done.stderr and kept.exists()


def serve(project, target, gh, **variables):
    """What `serve` called, up to its sixth pause. No real gh or docker is on its PATH."""
    pause = '[ "$(grep -c ^sleep calls)" -lt 6 ]'
    for name, body in {"gh": gh, "docker": "", "sleep": pause}.items():
        project.write(f"bin/{name}", f'#!/bin/sh\necho {name} "$@" >>calls\n{body}\n').chmod(0o755)
    for name in ("bash", "mkdir", "chmod", "date", "grep"):
        (project.path / "bin" / name).symlink_to(shutil.which(name))
    calls = project.write("calls", "")
    env = {"PATH": str(project.path / "bin"), "FP8CHECK_LOCK_DIR": "locks"} | variables
    done = subprocess.run([ROOT / "ci/runner/serve", target], cwd=project.path, env=env)
    return done.returncode, calls.read_text().splitlines()


@pytest.mark.parametrize("gh", ["exit 1", "echo 7 made-up"])
def test_serve_pauses_ever_longer_while_no_job_is_served(project, gh):
    _, calls = serve(project, "us/repo", gh)
    pauses = [call.split()[1] for call in calls if call.startswith("sleep")]
    assert pauses == ["10", "20", "40", "80", "160", "300"]
    removed = calls.count("gh api --method DELETE repos/us/repo/actions/runners/7 --silent")
    assert removed == sum(call.startswith("docker") for call in calls) == 6 * (gh != "exit 1")


def test_a_runner_group_belongs_to_an_organization(project):
    _, calls = serve(project, "us", "exit 1", RUNNER_GROUP_ID="5")
    assert "orgs/us/actions/runners/generate-jitconfig" in calls[0] and "group_id=5" in calls[0]
    shutil.rmtree(project.path / "bin")
    assert serve(project, "us/repo", "", RUNNER_GROUP_ID="5") == (4, [])


def test_the_runners_image_installs_only_into_a_python_of_its_own():
    text = (ROOT / "ci/runner/Containerfile").read_text()
    programs = [
        line.split("pip install")[0].split()[-1]
        for line in text.splitlines()
        if "pip install" in line
    ]
    assert programs == ["/opt/fp8check/bin/"]
