"""What PyTorch's parallelism lacks on the CPU: ring attention, and two of NCCL's ways."""

from __future__ import annotations

import functools
import inspect
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch._ops import OpOverload
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only

from fp8check.patching import Function, when_imported, wrap, wrap_when_imported

CONTEXT_PARALLEL = "torch.distributed.tensor.experimental._context_parallel._attention"
_FSDP = "torch.distributed.fsdp._fully_shard._fsdp_collectives"

_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_TOKENS = 2  # the axis


def install() -> None:
    def add_handlers(rings: ModuleType) -> None:
        for operator in (_FORWARD, _BACKWARD):
            rings.custom_ops.setdefault(operator, functools.partial(_attend_in_ring, rings))

    when_imported(CONTEXT_PARALLEL, add_handlers)
    wrap_when_imported(_FSDP, "_get_gradient_divide_factors", _dividing_after_the_sum)
    wrap(dist, "ProcessGroup._allgather_base", _outside_autograd)


def _attend_in_ring(rings: Any, operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
    """PyTorch's own ring, around the CPU's kernel."""
    names = (argument.name for argument in operator._schema.arguments)
    given = {"is_causal": False, **dict(zip(names, args, strict=False)), **kwargs}
    mesh, placements = given["query"].device_mesh, given["query"].placements
    local = {
        name: value._local_tensor if isinstance(value, DTensor) else value
        for name, value in given.items()
    }
    if operator is _FORWARD:
        results = rings._templated_ring_attention(mesh.get_group(), _TOKENS, operator, **local)
    else:
        results = rings._templated_ring_attention_backward(
            mesh.get_group(), _TOKENS, operator, grad_out_name="grad_out", **local
        )
    return tuple(DTensor.from_local(each, mesh, placements) for each in results)


def _outside_autograd(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """NCCL gathers into a tensor that requires a gradient. Gloo's copies into it are refused."""
    return original(*tree_map_only(torch.Tensor, torch.Tensor.detach, args), **kwargs)


def _dividing_after_the_sum(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """With a divisor of the trainer's, FSDP2 asks for a reduction that only NCCL has."""
    call = inspect.signature(original).bind(*args, **kwargs)
    group = call.arguments["reduce_scatter_group"] or call.arguments["all_reduce_group"]
    if call.arguments.get("factor") is not None and dist.get_backend(group) == "gloo":
        call.arguments["force_sum_reduction_for_comms"] = True
    return original(*call.args, **call.kwargs)
