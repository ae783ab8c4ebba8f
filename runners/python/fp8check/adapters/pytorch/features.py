"""Where PyTorch does the work of each feature."""

from __future__ import annotations

from fp8check.adapters.pytorch.cpu import CONTEXT_PARALLEL
from fp8check.patching import Arguments
from fp8check.probe.features import Site, always


def _redistribution(call: Arguments) -> dict[str, object]:
    if call["self"].dim() == 0:  # such as the norm of FSDP2's gradients
        return {}
    moves = list(zip(call["self"].placements, call["placements"] or (), strict=False))
    reduces = [new for old, new in moves if old.is_partial() and not new.is_partial()]
    return {"tp": reduces, "sp": any(new.is_shard() for new in reduces)}


def _fsdp_reduction(call: Arguments) -> dict[str, object]:
    groups = (call["reduce_scatter_group"], call["all_reduce_group"])
    shards, replicas = (group is not None and group.size() > 1 for group in groups)
    return {"fsdp": True, "dp": shards or replicas, "hsdp": replicas}


_FSDP = "torch.distributed.fsdp._fully_shard._fsdp_collectives"

SITES = (
    Site(
        "torch.nn.parallel.distributed",
        "DistributedDataParallel._post_forward",
        lambda call: {"dp": call["self"].process_group.size() > 1},
    ),
    Site("torch.distributed.tensor._api", "DTensor.redistribute", _redistribution),
    Site("torch.distributed.pipelining.schedules", "_batch_p2p", always("pp")),
    Site("torch._dynamo.output_graph", "OutputGraph.call_user_compiler", always("compile")),
    Site(_FSDP, "foreach_reduce", _fsdp_reduction),
    Site(CONTEXT_PARALLEL, "_templated_ring_attention", always("cp")),
    Site("torch.distributed.tensor.parallel.loss", "_nll_loss_forward", always("loss_parallel")),
    Site("torch.utils.checkpoint", "_recomputation_hook.__init__", always("recompute")),
    Site("torch.utils.checkpoint", "CheckpointFunction.backward", always("recompute")),
)
