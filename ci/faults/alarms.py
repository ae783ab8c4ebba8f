"""Random correct configurations and seeds, of which the harness must pass every one."""

from __future__ import annotations

import json
import random
import shutil
from pathlib import Path
from typing import Any

from faults.core import Core, Json, failed_cases
from faults.planted import Stopped

BATCH = 100
_DRAWS_FOR_ONE_VALID = 24

_CHOICES: dict[str, list[Any]] = {
    "layers": [2, 2, 4],
    "steps": [1, 2, 3, 3, 3, 4, 8],
    "global_batch": [4, 4, 6, 12],
    "hidden": [16, 24, 32],
    "seq": [8, 12, 16],
    "ffn": [0, 40],
    "kv_heads": [0, 1, 2],
    "norm": ["layernorm", "rmsnorm"],
    "activation": ["gelu", "swiglu"],
    "position": ["learned", "rope"],
    "dropout": [0, 0.1],
    "label_smoothing": [0, 0.1],
    "micro_batch": [1, 2, 3],
    "clip": [0, 0.3],
    "optimizer": ["adamw", "adamw", "sgd", "muon"],
    "fp8": ["off", "delayed", "current", "rowwise", "block", "mxfp8", "nvfp4"],
    "nvfp4_with": ["on", "off", "stochastic+square_weights", "hadamard"],
    "fp8_format": ["auto", "hybrid", "e4m3"],
    "fp8_block": [4, 10, 16, 128],
    "fp8_margin": [0, 2],
    "fp8_history": [1, 2, 16],
    "fp8_algorithm": ["max", "most_recent"],
    "bf16_first_layers": [0, 0, 1],
    "bf16_last_layers": [0, 0, 1],
    "tp": [1, 2, 4],
    "pp": [1, 2, 2, 4],
    "dp": [1, 2, 3],
    "vpp": [1, 2],
    "overlap": ["off", "on", "grad", "param+tp+cp", "grad+p2p+ep"],
    "topk": [1, 2, 2, 3],
    "aux_loss": [0, 0.02],
    "z_loss": [0, 0.01],
    "shared_ffn": [0, 12],
    "expert_tp": [0, 0, 1, 2],
    "dispatcher": ["alltoall", "allgather"],
    "cp_comm": ["p2p", "p2p", "all_gather", "a2a"],
    "bucket_size": [1, 700, 16384],
    "recompute": ["off", "selective", "full"],
    "offload": ["off", "activations", "optimizer", "on"],
    "eval_at": [0, 1, 2],
    "save_at": [0, 0, 0, 1],
    "override_layers": ["layers", "layers.1", "proj"],
    "fake_quant_gemms": ["on", "fprop", "dgrad+wgrad"],
    "fake_quant_tensors": ["on", "weight", "activation+gradient"],
}
_SWITCHES = """bias qk_norm tied masked sp sp_fp8_gather dist_opt fp8_weight_cache eval_first
inspect capture_activations packed expert_bias grouped_gemm"""
# Each is on in one draw of three: it has preconditions, or hides other options.
_EXTRAS: list[list[dict[str, Any]]] = [
    [{"dist_opt": "on", "fp8_param_gather": "on"}],
    [{"te_scaling": "on", "fp8": "delayed"}, {"te_scaling": "on", "fp8": "current"}, {}],
    [
        {"resume_at": 1},
        {"resume_at": 2, "resume_tp": 2, "resume_pp": 1},
        {"resume_at": 1, "resume_dp": 2, "resume_pp": 2},
        {"resume_at": 1, "resume_optimizer": "off"},
        {"resume_at": 1, "resume_cp": 2, "resave": "on"},
        {"resume_at": 1, "experts": 4, "resume_ep": 2, "resume_dp": 2},
    ],
    [{"cp": 2}, {"cp": 2}, {"cp": 3, "seq": 12}, {"cp": 4}],
    [{"experts": 3}, {"experts": 4, "ep": 2}, {"experts": 6, "ep": 3, "dp": 3}],
    [{"experts": 4, "ep": 2, "cp": 2}, {"experts": 8, "ep": 4, "expert_tp": 1, "tp": 2, "dp": 2}],
    [
        {"fp8_off_layers": "fc1"},
        {"fp8_off_gemms": "fprop"},
        {"fp8_off_gemms": "dgrad+wgrad"},
        {"current_tensors": "activation+weight"},
        {"fake_quant": "e5m2"},
        {"fake_quant": "mxfp8_e4m3"},
    ],
    [{"loss_scale": 1e-33}, {"loss_scale": 1e12}, {"blank_every": 3}, {"fp8_scales": "pow2"}, {}],
]


def _draw(generator: random.Random) -> Json:
    config = {key: generator.choice(values) for key, values in _CHOICES.items()}
    config |= {key: generator.choice(["off", "on"]) for key in _SWITCHES.split()}
    for extras in _EXTRAS:
        if generator.random() < 1 / 3:
            config |= generator.choice(extras)
    return config | {"seed": generator.randrange(10**6)}


def _write_cases(file: Path, numerics: str, rows: Json) -> None:
    config = {"heads": 4, "vocab": 24, "numerics": numerics}
    content = {"trainer": "reference", "tier": "L2", "golden": "off", "config": config}
    file.write_text(json.dumps(content | {"matrix": {"draw": rows}}))


def run_batch(core: Core, numerics: str, number: int, count: int = BATCH) -> Json:
    """The same number always draws the same cases. The runs of a failure are kept."""
    name = f"{numerics}-{number}"
    file = core.folder / f"{name}.yaml"
    generator = random.Random(name)
    drawn = {f"n{index}": _draw(generator) for index in range(_DRAWS_FOR_ONE_VALID * count)}
    _write_cases(file, numerics, drawn)
    valid = [case["id"].split("=")[1] for case in core.listed(file)[:count]]
    if len(valid) < count:
        raise Stopped(f"{file} has only {len(valid)} valid rows; draw more for each")
    _write_cases(file, numerics, {row: drawn[row] for row in valid})

    results = core.run(name, file, "--device", "cpu", "--keep", "0")
    failed = {case["id"]: case["failures"][0] for case in failed_cases(results)}
    if not failed:
        shutil.rmtree(results["out"])
    compared = sum(case["checks"]["baseline"] != "n/a" for case in results["cases"])
    return {"cases": len(results["cases"]), "compared": compared, "failed": failed}
