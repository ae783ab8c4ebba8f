"""fp8check against megatron-core under one torchrun for each case, one case at a time.

The peer is the shipped megatron-core trainer in bf16, with no probe, record or check. fp8check's
time includes its baselines, twins, noise runs, checks and reports.
"""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Cost, Figure, Unavailable, note

DEVICE, TRANSPORT = "cuda", "nccl"
_TRAINER = "fp8check.trainers.megatron_gpt"

_FOUR_LAYOUTS = {
    "config": {
        "numerics": "native",
        "layers": 4,
        "hidden": 256,
        "heads": 4,
        "seq": 128,
        "vocab": 512,
        "micro_batch": 2,
        "global_batch": 8,
        "steps": 20,
        "dist_opt": True,
    },
    "matrix": {"tp": [1, 2], "pp": [1, 2]},
}

_TWENTY_FOUR_CASES = {
    "config": {"numerics": "native"},
    "matrix": {
        "layout": {"one": {}, "tp2": {"tp": 2}, "pp2": {"pp": 2}, "dp2": {"dp": 2}},
        "optimizer": {
            "plain": {},
            "sharded": {"dist_opt": True},
            "overlapped": {"dist_opt": True, "overlap": "on"},
        },
        "recompute": [False, True],
    },
}

# As the harness does where ranks share a GPU: NCCL must take each for a host of its own.
_ON_ONE_GPU = 'NCCL_HOSTID=rank-$RANK LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 exec "$0" "$@"'
_PEER_VARIABLES = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",
    "OMP_NUM_THREADS": "1",
}


def _case_file(bench: Bench, trainer: str, cases: dict[str, Any]) -> Path:
    return bench.write(f"cases/{trainer}.yaml", {"trainer": trainer, "tier": "L0", **cases})


def _require_megatron() -> None:
    if not (importlib.util.find_spec("megatron") and importlib.util.find_spec("megatron.core")):
        raise Unavailable(f"needs megatron-core in {sys.executable}")


def _launch_peer(bench: Bench, case: dict[str, Any]) -> float:
    config = bench.write("config.json", case["config"] | {"device": DEVICE, "transport": TRANSPORT})
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--no-python")
    place = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    rank = ("sh", "-c", _ON_ONE_GPU, sys.executable, "-m", _TRAINER)
    variables = _PEER_VARIABLES | {"FP8CHECK_CONFIG": str(config)}
    seconds = bench.time(
        *torchrun, *place, "--nproc-per-node", case["ranks"], *rank, variables=variables
    ).seconds
    note(f"torchrun, {case['id']}: {seconds:.1f} s")
    return seconds


def _compared(bench: Bench, ours: Cost, peer_file: Path, wanted: float) -> Figure:
    cases = bench.listed(peer_file)
    _launch_peer(bench, cases[0])  # not counted: it fills the peer's caches
    theirs = sum(_launch_peer(bench, case) for case in cases)
    ratio = theirs / ours.seconds
    text = f"{ratio:.1f} times: {ours.seconds:.1f} s against {theirs:.1f} s"
    return Figure(text, ratio >= wanted)


def against_reference(bench: Bench) -> Figure:
    """Different trainers and transports, on the same model, steps and layouts."""
    _require_megatron()
    ours = (_case_file(bench, "reference", _FOUR_LAYOUTS), "--device", DEVICE)
    bench.record_goldens(*ours, "--transport", "threads", cases=4)
    cost = bench.median_run(*ours, "--transport", "threads", cases=4)
    return _compared(bench, cost, _case_file(bench, "megatron-core", _FOUR_LAYOUTS), 15)


def against_itself(bench: Bench) -> Figure:
    """The same trainer and transport. Recording the goldens fills fp8check's caches."""
    _require_megatron()
    file = _case_file(bench, "megatron-core", _TWENTY_FOUR_CASES)
    ours = (file, "--device", DEVICE)
    bench.record_goldens(*ours, cases=24)
    return _compared(bench, bench.median_run(*ours, cases=24), file, 5)
