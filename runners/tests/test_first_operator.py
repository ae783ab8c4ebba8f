"""After a failure, the reports name the first wrong operator of a script that knows nothing."""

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


def test_each_fault_is_named_where_it_is(harness):
    harness.write("cases.yaml", CASES)
    printed = harness("run", "cases.yaml", "--device", "cpu", "--out", "out").stdout
    cases = {case["config"]["fault"]: case for case in harness.results()["cases"]}
    assert "FAILED 5 of 8, 5 causes" in printed, printed
    assert not list((harness.folder / "out").rglob("trace*"))

    (failure,) = cases["samples"]["failures"]
    assert "no rank read samples 2 and 3 of the baseline's 4" in failure["message"]
    assert "ranks 0 and 1 read the same 2 samples" in failure["message"]

    expected = {
        "between": ("between", "layers.1", "forward", [0, 1], line_of("between")),
        "backward": ("module", "layers.1.square", "backward", [1], line_of("backward")),
        "reduction": ("reduction", "layers.0.up", "backward", [0], None),
        "send": ("pipeline", "layers.0", "backward", [0], None),
    }
    found = {fault: cases[fault]["evidence"]["first_operator"] for fault in expected}
    fields = ("site", "module", "pass", "ranks", "called_at")
    assert {fault: tuple(map(each.get, fields)) for fault, each in found.items()} == expected
    written = [
        (harness.folder / "out" / name).read_text() for name in ("summary.md", "report.html")
    ]
    for report in (printed, *written):
        assert "layers.1.square, backward; step 1, rank 1" in report


def test_native_names_a_small_error_between_stages(harness):
    harness.write("cases.yaml", CASES)
    chosen = ("--filter", "fault == send", "--set", "numerics=native", "--device", "cpu")
    (case,) = harness.run("cases.yaml", *chosen, expect=1).values()
    found = case["evidence"]["first_operator"]
    assert (found["site"], found["module"]) == ("pipeline", "layers.0")
    assert "is 1.02 times the baseline's" in found["text"]
