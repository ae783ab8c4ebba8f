"""The places where PyTorch must not be widened, or must not notice that it was."""

from __future__ import annotations

from fp8check.exact import unwidened, with_wide_dtypes
from fp8check.patching import wrap_when_imported

_FSDP = "torch.distributed.fsdp._fully_shard._fsdp_api"


def install() -> None:
    for name in ("_rebuild_tensor", "_rebuild_tensor_v3"):  # stored bytes keep their dtype
        wrap_when_imported("torch._utils", name, unwidened)
    wrap_when_imported("torch", "set_default_dtype", with_wide_dtypes)
    wrap_when_imported(_FSDP, "MixedPrecisionPolicy.__init__", with_wide_dtypes)
