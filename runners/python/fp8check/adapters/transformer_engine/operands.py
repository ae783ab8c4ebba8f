"""Reads codes and scales out of TransformerEngine's quantized tensors, by their attributes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad

from fp8check.errors import UnsupportedError
from fp8check.probe.gemms import spread

_FORMATS = {"kFloat8E4M3": "E4M3", "kFloat8E5M2": "E5M2", "kFloat4E2M1": "E2M1"}
_CODE_TYPES = {"E4M3": torch.float8_e4m3fn, "E5M2": torch.float8_e5m2, "E2M1": torch.uint8}
_BLOCK = 128
_MX_BLOCK = 32
_NVFP4_BLOCK = 16
_NVFP4_RANGE = 448.0 * 6.0  # the largest tile scale times the largest code


@dataclass(frozen=True)
class Cast:
    """One copy of a quantized matrix, in the orientation of its source, with no padding."""

    format: str
    codes: torch.Tensor  # [rows, columns]; E2M1 has one code in each byte, with its sign on top
    scale_inv: torch.Tensor  # [1], or one for each tile
    block: tuple[int, int] | None = None
    tensor_scale: torch.Tensor | None = None  # NVFP4's second level

    def sampled(self, *, transposed: bool) -> torch.Tensor:
        """The fp32 values of a sample of its rows, or of its columns as rows."""
        codes, inverses, block = self.codes.view(torch.uint8), self.scale_inv, self.block
        if transposed:
            codes, inverses, block = codes.t(), inverses.t(), block and (block[1], block[0])
        rows = spread(len(codes), codes.device)
        taken = codes[rows]
        if self.format == "E2M1":
            exponent, half = (taken >> 1 & 3).float(), (taken & 1).float() / 2
            values = torch.where(exponent == 0, half, (1 + half) * torch.exp2(exponent - 1))
            values = torch.where(taken >= 0x80, -values, values)
        else:
            values = taken.view(self.codes.dtype).float()
        inverses = _as_factors(inverses)
        if block is not None:
            inverses = inverses[rows // block[0]].repeat_interleave(block[1], 1)
            inverses = inverses[:, : codes.shape[1]]
        return values * inverses / (1 if self.tensor_scale is None else self.tensor_scale)


def inherits(value: object, *names: str) -> bool:
    """By name, so that TransformerEngine need not be imported."""
    return any(base.__name__ in names for base in type(value).__mro__)


def format_of(dtype: Any) -> str:
    if dtype.name not in _FORMATS:
        raise UnsupportedError(f"the probe cannot read TransformerEngine's format {dtype.name}")
    return _FORMATS[dtype.name]


def quantized_part(operand: Any, *, columnwise: bool) -> Any:
    """What a GEMM reads of `operand`, or None if that is in high precision."""
    if inherits(operand, "DebugQuantizedTensor"):
        return quantized_part(operand.get_tensor(columnwise), columnwise=columnwise)
    if inherits(operand, "HybridQuantizedTensorStorage"):
        part = operand.columnwise_sub_storage if columnwise else operand.rowwise_sub_storage
        return quantized_part(part, columnwise=columnwise)
    is_quantized = inherits(operand, "QuantizedTensorStorage", "QuantizedTensorBase")
    return operand if is_quantized and not inherits(operand, "IdentityTensorStorage") else None


def members_of(grouped: Any) -> list[Any]:
    """Views of a grouped tensor's matrices. Where their sizes lie on the GPU, this waits for it."""
    # Splitting caches those sizes, which must not outlive it: the tensor may be filled again.
    before = dict(vars(grouped))
    try:
        return list(grouped.split_into_quantized_tensors())
    finally:
        vars(grouped).update(before)


def read_cast(tensor: Any, *, columnwise: bool) -> Cast:
    if hasattr(tensor, "_transpose"):
        return _per_tensor(tensor, columnwise)
    if hasattr(tensor, "_is_2D_scaled"):
        return _blockwise(tensor, columnwise)
    if hasattr(tensor, "_fp4_dtype"):
        return _nvfp4(tensor, columnwise)
    if hasattr(tensor, "_fp8_dtype"):
        return _mxfp8(tensor, columnwise)
    raise UnsupportedError(
        f"the probe cannot read a {type(tensor).__name__}: it reads the tensors of "
        "TransformerEngine's delayed, current, block, MXFP8 and NVFP4 recipes"
    )


def decoded_range(
    tensor: Any, *, columnwise: bool
) -> tuple[str, torch.Tensor, torch.Tensor | None]:
    """The format, the largest magnitude that `tensor` decodes to, and its scale if it has only one.

    Both are fp32 [1] tensors on its device, so nothing waits for the GPU.
    """
    if hasattr(tensor, "_fp4_dtype"):
        amax = tensor._amax_columnwise if columnwise else tensor._amax_rowwise
        is_empty = (tensor._columnwise_data if columnwise else tensor._rowwise_data).numel() == 0
        return "E2M1", torch.zeros_like(amax[:1]) if is_empty else amax.max().reshape(1), None
    cast = read_cast(tensor, columnwise=columnwise)
    if cast.codes.numel() == 0:  # an idle expert's scale was never written
        zero = torch.zeros(1, dtype=torch.float32, device=cast.codes.device)
        return cast.format, zero, None if cast.block else zero + 1
    # Magnitudes order as their codes do.
    magnitudes = cast.codes.view(torch.uint8) & 0x7F
    if cast.block is None:
        largest = magnitudes.max().reshape(1).view(cast.codes.dtype).float()
        return cast.format, largest * cast.scale_inv, cast.scale_inv.reciprocal()
    (rows, columns), (down, across) = magnitudes.shape, cast.block
    padded = pad(magnitudes, (0, -columns % across, 0, -rows % down))
    tiles = padded.reshape(len(padded) // down, down, -1, across).amax((1, 3))
    largest = tiles.view(cast.codes.dtype).float() * _as_factors(cast.scale_inv)
    return cast.format, largest.max().reshape(1), None


def _as_factors(scales: torch.Tensor) -> torch.Tensor:
    """Bytes are E8M0."""
    return torch.exp2(scales.float() - 127) if scales.dtype == torch.uint8 else scales.float()


def _per_tensor(tensor: Any, columnwise: bool) -> Cast:
    """Hopper reads a transposed copy for the columnwise use. Blackwell needs none."""
    has_transpose = tensor._transpose is not None and not tensor._transpose_invalid
    transposed = has_transpose and (columnwise or tensor._data is None)
    data = _untransposed(tensor._transpose) if transposed else _matrix(tensor._data)
    return _cast(tensor._fp8_dtype, data, tensor._scale_inv.float().reshape(1))


def _blockwise(tensor: Any, columnwise: bool) -> Cast:
    """Columnwise bytes are stored transposed. 1D scales have the tile's index first."""
    if columnwise:
        data, scales = _untransposed(tensor._columnwise_data), tensor._columnwise_scale_inv.float()
    else:
        data, scales = _matrix(tensor._rowwise_data), tensor._rowwise_scale_inv.float()
    if tensor._is_2D_scaled:
        return _cast(
            tensor._fp8_dtype, data, scales.t() if columnwise else scales, (_BLOCK, _BLOCK)
        )
    if columnwise:
        return _cast(tensor._fp8_dtype, data, scales, (_BLOCK, 1))
    return _cast(tensor._fp8_dtype, data, scales.t(), (1, _BLOCK))


def _mxfp8(tensor: Any, columnwise: bool) -> Cast:
    if columnwise:
        scales = tensor._columnwise_scale_inv
        if _is_swizzled(tensor):
            scales = _unswizzled(scales, scales.shape[1], scales.shape[0]).t()
        return _cast(tensor._fp8_dtype, _matrix(tensor._columnwise_data), scales, (_MX_BLOCK, 1))
    scales = tensor._rowwise_scale_inv
    if _is_swizzled(tensor):
        scales = _unswizzled(scales, *scales.shape)
    return _cast(tensor._fp8_dtype, _matrix(tensor._rowwise_data), scales, (1, _MX_BLOCK))


def _nvfp4(tensor: Any, columnwise: bool) -> Cast:
    """Two codes share a byte, the first in the low half. The columnwise copy is all transposed.

    A 16 x 16 tile's scale is stored once for each of its rows.
    """
    scale_type = getattr(tensor, "_scale_dtype", None)
    if getattr(tensor, "_nvfp4_use_4over6", False) or (
        scale_type is not None and scale_type.name != "kFloat8E4M3"
    ):
        raise UnsupportedError(
            "the probe reads NVFP4 weights with E4M3 tile scales, and without 4over6 rounding"
        )
    side = "columnwise" if columnwise else "rowwise"
    packed, scales = getattr(tensor, f"_{side}_data"), getattr(tensor, f"_{side}_scale_inv")
    nibbles = _matrix(torch.stack([packed & 0xF, packed >> 4], -1).flatten(-2))
    codes = (nibbles & 0x7) | (nibbles & 0x8) << 4
    if _is_swizzled(tensor):
        scales = _unswizzled(scales, *scales.shape)
    scales, block = scales.view(torch.float8_e4m3fn), (1, _NVFP4_BLOCK)
    if columnwise:
        codes, scales, block = codes.t(), scales.t(), (_NVFP4_BLOCK, 1)
    amax = getattr(tensor, f"_amax_{side}").float().reshape(1)
    scale = (torch.full_like(amax, _NVFP4_RANGE) / amax).clamp(max=torch.finfo(amax.dtype).max)
    scale = torch.where((amax == 0) | (scale == 0), 1, scale)
    return _cast(tensor._fp4_dtype, codes, scales, block, scale)


def _cast(
    dtype: Any,
    data: torch.Tensor,
    scale_inv: torch.Tensor,
    block: tuple[int, int] | None = None,
    tensor_scale: torch.Tensor | None = None,
) -> Cast:
    if block is not None:
        rows, columns = (math.ceil(n / tile) for n, tile in zip(data.shape, block, strict=True))
        scale_inv = scale_inv[:rows, :columns]
    name = format_of(dtype)
    return Cast(name, data.view(_CODE_TYPES[name]), scale_inv, block, tensor_scale)


def _matrix(data: torch.Tensor) -> torch.Tensor:
    return data.flatten(0, -2) if data.dim() > 1 else data.unsqueeze(0)


def _untransposed(data: torch.Tensor) -> torch.Tensor:
    return data.flatten(1).t()


def _is_swizzled(tensor: Any) -> bool:
    return bool(getattr(tensor, "_with_gemm_swizzled_scales", False))


def _unswizzled(scales: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """cuBLAS keeps scales in 128 x 4 tiles, each in the order (row % 32, row / 32, column)."""
    tiles = scales.reshape(rows // 128, columns // 4, 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(rows, columns)
