"""The fused router: scores [..., experts], the top k of them, and the auxiliary loss.

What forward keeps for backward is the logits.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from fp8check.emulation.enums import COMPILED, NVTERoutingMapFormat
from fp8check.emulation.kernel import load, release, store

__all__ = [
    "fused_moe_aux_loss_bwd",
    "fused_moe_aux_loss_fwd",
    "fused_moe_aux_loss_fwd_graph_safe",
    "fused_score_for_moe_aux_loss_bwd",
    "fused_score_for_moe_aux_loss_fwd",
    "fused_topk_with_score_function_bwd",
    "fused_topk_with_score_function_fwd",
    "get_moe_aux_loss_workspace_config",
]

_EPSILON = 1e-20


def _activate(logits: Tensor, function: str) -> Tensor:
    if function == "softmax":
        return logits.softmax(-1)
    return logits.sigmoid() if function == "sigmoid" else softplus(logits).sqrt()


def _scores(logits: Tensor, function: str, among: Tensor | None) -> Tensor:
    """They add up to one over the experts in `among`. With None, only a softmax does."""
    if among is None:
        return _activate(logits, function)
    if function == "softmax":
        return logits.masked_fill(~among, -math.inf).softmax(-1)
    kept = _activate(logits, function) * among
    return kept / (kept.sum(-1, keepdim=True) + _EPSILON)


def _scores_backward(logits: Tensor, function: str, among: Tensor | None, grad: Tensor) -> Tensor:
    scores = _scores(logits, function, among)
    along = (grad * scores).sum(-1, keepdim=True)
    if function == "softmax":
        return scores * (grad - along)
    active = _activate(logits, function)
    if among is not None:
        grad = (grad - along) * among / ((active * among).sum(-1, keepdim=True) + _EPSILON)
    if function == "sigmoid":
        return grad * active * (1 - active)
    return grad * logits.sigmoid() / (2 * active + _EPSILON)


def _normalized_among(chosen: Tensor, function: str, topk: int, pre_softmax: bool) -> Tensor | None:
    is_normalized = not pre_softmax if function == "softmax" else topk > 1
    return chosen if is_normalized else None


def _best(scores: Tensor, count: int) -> Tensor:
    """Ties go as in a warp's butterfly of 32 lanes: to the lowest lane, with its bits reversed."""
    by_lane = sorted(range(scores.shape[-1]), key=lambda expert: f"{expert % 32:05b}"[::-1])
    order = torch.tensor(by_lane, device=scores.device)
    return order[scores[..., order].argsort(dim=-1, descending=True, stable=True)[..., :count]]


def _as_mask(indices: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like, dtype=torch.bool).scatter_(-1, indices.long(), True)


def _bits(device: torch.device) -> Tensor:
    return 1 << torch.arange(8, dtype=torch.uint8, device=device)


def _in_format(chosen: Tensor, format_: int) -> Tensor:
    if format_ != NVTERoutingMapFormat.BITMAP_U8:
        return chosen
    octets = pad(chosen, (0, -chosen.shape[-1] % 8)).unflatten(-1, (-1, 8))
    return torch.sum(octets * _bits(chosen.device), -1, dtype=torch.uint8)


def fused_topk_with_score_function_fwd(
    logits: Tensor,
    topk: int,
    use_pre_softmax: bool,
    num_groups: int | None,
    group_topk: int | None,
    scaling_factor: float | None,
    score_function: str,
    expert_bias: Tensor | None,
    routing_map_format: int = 0,
    topk_indices: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    kept = load(logits).clone()
    is_raw = score_function == "softmax" and not use_pre_softmax
    ranking = kept if is_raw else _activate(kept, score_function)
    if expert_bias is not None:
        ranking = ranking + load(expert_bias)
    if num_groups and group_topk and group_topk > 0:
        groups = ranking.unflatten(-1, (num_groups, -1))
        merits = groups.topk(topk // group_topk).values.sum(-1)
        is_open = _as_mask(_best(merits, group_topk), merits)
        ranking = groups.masked_fill(~is_open[..., None], -math.inf).flatten(-2)
    indices = _best(ranking, topk)
    chosen = _as_mask(indices, kept)
    among = _normalized_among(chosen, score_function, topk, use_pre_softmax)
    probs = _scores(kept, score_function, among) * chosen
    if scaling_factor is not None:
        probs *= scaling_factor
    if topk_indices is not None:
        return probs.to(logits.dtype), store(topk_indices, indices), kept
    return probs.to(logits.dtype), _in_format(chosen, routing_map_format), kept


def fused_topk_with_score_function_bwd(*args: Any) -> Tensor:
    """Older releases pass the two sizes first, and no tensor for the result."""
    if isinstance(args[0], int):
        routing, logits, grad, *settings = args[2:]
        args = (routing, logits, grad, torch.empty_like(grad), *settings)
    return _topk_backward(*args)


def _topk_backward(
    routing: Tensor,
    logits: Tensor,
    grad: Tensor,
    out: Tensor,
    topk: int,
    use_pre_softmax: bool,
    scaling_factor: float | None,
    score_function: str,
    has_indices: bool = False,
    routing_map_format: int = 0,
) -> Tensor:
    if has_indices:
        routing = _as_mask(routing, logits)
    elif routing_map_format == NVTERoutingMapFormat.BITMAP_U8:
        routing = (routing[..., None] & _bits(routing.device)).flatten(-2)[..., : logits.shape[-1]]
    chosen = routing.bool().reshape(logits.shape)
    among = _normalized_among(chosen, score_function, topk, use_pre_softmax)
    grad = load(grad).reshape(logits.shape) * chosen
    if scaling_factor is not None:
        grad *= scaling_factor
    return store(out, _scores_backward(logits, score_function, among, grad))


def _everyone(logits: Tensor, topk: int) -> Tensor | None:
    is_normalized = topk > 1 or release() >= (2, 14)
    return torch.ones_like(logits, dtype=torch.bool) if is_normalized else None


def fused_score_for_moe_aux_loss_fwd(
    logits: Tensor, topk: int, score_function: str, routing_map_format: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    kept = load(logits).clone()
    scores = _scores(kept, score_function, _everyone(kept, topk))
    return scores, _in_format(_as_mask(_best(scores, topk), scores), routing_map_format), kept


def fused_score_for_moe_aux_loss_bwd(
    *,
    intermediate_output: Tensor,
    grad_scores: Tensor,
    topk: int,
    score_function: str,
    grad_logits: Tensor | None = None,
    **sizes: int,
) -> Tensor:
    logits, everyone = intermediate_output, _everyone(intermediate_output, topk)
    grad = _scores_backward(logits, score_function, everyone, load(grad_scores).view_as(logits))
    return grad if grad_logits is None else store(grad_logits, grad)


def get_moe_aux_loss_workspace_config() -> tuple[list[int], Any]:
    return [1], sys.modules[COMPILED].DType.kFloat32


def fused_moe_aux_loss_fwd(
    probs: Tensor,
    tokens_per_expert: Tensor,
    total_num_tokens: int | Tensor,
    num_experts: int,
    num_rows: int,
    num_cols: int,
    topk: int,
    coeff: float,
    deterministic: bool = False,
    workspace: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The loss, and for backward the factor in front of its sum."""
    factor = num_experts * coeff / topk / int(total_num_tokens) ** 2
    loss = (load(probs).sum(0) * load(tokens_per_expert)).sum() * factor
    return loss.to(probs.dtype), loss.new_full((2,), factor)


fused_moe_aux_loss_fwd_graph_safe = fused_moe_aux_loss_fwd


def fused_moe_aux_loss_bwd(
    Const_buf: Tensor,
    tokens_per_expert: Tensor,
    num_rows: int,
    num_cols: int,
    grad_aux_loss: Tensor,
) -> Tensor:
    row = Const_buf[0] * load(tokens_per_expert) * load(grad_aux_loss)
    return row.to(grad_aux_loss.dtype).repeat(num_rows, 1)
