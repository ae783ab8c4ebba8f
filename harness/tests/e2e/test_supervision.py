"""A correct trainer passes whatever its pauses and logs, and none passes on old files."""

import resource
from pathlib import Path

import pytest

TOY = str(Path(__file__).with_name("toy_trainer.py"))
PATTERN = r"step (?<step>\d+) loss (?<loss>\S+)"
STEPS = 'for i in 1 2 3 4; do echo "step $i loss 3.0"; done'
PORT_WARNING = "echo '[W socket.cpp:436] failed to bind (errno: 98 - Address already in use).'"


def shell_case(project, script, metrics=None, trainer=None, **fields):
    manifest = {
        "command": ["sh", "-c", script, "{seed}"],
        "metrics": {"pattern": PATTERN} | (metrics or {}),
        "baseline": [],
    }
    fields = {"matrix": {"seed": [0]}, "compare": False} | fields
    project.case_file(trainer=manifest | (trainer or {}), **fields)


def toy_then(project, ending, **fields):
    script = f"import os, runpy, time; runpy.run_path({TOY!r}, run_name='__main__'); {ending}"
    project.case_file(trainer={"command": ["{python}", "-S", "-c", script]}, **fields)


def failure_of(run, case):
    return run.cases[case]["failures"][0]


def test_an_upload_after_the_end_is_no_stall(project):
    toy_then(project, "time.sleep(4)", matrix={"dp": [2]}, stall=3)
    assert project("run", "--jobs", "2").code == 0


def test_steps_and_features_in_the_cut_middle_of_a_log_count(project):
    flood = "head -c 9000000 /dev/zero | tr '\\0' x; echo"
    features = {"features": {"buffers": {"ran": True, "count": 1, "pattern": "^UB ready"}}}
    shell_case(project, f"{flood}; {STEPS}; echo UB ready; {flood}", trainer=features)
    run = project("run")
    assert run.code == 0 and "loss" not in run.log("toy/seed=0"), run


@pytest.mark.parametrize(("skipped", "code"), [(2, 0), (4, 1)])
def test_loss_scaling_may_skip_steps_but_not_all(project, skipped, code):
    lines = [
        f"iteration {step}/4 | lm loss: {0.0 if step <= skipped else 9.0} | loss scale: 512.0 | "
        f"number of skipped iterations: {int(step <= skipped)} |"
        for step in range(1, 5)
    ]
    log = project.write("fp16.log", "\n".join(lines))
    shell_case(project, f"cat '{log}'", trainer={"metrics": "megatron"})
    run = project("run")
    assert run.code == code and ("skipped every step" in run.stdout) == bool(code), run


def test_an_abort_at_exit_is_called_that(project):
    toy_then(project, "os.environ['WORLD_SIZE'] == '2' and os.abort()", matrix={"dp": [1, 2]})
    run = project("run")
    assert run.outcomes == {"toy/dp=1": "pass", "toy/dp=2": "fail"}, run
    assert "aborted at exit, after every step" in run.stdout
    assert "destroy_process_group" in run.stdout

    shell_case(project, "echo step 1 loss 3.0; kill -ABRT $$")
    assert "aborted at exit" not in project("run").stdout


@pytest.mark.parametrize("hard", [4096, 64])
def test_only_the_hard_limit_of_open_files_binds_and_is_laid_on_the_machine(project, hard):
    script = f'[ "$RANK" != 0 ] || {{ {STEPS}; }}'
    shell_case(project, script, config={"dp": 40})
    run = project("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard)))
    assert run.code == (hard == 64), run
    assert ("this machine's limit on open files" in run.stdout) == (hard == 64)


def test_a_crash_is_not_retried_because_its_log_mentions_a_port(project):
    once = "[ -e seen ] || { touch seen; %s; exit 1; }; " + STEPS
    for before in (f"{PORT_WARNING}; echo illegal access", f"echo step 1 loss 3; {PORT_WARNING}"):
        (project.path / "cases/seen").unlink(missing_ok=True)
        shell_case(project, once % before)
        run = project("run")
        assert run.code == 1 and not run.cases["toy/seed=0"].get("retries"), run


def test_a_retry_keeps_the_first_attempts_log(project):
    shell_case(project, f"[ -e seen ] || {{ touch seen; {PORT_WARNING}; exit 1; }}; {STEPS}")
    run = project("run", "--out", "out")
    kept = run.out / run.cases["toy/seed=0"]["retries"][0].split(" are in ")[1]
    assert run.code == 0 and "already in use" in (kept / "phase-1/rank-0.log").read_text(), run
    assert project("run", "--out", "out").code == 0 and not kept.exists()


@pytest.mark.parametrize("redirection", [">", ">>"])
def test_runs_that_share_a_file_outside_each_read_their_own_part(project, redirection):
    log = project.path / "train.log"
    script = f"[ $0 = 2 ] || {{ {STEPS}; }} {redirection} '{log}'"
    shell_case(project, script, {"path": str(log)}, matrix={"seed": [0, 1, 2]})
    for _ in range(2):
        run = project("run", "--jobs", "3")
        assert list(run.outcomes.values()) == ["pass", "pass", "fail"], run


@pytest.mark.parametrize(("resumed", "code"), [("3 4", 0), ("1 2 3 4", 1)])
def test_a_resume_that_began_again_is_seen_in_a_log_that_phases_share(project, resumed, code):
    script = 'for i in $1; do echo "step $i loss 3.0"; done >> "{scratch}/log"'
    phases = [{"name": "a", "args": ["1 2"], "last_step": 2}, {"name": "b", "args": [resumed]}]
    shell_case(project, script, {"path": "{scratch}/log"}, {"phases": phases})
    run = project("run")
    assert run.code == code and ("started again" in run.stdout) == bool(code), run
