"""The linear layer has torchao's operand bytes and scales in all three GEMMs."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchao.float8 import Float8LinearConfig
from torchao.float8.float8_linear import Float8Linear


class Gemms(TorchDispatchMode):
    """Notes the FP8 operands of each product, and skips the product."""

    def __init__(self):
        super().__init__()
        self.operands = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is not torch.ops.aten.mm.default:
            return func(*args, **(kwargs or {}))
        self.operands.append([(operand._data, operand._scale) for operand in args])
        return torch.zeros(args[0].shape[0], args[1].shape[1], dtype=args[0].dtype)


@pytest.mark.parametrize("numerics", ["exact", "native"])
@pytest.mark.parametrize(("recipe", "theirs"), [("current", "tensorwise"), ("rowwise", "rowwise")])
def test_operands(run_part, recipe, theirs, numerics):
    torch.manual_seed(1)
    dtype = torch.float32 if numerics == "exact" else torch.bfloat16
    x, w, dy = (
        (torch.randn(shape) * torch.randn(shape).mul(2).exp() * size).to(dtype)
        for shape, size in [((32, 64), 1), ((48, 64), 0.02), ((32, 48), 1e-4)]
    )
    ours = run_part(
        "linear", {"fp8": recipe, "numerics": numerics, "bias": False, "seq": 32}, x=x, w=w, dy=dy
    )

    plain = torch.nn.Linear(64, 48, bias=False)
    plain.weight = torch.nn.Parameter(w)
    layer = Float8Linear.from_float(plain, Float8LinearConfig.from_recipe_name(theirs))
    with Gemms() as gemms:
        layer(x.requires_grad_()).backward(dy)

    # torchao multiplies x w', dy w and dy' x; the core stores each operand untransposed.
    transposed = {"fprop": "b", "dgrad": "", "wgrad": "a"}
    for gemm, operands in zip(transposed, gemms.operands, strict=True):
        for side, (codes, scale) in zip("ab", operands, strict=True):
            orient = torch.t if side in transposed[gemm] else torch.clone
            our_codes = orient(ours[f"{gemm}.{side}"])
            assert our_codes.dtype == codes.dtype
            assert torch.equal(our_codes.view(torch.uint8), codes.view(torch.uint8)), (gemm, side)
            scale_inv = torch.atleast_2d(scale.reciprocal())  # what both give to the GEMM
            assert torch.equal(orient(ours[f"{gemm}.{side}.scale_inv"]), scale_inv), (gemm, side)
