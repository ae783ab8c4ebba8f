"""cuBLAS's GEMMs. Its matrices are column-major, so a layout "TN" of A and B gives B @ A.T."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.activations import GELU
from fp8check.emulation.kernel import as_matrix, c_float, is_exact, load, store, stored_as
from fp8check.emulation.quantize import deliver, recipe_of_tensor, shape_of, values_of
from fp8check.emulation.recipes.base import Operand, matrix_shape

__all__ = ["generic_gemm", "te_general_grouped_gemm"]

_E5M2 = 8


def product(a: Any, transa: bool, b: Any, transb: bool) -> Tensor:
    """Unrounded. Codes are summed first and scaled afterwards, so no layout changes a tie."""
    a_shape, b_shape = shape_of(a), shape_of(b)
    outer, inner = matrix_shape(a_shape)[:: 1 if transa else -1]
    if inner != matrix_shape(b_shape)[0 if transb else 1]:
        raise RuntimeError(
            f"Invalid matrix dimensions for GEMM (A={a_shape}, {transa=}, B={b_shape}, {transb=})"
        )
    shape = (b_shape[-1], outer) if transb else (*b_shape[:-1], outer)
    if 0 in a_shape or 0 in b_shape:
        return values_of(b).new_zeros(shape)
    _require_cublas_has(a, b, inner)
    left, right = _operand(b, not transb), _operand(a, transa)
    if left.block_scales is None or right.block_scales is None:
        total = left.codes @ right.codes.t()
    else:
        total = left.codes.new_zeros(left.codes.shape[0], outer)
        blocks = zip(left.codes.split(128, 1), right.codes.split(128, 1), strict=True)
        for index, (rows, columns) in enumerate(blocks):
            scales = left.block_scales[:, index, None] * right.block_scales[:, index]
            total.addcmul_(rows @ columns.t(), scales)
    return total.mul_(left.scale * right.scale).reshape(shape)


def _operand(tensor: Any, rowwise: bool) -> Operand:
    if recipe := recipe_of_tensor(tensor):
        return recipe.operand(tensor, rowwise)
    matrix = as_matrix(load(tensor))
    return Operand(matrix if rowwise else matrix.t())


def _require_cublas_has(a: Any, b: Any, inner: int) -> None:
    """What a GPU would refuse must not pass here."""
    kinds = [_kind(tensor) for tensor in (a, b)]
    if kinds[0] != kinds[1]:
        raise RuntimeError(f"cuBLAS has no GEMM of {kinds[0]} by {kinds[1]}")
    if recipe_of_tensor(a) and inner % 16:
        raise RuntimeError(f"a quantized GEMM needs an inner dimension divisible by 16: {inner}")
    if all(getattr(tensor, "_fp8_dtype", None) == _E5M2 for tensor in (a, b)):
        raise RuntimeError("cuBLAS has no GEMM of E5M2 by E5M2")
    if all(getattr(tensor, "_is_2D_scaled", False) for tensor in (a, b)):
        raise RuntimeError("cuBLAS has no GEMM with 128 x 128 blocks on both sides")


def _kind(tensor: Any) -> str:
    recipe = recipe_of_tensor(tensor)
    return recipe.tensor_class if recipe else str(stored_as(tensor.dtype))


def generic_gemm(
    A: Any,
    transA: bool,
    B: Any,
    transB: bool,
    D: Any,
    quantizer: Any,
    output_dtype: Any,
    bias: Tensor | None,
    bias_type: Any,
    gelu: bool,
    gelu_in: Tensor | None,
    grad: bool,
    workspace: Tensor,
    workspace_size: int,
    accumulate: bool,
    use_split_accumulator: bool,
    comm_overlap: Any = None,
    comm_type: Any = None,
    extra_output: Tensor | None = None,
    bulk_overlap: bool = False,
    alpha: float = 1.0,
    beta: float | None = None,
) -> list[Any]:
    """Returns the result, the bias's gradient, the GELU's input and `extra_output`."""
    if comm_overlap is not None:
        comm_overlap.before_gemm(B, comm_type, bulk_overlap, extra_output)
    dtype = stored_as(A.dtype if output_dtype is None else output_dtype)
    result = product(A, transA, B, transB)
    if alpha != 1:
        result *= c_float(alpha)
    if D is not None:
        _require_fit(D, result, None if output_dtype is None else dtype)
        if accumulate:
            result += values_of(D) * (1.0 if beta is None else c_float(beta))
    bias_grad = pre_gelu = None
    if grad:
        if gelu:
            result *= GELU.derivative(load(gelu_in)).reshape(result.shape)
        if bias is not None:
            bias_grad = as_matrix(result if gelu else values_of(B)).sum(0).to(dtype)
    else:
        if bias is not None:
            result += load(bias)
        if gelu:
            pre_gelu = result.to(stored_as(bias_type) if recipe_of_tensor(A) else dtype)
            result = GELU.value(result)
    if quantizer is not None and not _casts_in_epilogue(A, quantizer):
        result = result.to(dtype)
    D = deliver(result, dtype, quantizer, D)
    if comm_overlap is not None:
        comm_overlap.after_gemm(D, comm_type, bulk_overlap, extra_output)
    return [D, bias_grad, pre_gelu, extra_output]


def _casts_in_epilogue(a: Any, quantizer: Any) -> bool:
    return _kind(a) == "Float8Tensor" and type(quantizer).__name__ == "Float8Quantizer"


def _require_fit(out: Any, result: Tensor, dtype: torch.dtype | None) -> None:
    if shape_of(out) != tuple(result.shape):
        raise RuntimeError(
            f"GEMM output has invalid dims (expected {tuple(result.shape)}, got {shape_of(out)})"
        )
    if not (is_exact() or recipe_of_tensor(out) or dtype in (None, out.dtype)):
        raise RuntimeError(f"GEMM output has invalid dtype (expected {dtype}, found {out.dtype})")


def te_general_grouped_gemm(
    A: Sequence[Any],
    transa: bool,
    B: Sequence[Any],
    transb: bool,
    D: Sequence[Tensor],
    D_type: Any,
    m_splits: Sequence[int] | None,
    bias: Sequence[Tensor],
    bias_type: Any,
    single_output: bool,
    pre_gelu_out: Sequence[Tensor],
    grad: bool,
    workspace: Sequence[Tensor],
    workspace_size: int,
    accumulate: bool,
    use_split_accumulator: bool,
    math_sm_count: int,
) -> Sequence[Tensor]:
    """With `grad`, `bias` receives the gradients. An empty tensor stands for none."""
    start = 0
    for index, (a, b) in enumerate(zip(A, B, strict=True)):
        result = product(a, transa, b, transb)
        if single_output:
            out = D[0].view(-1)[start : start + math.prod(result.shape)]
            start += out.numel()
        else:
            out = D[index]
        if accumulate:
            result += load(out).reshape(result.shape)
        if bias[index].numel() and grad:
            store(bias[index], as_matrix(values_of(b)).sum(0))
        elif bias[index].numel():
            result += load(bias[index])
        if pre_gelu_out[index].numel():
            store(pre_gelu_out[index], result)
            result = GELU.value(result)
        store(out, result)
    return bias
