"""The FP8 bytes behind a weight that a debug feature, such as FakeQuant, casts and decodes."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from fp8check.adapters.transformer_engine.layers import Layer, Layers
from fp8check.adapters.transformer_engine.operands import inherits, quantized_part
from fp8check.patching import Function, when_imported, wrap, wrap_when_imported


class FakeCasts:
    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._made: list[Any] | None = None  # while a feature changes a weight: its casts
        self._behind = WeakIdKeyDictionary()

    def install(self) -> None:
        def patch(package: ModuleType) -> None:
            home = sys.modules[package.tensor.Quantizer.__module__]  # it has moved
            wrap(home, "Quantizer.__call__", self._cast)

        when_imported("transformer_engine.pytorch", patch)
        wrap_when_imported("nvdlfw_inspect.base", "BaseNamespaceAPI.route_api", self._feature)

    def behind(self, weight: Any, *, columnwise: bool) -> tuple[Any, Layer] | None:
        """The cast that a GEMM's weight was decoded from, and its layer."""
        if not inherits(weight, "DebugQuantizedTensor"):
            return None
        found: tuple[Any, Layer] | None = self._behind.get(weight.get_tensor(columnwise))
        return found

    def _cast(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if self._made is not None:
            self._made.append(result)
        return result

    def _feature(
        self, original: Function, api: Any, /, layer_name: str, api_name: str, **call: Any
    ) -> Any:
        layer = self._layers.by_debug_name.get(layer_name)
        if layer is None or (api_name, call.get("tensor_name")) != ("modify_tensor", "weight"):
            return original(api, layer_name, api_name, **call)
        made = self._made = list[Any]()
        try:
            result = original(api, layer_name, api_name, **call)
        finally:
            self._made = None
        changed = call.get("out") if result is None else result
        if len(made) == 1 and quantized_part(changed, columnwise=False) is None:
            self._behind[changed] = made[0], layer
        return result
