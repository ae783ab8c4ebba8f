import pytest
import torch
import transformer_engine
import transformer_engine.pytorch as te
import transformer_engine_torch as tex
from transformer_engine.common import recipe

RELEASE = tuple(map(int, transformer_engine.__version__.split(".")[:2]))
E4M3 = tex.DType.kFloat8E4M3
RECIPES = {
    "off": lambda: None,
    "delayed": recipe.DelayedScaling,
    "current": recipe.Float8CurrentScaling,
    "block": recipe.Float8BlockScaling,
    "mxfp8": recipe.MXFP8BlockScaling,
    "nvfp4": recipe.NVFP4BlockScaling,
}

recent = pytest.mark.skipif(RELEASE < (2, 20), reason="this release has no such thing")


def runs(**settings):
    def decorate(check):
        check.settings = settings
        return check

    return decorate


def autocast(name):
    return te.fp8_autocast(name != "off", fp8_recipe=RECIPES[name]())


def leaf(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)


def with_grads(output, *inputs):
    generator = torch.Generator().manual_seed(7)
    seed = torch.randn(output.shape, generator=generator).to(output.dtype)
    return [output, *torch.autograd.grad(output, inputs, seed)]


def assert_same(found, wanted, tolerance=1e-12):
    for index, (a, b) in enumerate(zip(found, wanted, strict=True)):
        assert a.shape == b.shape, (index, a.shape, b.shape)
        error = ((a - b).abs().max() / b.abs().max()).item()
        assert error <= tolerance, f"result {index} differs by {error:.3g}"
