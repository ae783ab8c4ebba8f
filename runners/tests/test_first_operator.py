"""After a failure, the reports name the first wrong operator of a script that knows nothing."""

import pytest
from runner_support.harness import RUNNERS

SCRIPT = RUNNERS / "tests" / "faults" / "layouts.py"
CASES = f"""
trainer:
  command: ["{{python}}", "{SCRIPT}", "{{fault}}", "{{tp}}", "{{pp}}", "{{dp}}"]
  worker: ["{{python}}", -m, fp8check.worker, torch.distributed.tensor.parallel]
  probe: true
  baseline: {{set: {{tp: 1, pp: 1, dp: 1, fault: none}}}}
tier: L0
golden: off
config: {{steps: 2, tp: 1, pp: 1, dp: 1, numerics: exact}}
include:
  - {{fault: none, dp: 2}}
  - {{fault: none, tp: 2}}
  - {{fault: none, pp: 2}}
  - {{fault: samples, dp: 2}}
  - {{fault: between, tp: 2}}
  - {{fault: backward, dp: 2}}
  - {{fault: reduction, dp: 2}}
  - {{fault: send, pp: 2}}
"""


def line_of(fault):
    lines = SCRIPT.read_text().splitlines()
    return next(f"{SCRIPT}:{n}" for n, line in enumerate(lines, 1) if line.endswith(f"# {fault}"))


def failing_case(harness, fault):
    harness.write("cases.yaml", CASES)
    chosen = ("--filter", f"fault == {fault}", "--device", "cpu", "--out", "out")
    printed = harness("run", "cases.yaml", *chosen).stdout
    (case,) = harness.results()["cases"]
    assert case["outcome"] == "fail", printed
    return case


def test_the_right_script_passes_and_is_not_traced(harness):
    harness.write("cases.yaml", CASES)
    cases = harness.run("cases.yaml", "--filter", "fault == none", "--device", "cpu", expect=0)
    assert not any(harness.record(case).lines("trace") for case in cases.values())


def test_other_samples_are_named_before_any_number(harness):
    (failure,) = failing_case(harness, "samples")["failures"]
    assert "no rank read samples 2 and 3 of the baseline's 4" in failure["message"]
    assert "ranks 0 and 1 read the same 2 samples" in failure["message"]


@pytest.mark.parametrize(
    ("fault", "site", "module", "direction", "ranks"),
    [
        ("between", "between", "layers.1", "forward", [0, 1]),
        ("backward", "module", "layers.1.square", "backward", [1]),
        ("reduction", "reduction", "layers.0.up", "backward", [0]),
        ("send", "pipeline", "layers.0", "backward", [0]),
    ],
)
def test_each_fault_is_named_where_it_is(harness, fault, site, module, direction, ranks):
    found = failing_case(harness, fault)["evidence"]["first_operator"]
    fields = ("site", "module", "pass", "ranks")
    assert tuple(map(found.get, fields)) == (site, module, direction, ranks)
    if site in ("between", "module"):
        assert found["called_at"] == line_of(fault)
    out = harness.folder / "out"
    assert not list(out.rglob("trace*"))
    for report in ("summary.md", "report.html"):
        assert module in (out / report).read_text()


def test_native_names_a_small_error_between_stages(harness):
    harness.write("cases.yaml", CASES)
    chosen = ("--filter", "fault == send", "--set", "numerics=native", "--device", "cpu")
    (case,) = harness.run("cases.yaml", *chosen, expect=1).values()
    found = case["evidence"]["first_operator"]
    assert (found["site"], found["module"]) == ("pipeline", "layers.0")
    assert "is 1.02 times the baseline's" in found["text"]
