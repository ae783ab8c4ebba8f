"""Gives scikit-build-core the wheel's dependencies.

LibTorch has no stable C++ ABI, so the wheel needs the very torch that its core was built against.
"""

from collections.abc import Mapping
from importlib.metadata import version


def dynamic_metadata(field: str, settings: Mapping[str, object] | None = None) -> list[str]:
    release = version("torch").partition("+")[0]
    return ["numpy", "safetensors>=0.4.2", f"torch=={release}"]
