"""Pads each expert's tokens, or a matrix of scales, with zeros to what a GEMM needs."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from fp8check.emulation.kernel import plain, round_up
from fp8check.emulation.recipes.base import padded

__all__ = ["fused_multi_row_padding", "fused_multi_row_unpadding", "pad_columnwise_scale_inv"]


def fused_multi_row_padding(
    input: Tensor, output: Tensor, input_rows: Sequence[int], output_rows: Sequence[int]
) -> None:
    sources = plain(input)[: sum(input_rows)].split(list(input_rows))
    targets = output[: sum(output_rows)].split(list(output_rows))
    for source, target in zip(sources, targets, strict=True):
        target[: len(source)] = source[: len(target)]
        target[len(source) :] = 0


fused_multi_row_unpadding = fused_multi_row_padding


def pad_columnwise_scale_inv(inp: Tensor) -> Tensor:
    return padded(inp, (round_up(inp.shape[0], 128), round_up(inp.shape[1], 4)))
