"""A warm worker for Python trainers: imports once, then forks a process for each run.

    python -m fp8check.worker [--hide PACKAGE]... [MODULE]...

The harness sends one JSON line for each run on descriptor 3, and reads back its exit status.
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import importlib
import json
import os
import runpy
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fp8check.errors import ProbeError
from fp8check.probe import boot

_CHANNEL = 3
_ALWAYS_IMPORTED = ("torch", "torch._dynamo", "fp8check.probe.setup")


def preload(modules: Sequence[str], hidden: Sequence[str]) -> None:
    """CUDA does not survive a fork, so a module that starts it is left for each run to import."""
    boot.hide(hidden)
    original = dict(os.environ)
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # asks for GPUs without starting CUDA
    for name in (*_ALWAYS_IMPORTED, *modules):
        importlib.import_module(name)
        if not _cuda_has_started():
            continue
        if name not in modules:
            raise ProbeError(f"importing {name} starts CUDA: remove `worker` from the manifest")
        print(f"fp8check: {name} starts CUDA, so each run imports it itself", file=sys.stderr)
        others = [*(f"--hide={package}" for package in hidden), *(m for m in modules if m != name)]
        os.execve(sys.executable, [sys.executable, "-m", "fp8check.worker", *others], original)
    gc.freeze()  # the collector would copy every page in every child


def _cuda_has_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)  # fails before cuInit


def fork_for_each_request() -> dict[str, Any]:
    """Returns only in a child, with the request that it is to run."""
    with socket.socket(fileno=_CHANNEL) as channel, channel.makefile("rb") as requests:
        for line in requests:
            sys.stdout.flush()
            child = os.fork()
            if child == 0:
                return dict(json.loads(line))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            channel.sendall(f"{status}\n".encode())
    os._exit(0)


def run(request: dict[str, Any]) -> None:
    """Does what a fresh `python -m MODULE ...` or `python SCRIPT ...` would."""
    os.environ.clear()
    os.environ.update(request["variables"])
    os.chdir(request["cwd"])
    _, target, *arguments = request["arguments"]
    if target != "-m" and target.startswith("-"):
        raise ProbeError(f"a worker runs `python SCRIPT` or `python -m MODULE`, not `{target}`")
    boot.arm()
    if target == "-m":
        sys.argv, sys.path[0] = arguments, str(Path.cwd())
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = [target, *arguments], str(Path(target).resolve().parent)
        runpy.run_path(target, run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fp8check.worker")
    parser.add_argument("--hide", action="append", default=[], metavar="PACKAGE")
    parser.add_argument("modules", nargs="*", metavar="MODULE")
    options = parser.parse_args()
    preload(options.modules, options.hide)
    run(fork_for_each_request())


if __name__ == "__main__":
    main()
