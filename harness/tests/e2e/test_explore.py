"""explore: draws beyond a cover, and what it makes of their failures."""

import json
import signal

import yaml

MATRIX = {"tp": [1, 2], "dp": [1, 2], "a": [0, 1], "b": [0, 1], "c": [0, 1]}
KEYS = {name: {"type": "int", "default": values[0]} for name, values in MATRIX.items()}
TRAINER = {"keys": KEYS | {"fused": {"type": "bool", "default": False}}, "reads_config": True}


def summary(run):
    return json.loads((run.out / "explore.json").read_text())


def test_every_row_that_the_cover_lacks_is_drawn_once(project):
    project.case_file(matrix=MATRIX, cover=2, exclude=["tp > 1 and dp > 1"], trainer=TRAINER)
    covered = json.loads(project("list", "--json").stdout)["cases"]
    run = project("explore", "--beyond", "0", "--seed", "1")
    assert run.code == 0 and "FOUND NOTHING" in run.stdout, run
    assert summary(run)["drawn"] == summary(run)["passed"] == 24 - len(covered)


def test_a_failure_beyond_the_matrix_becomes_one_small_case_file(project):
    trainer = TRAINER | {"baseline": [{"set": {"tp": 1, "dp": 1, "fused": False}}]}
    fault = ("dp > 1 and fused", "gradient")
    project.case_file(fault=fault, matrix={"dp": [1, 2], "a": [0, 1]}, trainer=trainer)
    assert project("run").code == 0
    run = project("explore", "--seed", "1", "--filter", "ranks <= 2", "--out", "hunt")
    (finding,) = summary(run)["findings"]
    assert (run.code, finding["trigger"]) == (1, ["dp > 1", "fused == on"]), run
    assert len(finding["alike"]) == 1
    file = run.out / finding["file"]
    config = {"dp": 2, "fused": True, "numerics": "exact", "steps": 2}
    assert yaml.safe_load(file.read_text())["config"] == config
    again = project("run", file)
    assert again.code == 1 and "baseline" in again.stdout, again


def test_one_seed_gives_the_same_draws_and_known_failures_are_left_out(project):
    known = [{"when": "a == 1", "fails": "completed", "reason": "known"}]
    fault = ("a == 1 or b == 1", "crash")
    project.case_file(fault=fault, matrix=MATRIX, cover=1, expect=known, trainer=TRAINER)

    def failed():
        run = project("explore", "--seed", "7", "--draws", "6", "--budget", "0", "--beyond", "0")
        (finding,) = summary(run)["findings"]
        return [finding["from"], *finding["alike"]]

    ids = failed()
    assert ids == failed() and all("a=0,b=1" in each for each in ids)


def test_the_draws_that_ended_before_ctrl_c_count(project):
    """The third launch waits. The two before it crash, and nothing else is launched."""
    script = (
        'echo >> "$TOY_PROJECT/launches"; '
        'test "$(wc -l < "$TOY_PROJECT/launches")" -lt 3 || exec sleep 600; exit 1'
    )
    trainer = TRAINER | {"command": ["sh", "-c", script], "baseline": []}
    matrix = {"a": [0, 1], "b": [0, 1], "c": [0, 1]}
    project.case_file(matrix=matrix, cover=1, trainer=trainer, compare=False)
    launches = project.write("launches", "")
    harness = project.start("explore", "--beyond", "0", "--jobs", "1", "--out", "hunt")
    project.wait_until(lambda: len(launches.read_text()) == 3)
    harness.send_signal(signal.SIGTERM)
    assert "2 drawn: 0 passed, 2 failed" in harness.communicate()[0] and harness.returncode == 2
    assert len(list(project.path.glob("hunt/found/*.yaml"))) == 1


def test_a_full_matrix_leaves_nothing_to_draw(project):
    project.case_file()
    run = project("explore", "--beyond", "0")
    assert run.code == 5 and "NOTHING TO DRAW" in run.stdout
