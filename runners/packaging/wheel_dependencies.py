"""Gives scikit-build-core the wheel's dependencies.

LibTorch has no stable C++ ABI, so the wheel needs the very torch that its core was built against.
"""

from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version


def dynamic_metadata(field: str, settings: Mapping[str, object] | None = None) -> list[str]:
    try:
        release = version("torch").partition("+")[0]
    except PackageNotFoundError:
        raise SystemExit(
            "fp8check is built against the torch of this environment, which has none: "
            "install torch first, or leave out --no-build-isolation"
        ) from None
    return ["numpy", "safetensors>=0.4.2", f"torch=={release}"]
