"""Makes, fills and reads TransformerEngine's quantized tensors, whatever their recipe."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.kernel import as_matrix, load, plain, store, stored_as
from fp8check.emulation.recipes.base import Recipe
from fp8check.emulation.recipes.block import Block
from fp8check.emulation.recipes.mxfp8 import Mxfp8
from fp8check.emulation.recipes.nvfp4 import Nvfp4
from fp8check.emulation.recipes.per_tensor import Current, Delayed

__all__ = [
    "bgrad_quantize",
    "create_empty_quantized_tensor",
    "dequantize",
    "multi_tensor_quantize",
    "multi_tensor_swizzle_scales_for_gemm_",
    "multi_tensor_swizzle_scales_for_gemm_unchecked_",
    "quantize",
    "split_quantize",
    "swap_first_dims",
    "swizzle_scales_for_gemm_",
]

_BY_QUANTIZER: dict[str, Recipe] = {
    "Float8Quantizer": Delayed(),
    "Float8CurrentScalingQuantizer": Current(),
    "Float8BlockQuantizer": Block(),
    "MXFP8Quantizer": Mxfp8(),
    "NVFP4Quantizer": Nvfp4(),
}
# Each tensor class has a lighter base, which is no torch.Tensor. Older releases call it `Base`.
_BY_TENSOR = {
    recipe.tensor_class + suffix: recipe
    for recipe in _BY_QUANTIZER.values()
    for suffix in ("", "Storage", "Base")
}
# A constructor's parameter is its attribute's name without the underscore, except for these.
_PARAMETERS = {"_transpose": "data_transpose", "_scale_inv": "fp8_scale_inv"}


def recipe_of_quantizer(quantizer: Any) -> Recipe:
    if (recipe := _BY_QUANTIZER.get(type(quantizer).__name__)) is None:
        raise RuntimeError(f"Unexpected type for quantizer: {type(quantizer).__name__}")
    return recipe


def recipe_of_tensor(tensor: Any) -> Recipe | None:
    return _BY_TENSOR.get(type(tensor).__name__)


def shape_of(tensor: Any) -> tuple[int, ...]:
    recipe = recipe_of_tensor(tensor)
    return recipe.shape(tensor) if recipe else tuple(plain(tensor).shape)


def values_of(tensor: Any) -> Tensor:
    """Of a plain or a quantized tensor, in the accumulator's type."""
    recipe = recipe_of_tensor(tensor)
    return recipe.values(tensor).reshape(recipe.shape(tensor)) if recipe else load(tensor)


def deliver(result: Tensor, dtype: Any, quantizer: Any = None, out: Any = None) -> Any:
    """Ends a kernel: rounds its result to `dtype`, and casts it if there is a quantizer."""
    dtype = stored_as(dtype)
    if quantizer is None:
        return result.to(dtype).contiguous() if out is None else store(plain(out), result)
    recipe = recipe_of_quantizer(quantizer)
    if out is None:
        out = create_empty_quantized_tensor(quantizer, result.shape, dtype, result.device)
    if result.numel():
        source = result if recipe.casts_in_kernel else result.to(dtype)
        recipe.cast(as_matrix(source), quantizer, out, result)
    return out


def create_empty_quantized_tensor(
    quantizer: Any,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    pin_memory: bool = False,
) -> Any:
    layout = recipe_of_quantizer(quantizer).buffers(quantizer, shape)
    buffers = {name: _zeros(kind, device) for name, kind in layout.items()}
    return assemble(quantizer, buffers, shape, stored_as(dtype), device)


def _zeros(kind: tuple[Sequence[int], torch.dtype] | None, device: torch.device) -> Tensor | None:
    return None if kind is None else torch.zeros(kind[0], dtype=kind[1], device=device)


def assemble(
    quantizer: Any,
    buffers: Mapping[str, Tensor | None],
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device | None = None,
) -> Any:
    recipe = recipe_of_quantizer(quantizer)
    tensor_class = getattr(sys.modules[type(quantizer).__module__], recipe.tensor_class)
    storage_class, wrapper_class = tensor_class.__bases__
    given = {**recipe.settings(quantizer), **buffers, "_quantizer": quantizer, "_fake_dtype": dtype}
    arguments = {_PARAMETERS.get(name, name[1:]): value for name, value in given.items()}
    arguments = {name: arguments[name] for name in arguments.keys() & _parameters(storage_class)}
    if quantizer.internal:
        return storage_class(**arguments)
    if "device" in _parameters(wrapper_class):
        arguments["device"] = device
    return tensor_class(shape=tuple(shape), dtype=dtype, **arguments)


@functools.cache
def _parameters(kind: type) -> frozenset[str]:
    return frozenset(inspect.signature(kind.__new__).parameters)


def _refit(tensor: Any, quantizer: Any, device: torch.device) -> None:
    """Gives a tensor the quantizer's usages, and keeps the memory of those that it has."""
    recipe, found = recipe_of_quantizer(quantizer), recipe_of_tensor(tensor)
    if found is None or found.tensor_class != recipe.tensor_class:
        raise RuntimeError(
            f"{type(quantizer).__name__} must output to {recipe.tensor_class}, "
            f"not to {type(tensor).__name__}"
        )
    for name, kind in recipe.buffers(quantizer, recipe.shape(tensor)).items():
        if kind is None or getattr(tensor, name) is None:
            setattr(tensor, name, _zeros(kind, device))
    for name, value in recipe.settings(quantizer).items():
        if hasattr(tensor, name):
            setattr(tensor, name, value)


def quantize(tensor: Tensor, quantizer: Any, output: Any = None, noop: Tensor | None = None) -> Any:
    recipe_of_quantizer(quantizer)
    plain(tensor)
    if output is not None:
        _refit(output, quantizer, tensor.device)
        if noop is not None and noop.item() == 1:
            return output
    if tensor.numel() and not (quantizer.rowwise_usage or quantizer.columnwise_usage):
        raise RuntimeError("Either rowwise or columnwise output data need to be allocated")
    output = deliver(tensor, tensor.dtype, quantizer, output)
    if tensor.numel() and getattr(output, "_data", tensor) is None:
        raise NotImplementedError("Columnwise-only per-tensor FP8 quantization is not implemented")
    return output


def multi_tensor_quantize(
    tensor_list: Sequence[Tensor], quantizer_list: Sequence[Any]
) -> list[Any]:
    return [quantize(*pair) for pair in zip(tensor_list, quantizer_list, strict=True)]


def split_quantize(
    tensor: Tensor,
    split_sections: Sequence[int],
    quantizer_list: Sequence[Any],
    disable_bulk_allocation: bool = False,
) -> list[Any]:
    parts = plain(tensor)[: sum(split_sections)].split(list(split_sections))
    return multi_tensor_quantize(parts, quantizer_list)


def bgrad_quantize(input: Tensor, quantizer: Any) -> list[Any]:
    bias_grad = as_matrix(load(input)).sum(0).to(stored_as(input.dtype))
    return [bias_grad, input.contiguous() if quantizer is None else quantize(input, quantizer)]


def dequantize(input: Any, otype: Any) -> Tensor:
    return values_of(input).to(stored_as(otype)).contiguous()


def swap_first_dims(tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    swapped = plain(tensor).transpose(0, 1)
    return store(swapped.new_empty(swapped.shape) if out is None else out, swapped)


def swizzle_scales_for_gemm_(tensor: Any) -> None:
    recipe = recipe_of_tensor(tensor)
    if recipe is not None and not getattr(tensor, "_with_gemm_swizzled_scales", True):
        recipe.swizzle_scales(tensor)
        tensor._with_gemm_swizzled_scales = True


def multi_tensor_swizzle_scales_for_gemm_(
    tensors: Sequence[Any], rowwise_usage: bool, columnwise_usage: bool
) -> None:
    for tensor in tensors:
        swizzle_scales_for_gemm_(tensor)


multi_tensor_swizzle_scales_for_gemm_unchecked_ = multi_tensor_swizzle_scales_for_gemm_
