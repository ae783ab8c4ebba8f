"""Runs a script on several ranks under the probe.

Ranks are forked from a server that has imported torch once, which saves seconds for each.
"""

import json
import multiprocessing
import os
import sys
import textwrap

import torch

from runner_support.records import Record

_PRELUDE = """
import torch, torch.distributed as dist
from torch import nn
import fp8check
if WORLD > 1:
    dist.init_process_group("gloo", init_method=STORE, rank=RANK, world_size=WORLD)
torch.manual_seed(1000 + RANK)  # initial weights must come from the probe

def batch(step, rows=8, columns=4):
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(step))

def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.LayerNorm(6), nn.Linear(6, 4))
"""
_PRELOADED = ["fp8check.probe.setup", "torch._dynamo", "torch.distributed.fsdp"]
if not torch.cuda.device_count():  # torchao would start CUDA, which does not survive a fork
    _PRELOADED.append("torchao.float8")


class Ranks:
    def __init__(self, folder):
        self._folder = folder
        self._runs = 0
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)

    def __call__(self, script, world=1, probe=True, status=0, env=None, **config):
        self._runs += 1
        out = self._folder / f"run-{self._runs}"
        out.mkdir()
        config = {"numerics": "exact", "capture": [1, 2], "device": "cpu", **config}
        (out / "config.json").write_text(json.dumps(config))
        env = dict(env or {}, FP8CHECK_OUT=str(out), FP8CHECK_CONFIG=str(out / "config.json"))
        if probe:
            env["FP8CHECK_PROBE"] = json.dumps(probe)
        source = _PRELUDE + textwrap.dedent(script)
        processes = [
            self._context.Process(target=_rank_main, args=(source, rank, world, env))
            for rank in range(world)
        ]
        for process in processes:
            process.start()
        try:
            for process in processes:
                process.join(180)
                assert process.exitcode == status, Record(out).logs
        finally:
            for process in processes:
                process.kill()
        return Record(out)


def _rank_main(source, rank, world, env):
    from fp8check.probe import boot

    torch.set_num_threads(1)
    os.environ.update(env, RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    out = env["FP8CHECK_OUT"]
    os.dup2(os.open(f"{out}/{rank}.log", os.O_WRONLY | os.O_CREAT), 2)
    try:
        boot.arm()
        exec(source, {"RANK": rank, "WORLD": world, "STORE": f"file://{out}/store", "OUT": out})
    except Exception as error:  # as the interpreter does for a script
        sys.last_value = error
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
