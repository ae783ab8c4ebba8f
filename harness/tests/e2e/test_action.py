"""Runs the action's own steps, and the workflows' gate, with GitHub's variables set."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[3]
ACTION = yaml.safe_load((ROOT / "ci/action/action.yml").read_text())
HEAD, OLDER = "a" * 40, "b" * 40


class Job:
    """What a runner does with a composite action."""

    def __init__(self, project, **given):
        assert set(given) <= set(ACTION["inputs"])
        self.project = project
        self.inputs = {name: each["default"] for name, each in ACTION["inputs"].items()}
        self.inputs |= {"executable": project.harness, "artifact": "fp8check"} | given
        self.output, self.summary = project.write("output", ""), project.write("summary", "")

    def expand(self, text):
        return re.sub(r"\$\{\{ inputs\.(\w+) \}\}", lambda match: self.inputs[match[1]], text)

    def start(self, index=0):
        step = ACTION["runs"]["steps"][index]
        env = self.project.env | {name: self.expand(value) for name, value in step["env"].items()}
        env |= {
            "CI": "true",
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(ROOT / "ci/action"),
            "GITHUB_WORKSPACE": str(self.project.path),
            "GITHUB_OUTPUT": str(self.output),
            "GITHUB_STEP_SUMMARY": str(self.summary),
        }
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", self.expand(step["run"])]
        return subprocess.Popen(
            shell,
            cwd=self.project.path,
            env=env,
            stdout=subprocess.PIPE,
            text=True,
            # Tests that run in the background inherit an ignored SIGINT, which no shell can trap.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self):
        process = self.start()
        self.log = process.communicate()[0]
        self.code = process.returncode
        self.upload()
        return self

    def upload(self):
        scrubbing = self.start(1)
        scrubbing.communicate()
        step = ACTION["runs"]["steps"][2]
        assert scrubbing.returncode == 0 and step["if"].startswith("always()")
        assert not step["with"].get("overwrite")  # a taken name fails, there as in copytree
        folder, *left_out = self.expand(step["with"]["path"]).splitlines()
        names = [pattern.removeprefix(f"!{folder}/**/").removesuffix("/**") for pattern in left_out]
        target = self.project.path / "artifacts" / self.expand(step["with"]["name"])
        if (self.project.path / folder).exists():
            shutil.copytree(
                self.project.path / folder, target, ignore=shutil.ignore_patterns(*names)
            )


def test_the_upload_leaves_out_names_that_github_refuses(project):
    dated = {"command": ["touch", "{out}/12:30.log", "{out}/plain.log", "{out}/a.zip"]}
    project.case_file(trainer=dated, matrix={"dp": [1]})
    Job(project).run()
    assert [path.name for path in project.path.glob("artifacts/**/out/*")] == ["plain.log"]


def test_the_upload_has_nothing_unscrubbed_even_if_every_process_was_killed(project):
    run = "fp8check-out/runs/toy"
    for name in (".unscrubbed", "phase-1/config.json", "phase-1/out/a", "phase-1/rank-0.log"):
        project.write(f"{run}/{name}", "")
    project.write("fp8check-out/runs/done/phase-1/out/b", "")
    Job(project).upload()
    uploaded = {path.name for path in project.path.glob("artifacts/**/[!.]*") if path.is_file()}
    assert uploaded == {"rank-0.log", "b"}


def test_matrix_jobs_get_artifacts_of_their_own_by_default():
    default = ACTION["inputs"]["artifact"]["default"]
    assert "github.job" in default and "strategy.job-index" in default


def test_shards_and_their_merge(project):
    project.case_file(fault=("tp > 1", "gradient"))
    common = {"tier": "L0", "filter": "dp < 2 or\n tp >= 2", "set": "seed=1\r\n\nnote=$(false) *"}
    for index in (1, 2, 3, 4):  # one more than there are cases
        job = Job(
            project, shard=f"{index}/4", artifact=f"shard-{index}", durations="absent", **common
        ).run()
        assert job.code in (0, 1) and "::error" not in job.log and job.summary.read_text() == ""
    assert not list(project.path.glob("artifacts/**/*.safetensors"))

    merge = Job(project, command="report", targets="artifacts", out="merged").run()
    assert merge.code == 1 and merge.output.read_text() == "exit-code=1\n"
    assert re.search(r"^::error file=cases/toy.yaml,line=\d+,title=tp == 2::", merge.log, re.M)
    assert merge.summary.read_text().startswith("## fp8check: FAILED 2 of 3")
    results = json.loads((project.path / "artifacts/fp8check/results.json").read_text())
    assert {case["config"]["note"] for case in results["cases"]} == {"$(false) *"}


@pytest.mark.parametrize(
    ("inputs", "code"),
    [
        ({"strict": "false"}, 0),
        ({}, 1),
        ({"filter": "tp > 9"}, 5),
        ({"transport": "nccl"}, 4),
        ({"strict": "maybe"}, 4),
        ({"command": "explore", "shard": "1/2"}, 4),
    ],
)
def test_the_steps_exit_code(project, inputs, code):
    project.case_file(trainer={"requires": [{"when": "tp > 1", "gpus": 2}]})
    assert Job(project, **inputs).run().code == code


def test_explore_gets_the_selection_and_no_flag_of_run(project):
    job = Job(project, command="explore", executable="echo", tier="L1", arguments="--seed=3").run()
    assert job.log == "explore cases --out=fp8check-out --seed=3 --tier=L1\n"


def test_a_cancelled_job_leaves_whole_reports(project):
    project.case_file(trainer={"env": {"TOY_PAUSE": 60}})
    process = Job(project).start()
    project.wait_until(lambda: list(project.path.glob("fp8check-out/runs/**/*.jsonl")))
    process.send_signal(signal.SIGINT)
    assert "INTERRUPTED" in process.communicate()[0] and process.returncode == 2


def pull(source):
    return {"number": 7, "head": {"sha": HEAD, "repo": {"full_name": source}}}


def review(user, commit, state="APPROVED"):
    return {"user": {"login": user}, "commit_id": commit, "state": state}


def comment(user, body):
    return {"issue": {"number": 7}, "comment": {"user": {"login": user}, "body": body}}


@pytest.mark.parametrize(
    ("source", "event", "reviews", "allowed"),
    [
        ("us/repo", None, [], True),
        ("fork/repo", None, [], False),
        ("fork/repo", None, [review("writer", HEAD), review("writer", HEAD, "COMMENTED")], True),
        ("fork/repo", None, [review("writer", OLDER)], False),
        ("fork/repo", None, [review("reader", HEAD), review("unknown", HEAD)], False),
        ("fork/repo", None, [review("writer", HEAD), review("writer", HEAD, "DISMISSED")], False),
        ("us/repo", comment("writer", "/run-cicd"), [], True),
        ("us/repo", comment("reader", "/run-cicd"), [], False),
        ("fork/repo", comment("writer", f"/run-cicd {HEAD} \r\nthanks"), [], True),
        ("fork/repo", comment("writer", "/run-cicd"), [], False),
        ("fork/repo", comment("writer", f"/run-cicd {HEAD[:7]}"), [], False),
        ("fork/repo", comment("writer", f"/run-cicd {OLDER}"), [], False),
    ],
)
def test_the_gate_passes_only_an_approved_commit(project, source, event, reviews, allowed):
    answers = {
        "pulls/7": pull(source),
        "pulls/7/reviews": [reviews],
        "collaborators/writer/permission": {"permission": "write"},
        "collaborators/reader/permission": {"permission": "read"},
    }
    for path, answer in answers.items():
        project.write(f"api/repos/us/repo/{path}.json", json.dumps(answer))
    project.write("bin/gh", '#!/bin/sh\ncat "api/$2.json"\n').chmod(0o755)
    output = project.write("output", "")
    env = {
        "PATH": f"{project.path / 'bin'}:/usr/bin:/bin",
        "GITHUB_REPOSITORY": "us/repo",
        "GITHUB_OUTPUT": output,
        "GITHUB_EVENT_PATH": project.write(
            "event", json.dumps(event or {"pull_request": pull(source)})
        ),
    }
    gate = subprocess.run([sys.executable, ROOT / "ci/action/gate.py"], cwd=project.path, env=env)
    assert (gate.returncode, output.read_text()) == ((0, f"sha={HEAD}\n") if allowed else (1, ""))


@pytest.mark.parametrize(
    ("result", "state"), [("success", "success"), ("failure", "failure"), ("skipped", "failure")]
)
def test_l1_is_one_status_from_a_job_that_no_pull_request_can_change(project, result, state):
    workflow = yaml.safe_load((ROOT / ".github/workflows/l1.yml").read_text())
    jobs = workflow["jobs"]
    assert set(workflow[True]) == {"pull_request_target", "issue_comment"}  # YAML 1.1 for `on`
    assert [name for name in jobs if "write" in jobs[name]["permissions"].values()] == ["status"]
    assert not any("fp8check L1" in job.get("name", "") for job in jobs.values())
    assert "needs.gate.result == 'success'" in jobs["status"]["if"]

    (step,) = jobs["status"]["steps"]
    project.write("bin/gh", '#!/bin/sh\necho "$@"\n').chmod(0o755)
    env = {"PATH": f"{project.path / 'bin'}:/usr/bin:/bin", "GITHUB_REPOSITORY": "us/repo"}
    env |= {"SHA": HEAD, "RESULT": result}
    posted = subprocess.check_output(["bash", "-ec", step["run"]], env=env, text=True)
    assert f"repos/us/repo/statuses/{HEAD}" in posted
    assert f"context=fp8check L1 -f state={state} " in posted
