"""What a recipe provides, and the arithmetic that recipes share. Casts compute in fp32."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fp8check.emulation.kernel import accumulator, round_up

FLOAT32_MAX = torch.finfo(torch.float32).max

_FP8 = {7: torch.float8_e4m3fn, 8: torch.float8_e5m2}  # by the value of a DType

Buffers = dict[str, tuple[Sequence[int], torch.dtype] | None]


class Operand(NamedTuple):
    """One side of a GEMM: `codes` [outer, inner], to be summed over `inner` before scaling."""

    codes: Tensor
    scale: Tensor | float = 1.0
    block_scales: Tensor | None = None  # [outer, blocks of 128], where products with them round


class Recipe(abc.ABC):
    tensor_class: str  # in the module of the recipe's quantizer
    casts_in_kernel = False  # whether a fused kernel casts its result without first rounding it

    @abc.abstractmethod
    def buffers(self, quantizer: Any, shape: Sequence[int]) -> Buffers:
        """By the tensor's attribute. None for one that the quantizer's usages leave out."""

    @abc.abstractmethod
    def settings(self, quantizer: Any) -> dict[str, Any]:
        """The tensor's other attributes. A release may know only some of them."""

    @abc.abstractmethod
    def cast(self, source: Tensor, quantizer: Any, out: Any, unrounded: Tensor) -> None:
        """Fills `out` from a matrix. A fused kernel's amax is that of its `unrounded` result."""

    @abc.abstractmethod
    def operand(self, tensor: Any, rowwise: bool) -> Operand:
        """Rowwise it is [rows, columns], and columnwise it is [columns, rows]."""

    def swizzle_scales(self, tensor: Any) -> None:  # noqa: B027
        """Only Blackwell's recipes have a second layout of their scales."""

    def shape(self, tensor: Any) -> tuple[int, ...]:
        return tuple(tensor.size())

    def has_rows(self, tensor: Any) -> bool:
        return tensor._rowwise_data is not None

    def values(self, tensor: Any) -> Tensor:
        """[rows, columns], from whichever usage the tensor has."""
        rowwise = self.has_rows(tensor)
        codes, scale, block_scales = self.operand(tensor, rowwise)
        if block_scales is not None:
            scale = spread(block_scales, (1, 128), codes.shape)
        return codes * scale if rowwise else (codes * scale).t()


def require_usage(data: Tensor | None, rowwise: bool) -> Tensor:
    if data is None:
        usage = "row-wise" if rowwise else "column-wise"
        raise RuntimeError(f"a GEMM's input is missing {usage} usage")
    return data


def matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1] if shape else 1


def transposed_shape(shape: Sequence[int]) -> tuple[int, ...]:
    return (*shape[-1:], *shape[:-1])


def fp8_max(dtype: Any) -> float:
    return torch.finfo(_FP8[int(dtype)]).max


def encode(scaled: Tensor, dtype: Any) -> Tensor:
    """To FP8 bytes: to nearest even, saturating."""
    largest = fp8_max(dtype)
    return scaled.clamp(-largest, largest).to(_FP8[int(dtype)]).view(torch.uint8)


def decode(data: Tensor, dtype: Any) -> Tensor:
    return data.view(_FP8[int(dtype)]).to(accumulator())


def read_scale(scale: Tensor) -> Tensor:
    """In `exact`, TransformerEngine's Python takes reciprocals in float64, not in fp32."""
    return scale.float().to(accumulator())


def magnitudes(values: Tensor) -> Tensor:
    """For an amax, which ignores NaN."""
    return values.float().abs().nan_to_num_(0.0, math.inf)


def amax_of(values: Tensor) -> Tensor:
    return magnitudes(values).max().reshape(1)


def divide(number: float, divisor: Tensor) -> Tensor:
    """`number / tensor` would multiply by a rounded reciprocal."""
    return torch.full_like(divisor, number) / divisor


def scale_from_amax(
    amax: Tensor, largest: float, power_of_two: bool, epsilon: float, limit: float = FLOAT32_MAX
) -> Tensor:
    """`limit` takes the place of a scale that overflows."""
    amax = amax.float().clamp(min=epsilon)
    scale = divide(largest, amax).nan_to_num_(posinf=limit)
    if power_of_two:
        scale = (scale.view(torch.int32) & -(1 << 23)).view(torch.float32)
    return torch.where(amax.isfinite() & (amax > 0), scale, 1.0)


def tile_amaxes(matrix: Tensor, tile: tuple[int, int]) -> Tensor:
    """[tiles down, tiles across]. The last tile of each direction may be partial."""
    rows, columns = (round_up(size, side) for size, side in zip(matrix.shape, tile, strict=True))
    whole = padded(magnitudes(matrix), (rows, columns))
    return whole.reshape(rows // tile[0], tile[0], columns // tile[1], tile[1]).amax((1, 3))


def spread(grid: Tensor, tile: tuple[int, int], shape: Sequence[int]) -> Tensor:
    """Each element's entry in a grid of tiles, which may be padded."""
    down, across = grid.shape
    whole = grid[:, None, :, None].expand(down, tile[0], across, tile[1])
    return whole.reshape(down * tile[0], across * tile[1])[: shape[0], : shape[1]]


def padded(matrix: Tensor, shape: Sequence[int]) -> Tensor:
    if tuple(matrix.shape) == tuple(shape):
        return matrix
    return pad(matrix, (0, shape[1] - matrix.shape[1], 0, shape[0] - matrix.shape[0]))


def in_place(fragment: Tensor, shape: tuple[int, int], start: int) -> Tensor:
    """A distributed optimizer's flat fragment of a weight, in a matrix that is zero elsewhere."""
    whole = fragment.new_zeros(shape[0] * shape[1], dtype=torch.float32)
    whole[start : start + fragment.numel()] = fragment.flatten()
    return whole.view(shape)


def fragment_of(matrix: Tensor, fragment: Tensor, start: int) -> Tensor:
    return matrix.flatten()[start : start + fragment.numel()]


def swizzle(scales: Tensor) -> Tensor:
    """Blackwell's GEMMs read each 128 x 4 tile of scales as 32 rows of 16."""
    rows, columns = scales.shape
    tiles = scales.reshape(rows // 128, 4, 32, columns // 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(rows, columns)


def unswizzle(scales: Tensor, shape: Sequence[int]) -> Tensor:
    rows, columns = shape
    tiles = scales.reshape(rows // 128, columns // 4, 32, 4, 4)
    return tiles.permute(0, 3, 2, 1, 4).reshape(rows, columns)


def is_swizzled(tensor: Any) -> bool:
    return bool(getattr(tensor, "_with_gemm_swizzled_scales", False))


def reduce_amax(amax: Tensor, quantizer: Any) -> None:
    if quantizer.with_amax_reduction:
        group = quantizer._canonicalized_amax_reduction_group()
        torch.distributed.all_reduce(amax, torch.distributed.ReduceOp.MAX, group)
