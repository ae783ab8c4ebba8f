"""A user's own script on TransformerEngine, written for GPUs. It imports nothing of fp8check."""

import contextlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
import transformer_engine.pytorch as te
from torch import nn
from torch.distributed.fsdp import fully_shard
from transformer_engine.common import recipe as recipes

case = SimpleNamespace(**json.loads(Path(os.environ["FP8CHECK_CONFIG"]).read_text()))
TOKENS, MICROBATCHES, WIDTH = 128, 2, case.hidden
BF16 = {"params_dtype": torch.bfloat16}


class Modules(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = te.Linear(WIDTH, WIDTH, name="first", **BF16)
        self.second = te.LayerNormLinear(WIDTH, WIDTH, name="second", **BF16)
        self.mlp = te.LayerNormMLP(WIDTH, WIDTH, activation="swiglu", name="mlp", **BF16)

    def forward(self, x, cache):
        for layer in self.children():
            x = x + layer(x, is_first_microbatch=cache)
        return x


class Layer(nn.Module):
    """Its query, key and value weights are parameters of their own, and are cast as one."""

    def __init__(self):
        super().__init__()
        no_dropout = {"hidden_dropout": 0, "attention_dropout": 0}
        self.layer = te.TransformerLayer(WIDTH, WIDTH, 2, **no_dropout, **BF16)

    def forward(self, x, cache):
        return self.layer(x.unsqueeze(1), is_first_microbatch=cache).squeeze(1)


class Ops(nn.Module):
    def __init__(self):
        super().__init__()
        self.ops = te.ops.Sequential(
            te.ops.LayerNorm(WIDTH, dtype=torch.bfloat16),
            te.ops.Linear(WIDTH, WIDTH, dtype=torch.bfloat16),
            te.ops.GELU(),
            te.ops.Linear(WIDTH, WIDTH, bias=False, dtype=torch.bfloat16),
        )

    def forward(self, x, cache):
        return self.ops(x)


class Experts(nn.Module):
    """The second of three experts is always idle."""

    def __init__(self, **options):
        super().__init__()
        self.experts = te.GroupedLinear(3, WIDTH, WIDTH, bias=False, **options, **BF16)
        self.on_gpu = bool(options)

    def forward(self, x, cache):
        splits = [TOKENS, 0, TOKENS]
        splits = torch.tensor(splits, device="cuda") if self.on_gpu else splits
        out = self.experts(torch.cat([x, x.flip(1)]), splits, is_first_microbatch=cache)
        return out[:TOKENS] + out[TOKENS:]


def tied():
    model = Modules()
    model.second.weight = model.first.weight
    return model


MODELS = {
    "modules": Modules,
    "tied": tied,
    "layer": Layer,
    "ops": Ops,
    "experts": Experts,
    "grouped_tensor": lambda: Experts(use_grouped_tensor=True),
    "one_weight": lambda: Experts(use_grouped_tensor=True, single_grouped_weight=True),
}
RECIPES = {
    "delayed": lambda: recipes.DelayedScaling(
        margin=case.margin, amax_history_len=3, reduce_amax=case.reduce_amax
    ),
    "current": recipes.Float8CurrentScaling,
    "block": recipes.Float8BlockScaling,
    "mxfp8": recipes.MXFP8BlockScaling,
    "nvfp4": recipes.NVFP4BlockScaling,
}


def start_inspecting():
    import nvdlfw_inspect.api as debug

    features = str(Path(te.__file__).parents[1] / "debug" / "features")
    settings = str(Path(__file__).with_name(f"{case.inspect}.yaml"))
    debug.initialize(settings, feature_dirs=[features], log_dir=os.environ["FP8CHECK_OUT"])
    return debug


def make_optimizer(model):
    if case.optimizer == "adamw":
        return torch.optim.AdamW(model.parameters(), lr=1e-3)
    remainders = case.optimizer == "remainders"
    return te.optimizers.FusedAdam(
        model.parameters(), lr=1e-3, master_weights=True, store_param_remainders=remainders
    )


def main():
    dist.init_process_group("nccl")
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    debug = start_inspecting() if case.inspect != "off" else None
    recipe = RECIPES[case.fp8]()
    with te.fp8_model_init(recipe=recipe) if case.fp8_params else contextlib.nullcontext():
        model = MODELS[case.model]()
    if case.fsdp:
        for part in (*model.children(), model):
            fully_shard(part)
    optimizer = make_optimizer(model)
    checkpoint, first_step = Path(sys.argv[1], f"{rank}.pt"), 1
    if "--resume" in sys.argv:
        saved = torch.load(checkpoint, weights_only=False)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first_step = case.resume_at + 1
    for step in range(first_step, case.steps + 1):
        for index in range(MICROBATCHES):
            generator = torch.Generator().manual_seed(100 * step + world * index + rank)
            x = torch.randn(TOKENS, WIDTH, generator=generator).to("cuda", torch.bfloat16)
            arguments = (x.requires_grad_(), index == 0 if case.cache else None)
            with te.fp8_autocast(fp8_recipe=recipe):
                y = te.checkpoint(model, *arguments) if case.recompute else model(*arguments)
            (y.float().square().mean() / MICROBATCHES).backward()
        for parameter in () if case.fsdp or world == 1 else model.parameters():
            dist.all_reduce(parameter.grad)
            parameter.grad /= world
        optimizer.step()
        optimizer.zero_grad()
        if debug:
            debug.step()
        if step == case.resume_at:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, checkpoint)
            break
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
