"""Widening: what becomes float64, and what is named when it cannot."""

import contextlib

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fp8check import EscapeError
from fp8check.exact.widening import WidenConstructors, WidenOperators


@contextlib.contextmanager
def widened():
    with WidenConstructors(), WidenOperators(report=lambda _: None):
        yield


def narrow(*values):
    return torch.from_numpy(np.array(values, np.float32))


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.float(),
        lambda x: x.bfloat16(),
        lambda x: x.to(torch.float16),
        lambda x: x.type(torch.float32),
        lambda x: x.sum(0, True, dtype=torch.float32),
        lambda x: torch.zeros(1, dtype=torch.bfloat16).copy_(x),
        lambda x: torch.tensor([0.1], dtype=torch.float32),
        lambda x: torch.as_tensor([0.1], dtype=torch.float32),
        lambda x: x.new_tensor([0.1], dtype=torch.bfloat16),
        lambda x: x.view(torch.float32),
        lambda x: x * narrow(1.0),
    ],
)
def test_nothing_is_rounded(compute):
    x = torch.tensor([0.1], dtype=torch.float64)
    with widened():
        result = compute(x)
    assert (result.dtype, result.tolist()) == (torch.float64, [0.1])


def test_backward_is_widened():
    class Rounding(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: (gradient * 0.1).bfloat16())

    x = torch.ones((), dtype=torch.float64, requires_grad=True)
    with widened():
        Rounding.apply(x).backward()
    assert x.grad.item() == 0.1


def test_constants_in_backward_and_in_recomputed_code_are_widened(ranks):
    ranks("""
    from torch.utils.checkpoint import checkpoint
    tenth = lambda x: x * torch.tensor(0.1, dtype=torch.float32)

    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: tenth(gradient))

    x = torch.ones((), requires_grad=True)
    for y in (Scaled.apply(x), *(checkpoint(tenth, x, use_reentrant=r) for r in (False, True))):
        x.grad = None
        y.backward()
        assert x.grad.item() == 0.1, x.grad.item()
    assert torch.autograd.grad(Scaled.apply(x), x)[0].item() == 0.1
    """)


def test_narrow_data_may_be_moved_and_is_widened_when_read():
    with widened():
        mask = narrow(3.0, 3.0)
        mask[0] = 0.0
        assert (mask / 7).tolist() == [0.0, 3 / 7]


def test_raw_bytes_keep_their_meaning():
    data = torch.tensor([1.5], dtype=torch.float32).view(torch.uint8)
    with widened():
        assert data.view(torch.float32).tolist() == [1.5]


@pytest.mark.parametrize(
    ("compute", "operator"),
    [
        (lambda x: narrow(1.0).add_(x), "aten.add_.Tensor"),
        (lambda x: narrow(1.0).copy_(x), "aten.copy_.default"),
        (lambda x: torch.exp(x, out=narrow(1.0)), "aten.exp.out"),
        (lambda x: torch._foreach_mul_([narrow(1.0)], 0.1), "aten._foreach_mul_.Scalar"),
    ],
)
def test_an_operator_that_rounds_is_named(compute, operator):
    x = torch.tensor([0.1], dtype=torch.float64)
    with widened(), pytest.raises(EscapeError, match=f"{operator} escaped `exact`"):
        compute(x)


def test_a_custom_kernel_that_escapes_makes_the_case_unsupported(ranks):
    script = """
    @torch.library.custom_op("mine::fused_gelu", mutates_args=())
    def fused_gelu(x: torch.Tensor) -> torch.Tensor:
        return nn.functional.gelu(x.float())

    fused_gelu(batch(1))
    """
    (line,) = ranks(script, status=1).lines("unsupported")
    assert "the operator mine.fused_gelu.default escaped `exact`" in line["reason"]


@pytest.mark.parametrize("rowwise", [False, True])
def test_fp8_gemms_are_exact(rowwise):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(16, 16, generator=generator).to(torch.float8_e4m3fn) for _ in range(2))
    scale_a = torch.rand((16, 1) if rowwise else (), generator=generator)
    scale_b = torch.rand((1, 16) if rowwise else (), generator=generator)
    with widened():
        product = torch._scaled_mm(a, b.t(), scale_a, scale_b, out_dtype=torch.bfloat16)
    expected = (a.double() * scale_a.double()) @ (b.t().double() * scale_b.double())
    torch.testing.assert_close(product, expected, rtol=0, atol=1e-13)


def test_block_scaled_gemms_are_refused():
    a = torch.zeros(16, 256).to(torch.float8_e4m3fn)
    scales = torch.ones(16, 2)
    with widened(), pytest.raises(EscapeError, match=r"aten\._scaled_mm escaped"):
        torch._scaled_mm(a, a.t(), scales, scales.t(), out_dtype=torch.bfloat16)


def test_stored_narrow_tensors_keep_their_values(ranks, tmp_path):
    stored = {"w": torch.tensor([1.5, -2.0]), "b": torch.tensor([0.25, 3.0]).bfloat16()}
    torch.save(stored, tmp_path / "old.pt")
    save_file(stored, tmp_path / "old.safetensors")
    ranks(f"""
    import copy, pickle, safetensors.torch
    loaded = torch.load("{tmp_path}/old.pt")
    others = safetensors.torch.load_file("{tmp_path}/old.safetensors")
    for state in (loaded, others, copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))):
        assert (state["w"] + state["b"]).tolist() == [1.75, 1.0], state
    """)


def test_narrow_bytes_are_never_read_as_float64():
    storage = narrow(1.0, 2.0).clone().untyped_storage()
    with widened(), pytest.raises(EscapeError, match=r"aten\.set_ escaped"):
        torch.empty(0, dtype=torch.float32).set_(storage, 0, (2,), (1,))
