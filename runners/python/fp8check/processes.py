"""Keeps processes from outliving the work that they belong to. Linux only."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import signal
from collections.abc import Callable
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def ending_with_parent() -> Callable[[], object]:
    """A `preexec_fn`: the child gets SIGTERM when this thread ends, also by SIGKILL."""
    return functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))


def adopt_orphans() -> None:
    """From now on, a descendant whose parent ends becomes this process's child."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def children() -> set[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()  # the usual case, which needs no search
    found = set()
    for process in Path("/proc").iterdir():
        with contextlib.suppress(OSError, ValueError, IndexError):  # it is gone, or is no process
            # "PID (name) STATE PARENT ...", where the name may hold anything.
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.add(int(process.name))
    return found


def end_children(*, but: set[int]) -> None:
    """A child keeps its id until it is reaped, so this can hit no one else's process."""
    while others := children() - but:  # each death hands over that process's own children
        for child in others:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
