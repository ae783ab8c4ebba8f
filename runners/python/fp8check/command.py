"""Finds and starts the harness: the `fp8check` command of the installed package."""

from __future__ import annotations

import importlib.util
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

_PACKAGE = Path(__file__).resolve().parent
_INTERNAL_ERROR = 3


def find_harness(environ: Mapping[str, str]) -> Path:
    """The one in $FP8CHECK_BUILD_DIR, else the wheel's, else the script of this checkout."""
    if build := environ.get("FP8CHECK_BUILD_DIR"):
        candidates = [Path(build).resolve() / "bin" / "fp8check"]
    else:
        checkout = _PACKAGE.parent.parent.parent
        candidates = [_PACKAGE / "prefix" / "bin" / "fp8check", checkout / "fp8check"]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise FileNotFoundError(
        f"the fp8check harness is not at {candidates[0]}: install the package again, "
        "or set FP8CHECK_BUILD_DIR to the folder of a CMake build"
    )


def harness_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Trainers use this Python and this package, and the core this Python's LibTorch.

    A wheel has no core: its harness starts the script that builds one when a case needs it.
    """
    result = {"FP8CHECK_PYTHON": sys.executable, "FP8CHECK_PACKAGE": str(_PACKAGE), **environ}
    builder = find_harness(environ).with_name("fp8check-build-core")
    if builder.is_file():
        result |= {"FP8CHECK_LACKS": "core", "FP8CHECK_SETUP": str(builder)}
    libraries = [*map(str, _torch_libraries()), environ.get("LD_LIBRARY_PATH", "")]
    if any(libraries):
        result["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, libraries))
    return result


def _torch_libraries() -> list[Path]:
    """Found without importing torch, which takes seconds."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return []
    torch = Path(spec.origin).parent
    return [torch / "lib", *sorted(torch.parent.glob("nvidia/*/lib"))]


def main() -> NoReturn:
    try:
        harness = find_harness(os.environ)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execve(harness, [str(harness), *sys.argv[1:]], harness_environment(os.environ))
    except OSError as error:
        print(f"fp8check: {error}", file=sys.stderr)
        sys.exit(_INTERNAL_ERROR)
