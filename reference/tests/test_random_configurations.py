"""Random valid configurations equal their baselines, by the harness's own checks."""

import json
import subprocess

import pytest

from faults.alarms import run_batch
from faults.core import Core, failed_cases


@pytest.mark.parametrize(("numerics", "count"), [("exact", 24), ("native", 4)])
def test_each_equals_its_baseline(binaries, checkout, tmp_path, numerics, count):
    (tmp_path / "bin").symlink_to(binaries)
    found = run_batch(Core(tmp_path, checkout, "none"), numerics, 0, count)
    assert found == {"cases": count, "compared": count, "failed": {}}


def test_the_manifest_reads_on_and_off_for_layers_as_the_trainer_does(binaries, checkout, tmp_path):
    (tmp_path / "bin").symlink_to(binaries)
    rows = {
        "none": {"fp8_off_layers": "False"},
        "all": {"fp8_off_layers": "on"},
        "all-overridden": {"override_layers": "On", "current_tensors": "weight"},
        "no-operand": {
            "fake_quant": "e4m3",
            "fake_quant_gemms": "fprop",
            "fake_quant_tensors": "gradient",
        },
    }
    config = {
        "layers": 1,
        "hidden": 16,
        "seq": 8,
        "vocab": 16,
        "steps": 2,
        "fp8": "delayed",
        "dp": 2,
    }
    cases = {"trainer": "reference", "tier": "L0", "golden": "off", "config": config}
    (tmp_path / "layers.yaml").write_text(json.dumps(cases | {"matrix": {"row": rows}}))
    results = Core(tmp_path, checkout, "none").run("out", tmp_path / "layers.yaml", "--device=cpu")
    assert len(results["cases"]) == len(rows)
    assert failed_cases(results) == []


def test_whatever_is_listed_runs_and_passes(binaries, checkout, tmp_path):
    """Keys at their limits, keys that the recipe leaves idle, and nothing to overlap."""
    (tmp_path / "bin").symlink_to(binaries)
    idle = {"fp8_scales": "pow2", "te_scaling": True}
    rows = {
        "margin": {"fp8": "delayed", "fp8_margin": 110},
        "most-margin": {"fp8": "delayed", "fp8_margin": 127},
        "native-margin": {"fp8": "delayed", "fp8_margin": 60, "numerics": "native"},
        "no-fp8": idle
        | {"fp8_off_gemms": "wgrad", "current_tensors": "on", "fp8_format": "hybrid"},
        "fake": idle | {"fake_quant": "e4m3"},
        "delayed": {"fp8": "delayed", "fp8_scales": "pow2", "current_tensors": "weight"},
        "mxfp8": idle | {"fp8": "mxfp8", "fp8_scales": "fp32"},
        "one-bucket": {"dp": 2, "dist_opt": True, "overlap": "on"},
    }
    config = {"layers": 1, "hidden": 16, "seq": 8, "vocab": 16, "steps": 3, "tp": 2}
    cases = {"trainer": "reference", "tier": "L0", "golden": "off", "config": config}
    (tmp_path / "edge.yaml").write_text(json.dumps(cases | {"matrix": {"row": rows}}))
    results = Core(tmp_path, checkout, "none").run("out", tmp_path / "edge.yaml", "--device=cpu")
    assert len(results["cases"]) == len(rows)
    assert failed_cases(results) == []


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("tp=3", "4 heads cannot be split over 3 tensor-parallel ranks"),
        ("vpp=2", "vpp interleaves pipeline stages"),
        ("fp8_param_gather=on", "only the distributed optimizer gathers parameters"),
        ("resume_tp=2", "describe a resume, and there is none"),
        ("resume_at=2,resume_tp=3", "4 heads cannot be split over 3 tensor-parallel ranks"),
        ("fp8_off_layers=fc3", "PART is qkv, proj, fc1, fc2"),
        ("override_layers=fc1+fc2", "PART is qkv, proj, fc1, fc2"),
        ("inspect_layers=fc1+layers.4.qkv", "the last layer is layers.3"),
        ("inspect=on,inspect_layers=Off", "no tensor is left to inspect"),
        ("fp8_margin=128", "use at most 127"),
        ("phase=save", "phase names a launch of a resume"),
        ("optimizer=sgd,momentum=1", "no gradient is ever forgotten"),
    ],
)
def test_an_impossible_combination_is_refused_before_launch(
    binaries, checkout, tmp_path, setting, reason
):
    command = [binaries / "fp8check", "run", f"smoke/fp8=current,{setting}", "--out", tmp_path]
    result = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=False)
    assert result.returncode == 4
    assert reason in result.stdout + result.stderr
    assert not list(tmp_path.rglob("rank-*.jsonl"))
