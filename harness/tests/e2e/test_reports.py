"""The reports of real runs, and `fp8check report`."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

ROOT = Path(__file__).resolve().parents[3]
SCHEMA = json.loads((ROOT / "schemas/results.schema.json").read_text())
MATRIX = {"tp": [1, 2], "dp": [1, 2], "seed": [0, 1, 2]}


def junit_problems(folder):
    tests = ElementTree.parse(folder / "junit.xml").iter("testcase")
    return {t.get("name"): p.tag for t in tests for p in t if p.tag in ("failure", "error")}


def test_the_blamed_condition_is_a_filter_for_the_failures(project):
    project.case_file(fault=("tp > 1 and seed > 0", "gradient"), matrix=MATRIX)
    run = project("run")
    jsonschema.validate(run.results, SCHEMA)
    (group,) = run.results["groups"]
    assert group["when"] == "tp == 2 and seed > 0"
    assert "all 4 such cases fail, none of the other 8" in run.stdout
    listed = json.loads(project("list", "--json", "--filter", group["when"]).stdout)["cases"]
    assert [case["id"] for case in listed] == group["cases"]
    assert junit_problems(run.out) == dict.fromkeys(group["cases"], "failure")


def test_blame_can_name_a_file(project):
    project.case_file("good")
    project.case_file("bad", fault=("true", "crash"))
    (group,) = project("run").results["groups"]
    assert group["when"] == "file == bad"
    listed = json.loads(project("list", "--json", "--filter", group["when"]).stdout)["cases"]
    assert {case["id"].split("/")[0] for case in listed} == {"bad"}


def test_the_stored_sample_fits_the_schema():
    sample = ROOT / "harness/tests/report/samples/v1/results.json"
    jsonschema.validate(json.loads(sample.read_text()), SCHEMA)


def test_a_trainers_output_stays_text(project):
    noise = r"printf '::add-mask::a\n ##[error]b \033[31m<c> ]]> \001 \377 &\n'; exit 1"
    project.case_file(trainer={"command": ["sh", "-c", noise]}, matrix={"tp": [1]})
    summary = project.path / "summary"
    run = project("run", env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)})
    commands = [line for line in run.stdout.splitlines() if line.strip().startswith("::")]
    assert len(commands) == 1 and commands[0].startswith("::error file=cases/toy.yaml,line=")
    assert "add-mask" in run.stdout and "##[" not in run.stdout and "\x1b" not in run.stdout
    assert "<c> ]]>" in ElementTree.parse(run.out / "junit.xml").find(".//failure").text
    assert "&lt;c&gt;" in summary.read_text()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_junit_of_a_stopped_run_is_not_green(project, stop):
    project.case_file()
    process = project.start("run", "--out", "out", env={"TOY_PAUSE": "60"})
    project.wait_until(lambda: list(project.path.glob("out/runs/**/*.jsonl")))
    process.send_signal(stop)
    process.communicate()
    assert list(junit_problems(project.path / "out").values()) == ["error"] * 5
    assert project("report", "out").code in (1, 2)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_on_a_terminal_unless_no_color(project, no_color):
    project.case_file(matrix={"tp": [2]})
    ours, theirs = pty.openpty()
    env = project.env | {"TERM": "xterm", "NO_COLOR": no_color}
    subprocess.run([project.harness, "run"], cwd=project.path, env=env, stdout=theirs, check=True)
    shown = ""
    while "report.html" not in shown:
        shown += os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert ("\x1b[1;32mPASSED" in shown) == (not no_color)


def test_three_shards_merge_into_the_verdicts_of_one_run(project):
    project.case_file(fault=("dp > 1 and seed == 1", "replica"), matrix=MATRIX)
    whole = project("run", "--out", "whole")
    for index in (1, 2, 3):
        project("run", "--shard", f"{index}/3", "--durations", "whole", "--out", f"shards/{index}")
    merged = project("report", "shards", "--out", "merged")
    jsonschema.validate(merged.results, SCHEMA)
    assert merged.code == whole.code == 1

    def verdicts(run):
        cases = {name: (c["outcome"], c["checks"], c["failures"]) for name, c in run.cases.items()}
        return cases, [(group["when"], set(group["cases"])) for group in run.results["groups"]]

    assert verdicts(merged) == verdicts(whole)
    assert "environment" in merged.log("toy/tp=1,dp=2,seed=1")


def test_a_missing_shard_fails_the_merge(project):
    project.case_file()
    for index in (1, 3):
        assert project("run", "--shard", f"{index}/3", "--out", f"shards/{index}").code == 0
    merged = project("report", "shards/1", "shards/3", "--out", "merged")
    assert merged.code == 1 and "shard 2 of 3" in merged.stdout
    assert list(junit_problems(merged.out).values()) == ["error"]
    assert project("report", "shards", "--allow-missing").code == 0
    assert project("report", "shards", "--out", "shards/1").code == 4
    assert project("report", "nowhere").code == 4


def test_shards_of_two_commits_do_not_merge_into_a_pass(project):
    project.case_file()
    for index in (1, 2):
        project.commit()
        assert project("run", "--shard", f"{index}/2", "--out", f"shards/{index}").code == 0
    merged = project("report", "shards")
    assert merged.code == 1 and "all 2 shards of one commit" in merged.stdout, merged
    project("run", "--shard", "1/2", "--out", "shards/1")
    assert project("report", "shards").code == 0


def test_labels_become_axes(project):
    project.case_file(trainer={"env": {"TOY_FAULT": {"when": "tp > 1", "value": "{env.FAULT}"}}})
    for version, fault in (("1.9", "none"), ("1.10", "gradient")):
        project("run", "--label", f"te={version}", "--out", version, env={"FAULT": fault})
    merged = project("report", "1.9", "1.10", "--out", "merged")
    assert [group["when"] for group in merged.results["groups"]] == ["tp == 2 and te == '1.10'"]
    assert set(junit_problems(merged.out)) == {f"toy/tp=2,dp={dp} [te=1.10]" for dp in (1, 2)}


def test_report_writes_the_files_again_and_leaves_the_results(project):
    project.case_file()
    out = project("run").out
    before = (out / "results.json").read_bytes()
    (out / "report.html").unlink()
    assert project("report").code == 0
    assert (out / "report.html").exists() and (out / "results.json").read_bytes() == before
