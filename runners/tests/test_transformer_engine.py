"""The adapter on TransformerEngine's real Python, over emulated kernels."""

import json
import os
from pathlib import Path

import pytest
from runner_support.harness import Harness

SCRIPT = Path(__file__).with_name("te_script")
SCALE_FAULTS = SCRIPT.with_name("megatron_faults")


class Runs:
    """One run of a case file, which the tests share."""

    def __init__(self, build, folder, file):
        self.harness = Harness(build, folder)
        self.harness.env["PYTHONPATH"] += os.pathsep.join(["", str(SCRIPT), str(SCALE_FAULTS)])
        self.done = self.harness("run", SCRIPT / file, "--device", "cpu", "--out", "out")
        self.cases = {
            case["id"].partition("/")[2]: case for case in self.harness.results()["cases"]
        }

    def record(self, case):
        return self.harness.record(self.cases[case])

    def first_failure(self, case):
        failures = self.cases[case]["failures"]
        return next(failure for failure in failures if failure["check"] == "quantization")


@pytest.fixture(scope="module")
def paths(build, tmp_path_factory):
    return Runs(build, tmp_path_factory.mktemp("paths"), "paths.yaml")


def test_every_path_passes_with_its_weights_inputs_and_gradients(paths):
    assert paths.done.returncode == 0, paths.done.stdout
    unspoilt = [case for name, case in paths.cases.items() if "fault" not in name]
    assert {case["outcome"] for case in unspoilt} == {"pass", "xfail"}


def test_older_releases_pass_too(build, tmp_path):
    runs = Runs(build, tmp_path, "versions.yaml")
    assert {case["outcome"] for case in runs.cases.values()} == {"pass"}, runs.done.stdout
    starts = (runs.record(name).lines("start")[0] for name in runs.cases)
    assert {start["environment"]["transformer_engine"] for start in starts} == {"2.8.0", "2.20.2"}


@pytest.mark.parametrize(
    ("case", "quantizer", "message"),
    [
        ("dp=2,fault=amax_not_reduced", "first.input", "was the amax reduced over both?"),
        ("fault=margin_of_4", "first.weight", "a margin of 4, where 0 was asked for"),
        ("fault=gradients_in_e4m3", "grad_output", "is E4M3, but the recipe asks for E5M2"),
        ("fault=gradient_scales_stand_still", "grad_output", "it is 1, but the history's"),
        ("fault=history_not_loaded,resume_at=2", "first.weight", "it is 1, but the history's"),
        ("dp=2,fault=statistic_of_half,inspect=statistics", "", "the statistic l1_norm is"),
        ("fp8_params=on", "first.weight", "in the columnwise copy"),
    ],
)
def test_a_fault_of_delayed_scaling_is_named_with_no_other_run(paths, case, quantizer, message):
    failure = paths.first_failure(f"fp8=delayed,model=modules,{case}")
    assert failure["tensor"].endswith(quantizer)
    assert message in failure["message"]


def test_a_wrong_format_is_found_without_a_history(paths):
    failure = paths.first_failure("fp8=current,model=modules,fault=gradients_in_e4m3")
    assert failure["tensor"].endswith("grad_output")


def test_the_smallest_mxfp8_scale_is_held_to_the_tiles_and_not_their_padding(paths):
    case = "fp8=mxfp8,model=modules,inspect=statistics"
    assert paths.cases[case]["outcome"] == "pass"
    assert "scale_inv_min is 5.877472e-39" in paths.first_failure(f"{case},te=2.8.0")["message"]


def test_a_later_microbatch_with_other_bytes_is_not_hidden(paths):
    failure = paths.first_failure("fp8=delayed,model=modules,cache=on,fault=cached_weight_spoilt")
    assert (failure["step"], failure["tensor"]) == (1, "first.weight")


def test_a_weight_that_cannot_be_named_stops_the_case(paths):
    case = paths.cases["fp8=current,model=modules,fault=model_out_of_sight"]
    assert case["outcome"] == "unsupported"
    assert "Linear.weight is in no model that the probe follows" in json.dumps(case)


def test_watching_changes_no_bit(paths):
    watched = paths.record("fp8=delayed,model=modules")
    unwatched = paths.record("fp8=delayed,model=modules,fault=adapter_off")
    assert watched.lines("scales") and not unwatched.lines("scales")
    assert watched.metric("loss") == unwatched.metric("loss")
    ours, theirs = watched.tensors(), unwatched.tensors()
    assert theirs and all(ours[key].equal(tensor) for key, tensor in theirs.items())


def test_a_fused_qkv_is_one_group_whose_tiles_cross_its_parts(paths):
    lines = paths.record("fp8=block,model=layer").lines("tensor", role="fp8", step=1)
    parts = [line for line in lines if "group" in line]
    assert [line["name"].rpartition(".")[2] for line in parts] == [
        "query_weight",
        "key_weight",
        "value_weight",
    ]
    assert len({line["group"] for line in parts}) == 1
    assert [line["group_row"] for line in parts] == [0, 96, 192]


def test_an_idle_expert_has_entries_with_no_amax(paths):
    for recipe in ("delayed", "current", "block"):
        lines = paths.record(f"fp8={recipe},model=experts").lines("scales")
        amaxes = [(name, entry[1]) for line in lines for name, entry in line["quantizers"].items()]
        assert {name for name, amax in amaxes if amax == 0} == {
            "experts.input1",
            "experts.grad_output1",
        }
