"""pytest as the driver, over a trainer that takes no time."""

import signal
import time
from xml.etree import ElementTree

import pytest

TRAINER = """
import json, os, time
config = json.load(open(os.environ["FP8CHECK_CONFIG"]))
with open("launches", "a") as launches:
    print(config["size"], config["mode"], file=launches)
while config["mode"] == "endless":
    time.sleep(1)
loss = 2.0 if config["mode"] == "wrong" and not os.path.exists("fixed") else 1.0
step = {"type": "step", "step": 1, "metrics": {"loss": loss}}
with open(os.environ["FP8CHECK_OUT"] + "/rank-0.jsonl", "w") as record:
    for line in ({"type": "start", "version": 1}, step, {"type": "end"}):
        print(json.dumps(line), file=record)
"""
MANIFEST = """
command: ["{python}", -S, train.py]
baseline: [{set: {size: 1, mode: right}}]
requires: [{when: mode == absent, packages: {fp8check-no-such-package: ""}}]
"""


@pytest.fixture
def suite(harness):
    harness.write("train.py", TRAINER)
    harness.write("toy.yaml", MANIFEST)
    harness.write("conf/hydra.yaml", "trainer:\n  devices: 2\n")
    write_cases(harness, "fast", "L0", "{size: [2, 24], mode: [right]}")
    write_cases(harness, "slow", "L1", "{size: [3], mode: [wrong, right]}")
    return harness


def write_cases(harness, name, tier, matrix, more=""):
    config = "config: {steps: 1, numerics: exact}\ngolden: off"
    text = f"trainer: ../toy.yaml\ntier: {tier}\n{config}\nmatrix: {matrix}\n{more}"
    return harness.write(f"cases/{name}.yaml", text)


def collected(suite, *arguments):
    lines = suite.pytest("--collect-only", "-q", *arguments).stdout.splitlines()
    return [line.partition("::")[2] for line in lines if "::" in line]


def launches(suite):
    return sorted((suite.folder / "launches").read_text().splitlines())


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        (["-m", "L0"], ["fast/size=2,mode=right", "fast/size=24,mode=right"]),
        (["-k", "/size:2/ or wrong"], ["fast/size=2,mode=right", "slow/size=3,mode=wrong"]),
        (["-m", "fp8check(size=3, mode='right')"], ["slow/size=3,mode=right"]),
        (["--fp8check-filter", "size > 3"], ["fast/size=24,mode=right"]),
        (["cases/slow.yaml::slow/size=3,mode=wrong"], ["slow/size=3,mode=wrong"]),
    ],
)
def test_cases_are_selected_by_pytests_own_means(suite, arguments, ids):
    assert collected(suite, *arguments) == ids


def test_one_run_serves_all_and_a_failure_can_be_rerun(suite):
    done = suite.pytest("--junitxml=junit.xml")
    assert done.returncode == 1
    assert "1 failed, 3 passed" in done.stdout
    assert launches(suite).count("1 right") == 1, "the baseline is shared"
    (failure,) = ElementTree.parse(suite.folder / "junit.xml").iter("failure")
    assert "baseline, step 1" in failure.text
    assert "reproduce: " in failure.text

    (suite.folder / "launches").unlink()
    (suite.folder / "fixed").touch()
    assert suite.pytest("--lf").returncode == 0
    assert launches(suite) == ["1 right", "3 wrong"]


def test_exitfirst_stops_the_harness(suite):
    write_cases(suite, "hang", "L0", "{size: [1], mode: [wrong, endless]}")
    done = suite.pytest("-x", "cases/hang.yaml", "--fp8check-args=--jobs 4")
    assert done.returncode == 1
    outcomes = [case["outcome"] for case in suite.results("fp8check-out/pytest")["cases"]]
    assert outcomes == ["fail", "not-run"]


@pytest.mark.parametrize(
    ("options", "summary"),
    [([], "1 failed, 1 skipped, 1 xfailed"), (["--fp8check-args=--strict"], "2 failed, 1 xfailed")],
)
def test_expected_failures_and_unsupported_cases(suite, options, summary):
    expect = "expect: [{when: mode != absent, fails: baseline, reason: known}]"
    write_cases(suite, "odd", "L0", "{size: [2], mode: [right, wrong, absent]}", expect)
    done = suite.pytest("cases/odd.yaml", *options)
    assert summary in done.stdout
    assert "xpass" in done.stdout


def test_overrides_reach_the_trainer(suite):
    assert suite.pytest("cases/fast.yaml", "--fp8check-set", "mode=wrong").returncode == 1
    assert launches(suite) == ["1 right", "2 wrong", "24 wrong"]


def test_a_broken_case_file_is_a_collection_error(suite):
    suite.write("cases/broken.yaml", "trainr: ../toy.yaml\ntier: L0\n")
    done = suite.pytest()
    assert done.returncode == 2
    assert "broken.yaml:1" in done.stdout


def test_a_refused_run_fails_its_tests_despite_earlier_results(suite):
    assert suite.pytest("cases/fast.yaml").returncode == 0
    done = suite.pytest("cases/fast.yaml", "--fp8check-args=--no-such-flag")
    assert "2 failed" in done.stdout
    assert "--no-such-flag" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_collected(suite, encoding):
    path = suite.folder / "cases" / "fast.yaml"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert len(collected(suite)) == 4


@pytest.mark.parametrize(
    "text",
    [
        "---\n{trainer: reference, tier: L0}",
        "%YAML 1.2\n--- # indented\n  trainer: reference\n  tier: L0",
        "x-base: &base {trainer: reference, tier: L0}\n<<: *base",
    ],
)
def test_no_spelling_of_a_case_file_is_passed_over(suite, text):
    suite.write("cases/other.yaml", text)
    assert "other" in collected(suite)


def test_a_filter_may_name_a_key_that_only_some_files_have(suite):
    suite.write(
        "cases/typed.yaml",
        "trainer: {command: ['true'], keys: {n: {type: int, default: 1}}}\ntier: L0",
    )
    assert collected(suite, "--fp8check-filter", "size > 3") == ["fast/size=24,mode=right"]
    done = suite.pytest("--fp8check-filter", "sise > 3")
    assert (done.returncode, "sise" in done.stdout) == (4, True)


def test_files_of_one_name_run_from_any_folder(suite):
    text = write_cases(suite, "fast", "L0", "{size: [5], mode: [right]}").read_text()
    suite.write("label=gpu%2F1/fast.yaml", text.replace("[5]", "[6]"))
    done = suite.pytest("-m", "L0")
    assert (done.returncode, "2 passed" in done.stdout) == (0, True), done.stdout


XDIST = ["-p", "xdist", "-n", "1"]


@pytest.mark.parametrize("options", [[], XDIST])
def test_a_session_in_which_nothing_ran_does_not_pass(suite, options):
    write_cases(suite, "odd", "L0", "{size: [2], mode: [absent]}")
    done = suite.pytest("cases/odd.yaml", *options)
    assert (done.returncode, "Nothing ran" in done.stdout) == (5, True)


@pytest.mark.parametrize("options", [[], XDIST])
def test_a_pass_says_what_was_compared_and_baselines_alone_do_not_pass(suite, options):
    write_cases(suite, "odd", "L0", "{size: [1], mode: [right, absent]}")
    done = suite.pytest("cases/odd.yaml", *options)
    assert (done.returncode, "only baselines ran" in done.stdout) == (1, True), done.stdout
    write_cases(suite, "odd", "L0", "{size: [1, 2], mode: [right]}")
    done = suite.pytest("cases/odd.yaml", *options)
    assert (done.returncode, "size: 1 case against its baseline" in done.stdout) == (0, True)
    assert suite.pytest("cases/odd.yaml", "-k", "/size:1/", *options).returncode == 1


@pytest.mark.parametrize("options", [[], XDIST])
def test_a_harness_that_dies_after_its_verdicts_is_an_error(suite, options):
    script = f'#!/bin/sh\n"{suite.build}/bin/fp8check" "$@"\n[ "$1" = list ] || kill -9 $$\n'
    suite.write("dying/bin/fp8check", script).chmod(0o755)
    suite.env["FP8CHECK_BUILD_DIR"] = str(suite.folder / "dying")
    assert suite.pytest("-k", "/size:2/", "--junitxml=junit.xml", *options).returncode == 1
    (error,) = ElementTree.parse(suite.folder / "junit.xml").iter("error")
    assert "fp8check was killed by signal 9" in error.text


def test_a_case_that_the_harness_was_told_to_leave_out_says_so(suite):
    done = suite.pytest("cases/fast.yaml", "--fp8check-args=--shard 1/2")
    assert "1 failed, 1 passed" in done.stdout
    assert "fp8check left this case out" in done.stdout


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_two_sessions_keep_apart_and_the_harness_ends_with_its_own(suite, stop):
    write_cases(suite, "hang", "L0", "{size: [1], mode: [endless]}")
    with suite.start_pytest("cases/hang.yaml") as first:
        try:
            wait_until((suite.folder / "launches").exists)
            assert suite.pytest("cases/fast.yaml").returncode == 0
            assert len(suite.results("fp8check-out/pytest.2")["cases"]) == 2
            first.send_signal(stop)
            wait_until(lambda: suite.results("fp8check-out/pytest").get("interrupted"))
        finally:
            first.kill()
