"""Ranks and harnesses that die badly. The `project` fixture asserts that no process is left."""

import json
import os
import random
import resource
import signal
import subprocess
from pathlib import Path

import pytest

WIDE = "toy/dp=3"
SLOW = {"TOY_PAUSE": "0.1"}
# The first time, another socket has the port by the time that the rendezvous binds it.
CONTESTED_PORT = """
import os, pathlib, runpy, socket, sys

if not (marker := pathlib.Path("tried")).exists():
    from torch.distributed import TCPStore

    marker.touch()
    port = int(os.environ["MASTER_PORT"])
    rival = socket.create_server(("127.0.0.1", port))
    TCPStore("127.0.0.1", port, 1, True)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


def run_with(project, fault, **fields):
    project.case_file(fault=("dp == 3", fault), matrix={"dp": [3]}, **fields)
    return project("run")


@pytest.mark.parametrize(
    ("fault", "message"),
    [("crash", "ValueError: the toy trainer was asked"), ("killed", "SIGKILL")],
)
def test_the_rank_that_died_is_named_with_its_last_step_and_log(project, fault, message):
    run = run_with(project, fault)
    failure = run.cases[WIDE]["failures"][0]
    assert (run.code, failure["check"], failure["rank"]) == (1, "completed", 2), run
    assert message in run.stdout and "step 1" in failure["message"]
    assert not run.cases[WIDE].get("retries")


@pytest.mark.parametrize("fault", ["hang", "early_exit", "half_record"])
def test_a_stall_is_found_before_the_timeout(project, fault):
    run = run_with(project, fault, stall=3, timeout=500)
    assert run.code == 1 and run.cases[WIDE]["checks"]["completed"] == "fail", run
    assert "timed out" not in run.stdout and "step 1" in run.stdout


@pytest.mark.parametrize("fault", ["early_exit", "half_record"])
def test_exit_status_0_is_not_enough(project, fault):
    project.case_file(matrix={"dp": [1]})
    assert project("run", env={"TOY_FAULT": fault}).outcomes == {"toy/dp=1": "fail"}


def test_a_timeout_ends_a_rank_that_ignores_sigterm(project):
    run = run_with(project, "hang", stall=False, timeout=4)
    assert run.code == 1 and "timed out after 4 s" in run.stdout, run


def test_a_child_that_left_the_process_group_ends_with_its_rank(project):
    assert run_with(project, "orphan").code == 0
    assert not project.processes()


def test_a_flooded_log_keeps_both_ends(project):
    run = run_with(project, "flood")
    log = run.log(WIDE, 2)
    assert run.code == 0 and len(log) < 17 << 20
    assert log.startswith("environment") and log.endswith("the last words\n")


def run_losing_a_port(project, step):
    project.case_file(fault=("dp == 1", "port"), matrix={"dp": [1]}, compare=False)
    return project("run", env={"TOY_MARKER": str(project.path / "tried"), "TOY_STEP": str(step)})


def test_a_port_in_use_is_retried_and_reported(project):
    run = run_losing_a_port(project, step=1)
    assert run.code == 0 and len(run.cases["toy/dp=1"]["retries"]) == 1, run
    assert "port was in use" in run.stdout


def test_c10ds_own_words_for_a_taken_port_are_known(project):
    script = project.write("contested.py", CONTESTED_PORT)
    command = ["{python}", str(script), str(Path(__file__).with_name("toy_trainer.py"))]
    project.case_file(matrix={"dp": [1]}, trainer={"command": command}, compare=False)
    run = project("run")
    assert run.code == 0 and len(run.cases["toy/dp=1"]["retries"]) == 1, run


def test_a_crash_after_the_first_step_is_not_retried_whatever_it_says_of_ports(project):
    run = run_losing_a_port(project, step=2)
    assert run.code == 1 and not run.cases["toy/dp=1"].get("retries"), run


def test_output_that_cannot_be_stored_is_no_pass(project):
    project.case_file(fault=("dp == 3", "flood"), matrix={"dp": [3]})
    run = project(
        "run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    )
    assert run.code == 1 and "could not be written" in run.stdout, run


def test_a_full_disk_leaves_valid_results_and_no_pass(project):
    disk = project.path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", disk], check=False
    ).returncode:
        pytest.skip("this user cannot mount a small disk")
    try:
        project.case_file(fault=("dp == 3", "flood"), matrix={"dp": [3]})
        run = project("run", "--out", disk)
        assert run.code in (1, 3) and "No space left" in run.text, run
        assert run.outcomes[WIDE] != "pass"
    finally:
        subprocess.run(["umount", disk], check=True)


def saved_outcomes(out):
    path = out / "results.json"
    return (
        [case["outcome"] for case in json.loads(path.read_text())["cases"]] if path.exists() else []
    )


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGINT, 2), (signal.SIGTERM, 2), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_keeps_its_results_and_can_be_continued(project, stop, code):
    wedged = {"env": {"TOY_FAULT": {"when": "seed == 1", "value": "{env.WEDGE}"}}}
    project.case_file(trainer=wedged, matrix={"seed": [0, 1]}, stall=False, compare=False)
    out = project.path / "out"
    harness = project.start(
        "run", "--out", out, "--jobs", "1", env={"WEDGE": "hang"}, start_new_session=True
    )
    project.wait_until(lambda: "pass" in saved_outcomes(out))
    assert project("run", "--out", out, env={"WEDGE": "none"}).code == 4  # the folder is in use
    os.killpg(harness.pid, stop)  # the whole group, as a terminal or a runner would
    harness.communicate()
    assert harness.returncode == code
    project.wait_until(lambda: not project.processes())
    assert saved_outcomes(out) == ["pass", "not-run"]
    assert "<error" in (out / "junit.xml").read_text()

    before = json.loads((out / "results.json").read_text())["cases"][0]["seconds"]
    run = project("run", "--out", out, "--continue", env={"WEDGE": "none"})
    assert run.code == 0 and run.cases["toy/seed=0"]["seconds"] == before, run
    assert project("run", "--out", out, "--continue", "--set", "steps=2").code == 4


def process_named(project, name):
    (pid,) = (p for p in project.processes() if name in Path(f"/proc/{p}/comm").read_text())
    return pid


def test_what_a_rank_started_ends_also_if_its_keeper_is_killed(project):
    project.case_file(fault=("dp == 1", "hang_with_orphan"), matrix={"dp": [1]}, stall=False)
    harness = project.start("run")
    project.wait_until(lambda: any("time.sleep" in line for line in project.processes().values()))
    os.kill(process_named(project, "fp8-keeper"), signal.SIGKILL)
    harness.communicate()
    assert harness.returncode == 1 and not project.processes()


def test_a_run_goes_on_after_the_process_that_starts_ranks_is_killed(project):
    wedged = {"env": {"TOY_FAULT": {"when": "seed == 0", "value": "hang"}}}
    project.case_file(trainer=wedged, matrix={"seed": [0, 1]}, stall=False)
    out = project.path / "out"
    harness = project.start("run", "--out", out, "--jobs", "1", "--no-pinpoint")
    project.wait_until(lambda: list(out.rglob("rank-0.jsonl")))
    for name in ("fp8-fork-server", "fp8-keeper"):
        os.kill(process_named(project, name), signal.SIGKILL)
    harness.communicate()
    assert harness.returncode == 1 and saved_outcomes(out) == ["fail", "pass"]


def test_continue_takes_over_no_verdict_that_meant_something_else(project):
    project.case_file(golden=True, matrix={"dp": [1]})
    project.write("model.py", "1")
    project.commit()

    def refusal(*flags):
        run = project("run", "--out", "out", "--continue", *flags)
        assert run.code == 4, run
        return run.stderr

    def run_and_interrupt(*command):
        project(*command, "--out", "out")
        results = json.loads((project.path / "out/results.json").read_text())
        project.write("out/results.json", json.dumps(results | {"complete": False}))

    run_and_interrupt("golden", "record")
    assert "it made goldens" in refusal()
    run_and_interrupt("run")
    assert "other flags" in refusal("--repeat", "2")
    assert "other flags" in refusal("--label", "te=2")
    for edit in "23":
        project.write("model.py", edit)
        assert "files have changed" in refusal()
        run_and_interrupt("run")
    assert project("run", "--out", "out", "--continue").code == 0


def test_two_runs_at_once_in_one_checkout_pass(project):
    project.case_file()
    runs = [project.start("run", env=SLOW) for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert len(list(project.path.glob("fp8check-out/run-*/results.json"))) == 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("FP8CHECK_KILL_RUNS", 6))))
def test_a_kill_at_a_random_moment_gives_no_false_green_and_no_damaged_file(project, seed):
    chance = random.Random(seed)
    project.case_file(golden=True, matrix={"seed": [0, 1], "dp": [1, 2]})
    out = project.path / "out"
    harness = project.start("golden", "record", "--out", out, env={"TOY_PAUSE": "0.02"})
    try:
        harness.wait(chance.uniform(0, 0.7))
    except subprocess.TimeoutExpired:
        # A rank, a keeper, the fork server or the harness.
        victim = chance.choice([harness.pid, *project.processes()])
        subprocess.run(["kill", "-KILL", str(victim)], check=False)
    harness.communicate()
    project.wait_until(lambda: not project.processes())

    for golden in project.path.glob("golden/**/*.json"):
        assert json.loads(golden.read_text())["version"] == 2
    cases = json.loads((out / "results.json").read_text())["cases"] if saved_outcomes(out) else []
    for case in (case for case in cases if case["outcome"] == "pass"):
        records = [path.read_text() for path in (out / case["folder"]).rglob("rank-*.jsonl")]
        assert [text.count('"type": "step"') for text in records if '"end"' in text] == [4] * case[
            "ranks"
        ]
    assert harness.returncode != 0 or saved_outcomes(out) == ["pass"] * 4
    assert project("golden", "record", "--out", out).code == 0
