"""TransformerEngine's modules on the emulation, against PyTorch's own operators and autograd."""

import pytest
import torch
import torch.distributed as dist
import transformer_engine.pytorch as te
import transformer_engine_torch as tex
from support import RECIPES, assert_same, autocast, leaf, recent, runs, with_grads
from torch.nn import functional
from transformer_engine.pytorch import router
from transformer_engine.pytorch.attention.rope import apply_rotary_pos_emb
from transformer_engine.pytorch.tensor.float8_blockwise_tensor import Float8BlockQuantizer

from fp8check.errors import UnsupportedError

ACTIVATIONS = {
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "srelu": lambda x: x.relu().square(),
    "swiglu": lambda x: functional.silu(x[..., :48]) * x[..., 48:],
}


@pytest.mark.parametrize(
    ("norm", "activation"), [("LayerNorm", "gelu"), ("RMSNorm", "swiglu"), ("RMSNorm", "srelu")]
)
def test_an_mlp_has_float64s_precision(norm, activation):
    mlp = te.LayerNormMLP(32, 48, normalization=norm, activation=activation)
    mlp.bias_gelu_nvfusion = False  # TransformerEngine's own Python, with constants of 8 digits
    for parameter in mlp.parameters():
        parameter.data.normal_()
    x = leaf(4, 2, 32)
    if norm == "LayerNorm":
        normal = functional.layer_norm(x, [32], mlp.layer_norm_weight, mlp.layer_norm_bias)
    else:
        normal = functional.rms_norm(x, [32], mlp.layer_norm_weight, 1e-5)
    hidden = ACTIVATIONS[activation](functional.linear(normal, mlp.fc1_weight, mlp.fc1_bias))
    wanted = functional.linear(hidden, mlp.fc2_weight, mlp.fc2_bias)
    inputs = (x, *mlp.parameters())
    assert_same(with_grads(mlp(x), *inputs), with_grads(wanted, *inputs))


@pytest.mark.parametrize("name", list(RECIPES)[1:])
@runs(exact=False)
def test_each_recipe_trains_a_bf16_layer_within_its_formats_error(name):
    options = {"params_dtype": torch.bfloat16, "hidden_dropout": 0, "attention_dropout": 0}
    layer, x = te.TransformerLayer(128, 128, 2, **options), leaf(64, 2, 128)
    weight = layer.layernorm_mlp.fc1_weight
    wanted = with_grads(layer(x), weight)[1].float()
    with autocast(name):
        output = layer(x)
    error = (with_grads(output, weight)[1] - wanted).norm() / wanted.norm()
    low, high = (0.12, 0.4) if name == "nvfp4" else (0.02, 0.12)  # one and three bits of mantissa
    assert output.dtype == torch.bfloat16 and low < error < high


@pytest.mark.parametrize("options", [{}, {"window_size": (5, 0)}, {"softmax_type": "learnable"}])
def test_fused_attention_is_scaled_dot_product_attention(options):
    attention = te.DotProductAttention(4, 8, num_gqa_groups=2, qkv_format="bshd", **options)
    q, k, v = leaf(2, 16, 4, 8), leaf(2, 16, 2, 8), leaf(2, 16, 2, 8)
    keys, values = (tensor.transpose(1, 2).repeat_interleave(2, 1) for tensor in (k, v))
    visible = torch.ones(16, 16).tril().triu(-options.get("window_size", [16])[0]).bool()
    scores = (q.transpose(1, 2) @ keys.mT / 8**0.5).masked_fill(~visible, -torch.inf)
    for offset in attention.parameters():
        offset.data.normal_()
        scores = torch.cat([scores, offset.view(1, 4, 1, 1).expand(2, 4, 16, 1)], -1)
    wanted = (scores.softmax(-1)[..., :16] @ values).transpose(1, 2).flatten(2)
    attention.unfused_attention = None
    inputs = (q, k, v, *attention.parameters())
    assert_same(with_grads(attention(q, k, v), *inputs), with_grads(wanted, *inputs))


def test_attentions_backward_drops_what_its_forward_dropped():
    attention = te.DotProductAttention(2, 8, attention_dropout=0.5, qkv_format="bshd")
    q, k, v = (leaf(1, 16, 2, 8) for _ in range(3))
    output = attention(q, k, v)
    (dv,) = torch.autograd.grad(output.sum(), v)
    assert_same([(dv * v).sum()], [output.sum()])  # the output is linear in v
    assert not torch.equal(output, attention(q, k, v))


def test_fused_rope_is_the_unfused_one():
    x, angles = leaf(8, 2, 3, 16), torch.randn(8, 1, 1, 8)
    fused, unfused = (apply_rotary_pos_emb(x, angles, fused=choice) for choice in (True, False))
    assert_same(with_grads(fused, x), with_grads(unfused, x))


@pytest.mark.parametrize("function", ["softmax", "sigmoid"])
def test_routing_there_and_back_weights_each_token_by_its_probabilities(function):
    x, logits = leaf(16, 8), leaf(16, 4)
    probs, chosen = router.fused_topk_with_score_function(
        logits, 2, False, None, None, 1.0, function, None
    )
    permuted, rows = te.moe_permute(x, chosen, 32)
    gains = torch.arange(1.0, 5.0)
    by_experts = permuted * gains.repeat_interleave(chosen.sum(0))[:, None]
    _, scores = router.fused_compute_score_for_moe_aux_loss(logits, 2, function)
    found = te.moe_unpermute(by_experts, rows, probs, x.shape)
    found = found + router.fused_moe_aux_loss(scores, chosen.sum(0), 16, 4, 2, 0.5)

    active = logits.exp() if function == "softmax" else logits.sigmoid()
    is_best = logits >= logits.topk(2).values[:, 1:]
    shares = functional.normalize(active * is_best, 1)
    loss = (functional.normalize(active, 1).sum(0) * is_best.sum(0)).sum() / 256
    wanted = x * (shares @ gains)[:, None] + loss
    assert_same(with_grads(found, x, logits), with_grads(wanted, x, logits))


@runs(ranks=2)
def test_cross_entropy_over_a_shared_vocabulary():
    logits, target = leaf(2, 4, 16), torch.randint(16, (2, 4))
    mine = logits.chunk(2, -1)[dist.get_rank()].contiguous()
    found = with_grads(te.parallel_cross_entropy(mine, target, 0, False, dist.group.WORLD), mine)
    loss, grad = with_grads(functional.cross_entropy(logits.mT, target, reduction="none"), logits)
    assert_same(found, [loss, grad.chunk(2, -1)[dist.get_rank()]])


def grouped_results(name, sizes, **options):
    torch.manual_seed(1)
    x, experts = leaf(sum(sizes), 128), te.GroupedLinear(3, 128, 128, **options)
    for parameter in experts.parameters():
        parameter.data.normal_()
    with autocast(name):
        output = experts(x, torch.tensor(sizes).cuda() if options else sizes)
    return x, experts, with_grads(output, x, experts.weight0, experts.weight2, experts.bias2)


@pytest.mark.parametrize("name", ["off", "current", "block"])
def test_a_grouped_gemm_is_one_gemm_for_each_expert(name):
    x, experts, found = grouped_results(name, [32, 0, 16])
    layers, outputs = [te.Linear(128, 128) for _ in range(2)], []
    for number, layer, tokens in zip((0, 2), layers, x.split([32, 16]), strict=True):
        layer.weight.data.copy_(getattr(experts, f"weight{number}"))
        layer.bias.data.copy_(getattr(experts, f"bias{number}"))
        with autocast(name):
            outputs.append(layer(tokens))
    first, last = layers
    assert_same(found, with_grads(torch.cat(outputs), x, first.weight, last.weight, last.bias))


@recent
@pytest.mark.parametrize("name", ["off", "current", "block", "mxfp8", "nvfp4"])
def test_grouped_tensors_change_no_value(name):
    wanted = grouped_results(name, [256, 0, 128])[2]
    tex.te_general_grouped_gemm = None
    assert_same(grouped_results(name, [256, 0, 128], use_grouped_tensor=True)[2], wanted)


@pytest.mark.parametrize("options", [{}, {"master_weights": True, "store_param_remainders": True}])
def test_fused_adam_is_adamw(options):
    ours = leaf(8, 4)
    theirs = ours.detach().clone().requires_grad_()
    settings = {"lr": 0.1, "weight_decay": 0.2}
    optimizers = [
        te.optimizers.FusedAdam([ours], exp_avg_dtype=torch.uint8, **settings, **options),
        torch.optim.AdamW([theirs], **settings),
    ]
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(8, 4)
        for optimizer in optimizers:
            optimizer.step()
    assert_same([ours], [theirs])


@recent
def test_small_activations_are_offloaded_and_come_back():
    layers, x = [te.Linear(32, 32) for _ in range(2)], leaf(16, 32)
    wanted = with_grads(layers[1](layers[0](x * 2)), x, layers[0].weight)
    context, synchronize = te.get_cpu_offload_context(True, num_layers=1, model_layers=2)
    output = x * 2
    for layer in layers:
        with context:
            output = layer(output)
        output = synchronize(output)
    assert context.offload_synchronizer.get_offloaded_total_size_mb() > 0
    assert_same(with_grads(output, x, layers[0].weight), wanted)


def test_what_is_lacking_is_unsupported_by_name():
    with pytest.raises(UnsupportedError, match=r"transformer_engine_torch\.copy_to_kv_cache"):
        tex.copy_to_kv_cache()
    attention, x = te.DotProductAttention(2, 16, qkv_format="bshd"), leaf(1, 16, 2, 16)
    with (
        pytest.raises(UnsupportedError, match="fp8_dpa"),
        te.fp8_autocast(fp8_recipe=RECIPES["delayed"](fp8_dpa=True)),
    ):
        attention(x, x.clone(), x.clone())


def test_a_cast_with_no_output_is_refused_as_by_the_kernel():
    quantizer = Float8BlockQuantizer(tex.DType.kFloat8E4M3, rowwise=False, columnwise=False)
    with pytest.raises(RuntimeError, match="Either rowwise or columnwise"):
        quantizer(torch.ones(16, 16))


def test_the_default_recipe_is_hoppers():
    with te.fp8_autocast():
        assert te.module.base.FP8GlobalStateManager.get_fp8_recipe().delayed()
