"""NVFP4: 4-bit elements, an E4M3 scale for each 16 of them, and one amax for the tensor.

Two elements share a byte, the first in the low half. The columnwise usage is the cast of the
transposed matrix, after the Hadamard transform if the quantizer has one.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.kernel import (
    accumulator,
    as_matrix,
    lacking,
    release,
    round_up,
    store,
    stored_as,
)
from fp8check.emulation.recipes.base import (
    FLOAT32_MAX,
    Buffers,
    Operand,
    Recipe,
    amax_of,
    decode,
    divide,
    encode,
    is_swizzled,
    matrix_shape,
    padded,
    read_scale,
    reduce_amax,
    require_usage,
    spread,
    swizzle,
    tile_amaxes,
    unswizzle,
)
from fp8check.probe.settings import read_settings

BLOCK = 16
E4M3 = 7
_ROW = (1, BLOCK)
_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_RANGE = 6.0 * 448.0  # the largest element times the largest block scale
_VARIANTS = ("row_scaled_nvfp4", "nvfp4_use_4over6", "disable_second_level_scale")


class Nvfp4(Recipe):
    tensor_class = "NVFP4Tensor"

    def buffers(self, quantizer: Any, shape: Sequence[int]) -> Buffers:
        for variant in _VARIANTS:
            if getattr(quantizer, variant, False):
                raise lacking(f"NVFP4 with `{variant}`")
        if getattr(quantizer, "scale_dtype", E4M3) != E4M3:
            raise lacking("NVFP4 with UE5M3 scales")
        rows, columns = matrix_shape(shape)
        if rows % BLOCK or columns % BLOCK:
            raise RuntimeError(
                f"NVFP4 requires tensor dims that are divisible by 16 (got shape={tuple(shape)})"
            )

        def scales(outer: int, inner: int) -> tuple[Sequence[int], torch.dtype]:
            return (round_up(outer, 128), round_up(inner // BLOCK, 4)), torch.uint8

        by_row, by_column = quantizer.rowwise_usage, quantizer.columnwise_usage
        return {
            "_rowwise_data": ((*shape[:-1], columns // 2), torch.uint8) if by_row else None,
            "_rowwise_scale_inv": scales(rows, columns) if by_row else None,
            "_amax_rowwise": ((1,), accumulator()) if by_row else None,
            "_columnwise_data": ((columns, rows // 2), torch.uint8) if by_column else None,
            "_columnwise_scale_inv": scales(columns, rows) if by_column else None,
            "_amax_columnwise": ((1,), accumulator()) if by_column else None,
        }

    def settings(self, quantizer: Any) -> dict[str, Any]:
        return {
            "_fp4_dtype": quantizer.dtype,
            "_scale_dtype": getattr(quantizer, "scale_dtype", None),
            "_nvfp4_e4m3_max": getattr(quantizer, "nvfp4_e4m3_max", None),
            "_with_gemm_swizzled_scales": getattr(quantizer, "optimize_for_gemm", False),
        }

    def shape(self, tensor: Any) -> tuple[int, ...]:
        if tensor._rowwise_data is not None:
            *outer, packed = tensor._rowwise_data.shape
            return (*outer, 2 * packed)
        columns, packed = tensor._columnwise_data.shape
        return 2 * packed, columns

    def cast(self, source: Tensor, quantizer: Any, out: Any, unrounded: Tensor) -> None:
        matrix = source.float()
        transposed = matrix.t()
        if quantizer.with_rht:
            if source.dtype != stored_as(torch.bfloat16):
                raise RuntimeError("RHT is only supported for bfloat16 input")
            if not quantizer.with_post_rht_amax:
                raise RuntimeError("Pre-RHT amax is not supported yet")
            transposed = _hadamard_transform(source.t(), quantizer)
            amaxes = torch.cat([amax_of(matrix), amax_of(transposed)])
        else:
            amaxes = amax_of(unrounded).repeat(2)
        reduce_amax(amaxes, quantizer)
        usages = (
            (matrix, out._rowwise_data, out._rowwise_scale_inv, out._amax_rowwise),
            (transposed, out._columnwise_data, out._columnwise_scale_inv, out._amax_columnwise),
        )
        for amax, (values, data, scale_inv, kept_amax) in zip(amaxes, usages, strict=True):
            if data is not None:
                codes, scales = _cast_rows(values, amax, quantizer)
                scales = padded(scales, scale_inv.shape)
                store(data, pack(codes))
                store(scale_inv, swizzle(scales) if is_swizzled(out) else scales)
                store(kept_amax, amax)

    def operand(self, tensor: Any, rowwise: bool) -> Operand:
        data = tensor._rowwise_data if rowwise else tensor._columnwise_data
        codes = unpack(as_matrix(require_usage(data, rowwise)))
        scales = tensor._rowwise_scale_inv if rowwise else tensor._columnwise_scale_inv
        if is_swizzled(tensor):
            scales = unswizzle(scales, scales.shape)
        amax = tensor._amax_rowwise if rowwise else tensor._amax_columnwise
        table = codes.new_tensor([*_MAGNITUDES, *(-m for m in _MAGNITUDES)], dtype=accumulator())
        elements = table[codes.long()] * spread(decode(scales, E4M3), _ROW, codes.shape)
        return Operand(elements, read_scale(amax) / _RANGE)

    def swizzle_scales(self, tensor: Any) -> None:
        for name in ("_rowwise_scale_inv", "_columnwise_scale_inv"):
            if (scales := getattr(tensor, name)) is not None:
                setattr(tensor, name, swizzle(scales))


def _hadamard_transform(matrix: Tensor, quantizer: Any) -> Tensor:
    blocks = matrix.to(accumulator()).reshape(-1, BLOCK)
    mixed = blocks @ quantizer.rht_matrix.to(blocks)
    return torch.reshape(mixed.to(stored_as(torch.bfloat16)).float(), matrix.shape)


def global_scale(amax: Tensor) -> Tensor:
    scale = divide(_RANGE, amax.float()).clamp(max=FLOAT32_MAX)
    return torch.where((amax == 0) | (scale == 0), 1.0, scale)


def block_scales(amaxes: Tensor, scale: Tensor) -> Tensor:
    if release() < (2, 14):  # the same but for rounding
        return encode(amaxes.float() / torch.full_like(scale, 6) * scale, E4M3)
    return encode(amaxes.float() * (scale * (1 / 6)), E4M3)


def element_scales(blocks: Tensor, scale: Tensor) -> Tensor:
    return (decode(blocks, E4M3).float() * scale.reciprocal()).reciprocal().clamp(max=FLOAT32_MAX)


def _cast_rows(matrix: Tensor, amax: Tensor, quantizer: Any) -> tuple[Tensor, Tensor]:
    if quantizer.with_2d_quantization:
        amaxes = tile_amaxes(matrix, (BLOCK, BLOCK)).repeat_interleave(BLOCK, 0)
    else:
        amaxes = tile_amaxes(matrix, _ROW)
    scale = global_scale(amax)
    blocks = block_scales(amaxes, scale)
    scaled = matrix * spread(element_scales(blocks, scale), _ROW, matrix.shape)
    if quantizer.stochastic_rounding:
        return _round_stochastically(scaled, blocks), blocks
    return round_to_nearest(scaled), blocks


def _steps(scaled: Tensor) -> Tensor:
    """A magnitude's place among the eight codes, from 0 to 7. Each branch is exact."""
    size = scaled.abs().nan_to_num(6.0).clamp(max=6.0).double()
    return torch.minimum(torch.minimum(2 * size, size + 2), size / 2 + 4)


def _signed(steps: Tensor, scaled: Tensor) -> Tensor:
    return steps.to(torch.uint8) | (scaled.signbit().to(torch.uint8) << 3)


def round_to_nearest(scaled: Tensor) -> Tensor:
    return _signed(_steps(scaled).round(), scaled)


def _round_stochastically(scaled: Tensor, blocks: Tensor) -> Tensor:
    """Rounds up with the probability of the remainder, from the seed and an element's position.

    A kernel is not told where its shard lies in the whole tensor. So a block is known by its scale
    and its codes rounded down, which no layout changes, and an element by its place in the block.
    """
    steps = _steps(scaled).reshape(-1, BLOCK)
    below = steps.floor()
    places = torch.arange(BLOCK, device=steps.device)
    digits = (below.long() << (3 * places)).sum(1)
    block = _mix(_mix(_mix(blocks.flatten().long() + (_seed() << 8)) ^ digits) ^ (digits >> 32))
    chance = _mix(block[:, None] + places * 0x9E3779B9).double() / 2**32
    return _signed((below + (chance < steps - below)).reshape(scaled.shape), scaled)


def _mix(words: Tensor) -> Tensor:
    """A hash of the low 32 bits. No product overflows an int64."""
    words = words & 0xFFFFFFFF
    for _ in range(2):
        words = ((words ^ (words >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return words ^ (words >> 16)


@functools.cache
def _seed() -> int:
    """The run's, not torch's: Megatron seeds each pipeline stage differently."""
    settings = read_settings(os.environ)
    return settings.seed % 2**24 if settings else 0


def pack(codes: Tensor) -> Tensor:
    return codes[..., 0::2] | (codes[..., 1::2] << 4)


def unpack(data: Tensor) -> Tensor:
    return torch.stack([data & 15, data >> 4], -1).flatten(-2)
