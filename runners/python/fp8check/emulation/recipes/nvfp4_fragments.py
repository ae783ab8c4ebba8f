"""NVFP4 parameters in 16 x 16 tiles, cast from a distributed optimizer's flat fragments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.kernel import as_matrix, plain, store
from fp8check.emulation.recipes import nvfp4
from fp8check.emulation.recipes.base import (
    decode,
    encode,
    fragment_of,
    in_place,
    padded,
    spread,
    tile_amaxes,
)

__all__ = [
    "nvfp4_2d_multi_tensor_transpose",
    "nvfp4_2d_scale_transpose",
    "nvfp4_compute_global_scale",
    "nvfp4_data_transpose",
    "nvfp4_multi_tensor_2d_partial_cast",
    "nvfp4_multi_tensor_compute_partial_amax",
    "nvfp4_multi_tensor_fused_scale",
]

_Tensors = Sequence[Tensor]
_Sizes = Sequence[int]
_TILE = (nvfp4.BLOCK, nvfp4.BLOCK)


def nvfp4_multi_tensor_compute_partial_amax(
    fragments: _Tensors,
    tile_outs: _Tensors,
    global_outs: _Tensors,
    heights: _Sizes,
    widths: _Sizes,
    starts: _Sizes,
    block_len: int = nvfp4.BLOCK,
) -> None:
    for fragment, tile_out, global_out, height, width, start in zip(
        fragments, tile_outs, global_outs, heights, widths, starts, strict=True
    ):
        amaxes = tile_amaxes(in_place(plain(fragment), (height, width), start), _TILE)
        store(tile_out, amaxes)
        store(global_out, amaxes.max())


def nvfp4_compute_global_scale(
    global_amax: Tensor, global_scale: Tensor, scale_dtype: Any = None
) -> None:
    store(global_scale, nvfp4.global_scale(global_amax))


def nvfp4_multi_tensor_fused_scale(
    tile_amaxes_: _Tensors,
    global_amaxes: _Tensors,
    tile_scale_outs: _Tensors,
    scale_outs: _Tensors,
    amax_outs: _Tensors,
    *sizes: Any,
    scale_dtype: Any = None,
) -> None:
    for amaxes, amax, tile_scale_out, scale_out, amax_out in zip(
        tile_amaxes_, global_amaxes, tile_scale_outs, scale_outs, amax_outs, strict=True
    ):
        scales = nvfp4.block_scales(amaxes, nvfp4.global_scale(amax))
        store(tile_scale_out, decode(scales, nvfp4.E4M3))
        _store_by_row(scale_out, scales)
        store(amax_out, amax)


def _store_by_row(out: Tensor, tile_scales: Tensor) -> None:
    out.view(torch.uint8).copy_(padded(tile_scales.repeat_interleave(nvfp4.BLOCK, 0), out.shape))


def nvfp4_multi_tensor_2d_partial_cast(
    fragments: _Tensors,
    outs: _Tensors,
    tile_scales: _Tensors,
    global_scales: _Tensors,
    heights: _Sizes,
    widths: _Sizes,
    starts: _Sizes,
    block_len: int = nvfp4.BLOCK,
    scale_dtype: Any = None,
) -> None:
    """A fragment may begin or end within a byte, whose other half is then kept."""
    for fragment, out, scales, global_scale, height, width, start in zip(
        fragments, outs, tile_scales, global_scales, heights, widths, starts, strict=True
    ):
        factors = nvfp4.element_scales(encode(scales.float(), nvfp4.E4M3), global_scale.float())
        factors = fragment_of(spread(factors, _TILE, (height, width)), fragment, start)
        codes = nvfp4.unpack(out.flatten())
        cast = nvfp4.round_to_nearest(plain(fragment).float().flatten() * factors)
        codes[start % 2 :][: len(cast)] = cast
        store(out, nvfp4.pack(codes))


def nvfp4_data_transpose(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    transposed = nvfp4.pack(nvfp4.unpack(as_matrix(input)).t()).contiguous()
    return transposed if out is None else store(out, transposed)


def nvfp4_2d_scale_transpose(input: Tensor, output: Tensor, M_tiles: int, K_tiles: int) -> None:
    _store_by_row(output, input.view(torch.uint8)[:: nvfp4.BLOCK][:M_tiles, :K_tiles].t())


def nvfp4_2d_multi_tensor_transpose(
    rows: _Tensors,
    columns: _Tensors,
    row_scales: _Tensors,
    column_scales: _Tensors,
    heights: _Sizes,
    widths: _Sizes,
) -> None:
    for data, out, scales, scale_out, height, width in zip(
        rows, columns, row_scales, column_scales, heights, widths, strict=True
    ):
        nvfp4_data_transpose(data, out=out)
        nvfp4_2d_scale_transpose(scales, scale_out, height // nvfp4.BLOCK, width // nvfp4.BLOCK)
