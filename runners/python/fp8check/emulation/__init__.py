"""TransformerEngine's kernels in plain PyTorch, under its own unchanged Python.

`install` serves `exact` and machines without a GPU. docs/emulation.md says what is covered.
"""

from __future__ import annotations

import importlib.abc
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from fp8check.errors import ProbeError
from fp8check.patching import when_imported

_COMPILED = "transformer_engine_torch"
_LOADER = "transformer_engine.common"
_FRONT_END = "transformer_engine.pytorch"

# The first makes TransformerEngine load no CUDA library. The second keeps it from compiling its
# small elementwise fusions, which are kernels like any other.
_WHILE_IMPORTING = {"NVTE_PROJECT_BUILDING": "1", "NVTE_TORCH_COMPILE": "0"}


def install() -> None:
    """Makes a later import of TransformerEngine find the emulation. A second call does nothing."""
    if any(isinstance(finder, _Installer) for finder in sys.meta_path):
        return
    if sys.modules.get(_LOADER) is not None:
        raise ProbeError(
            "TransformerEngine was imported with its real kernels before they could be emulated: "
            "do not let the manifest's `worker` import it for cases that are `exact`"
        )
    installer = _Installer()
    when_imported(_LOADER, installer.replace_loader)
    when_imported(_FRONT_END, installer.finish)
    sys.meta_path.insert(0, installer)


def widen() -> None:
    """Makes TransformerEngine take float64 for fp32 and bf16. Call it once, in `exact`."""
    from fp8check.emulation import patches

    when_imported(_FRONT_END, patches.accept_float64)


def is_active() -> bool:
    """Whether TransformerEngine has been imported, and runs on the emulation."""
    return type(sys.modules.get(_COMPILED)).__module__.startswith(__name__)


class _Installer(importlib.abc.MetaPathFinder):
    """Finds nothing. It only sees that TransformerEngine is about to be imported."""

    def __init__(self) -> None:
        self._added: list[str] = []

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        if fullname == _LOADER:
            for name in _WHILE_IMPORTING.keys() - os.environ.keys():
                os.environ[name] = _WHILE_IMPORTING[name]
                self._added.append(name)

    def replace_loader(self, loader: ModuleType) -> None:
        vars(loader)["load_framework_extension"] = self._load

    def _load(self, framework: str) -> None:
        if framework != "torch":
            raise ImportError(f"fp8check emulates no kernels for {framework}")
        from fp8check.emulation import modules

        sys.modules.update({module.__name__: module for module in modules.stand_ins(_FRONT_END)})

    def finish(self, front_end: ModuleType) -> None:
        from fp8check.emulation import patches

        while self._added:
            del os.environ[self._added.pop()]
        patches.apply(front_end)
