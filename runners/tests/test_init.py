"""From an empty folder to a first verdict."""

import json

from runner_support.harness import RUNNERS


def test_the_starter_passes(harness):
    assert harness("init").returncode == 0
    one_rank, two_ranks = harness.run("cases", expect=0).values()
    assert one_rank["checks"]["completed"] == "pass"
    assert {two_ranks["checks"][check] for check in ("features", "replicas", "baseline")} == {
        "pass"
    }


def test_a_script_of_ones_own_is_named_in_the_manifest(harness):
    script = harness.write('src/my "big" {tp} run.py', "import sys\nsys.exit('my script ran')")
    assert harness("init", "project", "--script", script).returncode == 0
    assert not (harness.folder / "project" / "train.py").exists()
    cases = harness.run("project/cases", "--filter", "dp == 1", expect=1)
    assert "my script ran" in json.dumps(cases)


def test_nothing_is_overwritten(harness):
    mine = harness.write("train.py", "mine")
    done = harness("init")
    assert done.returncode == 4
    assert "--script train.py" in done.stdout
    assert mine.read_text() == "mine"
    assert not (harness.folder / "cases").exists()


def test_a_missing_script_is_refused(harness):
    done = harness("init", "--script", "absent.py")
    assert (done.returncode, "absent.py" in done.stdout) == (4, True)


def test_every_shipped_python_case_file_is_valid(harness):
    done = harness("list", RUNNERS / "cases", RUNNERS / "examples")
    assert done.returncode == 0, done.stdout
    assert "megatron-fp8-overlap/overlap=on,fp8_param_gather=on" in done.stdout
