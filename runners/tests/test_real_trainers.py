"""The shipped torchao and megatron-core trainers through the harness, clean and with a fault."""

import re

import pytest
from runner_support.harness import RUNNERS


def plant(harness, trainer, fault, case):
    """A case of the shipped manifest and goldens, whose command runs the fault's script."""
    manifest = (RUNNERS / f"{trainer}.yaml").read_text()
    script = f'"{RUNNERS / "tests" / "faults" / fault}"'
    harness.write(f"{trainer}.yaml", re.sub(r"-m, fp8check\.trainers\.\w+", script, manifest))
    harness.write("planted.yaml", f"trainer: ./{trainer}.yaml\ntier: L0\n{case}")
    return list(harness.run("planted.yaml", "--golden", RUNNERS / "golden", expect=1).values())


def assert_a_loss_band_would_pass(harness, faulty, clean):
    def losses(case):
        return harness.record(case).metric("loss")

    assert len(losses(clean)) == 6
    assert losses(faulty) != losses(clean)
    assert losses(faulty) == pytest.approx(losses(clean), rel=0.05)


def first_failure(case, check):
    failure = next(failure for failure in case["failures"] if failure["check"] == check)
    return failure["step"], failure["tensor"]


def test_torchao_gives_the_same_fp8_weights_at_every_tp_size(harness):
    cases = harness.run(RUNNERS / "cases" / "torchao-smoke.yaml", expect=0)
    assert [case["config"]["tp"] for case in cases.values()] == [1, 2, 4]
    for case in list(cases.values())[1:]:
        wanted = ("features", "replicas", "quantization", "update", "baseline", "golden")
        assert {case["checks"][check] for check in wanted} == {"pass"}


def test_a_stale_fp8_weight_in_torchao_is_located(harness):
    case = "config: {fp8: current}\nmatrix: {tp: [1, 2]}"
    clean, faulty = plant(harness, "torchao", "stale_fp8_weight.py", case)
    assert (clean["outcome"], faulty["outcome"]) == ("pass", "fail")
    assert first_failure(faulty, "quantization") == (2, "layers.1.up.weight")
    assert_a_loss_band_would_pass(harness, faulty, clean)


def test_a_dropped_reduction_in_megatron_is_located(harness):
    case = """config: {swiglu: on}
matrix:
  layout: {plain: {}, stages: {pp: 2}, shards: {dp: 2, dist_opt: on, overlap: on}}"""
    clean, faulty, sharded = plant(harness, "megatron-core", "dropped_reduction.py", case)
    assert [case["outcome"] for case in (clean, faulty, sharded)] == ["pass", "fail", "pass"]
    assert first_failure(faulty, "replicas") == (1, "embedding.word_embeddings.weight")
    assert_a_loss_band_would_pass(harness, faulty, clean)


def test_megatron_lm_says_which_variable_it_needs(harness):
    harness.env.pop("MEGATRON_LM_DIR", None)
    for case in harness.run(RUNNERS / "cases" / "megatron-lm.yaml", expect=5).values():
        assert case["outcome"] == "unsupported"
        assert "MEGATRON_LM_DIR" in case["reason"]
