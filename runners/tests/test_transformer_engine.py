"""TransformerEngine's capture, against stand-ins with the names and shapes of its 2.20 source."""

import enum
from types import SimpleNamespace

import pytest
import torch

from fp8check import Placement
from fp8check.adapters.transformer_engine.tensors import read_operand
from fp8check.probe.fp8_uses import Fp8Use

E4M3 = enum.Enum("DType", "kFloat8E4M3").kFloat8E4M3
WEIGHT = torch.zeros(256, 384, dtype=torch.bfloat16)
BYTES = torch.randint(120, WEIGHT.shape, generator=torch.Generator().manual_seed(0)).byte()

LIBRARY = """
import enum, sys, types

def module(name, **members):
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(members)
    return sys.modules[name]

def quantize_weight(*, tensor):
    codes = (tensor.detach().float() * SCALE[0]).to(torch.float8_e4m3fn).view(torch.uint8)
    return types.SimpleNamespace(
        _data=codes, _transpose=codes.t().contiguous(), _transpose_invalid=False,
        _scale_inv=torch.tensor([1 / SCALE[0]]), _fp8_dtype=E4M3,
    ), None

def general_gemm(A, B, layout="TN", ub=None): ...
def general_grouped_gemm(A, B, layout="TN"): ...

SCALE, E4M3 = [1024.0], enum.Enum("DType", "kFloat8E4M3").kFloat8E4M3
base = module("transformer_engine.pytorch.module.base", quantize_weight=quantize_weight)
gemm = module(
    "transformer_engine.pytorch.cpp_extensions.gemm",
    general_gemm=general_gemm, general_grouped_gemm=general_grouped_gemm,
)
fp8check.start()
model = type("Linear", (nn.Linear,), {"__module__": "transformer_engine.pytorch"})(4, 6, bias=False)
model = nn.Sequential(model.bfloat16())
optimizer = torch.optim.SGD(model.parameters())
fp8check.attach(model, optimizer)
model[0].weight.sum().backward()
cast = lambda: base.quantize_weight(tensor=model[0].weight)[0]
"""


def read(operand, columnwise):
    codes, scaling = read_operand(
        SimpleNamespace(_fp8_dtype=E4M3, **operand), WEIGHT, columnwise=columnwise
    )
    assert codes.dtype == torch.float8_e4m3fn
    assert torch.equal(codes.view(torch.uint8), BYTES)
    return scaling


def padded(grid, rows, columns):
    return torch.nn.functional.pad(grid, (0, columns - grid.shape[1], 0, rows - grid.shape[0]))


def test_each_gemms_weight_is_recorded_in_the_masters_orientation(ranks):
    steps = """
weight = cast()
gemm.general_gemm(weight, None, ub=object())
gemm.general_grouped_gemm([weight], None, layout="NN")
gemm.general_gemm(weight, None, layout="NT")
SCALE[0] = 512.0  # delayed scaling casts again for the next microbatch
gemm.general_gemm(cast(), None)
optimizer.step()
"""
    run = ranks(LIBRARY + steps, probe=False, numerics="native")
    tensors = run.tensors()
    expected = (tensors[1, "master", "0.weight"] * 1024).to(torch.float8_e4m3fn).double()
    for role in ("fp8", "fp8_columnwise"):
        (line,) = run.lines("tensor", role=role)
        assert torch.equal(tensors[1, role, "0.weight"], expected)
        assert (run.stored(line, "scale_inv").tolist(), line["via"]) == ([1 / 1024], "BF16")
    assert run.lines("end")[0]["features"] == {"fp8": 4, "overlap.tp": 1}


def test_cached_bytes_with_a_newer_scale_are_recorded_too(ranks):
    steps = """
weight = cast()
gemm.general_gemm(weight, None)
weight._scale_inv *= 2
gemm.general_gemm(weight, None)
optimizer.step()
"""
    run = ranks(LIBRARY + steps, probe=False, numerics="native")
    scales = [run.stored(line, "scale_inv").item() for line in run.lines("tensor", role="fp8")]
    assert scales == [1 / 1024, 1 / 512]


def test_a_weight_that_was_cast_out_of_sight_is_noted(ranks):
    steps = "gemm.general_gemm(quantize_weight(tensor=torch.ones(6, 4))[0], None)\noptimizer.step()"
    (note,) = ranks(LIBRARY + steps, probe=False, numerics="native").lines("note")
    assert "weight was not recorded" in note["text"]


def test_exact_is_refused_with_the_alternative(ranks):
    (line,) = ranks(LIBRARY, probe=False, status=1).lines("unsupported")
    assert "TransformerEngine" in line["reason"]
    assert "numerics: native" in line["reason"]


@pytest.mark.parametrize("columnwise", [False, True])
def test_block_scales_lose_their_padding(columnwise):
    grid = torch.arange(1.0, 7.0).view(2, 3)
    operand = {
        "_is_2D_scaled": True,
        "_rowwise_data": BYTES,
        "_rowwise_scale_inv": padded(grid, 2, 4),
        "_columnwise_data": BYTES.t().contiguous(),
        "_columnwise_scale_inv": padded(grid.t(), 3, 4),
    }
    scaling = read(operand, columnwise)
    assert scaling.block == (128, 128)
    assert torch.equal(scaling.scale_inv, grid)


def test_swizzled_mxfp8_scales_are_put_back_in_order():
    grid = torch.randint(255, (256, 12), generator=torch.Generator().manual_seed(1)).byte()
    row, column = torch.meshgrid(torch.arange(256), torch.arange(12), indexing="ij")
    tile = row // 128 * 3 + column // 4
    swizzled = torch.empty(256 * 12, dtype=torch.uint8)
    swizzled[tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4] = grid
    operand = {
        "_with_gemm_swizzled_scales": True,
        "_rowwise_data": BYTES,
        "_rowwise_scale_inv": swizzled.view(256, 12),
    }
    scaling = read(operand, columnwise=False)
    assert scaling.block == (1, 32)
    assert torch.equal(scaling.scale_inv, grid)


def test_a_fused_weights_pieces_get_the_tiles_that_they_touch():
    grid = torch.arange(6.0).view(2, 3)
    operand = {"_is_2D_scaled": True, "_rowwise_data": BYTES, "_rowwise_scale_inv": grid}
    boxes = [
        Placement("w", (512, 384), (0, 0), (192, 384)),
        Placement("w", (512, 384), (256, 0), (64, 384)),
    ]
    gate, up = (
        scaling for _, scaling in Fp8Use("fp8", boxes, BYTES, read(operand, False)).pieces()
    )
    assert torch.equal(gate.scale_inv, grid)
    assert (up.scale_inv.tolist(), up.block_offset) == ([[3.0, 4.0, 5.0]], (64, 0))
