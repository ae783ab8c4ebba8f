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
    config = {"layers": 1, "hidden": 16, "seq": 8, "vocab": 16, "steps": 2, "fp8": "delayed"}
    cases = {"trainer": "reference", "tier": "L0", "golden": "off", "config": config}
    (tmp_path / "layers.yaml").write_text(json.dumps(cases | {"matrix": {"row": rows}}))
    results = Core(tmp_path, checkout, "none").run("out", tmp_path / "layers.yaml", "--device=cpu")
    assert len(results["cases"]) == len(rows)
    assert failed_cases(results) == []


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("tp=3", "4 heads cannot be split over 3 tensor-parallel ranks"),
        ("vpp=2", "vpp interleaves pipeline stages"),
        ("fp8_param_gather=on", "only the distributed optimizer gathers parameters"),
        ("resume_tp=2", "describe a resume, and there is none"),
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
