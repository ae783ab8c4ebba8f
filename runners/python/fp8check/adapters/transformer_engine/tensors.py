"""Reads codes and scales out of TransformerEngine's quantized tensors, by their attributes."""

from __future__ import annotations

import math
from typing import Any

import torch

from fp8check.errors import UnsupportedError
from fp8check.record import Scaling

_SCALE_ATTRIBUTES = ("_scale_inv", "_rowwise_scale_inv", "_columnwise_scale_inv")
_FORMATS = {"kFloat8E4M3": torch.float8_e4m3fn, "kFloat8E5M2": torch.float8_e5m2}
_BLOCK = 128
_MX_BLOCK = 32

# Bytes in the weight's orientation, inverse scales (a grid may be padded), and the tile.
_Operand = tuple[torch.Tensor, torch.Tensor, tuple[int, int] | None]


def scale_addresses(operand: object) -> list[int]:
    """Identifies a quantized tensor. Empty for any other."""
    scales = (getattr(operand, name, None) for name in _SCALE_ATTRIBUTES)
    return [scale.data_ptr() for scale in scales if scale is not None]


def read_operand(
    operand: Any, weight: torch.Tensor, *, columnwise: bool
) -> tuple[torch.Tensor, Scaling]:
    if not hasattr(operand, "_fp8_dtype"):
        raise UnsupportedError(
            f"the probe reads FP8 weights, and cannot read {type(operand).__name__}"
        )
    if hasattr(operand, "_transpose"):
        data, scale_inv, block = _per_tensor(operand, columnwise)
    elif hasattr(operand, "_is_2D_scaled"):
        data, scale_inv, block = _blockwise(operand, columnwise)
    else:
        data, scale_inv, block = _mxfp8(operand, columnwise)
    if block is not None:
        rows, columns = (math.ceil(n / tile) for n, tile in zip(data.shape, block, strict=True))
        scale_inv = scale_inv[:rows, :columns]
    codes = data.view(_FORMATS[operand._fp8_dtype.name])
    return codes, Scaling(scale_inv=scale_inv, block=block, via=weight.dtype)


def _per_tensor(operand: Any, columnwise: bool) -> _Operand:
    """Hopper's dgrad reads the transposed copy. Blackwell needs none."""
    transposed = columnwise and operand._transpose is not None and not operand._transpose_invalid
    data = operand._transpose.t() if transposed else operand._data
    return data, operand._scale_inv.reshape(1), None


def _blockwise(operand: Any, columnwise: bool) -> _Operand:
    """Columnwise bytes are stored transposed. 1D scales have the tile's index first."""
    if operand._is_2D_scaled:
        if columnwise:
            return operand._columnwise_data.t(), operand._columnwise_scale_inv.t(), (_BLOCK, _BLOCK)
        return operand._rowwise_data, operand._rowwise_scale_inv, (_BLOCK, _BLOCK)
    if columnwise:
        return operand._columnwise_data.t(), operand._columnwise_scale_inv, (_BLOCK, 1)
    return operand._rowwise_data, operand._rowwise_scale_inv.t(), (1, _BLOCK)


def _mxfp8(operand: Any, columnwise: bool) -> _Operand:
    swizzled = getattr(operand, "_with_gemm_swizzled_scales", False)
    if columnwise:
        scales = operand._columnwise_scale_inv
        if swizzled:
            scales = _unswizzle(scales, scales.shape[1], scales.shape[0]).t()
        return operand._columnwise_data, scales, (_MX_BLOCK, 1)
    scales = operand._rowwise_scale_inv
    if swizzled:
        scales = _unswizzle(scales, *scales.shape)
    return operand._rowwise_data, scales, (1, _MX_BLOCK)


def _unswizzle(scales: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """cuBLAS keeps scales in 128 x 4 tiles, each in the order (row % 32, row / 32, column)."""
    tiles = scales.reshape(rows // 128, columns // 4, 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(rows, columns)
