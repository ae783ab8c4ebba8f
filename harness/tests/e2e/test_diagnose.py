"""shrink, repro, doctor, and the search for the first divergence."""

import json
import shutil

import pytest

FAILING = "toy/tp=2,dp=1"


def test_the_first_divergence_is_found_at_a_step_that_was_not_captured(project):
    project.case_file(fault=("tp > 1", "replica"), matrix={"tp": [1, 2]}, config={"steps": 40})

    def first(*flags):
        failures = project("run", *flags, env={"TOY_STEP": "17"}).cases["toy/tp=2"]["failures"]
        return next((f["step"], f["tensor"], f["role"]) for f in failures if "tensor" in f)

    assert first("--no-pinpoint")[0] == 40
    assert first() == (17, "w", "grad")


def test_run_and_shrink_settle_what_blame_left_open(project):
    matrix = {"tp": [1, 2], "dp": [1, 2], "fused": [False, True]}
    fault = ("dp > 1 and fused", "gradient")
    project.case_file(fault=fault, matrix=matrix, exclude=["tp != dp"], config={"steps": 6})
    settled = project("run")
    (group,) = settled.results["groups"]
    assert (group["when"], group["alternatives"]) == ("dp == 2 and fused == on", [])
    assert "1 more case ran to settle that" in settled.stdout and len(settled.cases) == 4

    run = project("run", "--no-pinpoint")
    assert run.results["groups"][0]["when"] == "tp == 2 and fused == on"
    assert run.results["groups"][0]["alternatives"] == ["dp == 2 and fused == on"]
    assert "fp8check shrink toy/tp=2,dp=2,fused=on" in run.stdout

    shrunk = project("shrink", "toy/tp=2,dp=2,fused=on")
    assert shrunk.code == 0 and "dp > 1 and fused == on" in shrunk.stdout
    assert shrunk.outcomes == {"toy/tp=1,dp=2,fused=on,steps=2": "fail"}


def two_faults(project, first, second, **fields):
    """A diagonal of cases, in which `tp` goes with `dp`, and `fused` with `packed`."""
    switch = [False, True]
    project.case_file(
        trainer={
            "env": {"TOY_FAULT": [{"when": when, "value": how} for when, how in (first, second)]}
        },
        matrix={"tp": [1, 2], "dp": [1, 2], "fused": switch, "packed": switch, "tied": switch},
        exclude=["tp != dp", "fused != packed"],
        **fields,
    )
    project.drop_sanitizers()


def causes(run):
    return sorted((group["when"], len(group["cases"])) for group in run.results["groups"])


def test_run_proves_two_causes_that_its_cases_cannot_tell_from_others(project):
    two_faults(project, ("dp > 1 and packed", "gradient"), ("tp > 1 and tied", "replica"))
    run = project("run", "--shrink")
    assert run.code == 1 and len(run.cases) == 8
    assert causes(run) == [("dp > 1 and packed == on", 2), ("tp > 1 and tied == on", 2)]
    smallest = "toy/tp=2,dp=1,fused=off,packed=off,tied=on"
    assert smallest in run.stdout and smallest in (run.out / "summary.md").read_text()
    assert causes(project("report", run.out, "--out", "again")) == causes(run)


def test_two_ways_to_one_failure_are_one_cause(project):
    two_faults(project, ("dp > 1 and packed", "gradient"), ("dp > 1 and tied", "gradient"))
    (group,) = project("run", "--shrink").results["groups"]
    assert sorted(group["when"].removeprefix("dp > 1 and ").strip("()").split(" or ")) == [
        "packed == on",
        "tied == on",
    ]
    assert len(group["cases"]) == 3 and len(group["smallest"]) == 2


def test_past_its_budget_run_infers_the_causes(project):
    two_faults(project, ("dp > 1 and packed", "gradient"), ("tp > 1 and tied", "replica"))
    run = project("run", "--shrink", "--budget", "2")
    assert run.code == 1 and not any("smallest" in group for group in run.results["groups"])
    blamed = {case for group in run.results["groups"] for case in group["cases"]}
    assert blamed == {case for case, outcome in run.outcomes.items() if outcome == "fail"}
    assert project("run", "--budget", "2").code == 4


def test_shrink_needs_one_failing_case(project):
    project.case_file()
    assert project("shrink", "cases/toy.yaml").code == 4
    passing = project("shrink", FAILING)
    assert passing.code == 5 and "Nothing to shrink" in passing.stdout


@pytest.fixture
def artifact(project):
    """The results of a failed run on another machine, copied out of its checkout."""
    project.case_file(fault=("tp > 1", "gradient"))
    env = {"NCCL_ALGO": "Tree", "TOY_TORCH": "2.12.0"}
    assert project("run", "--out", "ci", env=env).code == 1
    return shutil.move(project.path / "ci", project.path.parent / "downloaded")


def edit_cases(artifact, **changes):
    results = json.loads((artifact / "results.json").read_text())
    results["cases"] = [case | changes for case in results["cases"] if case["id"] == FAILING]
    (artifact / "results.json").write_text(json.dumps(results))


def test_repro_reproduces_on_the_cpu_and_lists_what_differs(project, artifact):
    edit_cases(artifact, device="cuda", transport="nccl")
    again = project("repro", artifact, "toy/dp=1,tp=2")
    assert again.code == 1 and "reproduced, at the same step and tensor" in again.stdout
    assert "device: cuda there, cpu here" in again.stdout
    assert "variable NCCL_ALGO: Tree there, none here" in again.stdout
    assert "torch: 2.12.0 there, 2.11.0 here" in again.stdout


@pytest.mark.parametrize(
    ("checkout", "code", "verdict"),
    [
        ({}, 0, "not reproduced: the case passes here"),
        ({"fault": ("tp > 1", "crash")}, 1, "not reproduced: the case fails in another way"),
        ({"trainer": {"requires": [{"gpus": 8}]}}, 5, "cannot reproduce: needs 8 GPUs"),
        ({"name": "renamed"}, 5, "cannot reproduce"),
    ],
)
def test_repro_judges_the_local_checkout(project, artifact, checkout, code, verdict):
    (project.path / "cases/toy.yaml").unlink()
    project.case_file(**checkout)
    again = project("repro", artifact)
    assert again.code == code and verdict in again.stdout, again


def test_repro_repeats_a_case_that_was_not_deterministic(project):
    project.case_file(fault=("dp == 1", "random"), matrix={"dp": [1]})
    assert project("run", "--repeat", "2", "--out", "ci").code == 1
    again = project("repro", "ci")
    assert again.code == 1 and "not reproduced" not in again.stdout, again


def test_repro_takes_no_command_from_the_artifact(project, artifact):
    marker = project.path / "marker"
    theirs = project.case_file(trainer={"command": ["touch", str(marker)]})
    shutil.move(theirs, artifact / "toy.yaml")
    project.case_file(fault=("tp > 1", "gradient"))
    phases = [{"command": ["touch", str(marker)], "logs": []}]
    edit_cases(artifact, file=str(artifact / "toy.yaml"), phases=phases, reproduce="touch marker")
    assert project("repro", artifact).code == 1
    assert "never run" in project("repro", artifact, "--cases", artifact).stdout

    edit_cases(artifact, id=FAILING + ",script=..%2Fdownloaded%2Ftrain.py")
    assert "the artifact's text" in project("repro", artifact).stdout
    assert not marker.exists()


def test_repro_refuses_what_it_cannot_use(project, artifact):
    assert project("repro", artifact, "toy/tp=1,dp=1").code == 4
    assert project("repro", artifact, "--out", artifact).code == 4
    assert "unzip" in project("repro", project.write("artifact.zip", "PK")).stderr


def test_doctor_says_what_cannot_run_and_why(project):
    needs = [{"when": "tp * dp > 2", "gpus": 4}]
    project.case_file(trainer={"requires": needs})
    project.fake_gpus(2)
    answer = "#!/bin/sh\necho 'torch: 2.11.0 13.0 2.28.9 0'\n"
    project.write("bin/python", answer).chmod(0o755)
    env = {"FP8CHECK_PYTHON": str(project.path / "bin/python")}
    doctor = project("doctor", env=env)
    assert doctor.code == 0
    for fact in ("NVIDIA H100", "580.1", "2.28.9", "torch sees none", "/dev/shm", "peer access"):
        assert fact in doctor.stdout
    assert "3 cases on cuda with nccl" in doctor.stdout
    assert "1 case cannot run: needs 4 GPUs, and has 2" in doctor.stdout
    assert project("doctor", "--strict", env=env).code == 1
