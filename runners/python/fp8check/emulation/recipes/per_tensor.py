"""Delayed and current scaling: one scale for the tensor, and a transposed copy of its bytes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.kernel import accumulator, as_matrix, plain, store
from fp8check.emulation.recipes.base import (
    FLOAT32_MAX,
    Buffers,
    Operand,
    Recipe,
    amax_of,
    decode,
    divide,
    encode,
    fp8_max,
    read_scale,
    reduce_amax,
    require_usage,
    scale_from_amax,
    transposed_shape,
)

__all__ = [
    "compute_amax",
    "fp8_transpose",
    "fused_amax_and_scale_update_after_reduction",
    "multi_tensor_compute_scale_and_scale_inv",
]


def _needs_transpose() -> bool:
    """Hopper's FP8 GEMMs read both operands along rows. Blackwell's do not need to."""
    return not sys.modules["transformer_engine.pytorch.utils"].is_non_tn_fp8_gemm_supported()


def _valid_transpose(tensor: Any) -> Tensor | None:
    return None if tensor._transpose_invalid else tensor._transpose


class _PerTensor(Recipe):
    tensor_class = "Float8Tensor"

    def buffers(self, quantizer: Any, shape: Sequence[int]) -> Buffers:
        has_rows = quantizer.rowwise_usage or not _needs_transpose()
        has_columns = quantizer.columnwise_usage and _needs_transpose()
        return {
            "_data": (shape, torch.uint8) if has_rows else None,
            "_transpose": (transposed_shape(shape), torch.uint8) if has_columns else None,
            "_scale_inv": ((1,), accumulator()),
        }

    def settings(self, quantizer: Any) -> dict[str, Any]:
        has_columns = quantizer.columnwise_usage and _needs_transpose()
        return {"_fp8_dtype": quantizer.dtype, "_transpose_invalid": not has_columns}

    def shape(self, tensor: Any) -> tuple[int, ...]:
        if tensor._data is not None:
            return tuple(tensor._data.shape)
        return (*tensor._transpose.shape[1:], tensor._transpose.shape[0])

    def has_rows(self, tensor: Any) -> bool:
        return tensor._data is not None

    def operand(self, tensor: Any, rowwise: bool) -> Operand:
        if rowwise or not _needs_transpose():
            data = as_matrix(require_usage(tensor._data, rowwise))
            data = data if rowwise else data.t()
        else:
            data = require_usage(_valid_transpose(tensor), rowwise).flatten(1)
        return Operand(decode(data, tensor._fp8_dtype), read_scale(tensor._scale_inv).reshape(1))

    def _fill(self, source: Tensor, scale: Tensor, out: Any) -> None:
        data = encode(source.float() * scale, out._fp8_dtype)
        if out._data is not None:
            store(out._data.view(torch.uint8), data)
        if (transpose := _valid_transpose(out)) is not None:
            store(transpose, data.reshape(-1, len(transpose)).t())
        store(out._scale_inv, scale.reciprocal())


class Delayed(_PerTensor):
    casts_in_kernel = True

    def cast(self, source: Tensor, quantizer: Any, out: Any, unrounded: Tensor) -> None:
        if quantizer.amax.numel():
            quantizer.amax.clamp_(min=amax_of(source).reshape(()))
        self._fill(source, quantizer.scale.float().reshape(1), out)


class Current(_PerTensor):
    def cast(self, source: Tensor, quantizer: Any, out: Any, unrounded: Tensor) -> None:
        # Older releases keep the amax and the scale in the quantizer, and may reuse that amax.
        keeps_state = hasattr(quantizer, "amax")
        if keeps_state and getattr(quantizer, "use_existing_amax", False):
            amax = quantizer.amax.float().reshape(1)
        else:
            amax = amax_of(unrounded)
        reduce_amax(amax, quantizer)
        scale = scale_from_amax(
            amax, fp8_max(quantizer.dtype), quantizer.force_pow_2_scales, quantizer.amax_epsilon
        )
        if keeps_state:
            store(quantizer.amax, amax)
            store(quantizer.scale, scale)
        self._fill(source, scale, out)


def fp8_transpose(input: Tensor, dtype: Any, *, out: Tensor | None = None) -> Tensor:
    if out is None:
        out = input.new_empty(transposed_shape(input.shape), dtype=torch.uint8)
    return store(out, as_matrix(plain(input)).view(torch.uint8).t())


def compute_amax(input: Tensor, amax: Tensor) -> None:
    if input.numel():
        store(amax, amax_of(plain(input)))


def fused_amax_and_scale_update_after_reduction(
    reduced: Tensor,
    histories: Sequence[Tensor],
    scales: Sequence[Tensor],
    algorithm: str,
    dtype: Any,
    margin: float,
) -> None:
    """A history is [length, quantizers], and its first row gathers the current amaxes.

    A quantizer that has seen only zeros since the last update keeps its history and its scale.
    """
    if algorithm not in ("max", "most_recent"):
        raise RuntimeError(f"Unsupported amax compute algorithm ({algorithm})")
    if not histories:
        return
    history, scale = torch.cat(list(histories), 1).float(), torch.cat(list(scales)).float()
    latest = history[0]
    if reduced.numel():
        latest = torch.where(reduced != 0, reduced.float(), latest)
    rolled = torch.cat([history[1:], latest[None]])
    was_used = latest != 0
    amax = latest if algorithm == "most_recent" else rolled.nan_to_num(0.0, torch.inf).amax(0)
    rolled[0] = 0
    history = torch.where(was_used, rolled, history)
    is_usable = was_used & amax.isfinite() & (amax > 0)
    scale = torch.where(is_usable, divide(fp8_max(dtype) * 2.0**-margin, amax), scale)
    widths = [part.numel() for part in scales]
    torch._foreach_copy_(list(histories), history.split(widths, 1))
    torch._foreach_copy_(list(scales), scale.clamp(max=FLOAT32_MAX).split(widths))


def multi_tensor_compute_scale_and_scale_inv(
    chunk_size: int,
    noop_flag: Tensor,
    tensor_lists: Sequence[Sequence[Tensor]],
    largest: float,
    power_of_two: bool,
    epsilon: float,
) -> None:
    for amax, scale, scale_inv in zip(*tensor_lists, strict=True):
        computed = scale_from_amax(amax, largest, power_of_two, epsilon)
        store(scale, computed)
        store(scale_inv, computed.reciprocal())
