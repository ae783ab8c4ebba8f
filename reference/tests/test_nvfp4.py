"""`fp8: nvfp4`. runners/tests/emulated/check_core_nvfp4.py holds its bytes to a library's."""

import pytest
import torch

from faults.core import failed_cases

SMALL = {"layers": 1, "hidden": 24, "seq": 32, "vocab": 16, "steps": 3, "fp8": "nvfp4"}


def decoded(run, use):
    codes, tiles = run[use].long(), run[f"{use}.scale_inv"].double()
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double()[codes & 7] * (1 - 2 * (codes >> 7))
    for axis in (0, 1):
        tiles = tiles.repeat_interleave(codes.shape[axis] // tiles.shape[axis], axis)
    return values * tiles * run[f"{use}.tensor_scale"].reciprocal().double()


def test_products_are_those_of_the_operands_and_near_the_true_ones(run_part, device):
    """24 tokens, so the Hadamard transform pads them."""
    torch.manual_seed(1)
    x, w, dy = torch.randn(24, 64), torch.randn(48, 64), torch.randn(24, 48)
    run = run_part("linear", {"fp8": "nvfp4", "bias": False, "device": device}, x=x, w=w, dy=dy)
    products = {
        "fprop": (lambda a, b: a @ b.T, x, w),
        "dgrad": (lambda a, b: a @ b, dy, w),
        "wgrad": (lambda a, b: a.T @ b, dy, x),
    }
    for gemm, (multiply, a, b) in products.items():
        own = multiply(decoded(run, f"{gemm}.a"), decoded(run, f"{gemm}.b"))
        assert (run[gemm] - own).norm() < 1e-14 * own.norm()
        assert (run[gemm] - multiply(a, b)).norm() < 0.25 * own.norm()


def test_layouts_hold_the_same_bytes_and_pass_every_check(run_rows):
    """With 12 features on each TP rank, tiles straddle ranks."""
    split = {"tp": 2, "sp": True, "inspect": True, "capture_activations": True}
    gather = {"dp": 2, "dist_opt": True, "fp8_param_gather": True, "overlap": "on"}
    rows = {
        "all": split | gather | {"recompute": "full", "offload": "on", "resume_at": 1},
        "plain": split | gather | {"nvfp4_with": "off", "activation": "swiglu"},
        "padded": split | {"seq": 12, "sp_fp8_gather": False, "blank_every": 3},
        "mixed": split | {"current_tensors": "activation"},
        "native": split | {"numerics": "native", "recompute": "full"},
    }
    results = run_rows(SMALL, rows)
    assert failed_cases(results) == []
    assert [case["checks"]["quantization"] for case in results["cases"]] == ["pass"] * len(rows)


@pytest.mark.parametrize(
    ("ran", "rule", "message"),
    [
        ("stochastic", {"hadamard": True}, "not the cast of the Hadamard transform"),
        ("hadamard", {"stochastic": True}, "the rounding is not stochastic"),
        ("hadamard", {"hadamard": False}, "not the cast of the gradient"),
        ("stochastic", {"stochastic": False}, "not the cast of the gradient"),
    ],
)
def test_the_harness_sees_a_technique_that_was_not_as_asked(run_rows, ran, rule, message):
    trainer = {"extends": "reference", "recipe": [rule | {"names": "*.grad_output"}]}
    rows = {"one": {"nvfp4_with": ran, "capture_activations": True, "steps": 1}}
    (case,) = run_rows(SMALL, rows, trainer)["cases"]
    assert case["checks"]["quantization"] == "fail"
    assert message in case["failures"][0]["message"]
