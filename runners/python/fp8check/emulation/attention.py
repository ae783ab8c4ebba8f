"""cuDNN's fused attention in 16 bits, with the softmax statistics that context parallelism merges.

Inside, every tensor is [batch, heads, sequence, width], padded to the longest sequence.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fp8check.emulation.enums import COMPILED
from fp8check.emulation.kernel import added_later, c_float, is_exact, lacking, load, stored_as
from fp8check.emulation.packed_sequences import places

__all__ = ["fused_attn_bwd", "fused_attn_fwd", "get_fused_attn_backend"]

_FP8, _HALVES = (7, 8), (5, 6)  # values of a DType


def get_fused_attn_backend(*args: Any) -> Any:
    """Newer releases pass one object, and are also told the reason for a refusal."""
    if len(args) == 1:
        asked = args[0]
        dtype, bias = asked.qkv_dtype, asked.bias_type
        widths: Sequence[int] = (asked.head_dim_qk, asked.head_dim_v)
    else:
        dtype, bias, widths = args[1], args[4], args[12:14]
    if dtype in _FP8:
        raise lacking("fused attention in FP8 (`fp8_dpa`, `fp8_mha`)")
    reason = ""
    if dtype not in _HALVES and not is_exact():
        reason = "it takes fp16 or bf16"
    elif any(width % 8 or width > 256 for width in widths):
        reason = "a head's width must be a multiple of 8, up to 256"
    elif bias.name == "NVTE_PRE_SCALE_BIAS":
        reason = "it has no pre-scale bias"
    backends = sys.modules[COMPILED].NVTE_Fused_Attn_Backend
    backend = backends.NVTE_No_Backend if reason else backends.NVTE_F16_arbitrary_seqlen
    return (backend, reason) if len(args) == 1 else backend


def _formats(layout: Any) -> list[str]:
    """Such as ["sb3hd"] or ["thd", "th2d"]. A digit is an axis that holds several tensors."""
    if "Paged" in layout.name:
        raise lacking("fused attention over a paged cache")
    return str(layout.name).lower().split("_")[1:]


def _axes(format_name: str) -> str:
    return format_name.replace("3", "").replace("2", "")


@dataclass(frozen=True)
class _Sequences:
    """Where the queries, or the keys, of each sequence lie in a tensor."""

    axes: str
    longest: int
    lengths: Tensor  # [batch], without padding
    starts: Tensor  # [batch + 1], in packed ("thd") tensors

    def spread(self, tensor: Tensor, axes: str | None = None) -> Tensor:
        axes = axes or self.axes
        if axes != "thd":
            return load(tensor).permute([axes.index(axis) for axis in "bhsd"])
        sequence, place = places(self.lengths)
        whole = load(tensor).new_zeros(len(self.lengths), self.longest, *tensor.shape[1:])
        whole[sequence, place] = load(tensor)[self.starts[sequence] + place]
        return whole.transpose(1, 2)

    def gather(self, whole: Tensor, tokens: int, axes: str | None = None) -> Tensor:
        axes = axes or self.axes
        if axes != "thd":
            return whole.permute(["bhsd".index(axis) for axis in axes]).contiguous()
        sequence, place = places(self.lengths)
        packed = whole.new_zeros(tokens, whole.shape[1], whole.shape[3])
        packed[self.starts[sequence] + place] = whole[sequence, :, place]
        return packed

    def are_real(self) -> Tensor:
        """[batch, 1, sequence, 1]: false for padding."""
        place = torch.arange(self.longest, device=self.lengths.device)
        return (place < self.lengths[:, None])[:, None, :, None]


def _sequences(
    tensor: Tensor, axes: str, longest: int, ends: Tensor, padded_ends: Tensor | None, mask: Any
) -> _Sequences:
    lengths = ends.diff().long()
    if axes != "thd":
        longest = tensor.shape[axes.index("s")]
        if "PADDING" not in mask.name:
            lengths = lengths.new_full((tensor.shape[axes.index("b")],), longest)
    starts = ends if padded_ends is None else padded_ends
    return _Sequences(axes, longest, lengths, starts.long())


@dataclass(frozen=True)
class _Scoring:
    queries: _Sequences
    keys: _Sequences
    scale: float
    mask: Any
    window: Sequence[int]
    bottom_right: bool | None
    bias_type: Any

    def scores(self, q: Tensor, k: Tensor, bias: Tensor | None) -> Tensor:
        """[batch, heads, queries, keys], and -inf where a query may not look."""
        scores = (q @ k.mT) * c_float(self.scale)
        is_causal = "CAUSAL" in self.mask.name
        query = torch.arange(q.shape[2], device=q.device)[:, None]
        ahead = torch.arange(k.shape[2], device=q.device) - query
        if "BOTTOM_RIGHT" in self.mask.name or (self.bottom_right and not is_causal):
            ahead = ahead - (self.keys.lengths - self.queries.lengths).view(-1, 1, 1, 1)
        if self.bias_type.name == "NVTE_ALIBI":
            scores -= scores.new_tensor(_alibi_slopes(q.shape[1])).view(-1, 1, 1) * ahead.abs()
        elif bias is not None:
            scores += load(bias)
        visible = self.queries.are_real() & self.keys.are_real().mT
        left, right = self.window[0], 0 if is_causal else self.window[1]
        if left >= 0:
            visible &= ahead >= -left
        if right >= 0:
            visible &= ahead <= right
        return scores.masked_fill_(~visible, -math.inf)


def _alibi_slopes(heads: int) -> list[float]:
    whole = 1 << (heads.bit_length() - 1)
    steps = [*range(2, 2 * whole + 1, 2), *range(1, 2 * (heads - whole), 2)]
    return [2 ** (-4 * step / whole) for step in steps]


def _has_bias(bias_type: Any) -> bool:
    return bias_type.name not in ("NVTE_NO_BIAS", "NVTE_ALIBI")


def _for_each_head(grouped: Tensor, heads: int) -> Tensor:
    return grouped.repeat_interleave(heads // grouped.shape[1], 1)


def _probabilities(scores: Tensor, statistics: Tensor) -> Tensor:
    return (scores - statistics).exp_().masked_fill_(scores == -math.inf, 0)


def _dropout(like: Tensor, probability: float, rng_state: Tensor) -> Tensor | float:
    """The factor of each probability. Backward draws it again from the same state."""
    if not probability:
        return 1.0
    generator = torch.Generator(like.device).manual_seed(int(rng_state[0]))
    draws = torch.rand(like.shape, generator=generator, device=like.device, dtype=torch.float32)
    return (draws >= probability).to(like.dtype) / (1 - probability)


def _format_name(format_: Any) -> str | None:
    return None if format_ is None else str(format_.name).removeprefix("NVTE_").lower()


@added_later("return_max_logit", "cuda_graph", "bottom_right", "o_format", "scale_format")
def fused_attn_fwd(
    max_seqlen_q: int,
    max_seqlen_kv: int,
    is_training: bool,
    scale: float,
    dropout: float,
    set_zero: bool,
    layout: Any,
    o_format: Any,
    scale_format: Any,
    bias_type: Any,
    mask: Any,
    softmax_type: Any,
    window: Sequence[int],
    bottom_right: bool | None,
    ends_q: Tensor,
    ends_kv: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dtype: torch.dtype,
    padded_ends_q: Tensor | None,
    padded_ends_kv: Tensor | None,
    page_table_k: Tensor | None,
    page_table_v: Tensor | None,
    s_quantizer: Any,
    o_quantizer: Any,
    bias: Tensor | None,
    softmax_offset: Tensor | None,
    generator: torch.Generator | None,
    rng_elts_per_thread: int,
    return_max_logit: bool | None,
    cuda_graph: bool | None,
) -> list[Tensor]:
    """The output, each row's log-sum-exp, its largest score if asked, and what backward needs."""
    formats = _formats(layout)
    queries = _sequences(q, _axes(formats[0]), max_seqlen_q, ends_q, padded_ends_q, mask)
    keys = _sequences(k, _axes(formats[-1]), max_seqlen_kv, ends_kv, padded_ends_kv, mask)
    tokens, q = len(q), queries.spread(q)
    k, v = (_for_each_head(keys.spread(tensor), q.shape[1]) for tensor in (k, v))
    kept = [bias] if bias is not None and _has_bias(bias_type) else []
    scoring = _Scoring(queries, keys, scale, mask, window, bottom_right, bias_type)
    scores = scoring.scores(q, k, bias if kept else None)
    statistics = scores.logsumexp(-1, keepdim=True)
    if softmax_offset is not None and softmax_type.name != "NVTE_VANILLA_SOFTMAX":
        statistics = statistics.logaddexp(load(softmax_offset))
        kept.append(softmax_offset)
    statistics.masked_fill_(~queries.are_real(), 0)

    dropout, rng_state = dropout if is_training else 0.0, ends_q.new_zeros(2, dtype=torch.int64)
    if dropout:
        rng_state.random_(generator=generator)
    output = (_probabilities(scores, statistics) * _dropout(scores, dropout, rng_state)) @ v
    output = queries.gather(output, tokens, _format_name(o_format)).to(stored_as(dtype))
    rows = [statistics, scores.amax(-1, keepdim=True)] if return_max_logit else [statistics]
    row_axes = "thd" if queries.axes == "thd" else "bhsd"
    return [output, *(queries.gather(row, tokens, row_axes) for row in rows), rng_state, *kept]


def fused_attn_bwd(*args: Any) -> list[Tensor | None]:
    """The gradients of q, k, v, the bias and the softmax's offset."""
    after = 1 + next(index for index, value in enumerate(args) if isinstance(value, torch.dtype))
    if not isinstance(args[after], list | tuple):  # older releases also name the gradients' type
        args = (*args[:after], *args[after + 1 :])
    return _backward(*args)


@added_later(
    *("cuda_graph", "bottom_right", "o_format", "do_format", "grad_layout"),
    *("scale_format", "do_scale_format"),
)
def _backward(
    max_seqlen_q: int,
    max_seqlen_kv: int,
    scale: float,
    dropout: float,
    set_zero: bool,
    layout: Any,
    o_format: Any,
    do_format: Any,
    grad_layout: Any,
    scale_format: Any,
    do_scale_format: Any,
    bias_type: Any,
    mask: Any,
    softmax_type: Any,
    window: Sequence[int],
    bottom_right: bool | None,
    deterministic: bool,
    ends_q: Tensor,
    ends_kv: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    output: Tensor,
    d_output: Tensor,
    dtype: torch.dtype,
    saved: Sequence[Tensor],
    padded_ends_q: Tensor | None,
    padded_ends_kv: Tensor | None,
    s_quantizer: Any,
    dp_quantizer: Any,
    dqkv_quantizer: Any,
    cuda_graph: bool | None,
) -> list[Tensor | None]:
    formats, dtype = _formats(layout), stored_as(dtype)
    queries = _sequences(q, _axes(formats[0]), max_seqlen_q, ends_q, padded_ends_q, mask)
    keys = _sequences(k, _axes(formats[-1]), max_seqlen_kv, ends_kv, padded_ends_kv, mask)
    q_tokens, kv_tokens, groups = len(q), len(k), k.shape[keys.axes.index("h")]
    q = queries.spread(q)
    k, v = (_for_each_head(keys.spread(tensor), q.shape[1]) for tensor in (k, v))
    output = queries.spread(output, _format_name(o_format))
    d_output = queries.spread(d_output, _format_name(do_format))
    if queries.axes == "thd":
        statistics = queries.spread(saved[0].reshape(q_tokens, -1, 1))
    else:
        statistics = load(saved[0]).reshape(*q.shape[:3], 1)
    bias = saved[2] if _has_bias(bias_type) else None

    scoring = _Scoring(queries, keys, scale, mask, window, bottom_right, bias_type)
    probabilities = _probabilities(scoring.scores(q, k, bias), statistics)
    factors = _dropout(probabilities, dropout, saved[1])
    along = (output * d_output).sum(-1, keepdim=True).masked_fill_(~queries.are_real(), 0)
    d_scores = probabilities * ((d_output @ v.mT) * factors - along)
    dq, dk = (d_scores @ k) * c_float(scale), (d_scores.mT @ q) * c_float(scale)
    dv = (probabilities * factors).mT @ d_output

    formats = formats if grad_layout is None else _formats(grad_layout)
    grads = [queries.gather(dq, q_tokens, _axes(formats[0]))]
    for grad in (dk, dv):
        grouped = grad.unflatten(1, (groups, -1)).sum(2)
        grads.append(keys.gather(grouped, kv_tokens, _axes(formats[-1])))
    d_bias = None if bias is None else d_scores.sum_to_size(bias.shape).to(dtype)
    d_offset = None
    if softmax_type.name != "NVTE_VANILLA_SOFTMAX":
        offset = load(saved[-1])
        d_offset = -((offset - statistics).exp() * along).sum_to_size(offset.shape)
    return [*_interleaved([grad.to(dtype) for grad in grads], formats[-1]), d_bias, d_offset]


def _interleaved(grads: list[Tensor], format_name: str) -> list[Tensor]:
    """The gradients of tensors that share memory share it in the same way."""
    for count in (2, 3):
        if str(count) in format_name:
            axis = format_name.index(str(count))
            grads[-count:] = torch.stack(grads[-count:], axis).unbind(axis)
    return grads
