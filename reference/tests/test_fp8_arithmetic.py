"""Both codecs against ml_dtypes, and each GEMM against a float64 product of its own operands."""

import ml_dtypes
import numpy as np
import pytest
import torch

FORMATS = {"E4M3": ml_dtypes.float8_e4m3fn, "E5M2": ml_dtypes.float8_e5m2}


def all_values(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)


def hard_values(dtype):
    """Every code, every midpoint, the overflow edges, and the fp32 neighbours of all of those."""
    codes = all_values(dtype)
    finite = np.unique(np.abs(codes[np.isfinite(codes)]))
    ladder = np.append(finite, 2 * finite[-1] - finite[-2])
    edges = np.float32([1e-45, 1e-38, 1e30, 3e38, np.inf])
    points = np.concatenate([ladder, (ladder[:-1] + ladder[1:]) / 2, edges])
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    return np.concatenate([points, -points, np.float32([np.nan])])


@pytest.mark.parametrize("name", FORMATS)
def test_codecs(run_part, device, name):
    dtype = FORMATS[name]
    values = hard_values(dtype)
    ours = run_part("codecs", {"device": device}, values=torch.from_numpy(values)[None])
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    unclamped = values.astype(dtype)
    saturated = np.where(
        np.isfinite(unclamped), unclamped, np.copysign(largest, values).astype(dtype)
    )
    for codec in ("fast", "plain"):
        codes = ours[f"{name}.{codec}.codes"][0].numpy()
        np.testing.assert_array_equal(codes[:-1], saturated.view(np.uint8)[:-1])
        assert np.isnan(codes[-1:].view(dtype)).all()
        decoded = ours[f"{name}.{codec}.values"][0].numpy()
        np.testing.assert_array_equal(decoded, all_values(dtype))
        assert np.signbit(decoded[0x80])


def dequantized(tensors, name):
    codes, scale = tensors[name].double(), tensors[f"{name}.scale_inv"].double()
    for axis in (0, 1):
        scale = scale.repeat_interleave(codes.shape[axis] // scale.shape[axis], axis)
    return codes * scale


@pytest.mark.parametrize("recipe", ["current", "rowwise", "block", "mxfp8"])
def test_native_gemms(run_part, device, recipe):
    torch.manual_seed(1)
    # Each strip has its own magnitude, so that a scale in the wrong place cannot go unseen.
    x, w, dy = (
        torch.randn(rows, cols)
        * torch.kron(torch.randint(0, 4, (rows // 128, cols // 128)).exp2(), torch.ones(128, 128))
        * torch.randint(0, 3, (rows, 1)).exp2()
        for rows, cols in [(256, 384), (640, 384), (256, 640)]
    )
    config = {"fp8": recipe, "numerics": "native", "device": device, "bias": False, "seq": 256}
    ours = run_part("linear", config, x=x, w=w, dy=dy)
    for gemm, equation in {
        "fprop": "ti,oi->to",
        "dgrad": "to,oi->ti",
        "wgrad": "to,ti->oi",
    }.items():
        expected = torch.einsum(
            equation, dequantized(ours, f"{gemm}.a"), dequantized(ours, f"{gemm}.b")
        )
        assert (ours[gemm] - expected).norm() < 2**-8 * expected.norm(), gemm  # bf16's rounding
    if device == "cuda" and torch.cuda.get_device_capability() == (9, 0):
        assert ours["features"]["fp8.emulated" if recipe == "mxfp8" else "fp8.tensor_cores"] == 3
