"""`torch.compile` and CUDA graphs: compiled code really runs, or the case is unsupported."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch._C._dynamo.eval_frame import set_eval_frame

from fp8check.adapters import LIBRARIES
from fp8check.patching import when_imported

_PACKAGE = Path(__file__).parents[1]


def keep_out_of_graphs() -> None:
    """Dynamo then runs the probe's code as it is, and goes on compiling what that calls."""

    def skip(rules: ModuleType) -> None:
        # These have hooks that run inside models, where skipping them would split their graphs.
        hooks = ("order.py", "samples.py")
        files = [file for file in (_PACKAGE / "probe").glob("*.py") if file.name not in hooks]
        files += [_PACKAGE / name for name in ("adapters", "patching.py", "record.py")]
        rules.SKIP_DIRS.extend(map(str, files))
        rules._recompile_re()

    when_imported("torch._dynamo.trace_rules", skip)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    before = set_eval_frame(None)
    try:
        yield
    finally:
        set_eval_frame(before)


def bypass() -> str | None:
    """Why a hook that runs now would not run at later steps."""
    if torch._guards.TracingContext.try_get() is not None:
        return (
            "torch.compile has taken in FP8 GEMMs, whose operands the probe then cannot see: "
            "compile only code without them, or read the trainer's log instead"
        )
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return (
            "a CUDA graph holds torchao's FP8 GEMMs, the loss's backward or the optimizer's step, "
            "which the probe cannot see in a replay: leave them out of it, or read the trainer's "
            "log instead"
        )
    return None


def refuse_when_widened(note: Callable[[str], None], refuse: Callable[[str], NoReturn]) -> None:
    """Compiled kernels would bypass widening. A library's own fusions may run eagerly."""

    def patch(frames: ModuleType) -> None:
        original = frames._callback_from_stance

        def choose_callback(callback: object) -> Any:
            if not original(callback):
                return original(callback)
            function = inspect.unwrap(sys._getframe(1).f_locals.get("fn", callback))  # as compiled
            library = _library_of(function)
            if library is None:
                what = function.__name__ if inspect.isfunction(function) else "the model"
                refuse(
                    f"`exact` cannot widen compiled code, and torch.compile was applied to {what}: "
                    "test compiling with `numerics: native`"
                )
            note(f"{library}'s own compiled helpers ran eagerly, since `exact` cannot widen them")
            return None

        vars(frames)["_callback_from_stance"] = choose_callback

    when_imported("torch._dynamo.eval_frame", patch)


def _library_of(function: Any) -> str | None:
    """Whose helper `function` is. A module, or its bound `forward`, is compiled by the user."""
    if not inspect.isfunction(function):
        return None
    package = str(function.__module__).partition(".")[0]
    if package == "torch" and not function.__name__.startswith("_"):
        return None  # such as flex_attention, which users compile
    is_known = any(library.package.partition(".")[0] == package for library in LIBRARIES)
    return package if is_known else None
