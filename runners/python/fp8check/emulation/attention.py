"""cuDNN's fused attention."""

from __future__ import annotations

import sys
from typing import Any

from fp8check.emulation.enums import COMPILED

__all__ = ["get_fused_attn_backend"]


def get_fused_attn_backend(*args: Any) -> Any:
    backend = sys.modules[COMPILED].NVTE_Fused_Attn_Backend.NVTE_No_Backend
    return (backend, "not emulated") if len(args) == 1 else backend
