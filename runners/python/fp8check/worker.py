"""A warm worker for Python trainers: imports once, then forks a process for each run.

    python -m fp8check.worker [--hide PACKAGE]... [--path FOLDER]... [--cpu-for-cuda] [--emulate]
        [MODULE]...

The harness asks for each process on descriptor 3, which harness/launch/worker_pool.h describes.
"""

from __future__ import annotations

import argparse
import atexit
import contextlib
import ctypes
import gc
import importlib
import io
import json
import os
import runpy
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from fp8check import patching, processes
from fp8check.errors import ProbeError
from fp8check.probe import boot

_CHANNEL = 3
_NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"  # torch then counts GPUs without starting CUDA
_ALWAYS_IMPORTED = ("torch", "torch._dynamo", "fp8check.probe.setup")

_Reseed = Callable[[], object]


def preload(options: argparse.Namespace) -> list[_Reseed]:
    """CUDA does not survive a fork, so a module that starts it is left for each run to import.

    Returns what reseeds the generators that no module seeded. A cold run would start those at
    random, and runs that shared their state would hide a trainer that is not deterministic.
    """
    boot.hide(options.hide)
    sys.path[1:1] = options.path
    original = dict(os.environ)
    os.environ[_NVML_CHECK] = "1"
    for name in _ALWAYS_IMPORTED:
        if _starts_cuda(name):
            raise ProbeError(f"importing {name} starts CUDA: remove `worker` from the manifest")
    from fp8check import device_queries  # it imports torch
    from fp8check.probe import cpu_for_cuda

    if options.cpu_for_cuda:
        cpu_for_cuda.install()
    if options.emulate:
        from fp8check import emulation

        emulation.install()
    unseeded = _generators()
    with device_queries.answered_by_a_child():
        name = next(filter(_starts_cuda, options.modules), "")
    if name:
        print(f"fp8check: {name} starts CUDA, so each run imports it itself", file=sys.stderr)
        others = [argument for argument in sys.argv[1:] if argument != name]
        os.execve(sys.executable, [sys.executable, "-m", "fp8check.worker", *others], original)
    for finalizer in weakref.finalize._registry:  # type: ignore[attr-defined]
        finalizer.atexit = False  # what the imports own must outlast each run
    patching.index_modules()
    gc.freeze()  # the collector would copy every page in every child
    return [reseed for reseed, seed in _generators().items() if seed == unseeded[reseed]]


def _generators() -> dict[_Reseed, object]:
    """With what tells each one's seed. Python's own `random` reseeds itself in a child."""
    import numpy as np
    import torch

    numpy_state: Any = np.random.get_state()
    return {
        torch.default_generator.seed: torch.initial_seed(),
        np.random.seed: numpy_state[1].tobytes(),
    }


def _starts_cuda(module: str) -> bool:
    importlib.import_module(module)
    return _cuda_has_started()


def _cuda_has_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)  # fails before cuInit


def fork_for_each_request() -> dict[str, Any]:
    """Returns only in a child, with the request that it is to run."""
    with socket.socket(fileno=_CHANNEL) as channel:
        sys.stdout.flush()
        start, descriptors, *_ = socket.recv_fds(channel, 1, 2)
        if descriptors:
            return _serve_all_at_once(channel, descriptors)
        return _serve_in_turn(channel, start)


def _serve_all_at_once(channel: socket.socket, descriptors: list[int]) -> dict[str, Any]:
    """Each message brings a process's output, and a link on which its request comes."""
    channel.sendall(b"\n")  # from now on, closing a link ends its process
    while descriptors:
        if os.fork() == 0:
            channel.close()
            output, link = descriptors
            for stream in (1, 2):
                os.dup2(output, stream)
            os.close(output)
            return dict(json.loads(processes.keep_a_child(socket.socket(fileno=link))))
        for descriptor in descriptors:
            os.close(descriptor)
        _, descriptors, *_ = socket.recv_fds(channel, 1, 2)
        processes.reap_ended()
    os._exit(0)


def _serve_in_turn(channel: socket.socket, start: bytes) -> dict[str, Any]:
    """As any worker does. The harness cannot tell this one if a script of the user's starts it."""
    processes.adopt_orphans()
    from_imports = processes.children()
    with channel.makefile("rb") as requests:
        while line := start + requests.readline():
            child, start = os.fork(), b""
            if child == 0:
                return dict(json.loads(line))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            processes.end_children(but=from_imports)
            channel.sendall(f"{status}\n".encode())
    os._exit(0)


def run(request: dict[str, Any]) -> None:
    """Does what a fresh `python -m MODULE ...` or `python SCRIPT ...` would."""
    _require_plain_python(request["arguments"])
    os.environ.clear()
    os.environ.update(request["variables"])
    os.chdir(request["cwd"])
    _, target, *arguments = request["arguments"]
    boot.arm()
    if target == "-m":
        sys.argv, sys.path[0] = arguments, str(Path.cwd())
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = [target, *arguments], str(Path(target).resolve().parent)
        runpy.run_path(target, run_name="__main__")


def _require_plain_python(command: Sequence[str]) -> None:
    """The program is never started, so it must be one that this Python can stand in for."""
    program = Path(command[0])
    is_this_python = command[0] == os.environ.get("FP8CHECK_PYTHON") or (
        program.name.startswith("python")
        and ("/" not in command[0] or program.parent.samefile(Path(sys.executable).parent))
    )
    if (
        not is_this_python
        or len(command) < 2
        or (command[1].startswith("-") and command[1] != "-m")
    ):
        raise ProbeError(
            f"this worker runs `{sys.executable} SCRIPT` or `-m MODULE`, not "
            f"`{' '.join(command[:2])}`: change `command`, or remove `worker` from the manifest"
        )


def _repeat_changes(
    before: Mapping[str, str], after: Mapping[str, str], to: dict[str, str]
) -> None:
    """A cold run would keep the variables that its imports set. Those of the run itself stay."""
    for name in {*before, *after} - {_NVML_CHECK}:
        if to.get(name) == before.get(name):
            to.pop(name, None)
            if name in after:
                to[name] = after[name]


def _exit_quickly(preloaded: set[str]) -> NoReturn:
    """As Python exits, but without taking the preloaded libraries apart, which would copy all their
    pages and take a third of a short run's time.
    """
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for name in sys.modules.keys() - preloaded:
        del sys.modules[name]
    gc.collect()
    files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            file.flush()
    ctypes.CDLL(None).fflush(None)
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fp8check.worker")
    parser.add_argument("--hide", action="append", default=[], metavar="PACKAGE")
    parser.add_argument("--path", action="append", default=[], metavar="FOLDER")
    parser.add_argument("--cpu-for-cuda", action="store_true")
    parser.add_argument("--emulate", action="store_true")
    parser.add_argument("modules", nargs="*", metavar="MODULE")
    options = parser.parse_args()
    before = dict(os.environ)
    reseeds = preload(options)
    request = fork_for_each_request()
    for reseed in reseeds:
        reseed()
    _repeat_changes(before, os.environ, request["variables"])
    preloaded = set(sys.modules)
    run(request)
    _exit_quickly(preloaded)


if __name__ == "__main__":
    main()
