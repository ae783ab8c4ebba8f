"""Runs a trainer that asks for NCCL over Gloo: on the CPU, or where its ranks share one GPU.

A waiting NCCL rank spins on the GPU, and so holds up the very ranks that it waits for.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only

from fp8check.errors import UnsupportedError
from fp8check.patching import Function, wrap

# The methods of a process group that write their first argument.
_WRITING = """allreduce allreduce_coalesced broadcast reduce gather scatter recv recv_anysource
allgather _allgather_base allgather_into_tensor_coalesced alltoall alltoall_base
reduce_scatter _reduce_scatter_base reduce_scatter_tensor_coalesced"""


def replace_nccl() -> None:
    for name in ("init_process_group", "new_group"):
        wrap(dist.distributed_c10d, name, _over_gloo)
    wrap(dist.distributed_c10d, "_coalescing_manager", _coalescing_in_python)
    for name in ("send", "recv"):
        wrap(dist, f"ProcessGroup.{name}", _Transfer)
    wrap(dist, "ProcessGroup.allgather_into_tensor_coalesced", _gather_bytes)
    wrap(dist, "ProcessGroup.allgather", _gather_unequal)
    for name in ("all_reduce", "reduce_scatter_tensor"):
        wrap(dist.distributed_c10d, name, _multiplying_first)


def stage_through_host() -> None:
    """Gloo takes GPU tensors for only some operations. Results arrive when they are awaited."""
    for name in _WRITING.split():
        wrap(dist, f"ProcessGroup.{name}", _Staged)
    wrap(dist, "ProcessGroup.send", _send_from_host)


def _over_gloo(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    for option in ("device_id", "pg_options"):
        kwargs.pop(option, None)
    if "nccl" in str(kwargs.get("backend")):
        kwargs["backend"] = "gloo"
    return original(*("gloo" if value == "nccl" else value for value in args), **kwargs)


def _coalescing_in_python(
    original: Function, /, group: object = None, device: object = None, async_ops: bool = False
) -> Any:
    """With a device, torch would ask the backend to coalesce, which Gloo cannot."""
    return original(group, None, async_ops)


class _Transfer:
    """NCCL's send or receive may be awaited again. Gloo's would then wait for another one."""

    def __init__(self, start: Function, /, *args: Any, **kwargs: Any) -> None:
        # An alias keeps the memory: Megatron frees a stage's output while it is being sent.
        aliases = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
        self._work, self._is_done = start(*aliases, **kwargs), False

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        self._is_done = self._is_done or self._work.wait(*args, **kwargs)
        return self._is_done

    def __getattr__(self, name: str) -> object:
        return getattr(self._work, name)


def _gather_bytes(
    original: Function,
    group: dist.ProcessGroup,
    outputs: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    /,
    *options: object,
) -> Any:
    """NCCL gathers tensors of several types at once. Gloo would convert them to the first's."""
    if len({tensor.dtype for tensor in inputs}) > 1:
        outputs, inputs = (
            [tensor.detach().view(-1).view(torch.uint8) for tensor in tensors]
            for tensors in (outputs, inputs)
        )
    return original(group, outputs, inputs, *options)


def _gather_unequal(original: Function, group: dist.ProcessGroup, /, *args: Any, **kw: Any) -> Any:
    """NCCL gathers parts of different sizes, by one broadcast from each rank. Gloo refuses them."""
    outputs, inputs, *_ = args
    if not isinstance(outputs[0], list) or len({part.shape for part in outputs[0]}) == 1:
        return original(group, *args, **kw)
    outputs[0][group.rank()].detach().copy_(inputs[0].detach())
    for rank, part in enumerate(outputs[0]):
        work = dist.broadcast(part.detach(), group=group, group_src=rank, async_op=True)
        work.wait()
    return work


def _multiplying_first(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Only NCCL has the sum that multiplies each rank's terms by a factor."""
    call = inspect.signature(original).bind(*args, **kwargs)
    given = call.arguments
    if given.get("op") == dist.ReduceOp.PREMUL_SUM:
        _, factor = given["op"].__getstate__()
        given["op"] = dist.ReduceOp.SUM
        if "input" in given:
            given["input"] = given["input"] * factor
        else:
            given["tensor"].data.mul_(factor)
    return original(*call.args, **call.kwargs)


def _on_host(arguments: Any) -> Any:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise UnsupportedError("a CUDA graph cannot hold Gloo's collectives: use --transport nccl")
    return tree_map_only(torch.Tensor, _host_copy, arguments)


def _host_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _send_from_host(original: Function, group: dist.ProcessGroup, /, *args: Any) -> Any:
    return original(group, *_on_host(args))


class _Staged:
    """An operation on host copies of its tensors."""

    def __init__(self, start: Function, group: dist.ProcessGroup, /, *args: Any, **kw: Any) -> None:
        copies = _on_host(args)
        self._results = tree_leaves(args[0])
        self._pending = tree_leaves(copies[0])
        self._work = start(group, *copies, **kw)

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        if self._pending:
            self._work.wait(*args, **kwargs)
            for result, copy in zip(self._results, self._pending, strict=True):
                result.data.copy_(copy)  # as under NCCL, autograd sees no write
            self._pending = []
        return True

    def is_completed(self) -> bool:
        return bool(self._work.is_completed()) and self.wait()

    def get_future(self) -> torch.futures.Future[list[torch.Tensor]]:
        self.wait()
        future: torch.futures.Future[list[torch.Tensor]] = torch.futures.Future()
        future.set_result(self._results)
        return future

    def __getattr__(self, name: str) -> object:
        return getattr(self._work, name)
