"""A Megatron trainer as it runs without fp8check: one torchrun, with no probe, record or check."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from typing import Any

from benchmarks.bench import Bench, Unavailable, note

DEVICE = "cuda"

# As the harness does where ranks share a GPU: NCCL must take each for a host of its own.
_ON_ONE_GPU = 'NCCL_HOSTID=rank-$RANK LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 exec "$0" "$@"'
# And as the manifests do.
_VARIABLES = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "TORCH_COMPILE_DISABLE": "1",
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "0",
    "OMP_NUM_THREADS": "1",
}
_SHIPPED_TRAINER = (sys.executable, "-m", "fp8check.trainers.megatron_gpt")


def require(*modules: str, variable: str = "") -> None:
    for module in modules:
        if not importlib.util.find_spec(module):
            raise Unavailable(f"needs {module} in {sys.executable}")
    if variable and variable not in os.environ:
        raise Unavailable(f"needs {variable}")


def launch(bench: Bench, case: dict[str, Any], command: Sequence[str] = _SHIPPED_TRAINER) -> float:
    """Gives the seconds."""
    config = bench.write("config.json", case["config"] | {"device": DEVICE, "transport": "nccl"})
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--no-python")
    place = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    ranks = ("--nproc-per-node", case["ranks"], "sh", "-c", _ON_ONE_GPU, *command)
    variables = _VARIABLES | {"FP8CHECK_CONFIG": str(config)}
    seconds = bench.time(*torchrun, *place, *ranks, variables=variables).seconds
    note(f"torchrun, {case['id']}: {seconds:.1f} s")
    return seconds
