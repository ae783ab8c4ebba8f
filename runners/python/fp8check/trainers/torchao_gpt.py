"""Trains with torchao's float8 layers, under DTensor tensor parallelism and FSDP2."""

from __future__ import annotations

import dataclasses
from types import SimpleNamespace

import torch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torchao import float8

from fp8check.trainers.common import microbatches, run_case
from fp8check.trainers.torchao_model import Decoder

_RECIPES = {"current": "tensorwise", "rowwise": "rowwise", "rowwise_gw_hp": "rowwise_with_gw_hp"}


def convert_to_fp8(model: Decoder, case: SimpleNamespace) -> None:
    config = dataclasses.replace(
        float8.Float8LinearConfig.from_recipe_name(_RECIPES[case.fp8]),
        enable_fsdp_float8_all_gather=case.fp8_param_gather,
        emulate=case.device == "cpu",
    )
    float8.convert_to_float8_training(model.layers, config=config)


def shard(model: Decoder, mesh: DeviceMesh) -> None:
    """FSDP2 also holds the fp32 masters and casts them to bf16, so one rank uses it too."""
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for layer in model.layers:
        if mesh["tp"].size() > 1:
            by_output = {
                name: ColwiseParallel() for name in ("query", "key", "value", "gate", "up")
            }
            by_input = {name: RowwiseParallel() for name in ("out", "down")}
            parallelize_module(layer, mesh["tp"], {**by_output, **by_input})
        fully_shard(layer, mesh=mesh["dp"], mp_policy=policy)
    fully_shard(model, mesh=mesh["dp"], mp_policy=policy)


def clip_gradients(model: Decoder, limit: float) -> None:
    """clip_grad_norm_ cannot mix meshes, and only the projections are on the TP mesh."""
    by_mesh: dict[DeviceMesh, list[torch.Tensor]] = {}
    for parameter in model.parameters():
        assert isinstance(parameter, DTensor)
        by_mesh.setdefault(parameter.device_mesh, []).append(parameter)
    norms = []
    for group in by_mesh.values():
        norm = torch.nn.utils.get_total_norm([p.grad for p in group if p.grad is not None])
        assert isinstance(norm, DTensor)
        norms.append(norm.full_tensor())
    total = torch.stack(norms).norm()
    for group in by_mesh.values():
        torch.nn.utils.clip_grads_with_norm_(group, limit, total)


def train(case: SimpleNamespace, device: torch.device) -> None:
    mesh = init_device_mesh(device.type, (case.dp, case.tp), mesh_dim_names=("dp", "tp"))
    torch.manual_seed(case.seed)
    model = Decoder(case).to(device)
    if case.fp8 != "off":
        convert_to_fp8(model, case)
    shard(model, mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=case.lr, weight_decay=0.1, foreach=False)
    for step in range(1, case.steps + 1):
        if case.fp8_param_gather and case.precompute_scales:
            float8.precompute_float8_dynamic_scale_for_fsdp(model)
        batches = microbatches(case, step, mesh["dp"].get_local_rank())
        for tokens in (batch.to(device) for batch in batches):
            logits = model(tokens[:, :-1]).float().flatten(0, 1)
            loss = torch.nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())
            (loss / len(batches)).backward()
        clip_gradients(model, 1.0)
        optimizer.step()
        optimizer.zero_grad()


def main() -> None:
    run_case(train)


if __name__ == "__main__":
    main()
