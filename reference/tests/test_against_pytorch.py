"""With FP8 off, the core equals a plain float64 PyTorch model, with autograd and torch.optim."""

import collections

import numpy as np
import pytest
import torch
import torch.nn.functional as F

TOLERANCE = 1e-12
SMALL = {
    "layers": 4,
    "hidden": 32,
    "heads": 4,
    "seq": 8,
    "vocab": 48,
    "steps": 3,
    "global_batch": 12,
    "clip": 0.5,
    "adam_eps": 1e-6,  # Adam multiplies the noise of a gradient that is truly 0 by lr / eps
}
LLAMA = {
    "norm": "rmsnorm",
    "activation": "swiglu",
    "position": "rope",
    "kv_heads": 2,
    "tied": False,
    "bias": False,
}
NOISY = {
    "qk_norm": True,
    "kv_heads": 1,
    "label_smoothing": 0.1,
    "masked": True,
    "dropout": 0.2,
    "micro_batch": 2,
}
SGD = {"optimizer": "sgd", "lr": 0.1, "momentum": 0.8}
SHARDED = {
    "tp": 2,
    "pp": 2,
    "vpp": 2,
    "dp": 3,
    "sp": True,
    "overlap": "on",
    "dist_opt": True,
    "bucket_size": 2000,
}

EXPERTS = {"layers": 2, "experts": 4, "ffn": 24, "aux_loss": 0.05, "z_loss": 0.01}
SIGMOID = EXPERTS | LLAMA | {"expert_bias": True, "expert_bias_rate": 0.02, "shared_ffn": 16}
SPARSE = EXPERTS | NOISY | {"experts": 24, "topk": 1, "ffn": 8, "loss_scale": 8.0}
PACKED = {"layers": 2, "seq": 12, "packed": True, "dropout": 0.2, "micro_batch": 2}
MODELS_AND_LAYOUTS = {
    f"{name}-{place}": (model, layout)
    for name, model in {
        "gpt": {},
        "llama": LLAMA,
        "noisy": NOISY,
        "both": LLAMA | NOISY,
        "sgd": SGD,
    }.items()
    for place, layout in {"alone": {}, "sharded": SHARDED | {"recompute": "full"}}.items()
} | {
    "experts-alone": (EXPERTS, {}),
    "experts-ep2-tp2": (EXPERTS, {"tp": 2, "dp": 2, "ep": 2, "overlap": "on"}),
    "sigmoid-folded": (
        SIGMOID,
        {"tp": 2, "sp": True, "cp": 2, "ep": 4, "expert_tp": 1, "grouped_gemm": True},
    ),
    "sigmoid-gathered": (
        SIGMOID,
        {"dp": 4, "ep": 2, "expert_tp": 2, "dispatcher": "allgather", "recompute": "full"},
    ),
    "sparse-ep3-across-cp2": (SPARSE, {"cp": 2, "dp": 3, "ep": 3, "dist_opt": True}),
    "packed-alone": (PACKED, {}),
    "packed-ring3": (PACKED | LLAMA, {"cp": 3, "overlap": "on"}),
    "packed-gathered": (PACKED | NOISY, {"cp": 2, "cp_comm": "all_gather", "tp": 2, "sp": True}),
    "packed-a2a": (PACKED, {"cp": 2, "cp_comm": "a2a", "tp": 2, "recompute": "selective"}),
    "ring4": ({"layers": 2}, {"cp": 4, "pp": 2}),
}


def splitmix(words):
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


class PlainGpt:
    """Takes a whole global batch at once. It shares only the weights' names and the masks' hash."""

    def __init__(self, config, weights):
        self.option = config.get
        self.weights = {name: weight.requires_grad_() for name, weight in weights.items()}
        self.step = 0
        self.positions = None  # [batch, seq], in each token's document
        self.expert_biases = collections.defaultdict(float)
        self.router_losses = []

    def dropout(self, name, x):
        probability = self.option("dropout", 0)
        key = splitmix(np.array([1], dtype=np.uint64))
        for letter in name.encode():
            key = splitmix(key + np.uint64(letter))
        positions = np.arange(self.step * x.numel(), (self.step + 1) * x.numel(), dtype=np.uint64)
        bits = splitmix(key + positions * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
        return (
            x * torch.from_numpy(bits >= int(probability * 2**32)).view(x.shape) / (1 - probability)
        )

    def linear(self, name, x):
        return F.linear(x, self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias"))

    def norm(self, name, x):
        weight = self.weights[f"{name}.weight"]
        if self.option("norm") == "rmsnorm":
            return F.rms_norm(x, weight.shape, weight, 1e-5)
        return F.layer_norm(x, weight.shape, weight, self.weights.get(f"{name}.bias"), 1e-5)

    def rope(self, x):
        half = x.shape[-1] // 2
        angles = self.positions[:, None, :, None] / 10000 ** (torch.arange(half).double() / half)
        turned = torch.complex(x[..., :half], x[..., half:]) * torch.exp(1j * angles)
        return torch.cat([turned.real, turned.imag], -1)

    def attention(self, prefix, x):
        batch, seq, hidden = x.shape
        heads = self.option("heads")
        groups, size = self.option("kv_heads", heads), hidden // heads
        fused = self.linear(f"{prefix}.qkv", x).view(batch, seq, groups, -1, size)
        q, k, v = (
            part.flatten(2, 3).transpose(1, 2) for part in fused.split([heads // groups, 1, 1], 3)
        )
        if self.option("qk_norm"):
            q, k = self.norm(f"{prefix}.q_norm", q), self.norm(f"{prefix}.k_norm", k)
        if self.option("position") == "rope":
            q, k = self.rope(q), self.rope(k)
        # With the identity for values, PyTorch's attention returns its probabilities.
        identity = torch.eye(seq, dtype=x.dtype).expand(batch, groups, seq, seq)
        documents = (self.positions == 0).cumsum(1)
        is_seen = (documents[:, None, :, None] == documents[:, None, None, :]).tril()
        p = F.scaled_dot_product_attention(q, k, identity, is_seen, enable_gqa=True)
        context = self.dropout(f"{prefix}.attention_dropout", p) @ v.repeat_interleave(
            heads // groups, 1
        )
        return self.linear(f"{prefix}.proj", context.transpose(1, 2).flatten(2))

    def mlp(self, prefix, x, suffix=""):
        inner = self.linear(f"{prefix}.fc1{suffix}", x)
        gate, up = inner.chunk(2, -1)
        return self.linear(
            f"{prefix}.fc2{suffix}",
            F.silu(gate) * up if self.option("activation") == "swiglu" else F.gelu(inner),
        )

    def route(self, name, x):
        """Each token's weight for each expert, by Megatron's formulas."""
        logits, topk = self.linear(name, x), self.option("topk", 2)
        experts, is_biased = logits.shape[-1], self.option("expert_bias")
        scores = logits.sigmoid() if is_biased else logits.softmax(-1)

        def marks(values):
            return F.one_hot(values.topk(topk).indices, experts).sum(-2).double()

        shares = scores / scores.sum(-1, keepdim=True)
        balance = (marks(shares).mean(1) * shares.mean(1)).sum(-1).mean() * experts / topk
        self.router_losses.append(self.option("aux_loss") * balance)
        self.router_losses.append(self.option("z_loss") * logits.logsumexp(-1).square().mean())
        if is_biased:
            chosen = marks(scores + self.expert_biases[f"{name}.expert_bias"])
            load = chosen.sum((0, 1))
            moves = self.option("expert_bias_rate") * (load.mean() - load).sign()
            self.expert_biases[f"{name}.expert_bias"] += moves
        else:
            chosen = marks(scores)
        return F.normalize(scores * chosen, p=1, dim=-1) if topk > 1 else scores * chosen

    def feed_forward(self, prefix, x):
        """Every expert takes every token."""
        if not self.option("experts"):
            return self.mlp(prefix, x)
        weights = self.route(f"{prefix}.router", x).split(1, -1)
        y = sum(w * self.mlp(prefix, x, f".expert{expert}") for expert, w in enumerate(weights))
        return y + self.mlp(prefix, x, ".shared") if self.option("shared_ffn") else y

    def loss(self, tokens, lengths):
        embedding = self.weights["embedding.weight"]
        x = F.embedding(tokens[:, :-1], embedding)
        if "position.weight" in self.weights:
            x = x + F.embedding(self.positions, self.weights["position.weight"])
        self.router_losses = []
        x = self.dropout("embedding_dropout", x)
        for prefix in (f"layers.{index}" for index in range(self.option("layers"))):
            x = x + self.dropout(
                f"{prefix}.dropout1", self.attention(prefix, self.norm(f"{prefix}.norm1", x))
            )
            x = x + self.dropout(
                f"{prefix}.dropout2", self.feed_forward(prefix, self.norm(f"{prefix}.norm2", x))
            )
        logits = F.linear(self.norm("final_norm", x), self.weights.get("head.weight", embedding))
        targets = tokens[:, 1:].masked_fill(torch.arange(x.shape[1]) >= lengths[:, None], -100)
        return F.cross_entropy(
            logits.flatten(0, 1),
            targets.flatten(),
            label_smoothing=self.option("label_smoothing", 0),
        )


def assert_close(ours, theirs):
    """Against each tensor's largest value, with a floor: the key bias's true gradient is 0."""
    assert ours.keys() == theirs.keys()
    floor = 1e-3 * max(tensor.abs().max() for tensor in theirs.values())
    for name, tensor in theirs.items():
        assert (ours[name] - tensor).abs().max() <= TOLERANCE * max(tensor.abs().max(), floor), name


@pytest.mark.parametrize(("model", "layout"), MODELS_AND_LAYOUTS.values(), ids=MODELS_AND_LAYOUTS)
def test_losses_gradients_and_updates(train, run_part, model, layout):
    config = SMALL | model
    run = train(**config, **layout, capture=[1, 2, 3])
    data = run_part("data", config)
    tokens, lengths = data["tokens"].chunk(3), data["lengths"].chunk(3)
    assert (len(data["lengths"].unique()) > 1) == config.get("masked", False)
    assert bool((data["positions"][:, 1:] == 0).any()) == config.get("packed", False)
    gpt = PlainGpt(config, run.tensors(1, "master"))
    assert ("head.weight" not in gpt.weights) == config.get("tied", True)
    assert ("position.weight" not in gpt.weights) == (config.get("position") == "rope")
    assert ("layers.0.qkv.bias" in gpt.weights) == config.get("bias", True)
    groups = [
        {"params": [weight], "weight_decay": 0.1 * (weight.dim() == 2)}
        for weight in gpt.weights.values()
    ]
    if model is SGD:
        optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.8)
        states = {"momentum": "momentum_buffer"}
    else:
        optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), eps=config["adam_eps"])
        states = {"adam_m": "exp_avg"}
    for gpt.step in range(3):
        assert_close(run.tensors(gpt.step + 1, "master"), gpt.weights)
        optimizer.zero_grad()
        gpt.positions = data["positions"].chunk(3)[gpt.step]
        loss = gpt.loss(tokens[gpt.step], lengths[gpt.step])
        sum(gpt.router_losses, loss).backward()
        if config.get("expert_bias"):
            assert_close(run.tensors(gpt.step + 1, "buffer"), gpt.expert_biases)
        if model is SPARSE:
            assert any(not weight.grad.any() for weight in gpt.weights.values())  # an idle expert
        assert run.metric("loss")[gpt.step] == pytest.approx(loss.item(), rel=TOLERANCE)
        assert_close(
            run.tensors(gpt.step + 1, "grad"), {name: w.grad for name, w in gpt.weights.items()}
        )
        norm = torch.nn.utils.clip_grad_norm_(gpt.weights.values(), config["clip"]).item()
        assert norm > config["clip"]
        assert run.metric("grad_norm")[gpt.step] == pytest.approx(norm, rel=TOLERANCE)
        for role, key in states.items() if gpt.step == 2 else ():
            kept = {name: optimizer.state[weight][key] for name, weight in gpt.weights.items()}
            assert_close(run.tensors(3, role), kept)
        optimizer.step()
    assert_close(run.tensors(3, "updated"), gpt.weights)


@pytest.mark.parametrize("layout", [{}, SHARDED | {"offload": "on"}], ids=["alone", "sharded"])
@pytest.mark.parametrize("model", [{}, LLAMA], ids=["gpt", "llama"])
def test_muon(train, run_part, monkeypatch, model, layout):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # Muon's iteration stays wide
    config = SMALL | model | {"optimizer": "muon", "momentum": 0.8}
    run = train(**config, **layout, capture=[1, 2, 3])
    data = run_part("data", config)
    gpt = PlainGpt(config, run.tensors(1, "master"))
    matrices = {
        name: weight
        for name, weight in gpt.weights.items()
        if name.startswith("layers.") and weight.dim() == 2
    }
    muon = torch.optim.Muon(
        matrices.values(), lr=1e-3, weight_decay=0.1, momentum=0.8, adjust_lr_fn="match_rms_adamw"
    )
    rest = [
        {"params": [weight], "weight_decay": 0.1 * (weight.dim() == 2)}
        for name, weight in gpt.weights.items()
        if name not in matrices
    ]
    adamw = torch.optim.AdamW(rest, lr=1e-3, betas=(0.9, 0.95), eps=config["adam_eps"])
    for step, batch in enumerate(
        zip(data["tokens"].chunk(3), data["lengths"].chunk(3), strict=True)
    ):
        assert_close(run.tensors(step + 1, "master"), gpt.weights)
        muon.zero_grad()
        adamw.zero_grad()
        gpt.positions = data["positions"].chunk(3)[step]
        loss = gpt.loss(*batch)
        loss.backward()
        assert run.metric("loss")[step] == pytest.approx(loss.item(), rel=TOLERANCE)
        torch.nn.utils.clip_grad_norm_(gpt.weights.values(), config["clip"])
        if step == 2:
            kept = {name: muon.state[w]["momentum_buffer"] for name, w in matrices.items()}
            assert_close(run.tensors(3, "momentum"), kept)
            assert run.tensors(3, "adam_m").keys() == gpt.weights.keys() - matrices.keys()
        muon.step()
        adamw.step()
    assert_close(run.tensors(3, "updated"), gpt.weights)
