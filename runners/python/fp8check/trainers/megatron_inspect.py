"""Turns on the debug features of nvdlfw-inspect that a case asks for, as Megatron-Bridge does.

    python -m fp8check.trainers.megatron_inspect SCRIPT [ARGUMENT]...

runs a Megatron script that knows nothing of them.
"""

from __future__ import annotations

import inspect
import runpy
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from fp8check.patching import Function, when_imported, wrap
from fp8check.trainers.common import read_case

_GEMM_OPERANDS = {
    "fprop": ("activation", "weight"),
    "dgrad": ("gradient", "weight"),
    "wgrad": ("activation", "gradient"),
}
_TENSORS = ("activation", "weight", "gradient")
_STATISTIC_OF_CASTS = {"delayed": "underflows%", "current": "underflows%", "mxfp8": "scale_inv_min"}


def start(case: SimpleNamespace) -> None:
    """Call before the model is built. Layers are named, and steps counted, by its optimizer."""
    config = _debug_config(case)
    if not config:
        return
    import nvdlfw_inspect.api as debug_api
    import transformer_engine

    debug_api.initialize(
        config,
        feature_dirs=[str(Path(transformer_engine.__path__[0]) / "debug" / "features")],
        log_dir=str(Path(case.scratch) / "inspect"),
        init_training_step=case.resume_at if case.phase == "resume" else 0,
    )

    def get_optimizer(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        from megatron.core import parallel_state

        chunks = inspect.signature(original).bind(*args, **kwargs).arguments["model_chunks"]
        debug_api.infer_and_assign_layer_names(list(chunks))
        debug_api.set_tensor_reduction_group(
            parallel_state.get_tensor_and_data_parallel_group(with_context_parallel=True)
        )
        optimizer = original(*args, **kwargs)
        step = optimizer.step

        def step_both() -> Any:
            debug_api.step()  # logs the statistics of the step that ends here
            return step()

        optimizer.step = step_both
        return optimizer

    def patch(optimizers: ModuleType) -> None:
        wrap(optimizers, "get_megatron_optimizer", get_optimizer)

    when_imported("megatron.core.optimizer", patch)


def _debug_config(case: SimpleNamespace) -> dict[str, object]:
    """A layer may be in one section only."""
    features: dict[str, dict[str, object]] = {}
    if case.inspect:
        features["LogTensorStats"] = {"tensors": list(_TENSORS), "stats": ["min", "max", "l2_norm"]}
    if case.inspect and _has_plain_casts(case):
        statistic = _STATISTIC_OF_CASTS[case.fp8]
        features["LogFp8TensorStats"] = {"tensors": list(_TENSORS), "stats": [statistic]}
    if case.fp8_off_gemms != "off":
        features["DisableFP8GEMM"] = {"gemms": _chosen(case.fp8_off_gemms, *_GEMM_OPERANDS)}
    if case.current_tensors != "off":
        features["PerTensorScaling"] = _operands(_chosen(case.current_tensors, *_TENSORS))
    if case.fake_quant != "off":
        features["FakeQuant"] = {
            "quant_format": f"FP8{case.fake_quant.upper()}",
            **_operands(list(_TENSORS)),
        }
    spared = f"linear_{case.fp8_off_layers}"
    sections = {f"(?!.*{spared}).*": features}
    if case.fp8_off_layers != "off":
        sections[f".*{spared}"] = {"DisableFP8Layer": {}}
    return {
        layers: {
            "enabled": True,
            "layers": {"layer_name_regex_pattern": f"^{layers}"},
            "transformer_engine": {
                name: {"enabled": True, **settings} for name, settings in chosen.items()
            },
        }
        for layers, chosen in sections.items()
        if chosen
    }


def _has_plain_casts(case: SimpleNamespace) -> bool:
    """Statistics of a cast need every layer to make one, from a weight in high precision."""
    overrides = (case.fp8_off_gemms, case.current_tensors)
    is_everywhere = case.bf16_first_layers + case.bf16_last_layers == 0 and set(overrides) == {
        "off"
    }
    return case.fp8 in _STATISTIC_OF_CASTS and is_everywhere and not case.fp8_param_gather


def _chosen(flags: str, *every: str) -> list[str]:
    return list(every) if flags == "on" else flags.split("+")


def _operands(tensors: list[str]) -> dict[str, object]:
    gemms = [
        {"gemm": gemm, "tensors": [operand for operand in operands if operand in tensors]}
        for gemm, operands in _GEMM_OPERANDS.items()
    ]
    return {"gemms_struct": [gemm for gemm in gemms if gemm["tensors"]]}


def main() -> None:
    sys.argv = sys.argv[1:]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    start(read_case())
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
