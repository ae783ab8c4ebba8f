"""For the `check_*` files, which test_emulation.py runs in a process for each release.

Emulation and widening cannot be undone, so each check runs in forks of that process.
"""

import functools
import multiprocessing
import os
import tempfile
import traceback

import pytest


def pytest_collect_file(file_path, parent):
    if file_path.name.startswith("check_") and parent.session.isinitpath(file_path):
        from fp8check import emulation
        from fp8check.probe import cpu_for_cuda

        cpu_for_cuda.install()
        emulation.install()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """`runs` says how a check runs. By default it is alone, and in `exact`."""
    settings = getattr(pyfuncitem.obj, "settings", {})
    arguments = pyfuncitem.callspec.params if hasattr(pyfuncitem, "callspec") else {}
    check = functools.partial(pyfuncitem.obj, **arguments)
    context, world = multiprocessing.get_context("fork"), settings.get("ranks", 1)
    failures = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        shared = (check, settings.get("exact", True), world, folder, failures)
        ranks = [context.Process(target=_run, args=(rank, *shared)) for rank in range(world)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(120)
            rank.kill()
    if not failures.empty() or any(rank.exitcode != 0 for rank in ranks):
        pytest.fail("a rank died or hung" if failures.empty() else failures.get(), pytrace=False)
    return True


def _run(rank, check, is_exact, world, folder, failures):
    import torch

    from fp8check import emulation, exact

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    try:
        store = f"file://{folder}/store"
        torch.distributed.init_process_group("nccl", store, world_size=world, rank=rank)
        if is_exact:
            emulation.widen()
            exact.widen(print)
        torch.manual_seed(0)
        check()
        torch.distributed.barrier()
    except BaseException:
        failures.put(traceback.format_exc()[-6000:])
        os._exit(1)
