"""`fp8check compare`, and trainers that are judged by their logs."""

import json

import pytest

LOSSES = [9.123456, 8.5, 7.25, 7.000004, 6.5, 6.25]


def megatron_log(losses):
    lines = []
    for step, loss in enumerate(losses, 1):
        field = "" if loss is None else f" lm loss: {loss:.6E} |"
        lines.append(f" iteration {step}/ 6 |{field} loss scale: 1.0 | grad norm: 1.000 |\n")
    return "".join(lines)


def megatron_golden(values, **fields):
    return json.dumps({"lm loss": {"step_interval": 3, "values": values, **fields}})


BY_STEP = {str(step): {"lm loss": loss} for step, loss in enumerate(LOSSES)}
SAME_RUN = {
    "current.json": megatron_golden({"1": 9.12346, "3": 7.25, "4": "nan", "6": 6.25}),
    "python.json": megatron_golden({"1": 9.12346, "2": None, "4": float("nan"), "6": 6.25}),
    "pasted.log": megatron_log(LOSSES).replace(" ", "\u00a0"),
    "legacy.json": megatron_golden([9.12346, 7.0]),
    "bridge.json": json.dumps(BY_STEP | {"alloc": 81.9}),
    "wrapped.json": json.dumps({"baseline": BY_STEP}),
    "titan.txt": "".join(f"{step} {loss}\n" for step, loss in enumerate(LOSSES, 1)),
    "titan.log": "".join(f"step: {s:2}  loss: {x:7.4f}  tps: 1\n" for s, x in enumerate(LOSSES, 1)),
}


@pytest.mark.parametrize("name", SAME_RUN)
def test_each_form_equals_the_log_of_its_run_and_no_other(project, name):
    project.write(name, SAME_RUN[name])
    project.write("run.log", megatron_log(LOSSES))
    assert project("compare", "run.log", name).code == 0
    project.write("run.log", megatron_log([loss + 1e-3 for loss in LOSSES]))
    assert project("compare", "run.log", name).code == 1


def test_it_gives_the_first_divergent_step_and_the_size(project):
    project.write("a.log", megatron_log([*LOSSES[:2], 7.25 * 1.01, 7.000004 * 1.04, *LOSSES[4:]]))
    project.write("b.log", megatron_log(LOSSES))
    compared = project("compare", "a.log", "b.log")
    assert "DIFFER from step 3" in compared.stdout and "0.04 at step 4" in compared.stdout
    assert "DIFFER from step 4" in project("compare", "a.log", "b.log", "--rtol", "0.02").stdout
    assert project("compare", "a.log", "b.log", "--metric", "lm loss=5%").code == 0


def test_megatrons_means_over_steps_are_matched(project):
    project.write("each.txt", SAME_RUN["titan.txt"])
    lines = megatron_log([LOSSES[0], sum(LOSSES[:2]) / 2, *LOSSES[2:]])
    project.write("first.log", lines)
    means = [0, 0, sum(LOSSES[:3]) / 3, 0, 0, sum(LOSSES[3:]) / 3]
    project.write("sparse.log", "".join(megatron_log(means).splitlines(keepends=True)[2::3]))
    for log in ("first.log", "sparse.log"):
        compared = project("compare", log, "each.txt")
        assert compared.code == 0 and "averaged alike" in compared.stdout, compared
    project.write("each.txt", SAME_RUN["titan.txt"].replace("8.5", "8.501"))
    assert project("compare", "first.log", "each.txt").code == 1


def test_a_vanished_loss_or_an_early_end_fails(project):
    project.write("golden.json", SAME_RUN["current.json"])
    project.write("a.log", megatron_log([LOSSES[0], None, *LOSSES[2:]]))
    compared = project("compare", "a.log", "golden.json")
    assert compared.code == 1 and "missing from its line" in compared.stdout
    project.write("a.log", megatron_log(LOSSES[:3]))
    assert "ends at step 3 in A" in project("compare", "a.log", "golden.json").stdout
    assert project("compare", "a.log", "golden.json", "--partial").code == 0


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.json", "", "empty"),
        ("b.json", "{}", "empty"),
        ("b.json", megatron_golden({"1": "nan"}), "empty"),
        ("b.json", megatron_golden({"60": 1.0}), "no common step"),
        ("b.json", '{"0": {"generated_text": "a"}}', "inference"),
        ("b.json", '{"mem": {"values": {"1": 2}}}', "holds no loss"),
        ("b.log", "hello\n", "no training step"),
        ("b.log", '  File "a.py", line 1\nKeyError: 3\n', "crashed: KeyError"),
    ],
)
def test_nothing_to_compare_is_never_a_pass(project, name, content, cause):
    project.write("a.log", megatron_log(LOSSES))
    project.write(name, content)
    compared = project("compare", "a.log", name)
    assert compared.code == 4 and cause in compared.stderr, compared


def test_a_tolerance_cannot_turn_the_comparison_off(project):
    project.write("a.log", megatron_log(LOSSES))
    project.write("b.log", megatron_log(LOSSES[::-1]))
    compared = project("compare", "a.log", "b.log", "--rtol", "ignore")
    assert compared.code == 4 and "nothing would be compared" in compared.stderr, compared


def test_a_pattern_serves_both_compare_and_a_manifest(project):
    pattern = r"it (?<step>\d+) L=(?<loss>\S+)"
    project.write("a.log", "it 1 L=9.123\nit 6 L=6.250\n")
    project.write("b.log", megatron_log(LOSSES))
    assert project("compare", "a.log", "b.log", "--pattern", pattern).code == 0

    trainer = {
        "command": ["printf", r"it 2 L=3.0\nit 4 L=2.{tp}{dp}\n"],
        "metrics": {"reader": "regex", "pattern": pattern, "every": 2},
        "tolerance": {"loss": 0.02},
    }
    project.case_file(trainer=trainer, config={"numerics": "native"})
    run = project("run", "cases")
    assert list(run.outcomes.values()) == ["pass", "pass", "fail", "fail"], run
    assert run.cases["toy/tp=2,dp=1"]["failures"][0]["step"] == 4


@pytest.mark.parametrize(
    ("steps", "agrees"),
    [
        ([100], False),
        ([1, 100], False),
        (range(51, 101), False),
        ([*range(1, 30), *range(60, 101)], False),
        ([1, *range(10, 101, 10)], True),
        (range(7, 101, 7), True),
    ],
)
def test_a_side_may_lack_only_the_steps_between_regular_reports(project, steps, agrees):
    for name, held in (("some.txt", steps), ("all.txt", range(1, 101))):
        project.write(name, "".join(f"{step} {1 + 1 / step}\n" for step in held))
    for sides in (("some.txt", "all.txt"), ("all.txt", "some.txt")):
        compared = project("compare", *sides)
        assert compared.code == (0 if agrees else 1), compared
        assert project("compare", *sides, "--partial").code == 0
