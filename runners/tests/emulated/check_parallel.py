"""In `exact`, two ranks must give what one gives, through TransformerEngine's own collectives."""

import pytest
import torch
import torch.distributed as dist
import transformer_engine.pytorch as te
import transformer_engine_torch as tex
from support import RECIPES, RELEASE, assert_same, autocast, leaf, runs
from transformer_engine.pytorch.cpp_extensions import general_gemm
from transformer_engine.pytorch.module import base
from transformer_engine.pytorch.tensor import utils

OVERLAPS = ("ub_overlap_ag", "ub_overlap_rs", "ub_bulk_dgrad", "ub_bulk_wgrad")
TOKENS = 256


def mine(tensor, axis=0):
    return tensor.chunk(2, axis)[dist.get_rank()]


def start_user_buffers(name, methods=None):
    mode = te.UserBufferQuantizationMode["NONE" if name == "off" else "FP8"]
    te.initialize_ub([TOKENS, 128], 2, quantization_modes=[mode], ub_cfgs=methods)


def mlp_results(name, **parallel):
    """This rank's part of the output and of the gradients, with or without tensor parallelism."""
    torch.manual_seed(0)
    x, seed = torch.randn(2, TOKENS, 128).cuda()
    first, second = torch.randn(256, 128) / 8, torch.randn(128, 256) / 8
    if parallel:
        parallel |= {"tp_group": dist.group.WORLD, "tp_size": 2, "set_parallel_mode": True}
        x, seed, first, second = mine(x), mine(seed), mine(first), mine(second, 1)
    mlp = te.LayerNormMLP(128, 256, bias=False, **parallel)
    mlp.fc1_weight.data.copy_(first)
    mlp.fc2_weight.data.copy_(second)
    x = x.clone().requires_grad_()
    with autocast(name):
        output = mlp(x)
    dx, dfirst, dsecond = torch.autograd.grad(output, (x, mlp.fc1_weight, mlp.fc2_weight), seed)
    if parallel:
        return [output, dx, dfirst, dsecond]
    return [mine(output), mine(dx), mine(dfirst), mine(dsecond, 1)]


@pytest.mark.parametrize("name", ["off", "delayed", "block", "mxfp8"])
@runs(ranks=2)
def test_tensor_parallelism_changes_nothing_where_scales_are_local(name):
    assert_same(mlp_results(name, sequence_parallel=True), mlp_results(name))


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("off", None),
        ("delayed", None),
        ("current", {"fc2_fprop": {"method": "ring_exchange"}}),
        ("mxfp8", None),
    ],
)
@runs(ranks=2)
def test_user_buffers_change_nothing(name, methods):
    start_user_buffers(name, methods)
    found = mlp_results(name, sequence_parallel=True, **dict.fromkeys(OVERLAPS, True))
    assert_same(found, mlp_results(name, sequence_parallel=True))


@runs(ranks=2, exact=False)
def test_a_user_buffer_is_nan_until_its_transfer_has_ended():
    start_user_buffers("off")
    buffer, x, weight = base.get_ub("qkv_dgrad", False), leaf(TOKENS, 128), leaf(16, 128)
    bulk = {"ub": buffer, "ub_type": tex.CommOverlapType.AG, "bulk_overlap": True}
    for _ in range(2):  # the second time, the buffer holds the right values of the first
        gathered, _ = base.fill_userbuffers_buffer_for_all_gather(buffer, mine(x), None, None)
        too_early = general_gemm(weight, gathered, **workspace(), **bulk)[0]
        assert (
            too_early.isnan().sum() == too_early.numel() // 2 and mine(too_early).isfinite().all()
        )
        assert torch.equal(gathered, x)


def workspace():
    return {"workspace": base.get_workspace()} if RELEASE < (2, 20) else {}


@pytest.mark.parametrize(
    ("exchange", "format_"),
    [("p2p", "sbhd"), ("p2p", "thd"), ("all_gather", "bshd"), ("a2a", "sbhd")],
)
@runs(ranks=2)
def test_context_parallelism_changes_nothing(exchange, format_):
    axis, options = 1 if format_ == "bshd" else 0, {}
    shape = {"sbhd": (32, 2), "bshd": (2, 32), "thd": (32,)}[format_]
    ends = torch.tensor([0, 8, 32] if format_ == "thd" else [0, 32], dtype=torch.int32)
    if format_ == "thd":
        options = {f"cu_seqlens_{side}": ends for side in ("q", "kv", "q_padded", "kv_padded")}
        options |= {"max_seqlen_q": 24, "max_seqlen_kv": 24, "attn_mask_type": "padding_causal"}
    rows = tex.thd_get_partitioned_indices(ends, 32, 2, dist.get_rank()).long()

    def results(attention, q, k, v, seed):
        inputs = [tensor.clone().requires_grad_() for tensor in (q, k, v)]
        output = attention(*inputs, **options)
        return [output, *torch.autograd.grad(output, inputs, seed.flatten(-2))]

    tensors = [torch.randn(*shape, heads, 8).cuda() for heads in (4, 2, 2, 4)]
    attention = te.DotProductAttention(4, 8, num_gqa_groups=2, qkv_format=format_)
    wanted = [result.index_select(axis, rows) for result in results(attention, *tensors)]
    attention.set_context_parallel_group(dist.group.WORLD, [0, 1], torch.cuda.Stream(), exchange)
    assert_same(results(attention, *(t.index_select(axis, rows) for t in tensors)), wanted)


@pytest.mark.parametrize("name", list(RECIPES)[1 : 4 if RELEASE < (2, 20) else None])
@runs(ranks=2)
def test_a_parameter_cast_in_two_fragments_is_the_whole_ones_cast(name):
    with te.fp8_model_init(recipe=RECIPES[name]()):
        weight = te.Linear(256, 256).weight
    master = torch.randn(256 * 256) * torch.rand(256).repeat_interleave(256)
    whole = weight._get_quantizer()(master.view(256, 256))
    start, stop = ((0, 20002), (20002, len(master)))[dist.get_rank()]
    utils.cast_master_weights_to_fp8([weight], [master[start:stop]], [start], dist.group.WORLD)
    assert_same(
        [weight.dequantize().flatten()[start:stop]],
        [whole.dequantize().flatten()[start:stop]],
        1e-7,
    )
