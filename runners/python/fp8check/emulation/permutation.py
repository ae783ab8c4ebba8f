"""Sorts tokens by expert and back, from a mask of experts or from their indices.

Only these functions read a map of rows. Each entry is a token's row among the sorted ones, or -1.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.kernel import accumulator, added_later, lacking, load

__all__ = [
    "make_chunk_sort_map",
    "make_row_id_map",
    "moe_permute_bwd",
    "moe_permute_fwd",
    "moe_unpermute_bwd",
    "moe_unpermute_fwd",
    "permute_with_mask_map",
    "sort_chunks_by_map",
    "unpermute_with_mask_map",
    "unpermute_with_mask_map_bwd_with_merging_probs",
]


class _Routes:
    """One entry for each copy of a token, from a map [tokens, choices]."""

    def __init__(self, rows: Tensor, pad_offsets: Tensor | None = None) -> None:
        self.shape = rows.shape
        self.token, self.choice = (rows >= 0).nonzero(as_tuple=True)
        self.row = rows[self.token, self.choice].long()
        if pad_offsets is not None:
            self.row += pad_offsets[self.choice]

    def sort(self, copies: Tensor, count: int) -> Tensor:
        result = copies.new_zeros(count, *copies.shape[1:])
        result[self.row] = copies
        return result

    def by_choice(self, values: Tensor) -> Tensor:
        result = values.new_zeros(self.shape)
        result[self.token, self.choice] = values
        return result

    def merge(self, sorted_rows: Tensor, weights: Tensor | None) -> Tensor:
        if not sorted_rows.is_floating_point():
            raise lacking("the merging of experts' outputs in FP8")
        copies = load(sorted_rows)[self.row]
        if weights is not None:
            copies *= load(weights)[self.token, self.choice, None]
        merged = copies.new_zeros(*self.shape, copies.shape[1])  # a sum that no GPU reorders
        merged[self.token, self.choice] = copies
        return merged.sum(1).to(sorted_rows.dtype)

    def merge_backward(
        self, grad: Tensor, sorted_rows: Tensor, weights: Tensor, count: int
    ) -> tuple[Tensor, Tensor]:
        copies = load(grad)[self.token]
        d_rows = self.sort(copies * load(weights)[self.token, self.choice, None], count)
        d_weights = self.by_choice((copies * load(sorted_rows)[self.row]).sum(1))
        return d_rows.to(grad.dtype), d_weights.to(weights.dtype)


def make_row_id_map(routing_map: Tensor, num_tokens: int, num_experts: int) -> Tensor:
    """TransformerEngine reads the number of experts from the width, 2 * experts + 1."""
    by_expert = routing_map.t().bool()
    rows = torch.where(by_expert, by_expert.flatten().cumsum(0).view(by_expert.shape) - 1, -1)
    return torch.nn.functional.pad(rows.t(), (0, num_experts + 1)).int().contiguous()


@added_later("pad_offsets")
def permute_with_mask_map(
    inp: Tensor,
    row_id_map: Tensor,
    probs: Tensor | None,
    scale: Tensor | None,
    pad_offsets: Tensor | None,
    num_tokens: int,
    num_experts: int,
    num_out_tokens: int,
    hidden_size: int,
    scale_hidden_dim: int | None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """A copy with a probability of zero is padding, and is zeroed."""
    routes, count = _Routes(row_id_map[:, :num_experts], pad_offsets), int(num_out_tokens)
    copies = inp[routes.token]
    if probs is not None:
        probs = probs[routes.token, routes.choice]
        copies[probs == 0] = 0
        probs = routes.sort(probs, count)
    if scale is not None:
        scale = routes.sort(scale[routes.token, :scale_hidden_dim], count)
    return routes.sort(copies, count), scale, probs


@added_later("pad_offsets")
def unpermute_with_mask_map(
    inp: Tensor,
    row_id_map: Tensor,
    merging_probs: Tensor | None,
    permuted_probs: Tensor | None,
    pad_offsets: Tensor | None,
    num_tokens: int,
    num_experts: int,
    hidden_size: int,
) -> tuple[Tensor, Tensor | None]:
    routes = _Routes(row_id_map[:, :num_experts], pad_offsets)
    probs = None if permuted_probs is None else routes.by_choice(permuted_probs[routes.row])
    return routes.merge(inp, merging_probs), probs


@added_later("pad_offsets")
def unpermute_with_mask_map_bwd_with_merging_probs(
    grad: Tensor,
    row_id_map: Tensor,
    fwd_input: Tensor,
    merging_probs: Tensor,
    pad_offsets: Tensor | None,
    num_tokens: int,
    num_experts: int,
    num_out_tokens: int,
    hidden_size: int,
) -> tuple[Tensor, Tensor]:
    routes = _Routes(row_id_map[:, :num_experts], pad_offsets)
    return routes.merge_backward(grad, fwd_input, merging_probs, int(num_out_tokens))


def make_chunk_sort_map(
    split_sizes: Tensor, sorted_indices: Tensor, num_tokens: int, num_splits: int
) -> Tensor:
    """Rows after the last chunk stay where they are."""
    new_places = sorted_indices.argsort().repeat_interleave(split_sizes.long())
    rows = torch.arange(num_tokens, dtype=torch.int32, device=split_sizes.device)
    rows[: len(new_places)] = new_places.argsort(stable=True).argsort()
    return rows


def sort_chunks_by_map(
    inp: Tensor,
    row_id_map: Tensor,
    probs: Tensor | None,
    num_tokens: int,
    hidden_size: int,
    is_forward: bool,
) -> tuple[Tensor, Tensor | None]:
    sources = row_id_map.argsort() if is_forward else row_id_map.long()
    return inp[sources], None if probs is None else probs[sources]


def moe_permute_fwd(
    input: Tensor,
    dtype: Any,
    indices: Tensor,
    num_out_tokens: int,
    workspace: list[Tensor],
    max_expanded_token_num: int,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The map is [choices, tokens], flattened. Copies past `num_out_tokens` are dropped."""
    count = num_out_tokens if num_out_tokens > 0 else indices.numel()
    rows = indices.flatten().argsort(stable=True).argsort().view(indices.shape)
    rows[rows >= count] = -1
    routes = _Routes(rows)
    return routes.sort(input[routes.token], count), rows.t().flatten().int(), workspace


def moe_unpermute_fwd(
    input: Tensor, dtype: Any, row_id_map: Tensor, prob: Tensor, num_tokens: int, top_k: int
) -> Tensor:
    routes = _Routes(row_id_map.view(top_k, num_tokens).t())
    return routes.merge(input, prob if prob.numel() else None)


moe_permute_bwd = moe_unpermute_fwd


def moe_unpermute_bwd(
    grad: Tensor, fwd_input: Tensor, dtype: Any, row_id_map: Tensor, prob: Tensor
) -> tuple[Tensor, Tensor]:
    if not prob.numel():
        prob = grad.new_ones(len(row_id_map), 1, dtype=accumulator())
    routes = _Routes(row_id_map.view(prob.t().shape).t())
    return routes.merge_backward(grad, fwd_input, prob, len(fwd_input))
