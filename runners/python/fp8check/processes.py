"""Keeps processes from outliving the work that they belong to. Linux only."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import select
import signal
import socket
import struct
import time
from collections.abc import Callable
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_KEEPER_REPORT = struct.Struct("iiq")  # an errno, a wait status, and when the process ended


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


def reap_ended() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def keep_a_child(link: socket.socket) -> bytes:
    """Makes this process a keeper, as harness/launch/keeper.h has them, of a fork of itself.

    Returns only in the fork, with the line that came first on `link`.
    """
    request = b""
    while not request.endswith(b"\n"):  # no further: a byte that follows asks for SIGTERM
        waiting = link.recv(1 << 16, socket.MSG_PEEK)
        if not waiting:
            os._exit(0)
        request += link.recv(waiting.find(b"\n") + 1 or len(waiting))
    adopt_orphans()
    child = os.fork()
    if child == 0:
        link.close()
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        return request
    try:
        with contextlib.suppress(OSError):  # the child was first
            os.setpgid(child, child)
        with contextlib.suppress(OSError):  # the harness is gone
            _watch(child, link)
        os.killpg(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        link.sendall(_KEEPER_REPORT.pack(0, status, time.monotonic_ns()))
    finally:
        end_children(but=set())
        os._exit(0)


def _watch(child: int, link: socket.socket) -> None:
    """Until the child ends or the link closes. Unreaped, the child keeps its group's id."""
    deaths, notice = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(notice)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid == child:
                return
            os.waitpid(ended.si_pid, 0)
        elif deaths in select.select([deaths, link.fileno()], [], [])[0]:
            os.read(deaths, 1 << 10)
        elif link.recv(1):
            os.killpg(child, signal.SIGTERM)
            os.killpg(child, signal.SIGCONT)
        else:
            return


def end_children(*, but: set[int]) -> None:
    """A child keeps its id until it is reaped, so this can hit no one else's process."""
    while others := children() - but:  # each death hands over that process's own children
        for child in others:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
