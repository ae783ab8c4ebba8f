"""Lets the reproducers run on a CPU, with nothing of fp8check.

`pretend` turns requests for CUDA into the CPU. TransformerEngine's kernels are mocks that compute
nothing, so a reproducer shows only what its Python and Megatron's do.
"""

from __future__ import annotations

import contextlib
import enum
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

os.environ |= {"TORCH_COMPILE_DISABLE": "1", "NVTE_TORCH_COMPILE": "0"}
_BACKENDS = "NVTE_F16_arbitrary_seqlen NVTE_FP8 NVTE_No_Backend"
_DTYPES = (
    "kByte kInt32 kFloat32 kFloat16 kBFloat16 "
    "kFloat8E4M3 kFloat8E5M2 kFloat8E8M0 kFloat4E2M1 kFloat8UE5M3"
)


class _OnTheCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        is_move = func is torch.Tensor.to and str(args[-1]).startswith("cuda")
        if is_move or func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if func is torch.device and str(args[0]).startswith("cuda"):
            return func("cpu")
        options = dict(kwargs or {})
        if "device" in options and str(options["device"]) != "meta":
            options["device"] = "cpu"
        return func(*args, **options)


def pretend() -> None:
    vars(torch.cuda).update(
        current_device=lambda: "cpu",
        current_stream=mock.MagicMock(),
        default_stream=mock.MagicMock(),
        Stream=mock.MagicMock,
        Event=mock.MagicMock,
        stream=contextlib.nullcontext,
        synchronize=mock.MagicMock(),
        get_device_capability=lambda *_: (9, 0),
        get_device_properties=lambda *_: mock.MagicMock(major=9, minor=0),
        get_rng_state=lambda *_: torch.get_rng_state(),
    )
    contextlib.ExitStack().enter_context(_OnTheCpu())  # for the rest of the process


def hide_transformer_engine() -> None:
    sys.modules["transformer_engine"] = None  # type: ignore[assignment]


def mock_kernels() -> Any:
    """Imports TransformerEngine's Python, and returns what stands for its compiled module."""
    os.environ["NVTE_PROJECT_BUILDING"] = "1"  # it then loads no CUDA library
    kernels = mock.MagicMock(__spec__=None, __all__=[])
    numbered: Any = enum.IntEnum
    kernels.DType = numbered("DType", _DTYPES, start=0)
    kernels.NVTE_Fused_Attn_Backend = numbered("Backend", _BACKENDS)
    kernels.get_cudnn_version.return_value = 91400
    kernels.get_cublasLt_version.return_value = 130000
    sys.modules["transformer_engine_torch"] = kernels
    # The package would load the real module before its loader can be replaced.
    sys.modules["transformer_engine.pytorch"] = None  # type: ignore[assignment]
    import transformer_engine.common

    del sys.modules["transformer_engine.pytorch"]
    transformer_engine.common.load_framework_extension = mock.MagicMock()
    sys.modules["transformer_engine.pytorch.onnx_extensions"] = mock.MagicMock()
    import transformer_engine.pytorch

    torch.cuda.is_available = lambda: True  # its modules ask
    return kernels


def reproduce(shows_bug: Callable[[], bool], ranks: int = 1) -> None:
    """Calls `shows_bug` on each rank, and prints whether it held on any."""

    def on_rank(rank: int, folder: str) -> None:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
        torch.manual_seed(0)
        shown = torch.tensor(int(shows_bug()))
        dist.all_reduce(shown)
        if rank == 0:
            print("the bug shows" if shown else "the bug does not show", flush=True)
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        start_processes(on_rank, (folder,), nprocs=ranks, start_method="fork")
