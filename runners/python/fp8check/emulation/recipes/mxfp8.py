"""MXFP8: a power of two, kept as its biased exponent (E8M0), for each 32 elements.

The columnwise bytes are not transposed. Their scales are [rows / 32, columns].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.kernel import accumulator, as_matrix, plain, round_up, store
from fp8check.emulation.recipes.base import (
    Buffers,
    Operand,
    Recipe,
    decode,
    encode,
    fp8_max,
    fragment_of,
    in_place,
    is_swizzled,
    matrix_shape,
    padded,
    require_usage,
    spread,
    swizzle,
    tile_amaxes,
    unswizzle,
)

__all__ = [
    "multi_tensor_compute_scale_inv_e8m0",
    "mxfp8_scaling_compute_partial_amax",
    "mxfp8_scaling_partial_cast",
]

_BLOCK = 32
_ROW, _COLUMN = (1, _BLOCK), (_BLOCK, 1)
_E4M3 = 7


class Mxfp8(Recipe):
    tensor_class = "MXFP8Tensor"

    def buffers(self, quantizer: Any, shape: Sequence[int]) -> Buffers:
        rows, columns = matrix_shape(shape)
        if rows % _BLOCK or columns % _BLOCK:
            raise RuntimeError(
                f"MXFP8 requires tensor dims that are divisible by 32 (got shape={tuple(shape)})"
            )
        row_scales = round_up(rows, 128), round_up(columns // _BLOCK, 4)
        column_scales = round_up(rows // _BLOCK, 4), round_up(columns, 128)
        by_row, by_column = quantizer.rowwise_usage, quantizer.columnwise_usage
        return {
            "_rowwise_data": (shape, torch.uint8) if by_row else None,
            "_rowwise_scale_inv": (row_scales, torch.uint8) if by_row else None,
            "_columnwise_data": (shape, torch.uint8) if by_column else None,
            "_columnwise_scale_inv": (column_scales, torch.uint8) if by_column else None,
        }

    def settings(self, quantizer: Any) -> dict[str, Any]:
        return {
            "_fp8_dtype": quantizer.dtype,
            "_with_gemm_swizzled_scales": getattr(quantizer, "optimize_for_gemm", False),
        }

    def cast(self, source: Tensor, quantizer: Any, out: Any, unrounded: Tensor) -> None:
        matrix = source.float()
        if out._rowwise_data is not None:
            data, scales = _cast_rows(matrix, quantizer, out._rowwise_scale_inv.shape)
            store(out._rowwise_data, data)
            store(out._rowwise_scale_inv, swizzle(scales) if is_swizzled(out) else scales)
        if out._columnwise_data is not None:
            data, scales = _cast_rows(matrix.t(), quantizer, out._columnwise_scale_inv.t().shape)
            store(out._columnwise_data, data.t())
            store(out._columnwise_scale_inv, swizzle(scales) if is_swizzled(out) else scales.t())

    def operand(self, tensor: Any, rowwise: bool) -> Operand:
        data = tensor._rowwise_data if rowwise else tensor._columnwise_data
        data = as_matrix(require_usage(data, rowwise))
        stored = tensor._rowwise_scale_inv if rowwise else tensor._columnwise_scale_inv
        data, scales = (data, stored) if rowwise else (data.t(), stored.t())
        if is_swizzled(tensor):
            scales = unswizzle(stored, scales.shape)
        factors = spread(_power_of_two(scales).to(accumulator()), _ROW, data.shape)
        return Operand(decode(data, tensor._fp8_dtype) * factors)

    def swizzle_scales(self, tensor: Any) -> None:
        if (scales := tensor._rowwise_scale_inv) is not None:
            tensor._rowwise_scale_inv = swizzle(scales)
        if (scales := tensor._columnwise_scale_inv) is not None:
            tensor._columnwise_scale_inv = swizzle(scales.t()).reshape(scales.shape)


def _cast_rows(matrix: Tensor, quantizer: Any, scale_shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    if getattr(quantizer, "with_2d_quantization", False):
        amaxes = tile_amaxes(matrix, (_BLOCK, _BLOCK)).repeat_interleave(_BLOCK, 0)
    else:
        amaxes = tile_amaxes(matrix, _ROW)
    exponents = _exponents(amaxes, quantizer.dtype)
    scaled = matrix * spread(_reciprocal(exponents), _ROW, matrix.shape)
    return encode(scaled, quantizer.dtype), padded(exponents, scale_shape)


def _exponents(amaxes: Tensor, dtype: Any, has_subnormals: bool = True) -> Tensor:
    """Rounded up, so that no element saturates."""
    bits = (amaxes.float() * (1 / fp8_max(dtype))).view(torch.int32)
    exponents = ((bits + ((1 << 23) - 1)) >> 23).clamp(max=254)
    is_smallest = bits <= 1 << 22 if has_subnormals else bits < 1 << 23  # 2^-127 is subnormal
    return torch.where(is_smallest, 0, exponents).to(torch.uint8)


def _power_of_two(exponents: Tensor) -> Tensor:
    return (exponents.int() << 23).clamp(min=1 << 22).view(torch.float32)


def _reciprocal(exponents: Tensor) -> Tensor:
    return _power_of_two(254 - exponents)


def mxfp8_scaling_compute_partial_amax(
    input: Tensor,
    amax_rowwise: Tensor,
    amax_colwise: Tensor,
    rows: int,
    cols: int,
    start_offset: int,
) -> None:
    matrix = in_place(plain(input), (rows, cols), start_offset)
    for amax, tile in ((amax_rowwise, _ROW), (amax_colwise, _COLUMN)):
        amax.copy_(padded(tile_amaxes(matrix, tile), amax.shape))


def multi_tensor_compute_scale_inv_e8m0(
    chunk_size: int, noop_flag: None, tensor_lists: Sequence[Sequence[Tensor]]
) -> None:
    for amax, scale_inv in zip(*tensor_lists, strict=True):
        store(scale_inv, _exponents(amax, _E4M3, has_subnormals=False))


def mxfp8_scaling_partial_cast(
    input: Tensor,
    output_rowwise: Tensor,
    output_colwise: Tensor,
    scale_inv_rowwise: Tensor,
    scale_inv_colwise: Tensor,
    rows: int,
    cols: int,
    start_offset: int,
) -> None:
    for out, exponents, tile in (
        (output_rowwise, scale_inv_rowwise, _ROW),
        (output_colwise, scale_inv_colwise, _COLUMN),
    ):
        scales = spread(_reciprocal(exponents), tile, (rows, cols))
        scaled = plain(input).float().flatten() * fragment_of(scales, input, start_offset)
        store(out, encode(scaled, _E4M3))
