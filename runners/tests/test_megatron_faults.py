"""Faults that are put into Megatron and TransformerEngine at run time, found with no golden."""

import os
import re
from pathlib import Path

import pytest
import torch
import yaml
from runner_support.harness import RUNNERS
from runner_support.packages import package_folder

FAULTS = Path(__file__).with_name("megatron_faults")
MODULES = yaml.load((FAULTS / "modules.yaml").read_text(), yaml.BaseLoader)["include"]
QUICKLY = ("--no-pinpoint", "--jobs", "2")

# The check that leads, a part of the tensor's name, and a part of the message.
NATIVE = {
    "amax_not_reduced": ("quantization", "input", "was the amax reduced over both?"),
    "margin_of_4": ("quantization", "linear_qkv", "a margin of 4"),
    "gradients_in_e4m3": ("quantization", "grad_output", "asks for E5M2"),
    "gradient_scales_stand_still": ("quantization", "grad_output", "it is 1, but"),
    "gathered_with_own_scale": ("gemm", "linear_qkv.weight", "gathered input differs"),
    "one_layer_without_fp8_parameters": ("features", "", "`fp8.weight_cast` ran"),
    "fp8_parameters_in_a_bf16_layer": ("quantization", "layers.1.", "the recipe asks for none"),
    "gemm_1_percent": ("gemm", "linear_fc2.weight", "dgrad GEMM's result"),
    "stages_1_percent": ("baseline", "layers.0.mlp", "times the baseline's"),
    "stages_5_percent": ("baseline", "layers.0.mlp", "times the baseline's"),
    "one_gradient_3_percent": ("baseline", "layers.1.mlp.linear_fc2.weight", "times the"),
}
FACTORS = {"stages_1_percent": 1.01, "stages_5_percent": 1.05, "one_gradient_3_percent": 1.03}


def assert_native_names_each_fault(harness, device, *flags):
    cases = harness.run(
        FAULTS / "native.yaml", "--device", device, "--no-pinpoint", *flags, expect=1
    )
    by_fault = {case["config"]["fault"]: case for case in cases.values()}
    assert by_fault.pop("none")["outcome"] == "pass"
    for fault, case in by_fault.items():
        check, tensor, message = NATIVE[fault]
        first = case["failures"][0]
        assert first["check"] == check and tensor in first.get("tensor", ""), (fault, first)
        assert message in first["message"], (fault, first)
        if fault in FACTORS:
            factor = float(re.search(r"([\d.]+) times the", first["message"])[1])
            assert factor - 1 == pytest.approx(FACTORS[fault] - 1, rel=0.25), (fault, first)
    return by_fault.keys()


def test_native_names_a_wrong_gemm_gather_transfer_and_parameter(harness):
    chosen = "fault in [none, gemm_1_percent, gathered_with_own_scale, stages_1_percent]"
    chosen += " or fp8_param_gather"
    assert len(assert_native_names_each_fault(harness, "cpu", "--filter", chosen)) == 5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="`ci/gpu-test te-faults` runs this")
def test_native_names_every_fault_on_gpu(harness):
    assert assert_native_names_each_fault(harness, "cuda") == NATIVE.keys()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="`ci/gpu-test te-faults` runs this")
@pytest.mark.parametrize(
    ("fault", "check"), [("stale_weight", "quantization"), ("gemm_1_percent", "gemm")]
)
def test_the_probe_sees_into_replayed_graphs_on_gpu(harness, fault, check):
    """Only the first step runs eagerly."""
    chosen = f"{FAULTS}/native/fault={fault},fp8=current,cuda_graphs=local"
    (case,) = harness.run(chosen, "--device", "cuda", "--no-pinpoint", expect=1).values()
    assert any(each["check"] == check and each["step"] > 1 for each in case["failures"]), case


def test_excerpts_of_large_matrices_hide_no_fault(harness):
    cases = harness.run(FAULTS / "excerpts.yaml", "--device", "cpu", *QUICKLY, expect=1).values()
    right = [case for case in cases if case["config"]["fault"] == "none"]
    assert [case["outcome"] for case in right] == ["pass", "pass"]
    firsts = {case["config"]["fault"]: case["failures"][0] for case in cases if case not in right}
    for fault, check, tensor, message in (
        ("stale_weight", "quantization", "linear_fc2.weight", "not the cast of the master"),
        ("dropped_reduction", "replicas", "norm", "differ from their copies"),
        ("one_element_on_one_rank", "replicas", "linear_fc2.weight", "another digest"),
        ("corner_left_out", "baseline", "linear_fc2.weight", "times the baseline's"),
    ):
        first = firsts.pop(fault)
        assert (first["check"], tensor in first["tensor"]) == (check, True), first
        assert message in first["message"], first
    assert not firsts
    assert all("recorded as excerpts" in str(case["details"]) for case in right)


@pytest.mark.parametrize(
    ("fault", "condition", "error"),
    [
        ("undefined_name", "fp8_param_gather == on", "NameError"),
        ("debug_tensor_quantized_again", "inspect == on", "DebugQuantizedTensor"),
        ("offload_signature", "te == '2.8.0' and offload == activations", "positional arguments"),
    ],
)
def test_a_classic_crash_is_blamed_on_its_options(harness, fault, condition, error):
    chosen = ("--set", f"fault={fault}", "--device", "cpu", "--jobs", "2")
    if fault == "debug_tensor_quantized_again":  # it edits a function that 2.8 lacks
        chosen += ("--set", "te=2.21.0")
    cases = harness.run(FAULTS / "crashes.yaml", *chosen, expect=1)
    (cause,) = harness.results()["groups"]
    assert cause["when"] == condition
    for case in cases.values():
        assert case["outcome"] == "pass" or error in case["failures"][0]["message"]


def test_runs_that_only_look_wrong_pass(harness):
    cases = harness.run(FAULTS / "correct.yaml", "--device", "cpu", *QUICKLY, expect=0)
    assert [case["outcome"] for case in cases.values()] == ["pass"] * 4


def test_the_core_finds_what_every_layout_shares(harness):
    cases = harness.run(FAULTS / "shared.yaml", "--device", "cpu", *QUICKLY, expect=1)
    failed = {
        case["config"]["fault"]: {failure["check"] for failure in case["failures"]}
        for case in cases.values()
    }
    assert failed.pop("none") == set()
    assert failed == {name: {"reference"} for name in failed} and len(failed) == 3


def test_a_case_that_the_core_cannot_repeat_names_the_key(harness):
    chosen = ("--filter", "fault == none", "--set", "mtp=1", "--set", "position=rope")
    done = harness("run", FAULTS / "shared.yaml", *chosen, "--device", "cpu", "--out", "out")
    (case,) = harness.results()["cases"]
    assert case["checks"]["reference"] == "n/a"
    assert "the core cannot repeat `mtp`" in done.stdout


def test_a_fake_quantized_weight_is_right_once_and_then_stale(harness):
    chosen = ("--filter", "bug == 'stale-fake'", "--device", "cpu", *QUICKLY)
    harness("run", RUNNERS / "cases" / "megatron-bugs.yaml", *chosen, "--out", "out")
    (case,) = harness.results()["cases"]
    first = case["failures"][0]
    assert (first["check"], first["step"]) == ("quantization", 2)
    assert "not the cast of the master" in first["message"]


def test_fp8_parameters_pass_after_a_load_that_casts_them_again_or_has_uneven_shards(harness):
    cases = harness.run(FAULTS / "reloaded.yaml", "--device", "cpu", *QUICKLY, expect=0)
    assert [case["checks"]["quantization"] for case in cases.values()] == ["pass", "pass"]


def test_a_later_release_passes_where_the_pinned_one_fails(harness):
    for_python_312 = ("--only-binary=:all:", "--python-version=3.12", "--ignore-requires-python")
    later = package_folder("megatron-core==0.19.2", *for_python_312)
    harness.env["PYTHONPATH"] += f"{os.pathsep}{later}"
    cases = harness.run(FAULTS / "later.yaml", "--device", "cpu", *QUICKLY, expect=0)
    assert [case["checks"]["baseline"] for case in cases.values()] == ["pass", "pass"]


def test_both_router_bugs_of_megatron_are_laid_on_the_router(harness):
    chosen = ("--filter", "numerics == native", "--device", "cpu", *QUICKLY)
    cases = harness.run(RUNNERS / "cases" / "megatron-bugs.yaml", *chosen, expect=0)
    assert [case["outcome"] for case in cases.values()] == ["pass", "xfail", "xfail"]
    for case in list(cases.values())[1:]:
        assert case["failures"][0]["tensor"].endswith("router.weight")


TOO_FAINT = pytest.mark.xfail(strict=True, reason="`native` passes it: the router adds little")
EVERY_ROW = [*range(len(MODULES) - 1), pytest.param(len(MODULES) - 1, marks=TOO_FAINT)]


@pytest.mark.parametrize("row", EVERY_ROW if os.environ.get("FP8CHECK_ALL_FAULTS") else [4, 6])
def test_the_first_wrong_operator_is_the_faulty_module(harness, row):
    wanted = MODULES[row]
    chosen = ",".join(f"{key}={value}" for key, value in wanted.items())
    (case,) = harness.run(f"{FAULTS}/modules/{chosen}", "--device", "cpu", expect=1).values()
    found = case["evidence"]["first_operator"]
    assert found["module"] == f"decoder.layers.{wanted['module']}", found
    assert found["pass"] == wanted["direction"], found
