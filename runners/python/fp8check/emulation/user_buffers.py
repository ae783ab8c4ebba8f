"""User buffers, which overlap tensor parallelism's collectives with GEMMs, over ordinary ones.

A part of a buffer that a transfer has yet to fill, or has used up, holds NaN. So code that reads it
too early or too late fails at once, where on a GPU it would race.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fp8check.emulation.enums import CommOverlapType
from fp8check.emulation.kernel import as_kernel, lacking, load, plain, store, stored_as
from fp8check.emulation.quantize import recipe_of_tensor

__all__ = [
    "CommOverlap",
    "CommOverlapHelper",
    "CommOverlapP2P",
    "bulk_overlap_ag_with_external_gemm",
]


def _poison(tensor: Tensor) -> None:
    tensor.view(torch.uint8).fill_(0xFF)  # NaN in every format, FP8's too


def _data_of(tensor: Any) -> list[Tensor]:
    parts = tensor.get_data_tensors() if recipe_of_tensor(tensor) else [tensor]
    return [part for part in parts if part is not None]


class CommOverlapHelper:
    def __init__(self, world_group: Any, intra_node_group: Any = None) -> None:
        self.group = world_group if intra_node_group is None else intra_node_group


class CommOverlap:
    """A buffer [tokens, width], in one chunk for each rank. Tuning options change no value."""

    @as_kernel
    def __init__(
        self,
        buffer_shape: Sequence[int],
        buffer_dtype: torch.dtype,
        helper: CommOverlapHelper,
        tp_size: int,
        *_: object,
        use_cublasmp: bool = False,
        atomic_gemm: bool = False,
        **__: object,
    ) -> None:
        if use_cublasmp:
            raise lacking("cuBLASMp (`with_cublasmp`)")
        dtype = stored_as(buffer_dtype) if buffer_dtype.is_floating_point else buffer_dtype
        self._group, self._is_atomic = helper.group, bool(atomic_gemm)
        self._buffer = torch.empty(*buffer_shape, dtype=dtype, device=torch.cuda.current_device())
        self._chunks = self._buffer.chunk(tp_size)
        self._rank = dist.get_rank(self._group)
        _poison(self._buffer)

    def get_tp_size(self) -> int:
        return len(self._chunks)

    def is_atomic_gemm(self) -> bool:
        return self._is_atomic

    def is_p2p_overlap(self) -> bool:
        return isinstance(self, CommOverlapP2P)

    def is_fp8_ubuf(self) -> bool:
        return self._buffer.element_size() == 1

    def with_cublasmp(self) -> bool:
        return False

    def get_communication_stream(self) -> tuple[Any, Any]:
        return torch.cuda.current_stream(), torch.cuda.current_stream()

    @as_kernel
    def copy_into_buffer(self, input: Tensor, local_chunk: bool = False) -> None:
        target = self._part(local_chunk, plain(input).shape)
        if input.element_size() != target.element_size():
            raise RuntimeError(
                f"Tried to copy {input.dtype} data into a Userbuffers buffer of {target.dtype}"
            )
        source = input.clone()  # it may lie in the buffer
        _poison(self._buffer)
        target.copy_(source.view(target.dtype))

    @as_kernel
    def get_buffer(self, local_chunk: bool = False, shape: Sequence[int] | None = None) -> Tensor:
        return self._part(local_chunk, shape)

    def _part(self, is_local: bool, shape: Sequence[int] | None) -> Tensor:
        part = self._chunks[self._rank] if is_local else self._buffer
        if shape is not None and math.prod(shape) != part.numel():
            raise RuntimeError(
                f"Invalid shape for a Userbuffers buffer (requested shape={tuple(shape)}, "
                f"local_chunk={is_local}, ubuf shape={tuple(self._buffer.shape)})"
            )
        return part.view(part.shape if shape is None else tuple(shape))

    def all_gather(self) -> None:
        dist.all_gather(list(self._chunks), self._chunks[self._rank].clone(), self._group)

    def _reduce_scatter(self, partial: Tensor) -> Tensor:
        total = partial.reshape(self._part(False, partial.shape).shape).clone()
        dist.all_reduce(total, group=self._group)
        return total.reshape(len(self._chunks), -1)[self._rank]

    def before_gemm(self, b: Any, kind: Any, is_bulk: bool, copy: Tensor | None) -> None:
        """A bulk transfer only runs beside its GEMM, which must not need it."""
        if kind == CommOverlapType.AG and not is_bulk:
            if all(part.data_ptr() != self._buffer.data_ptr() for part in _data_of(b)):
                raise RuntimeError("a GEMM that overlaps an all-gather must read the user buffer")
            self.all_gather()
            if copy is not None and copy.numel():
                store(copy, self._buffer)

    def after_gemm(self, result: Any, kind: Any, is_bulk: bool, scattered: Any) -> None:
        if kind == CommOverlapType.AG:
            if is_bulk:
                self.all_gather()
        elif is_bulk:
            if self.is_fp8_ubuf():
                raise lacking("a bulk reduce-scatter in FP8 (`fp8_buf`)")
            share = self._reduce_scatter(load(self._buffer))
            _poison(self._buffer)
            store(self._chunks[self._rank], share)
        else:
            # FP8 codes are summed, and then given this rank's scale. The GEMM's own output is
            # never written: its parts go straight to the buffer.
            recipe = recipe_of_tensor(result)
            codes, scale, _ = recipe.operand(result, True) if recipe else (load(result), 1.0, None)
            store(scattered, self._reduce_scatter(codes) * scale)
            for part in (self._buffer, *_data_of(result)):
                _poison(part)


class CommOverlapP2P(CommOverlap):
    """A ring of sends and receives, which ends with the same values."""


def bulk_overlap_ag_with_external_gemm(
    allgather_communicator: CommOverlap, send_stream: Any, recv_stream: Any
) -> None:
    allgather_communicator.all_gather()
