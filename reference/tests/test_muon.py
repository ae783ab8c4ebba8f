"""`optimizer: muon` under the harness. test_against_pytorch.py holds it to torch.optim.Muon."""

import pytest

from faults.core import failed_cases

SMALL = {"layers": 2, "hidden": 16, "seq": 8, "vocab": 16, "steps": 4, "global_batch": 6}
MUON = SMALL | {"optimizer": "muon", "activation": "swiglu"}


def test_layouts_and_resumes_pass_every_check(run_rows):
    sharded = {"tp": 2, "dp": 3, "dist_opt": True, "bucket_size": 700}
    rows = {
        "gather": sharded | {"fp8": "current", "fp8_param_gather": True, "overlap": "on"},
        "reshard": sharded | {"resume_at": 2, "resume_tp": 1, "resume_pp": 2, "resume_dp": 2},
        "afresh": {"pp": 2, "resume_at": 2, "resume_optimizer": False},
        "native": sharded | {"numerics": "native", "offload": "on", "resume_at": 1},
    }
    results = run_rows(MUON, rows)
    assert failed_cases(results) == []
    assert [case["checks"]["update"] for case in results["cases"]] == ["pass"] * len(rows)


@pytest.mark.parametrize("numerics", ["exact", "native"])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ('s/"ns_steps":5/"ns_steps":6/', "are not Muon's update of step 1"),
        ('s/"ns_a":3.4445/"ns_a":3.44/', "are not Muon's update of step 1"),
        ('/"step":3,/s/"momentum":0.9/"momentum":0.8/', "`momentum` is 0.8"),
    ],
)
def test_update_sees_other_settings_than_ran(run_rows, edit, message, numerics):
    script = '"$0" && sed -i "$1" "$FP8CHECK_OUT/rank-0.jsonl"'
    command = ["sh", "-c", script, "{bin}/fp8check-reference", edit]
    trainer = {"extends": "reference", "command": command, "worker": []}
    rows = {"one": {"numerics": numerics, "layers": 1}}
    (case,) = run_rows(MUON, rows, trainer)["cases"]
    assert case["checks"]["update"] == "fail"
    assert message in case["failures"][0]["message"]


def test_update_sees_a_matrix_that_muon_was_to_take(run_rows):
    trainer = {"extends": "reference", "optimizer": {"algorithm": "muon", "matrices": "*"}}
    (case,) = run_rows(MUON, {"one": {"steps": 1}}, trainer)["cases"]
    assert "`algorithm` is adamw, but the manifest asks for muon" in case["failures"][0]["message"]
