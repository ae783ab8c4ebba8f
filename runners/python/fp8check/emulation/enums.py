"""The compiled module's enumerations, with the values of its C headers."""

from __future__ import annotations

import enum
from typing import Any

from fp8check.emulation.kernel import release

__all__ = [
    "CommOverlapType",
    "FP8BwdTensors",
    "FP8FwdTensors",
    "FP8TensorMeta",
    "Float8BlockScaleTensorFormat",
    "NVTEQBHistogramMode",
    "NVTERoutingMapFormat",
    "NVTEScalingMode",
    "NVTE_Bias_Type",
    "NVTE_Mask_Type",
    "NVTE_QKV_Format",
    "NVTE_QKV_Layout",
    "NVTE_Softmax_Type",
]

COMPILED = "transformer_engine_torch"  # pickles name it, so checkpoints open with the real one too


def _enum(name: str, members: str, prefix: str = "", **others: int) -> Any:
    values = {prefix + member: value for value, member in enumerate(members.split())}
    return enum.IntEnum(name, values | others, module=COMPILED)


def of_this_release() -> dict[str, Any]:
    """TransformerEngine asserts that these have exactly the members that its release knows."""
    dtypes = {"kByte": 0, "kInt32": 2, "kFloat32": 4, "kFloat16": 5, "kBFloat16": 6}
    dtypes |= {"kFloat8E4M3": 7, "kFloat8E5M2": 8, "kFloat4E2M1": 10}
    backends = {"NVTE_No_Backend": -1, "NVTE_F16_arbitrary_seqlen": 1, "NVTE_FP8": 2}
    if release() >= (2, 21):
        dtypes |= {"kFloat8E8M0": 9, "kFloat8UE5M3": 11}
    if release() < (2, 16):
        backends["NVTE_F16_max512_seqlen"] = 0
    members = {"DType": dtypes, "NVTE_Fused_Attn_Backend": backends}
    return {name: _enum(name, "", "", **values) for name, values in members.items()}


CommOverlapType = _enum("CommOverlapType", "RS AG")
FP8FwdTensors = _enum(
    "FP8FwdTensors",
    " ".join(f"GEMM{n}_INPUT GEMM{n}_WEIGHT GEMM{n}_OUTPUT" for n in (1, 2, 3)),
)
FP8BwdTensors = _enum("FP8BwdTensors", " ".join(f"GRAD_OUTPUT{n} GRAD_INPUT{n}" for n in (1, 2, 3)))
Float8BlockScaleTensorFormat = _enum("Float8BlockScaleTensorFormat", "GEMM_READY COMPACT")
NVTEQBHistogramMode = _enum("NVTEQBHistogramMode", "TWO_KERNEL FUSED_ATOMIC")
NVTERoutingMapFormat = _enum("NVTERoutingMapFormat", "BYTEMAP BITMAP_U8")
NVTEScalingMode = _enum(
    "NVTEScalingMode",
    "DELAYED_TENSOR_SCALING MXFP8_1D_SCALING BLOCK_SCALING_1D BLOCK_SCALING_2D NVFP4_1D_SCALING",
    "NVTE_",
    NVTE_INVALID_SCALING=100,
)
NVTE_Bias_Type = _enum("NVTE_Bias_Type", "NO_BIAS PRE_SCALE_BIAS POST_SCALE_BIAS ALIBI", "NVTE_")
NVTE_Mask_Type = _enum(
    "NVTE_Mask_Type",
    "NO_MASK PADDING_MASK CAUSAL_MASK PADDING_CAUSAL_MASK CAUSAL_BOTTOM_RIGHT_MASK "
    "PADDING_CAUSAL_BOTTOM_RIGHT_MASK",
    "NVTE_",
)
NVTE_QKV_Format = _enum(
    "NVTE_QKV_Format",
    "SBHD BSHD THD BSHD_2SBHD SBHD_2BSHD THD_2BSHD THD_2SBHD BHSD QKV_Format_NOT_SET",
    "NVTE_",
)
NVTE_QKV_Layout = _enum(
    "NVTE_QKV_Layout",
    "SB3HD SBH3D SBHD_SB2HD SBHD_SBH2D SBHD_SBHD_SBHD BS3HD BSH3D BSHD_BS2HD BSHD_BSH2D "
    "BSHD_BSHD_BSHD T3HD TH3D THD_T2HD THD_TH2D THD_THD_THD SBHD_BSHD_BSHD BSHD_SBHD_SBHD "
    "THD_BSHD_BSHD THD_SBHD_SBHD Paged_KV_BSHD_BSHD_BSHD Paged_KV_BSHD_SBHD_SBHD "
    "Paged_KV_SBHD_BSHD_BSHD Paged_KV_SBHD_SBHD_SBHD Paged_KV_THD_BSHD_BSHD "
    "Paged_KV_THD_SBHD_SBHD BHSD_BHSD_BHSD QKV_Layout_NOT_SET",
    "NVTE_",
)
NVTE_Softmax_Type = _enum(
    "NVTE_Softmax_Type", "VANILLA_SOFTMAX OFF_BY_ONE_SOFTMAX LEARNABLE_SOFTMAX", "NVTE_"
)


class FP8TensorMeta:
    """Holds `scale`, `scale_inv` and `amax_history`, which its user sets."""
