"""Grouped tensors, which keep every expert's matrix in one flat buffer, and their GEMMs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.gemm import product
from fp8check.emulation.kernel import accumulator, lacking, load, plain, store, stored_as
from fp8check.emulation.quantize import assemble, deliver, recipe_of_quantizer, values_of

__all__ = [
    "bgrad_group_quantize",
    "compute_grouped_dbias",
    "compute_grouped_dbias_dscales",
    "get_grouped_gemm_setup_workspace_size",
    "group_dequantize",
    "group_quantize",
    "splits_to_offsets",
    "splits_to_offsets_multi",
    "te_general_grouped_gemm_for_discrete_in",
    "te_general_grouped_gemm_for_discrete_out",
    "te_general_grouped_gemm_for_grouped_tensor",
]

# The flat buffer of which each of a member's attributes is a part.
_FLAT = {
    "_data": "rowwise_data",
    "_transpose": "columnwise_data",
    "_scale_inv": "scale_inv",
    "_rowwise_data": "rowwise_data",
    "_rowwise_scale_inv": "scale_inv",
    "_amax_rowwise": "amax",
    "_columnwise_data": "columnwise_data",
    "_columnwise_scale_inv": "columnwise_scale_inv",
    "_amax_columnwise": "columnwise_amax",
}


def _shapes(grouped: Any) -> list[tuple[int, int]]:
    if grouped.last_dims is not None:
        raise lacking("grouped tensors whose members differ in width")
    rows, columns = grouped.logical_shape
    if grouped.first_dims is None:
        return [(rows // grouped.num_tensors, columns)] * grouped.num_tensors
    return [(count, columns) for count in grouped.first_dims.tolist()]


def _parts(flat: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    sizes = [math.prod(shape) for shape in shapes]
    parts = flat.view(-1)[: sum(sizes)].split(sizes)
    return [part.view(tuple(shape)) for part, shape in zip(parts, shapes, strict=True)]


def _members(grouped: Any) -> Sequence[Any]:
    """Views of a grouped tensor's memory. A list of tensors is its own members."""
    if isinstance(grouped, list):
        return grouped
    shapes = _shapes(grouped)
    if grouped.quantizer is None:
        return _parts(grouped.rowwise_data, shapes)
    quantizer = grouped.quantizer.copy()
    quantizer.set_usage(rowwise=grouped.has_data(), columnwise=grouped.has_columnwise_data())
    quantizer.internal, quantizer.optimize_for_gemm = True, grouped._with_gemm_swizzled_scales
    layouts = [recipe_of_quantizer(quantizer).buffers(quantizer, shape) for shape in shapes]
    members: list[dict[str, Tensor | None]] = [dict.fromkeys(layout) for layout in layouts]
    for name in layouts[0]:
        if kinds := [kind for layout in layouts if (kind := layout[name])]:
            flat = getattr(grouped, _FLAT[name])
            flat = grouped.columnwise_scale_inv if flat is None else flat  # one scale serves both
            for member, part in zip(members, _parts(flat, [k[0] for k in kinds]), strict=True):
                member[name] = part
    return [assemble(quantizer, member, (), grouped.fake_dtype) for member in members]


def _allocate(
    tensor: Tensor, quantizer: Any, count: int, first_dims: Tensor | None, **others: Tensor | None
) -> Any:
    module = import_module("transformer_engine.pytorch.tensor.grouped_tensor")
    kind = module.GroupedTensorStorage if quantizer.internal else module.GroupedTensor
    recipe, (rows, columns) = recipe_of_quantizer(quantizer), tensor.shape
    heights = [rows // count] * count if first_dims is None else first_dims.tolist()
    layouts = [recipe.buffers(quantizer, (height, columns)) for height in heights]
    flats: dict[str, Any] = {}
    for name in layouts[0]:
        if kinds := [each for layout in layouts if (each := layout[name])]:
            size = sum(math.prod(shape) for shape, _ in kinds)
            flats[_FLAT[name]] = tensor.new_zeros(size, dtype=kinds[0][1])
    if "columnwise_data" in flats:
        flats.setdefault("columnwise_scale_inv", flats.get("scale_inv"))
    return kind(
        shape=(rows, columns),
        dtype=stored_as(tensor.dtype),
        num_tensors=count,
        quantizer=quantizer,
        data=flats.pop("rowwise_data", None),
        first_dims=first_dims,
        with_gemm_swizzled_scales=recipe.settings(quantizer).get(
            "_with_gemm_swizzled_scales", False
        ),
        **flats,
        **others,
    )


def group_quantize(
    tensor: Tensor,
    quantizer: Any,
    num_tensors: int,
    first_dims: Tensor | None,
    last_dims: Tensor | None = None,
    tensor_offsets: Tensor | None = None,
    noop_flag: Tensor | None = None,
    output: Any = None,
) -> Any:
    if recipe_of_quantizer(quantizer).casts_in_kernel:
        raise RuntimeError("group_quantize has no delayed scaling")
    if output is None:
        if tensor_offsets is None and first_dims is not None:
            tensor_offsets = splits_to_offsets(first_dims, tensor.shape[1])
        others = {"last_dims": last_dims, "tensor_offsets": tensor_offsets}
        output = _allocate(plain(tensor), quantizer, num_tensors, first_dims, **others)
    elif noop_flag is not None and noop_flag.item() == 1:
        return output
    for part, member in zip(_parts(tensor, _shapes(output)), _members(output), strict=True):
        deliver(part, part.dtype, quantizer, member)
    return output


def bgrad_group_quantize(tensor: Tensor, *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
    grouped = group_quantize(tensor, *args, **kwargs)
    sums = [load(part).sum(0) for part in _parts(tensor, _shapes(grouped))]
    return grouped, torch.stack(sums).to(tensor.dtype)


def group_dequantize(input: Any, otype: Any) -> Any:
    data = torch.cat([values_of(member) for member in _members(input)]).to(stored_as(otype))
    return type(input)(
        shape=input.logical_shape,
        dtype=data.dtype,
        num_tensors=input.num_tensors,
        data=data.flatten(),
        first_dims=input.first_dims,
        tensor_offsets=input.tensor_offsets,
    )


def splits_to_offsets(first_dims: Tensor, logical_last_dim: int) -> Tensor:
    return torch.nn.functional.pad(first_dims.cumsum(0) * logical_last_dim, (1, 0))


def splits_to_offsets_multi(
    split_sizes: Tensor,
    device: torch.device,
    *,
    strides: Sequence[int],
    include_leading_zero: Sequence[bool],
    dtypes: Sequence[torch.dtype],
    bulk_allocate: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    sizes = split_sizes.to(device, torch.int64)
    return sizes, [
        splits_to_offsets(sizes, stride)[0 if has_zero else 1 :].to(dtype)
        for stride, has_zero, dtype in zip(strides, include_leading_zero, dtypes, strict=True)
    ]


def get_grouped_gemm_setup_workspace_size(num_tensors: int) -> int:
    return 1


def te_general_grouped_gemm_for_grouped_tensor(
    A: Any,
    transa: bool,
    B: Any,
    transb: bool,
    D: Any,
    bias: Any,
    bias_scale: Tensor | None,
    alpha: Tensor,
    beta: Tensor,
    *workspaces_and_tuning: Any,
) -> Any:
    """The bias is added to the rounded product, times each token's `bias_scale`."""
    outs, start = _members(D), 0
    alphas, betas = (factor.expand(len(outs)).tolist() for factor in (alpha, beta))
    for index, (a, b, out) in enumerate(zip(_members(A), _members(B), outs, strict=True)):
        result = product(a, transa, b, transb) * alphas[index]
        if betas[index]:
            result += betas[index] * load(out).reshape(result.shape)
        store(out, result)
        if bias is not None:
            row = load(bias.rowwise_data).view(len(outs), -1)[index]
            if bias_scale is not None:
                row = row * load(bias_scale).view(-1, 1)[start : start + len(out)]
            store(out, load(out) + row)
        start += len(out)
    return D


te_general_grouped_gemm_for_discrete_in = te_general_grouped_gemm_for_grouped_tensor
te_general_grouped_gemm_for_discrete_out = te_general_grouped_gemm_for_grouped_tensor


def compute_grouped_dbias(
    dy: Tensor, offsets: Tensor, num_groups: int, dbias: Tensor | None = None
) -> Tensor:
    parts = load(dy).tensor_split(offsets.tolist())[1:-1]
    sums = torch.stack([part.sum(0) for part in parts])
    return sums if dbias is None else dbias.add_(sums)


def compute_grouped_dbias_dscales(
    dy: Tensor, scales: Tensor, bias: Tensor, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    rows = load(bias).repeat_interleave(offsets.diff(), 0)
    dscales = dy.new_zeros(len(dy), dtype=accumulator())
    dscales[: len(rows)] = (load(dy)[: len(rows)] * rows).sum(1)
    return compute_grouped_dbias(load(dy) * load(scales).view(-1, 1), offsets, len(bias)), dscales
