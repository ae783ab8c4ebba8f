"""FP8 with an fp32 scale for each 1 x 128 or 128 x 128 block.

The columnwise usage is the same cast of the transposed matrix. Scales of 128 x 128 blocks are kept
as [tiles down, tiles across], and those of 1 x 128 blocks as [tiles across, rows].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.enums import Float8BlockScaleTensorFormat
from fp8check.emulation.kernel import accumulator, as_matrix, plain, round_up, store
from fp8check.emulation.recipes.base import (
    FLOAT32_MAX,
    Buffers,
    Operand,
    Recipe,
    decode,
    encode,
    fp8_max,
    fragment_of,
    in_place,
    matrix_shape,
    padded,
    read_scale,
    require_usage,
    scale_from_amax,
    spread,
    tile_amaxes,
    transposed_shape,
)

__all__ = ["fp8_block_scaling_compute_partial_amax", "fp8_block_scaling_partial_cast"]

_SIDE = 128


def _is_compact(tensor: Any) -> bool:
    """Older releases have a second layout, for gathering: nothing is transposed or padded."""
    return bool(getattr(tensor, "_data_format", None) == Float8BlockScaleTensorFormat.COMPACT)


def _wants_compact(quantizer: Any) -> bool:
    return bool(getattr(quantizer, "all_gather_usage", False))


class Block(Recipe):
    tensor_class = "Float8BlockwiseQTensor"

    def buffers(self, quantizer: Any, shape: Sequence[int]) -> Buffers:
        is_compact = _wants_compact(quantizer)

        def scales(outer: int, inner: int, rowwise: bool) -> tuple[Sequence[int], torch.dtype]:
            down, across = -(-outer // _SIDE), -(-inner // _SIDE)
            if quantizer.block_scaling_dim == 2:
                return (down, round_up(across, 4)), accumulator()
            if is_compact:
                return (outer, across) if rowwise else (across, outer), accumulator()
            return (across, round_up(outer, 4)), accumulator()

        rows, columns = matrix_shape(shape)
        by_row, by_column = quantizer.rowwise_usage, quantizer.columnwise_usage
        column_shape = shape if is_compact else transposed_shape(shape)
        return {
            "_rowwise_data": (shape, torch.uint8) if by_row else None,
            "_rowwise_scale_inv": scales(rows, columns, True) if by_row else None,
            "_columnwise_data": (column_shape, torch.uint8) if by_column else None,
            "_columnwise_scale_inv": scales(columns, rows, False) if by_column else None,
        }

    def settings(self, quantizer: Any) -> dict[str, Any]:
        return {
            "_fp8_dtype": quantizer.dtype,
            "_is_2D_scaled": quantizer.block_scaling_dim == 2,
            "_data_format": Float8BlockScaleTensorFormat(int(_wants_compact(quantizer))),
        }

    def cast(self, source: Tensor, quantizer: Any, out: Any, unrounded: Tensor) -> None:
        is_square, is_compact = out._is_2D_scaled, _is_compact(out)
        if out._rowwise_data is not None:
            data, scales = _cast_rows(source, quantizer)
            store(out._rowwise_data, data)
            _store_scales(out._rowwise_scale_inv, scales if is_square or is_compact else scales.t())
        if out._columnwise_data is not None:
            data, scales = _cast_rows(source.t(), quantizer)
            store(out._columnwise_data, data.t() if is_compact else data)
            _store_scales(out._columnwise_scale_inv, scales if is_square else scales.t())

    def operand(self, tensor: Any, rowwise: bool) -> Operand:
        if _is_compact(tensor):
            raise RuntimeError("a GEMM's block-scaled input is in the compact layout")
        if rowwise:
            data = as_matrix(require_usage(tensor._rowwise_data, rowwise))
            scales = tensor._rowwise_scale_inv
        else:
            data = require_usage(tensor._columnwise_data, rowwise).flatten(1)
            scales = tensor._columnwise_scale_inv
        outer, inner = data.shape
        scales = scales.repeat_interleave(_SIDE, 0) if tensor._is_2D_scaled else scales.t()
        block_scales = read_scale(scales[:outer, : -(-inner // _SIDE)])
        return Operand(decode(data, tensor._fp8_dtype), 1.0, block_scales)


def _cast_rows(matrix: Tensor, quantizer: Any) -> tuple[Tensor, Tensor]:
    tile = (_SIDE if quantizer.block_scaling_dim == 2 else 1, _SIDE)
    scales = scale_from_amax(
        tile_amaxes(matrix, tile),
        fp8_max(quantizer.dtype),
        quantizer.force_pow_2_scales,
        quantizer.amax_epsilon,
        min(torch.finfo(matrix.dtype).max, FLOAT32_MAX),
    )
    data = encode(matrix.float() * spread(scales, tile, matrix.shape), quantizer.dtype)
    return data, scales.reciprocal()


def _store_scales(buffer: Tensor, scales: Tensor) -> None:
    buffer.copy_(padded(scales, buffer.shape))


def fp8_block_scaling_compute_partial_amax(
    tensor: Tensor, amax: Tensor, h: int, w: int, start_offset: int, block_len: int
) -> None:
    amaxes = tile_amaxes(in_place(plain(tensor), (h, w), start_offset), (block_len, block_len))
    amax[: amaxes.shape[0], : amaxes.shape[1]] = amaxes


def fp8_block_scaling_partial_cast(
    inp: Tensor,
    out: Tensor,
    scale: Tensor,
    h: int,
    w: int,
    start_offset: int,
    block_len: int,
    out_dtype: Any,
) -> None:
    scales = spread(scale.float(), (block_len, block_len), (h, w))
    scaled = plain(inp).float().flatten() * fragment_of(scales, inp, start_offset)
    store(out, encode(scaled, out_dtype))
