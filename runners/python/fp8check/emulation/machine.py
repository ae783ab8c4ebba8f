"""What the compiled module says about its libraries: recent enough for all that is emulated."""

from __future__ import annotations

__all__ = [
    "device_supports_multicast",
    "get_cublasLt_version",
    "get_cudnn_version",
    "get_num_cublas_streams",
    "get_stream_priority_range",
    "nvte_built_with_cublasmp",
    "ubuf_built_with_mpi",
]


def get_cublasLt_version() -> int:
    return 130600


def get_cudnn_version() -> int:
    return 91900


def get_num_cublas_streams() -> int:
    return 1


def get_stream_priority_range(device_id: int = -1) -> tuple[int, int]:
    return 0, -1


def device_supports_multicast(device_id: int = -1) -> bool:
    return True


def ubuf_built_with_mpi() -> bool:
    return False


def nvte_built_with_cublasmp() -> bool:
    return False
