"""Random valid configurations equal their baselines, by the harness's own checks.

FP8CHECK_RANDOM_CASES and FP8CHECK_RANDOM_SEED ask for more, or for others.
"""

import json
import os
import random
import subprocess

import pytest

CHOICES = {
    "hidden": [16, 24, 32],
    "seq": [8, 12],
    "ffn": [0, 40],
    "kv_heads": [0, 1, 2],
    "norm": ["layernorm", "rmsnorm"],
    "activation": ["gelu", "swiglu"],
    "position": ["learned", "rope"],
    "dropout": [0, 0.1],
    "label_smoothing": [0, 0.1],
    "micro_batch": [1, 2, 3],
    "clip": [0, 0.3],
    "fp8": ["off", "delayed", "current", "rowwise", "block", "mxfp8"],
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
    "overlap": ["off", "on", "grad", "param+tp", "grad+p2p"],
    "bucket_size": [1, 700, 16384],
    "recompute": ["off", "selective", "full"],
    "offload": ["off", "activations", "optimizer", "on"],
    "eval_at": [0, 1, 2],
    "override_layers": ["layers", "layers.1", "proj"],
    "fake_quant_gemms": ["on", "fprop", "dgrad+wgrad"],
    "fake_quant_tensors": ["on", "weight", "activation+gradient"],
}
SWITCHES = "bias qk_norm tied masked sp sp_fp8_gather dist_opt fp8_weight_cache eval_first inspect"
# Each is on in one draw of three: it has preconditions, or hides other options.
EXTRAS = [
    [{"dist_opt": "on", "fp8_param_gather": "on"}],
    [{"te_scaling": "on", "fp8": "delayed"}, {"te_scaling": "on", "fp8": "current"}, {}],
    [
        {"resume_at": 1},
        {"resume_at": 2, "resume_tp": 2, "resume_pp": 1},
        {"resume_at": 1, "resume_dp": 2, "resume_pp": 2},
        {"resume_at": 1, "resume_optimizer": "off"},
    ],
    [
        {"fp8_off_layers": "fc1"},
        {"fp8_off_gemms": "fprop"},
        {"fp8_off_gemms": "dgrad+wgrad"},
        {"current_tensors": "activation+weight"},
        {"fake_quant": "e5m2"},
        {"fake_quant": "mxfp8_e4m3"},
    ],
]


def draw(generator):
    config = {key: generator.choice(values) for key, values in CHOICES.items()}
    config |= {key: generator.choice(["off", "on"]) for key in SWITCHES.split()}
    for extras in EXTRAS:
        if generator.random() < 1 / 3:
            config |= generator.choice(extras)
    return config | {"seed": generator.randrange(10**6)}


@pytest.fixture
def fp8check(binaries, checkout, tmp_path):
    def call(command, rows, *arguments):
        file = {
            "trainer": str(checkout / "runners/reference.yaml"),
            "tier": "L2",
            "golden": "off",
            "config": {"layers": 4, "heads": 4, "vocab": 24, "steps": 3, "global_batch": 12},
            "matrix": {"draw": rows},
        }
        (tmp_path / "random.yaml").write_text(json.dumps(file))
        return subprocess.run(
            [binaries / "fp8check", command, "random.yaml", *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )

    return call


def test_each_equals_its_baseline(fp8check, tmp_path):
    count = int(os.environ.get("FP8CHECK_RANDOM_CASES", "24"))
    generator = random.Random(int(os.environ.get("FP8CHECK_RANDOM_SEED", "1")))
    drawn = {f"n{number}": draw(generator) for number in range(8 * count)}
    valid = json.loads(fp8check("list", drawn, "--json").stdout)["cases"][:count]
    names = [case["id"].split("=")[1] for case in valid]
    assert len(names) == count

    result = fp8check(
        "run", {name: drawn[name] for name in names}, "--device", "cpu", "--out", "out"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    cases = json.loads((tmp_path / "out/results.json").read_text())["cases"]
    assert [case["checks"]["baseline"] for case in cases] == ["pass"] * count


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("tp=3", "4 heads cannot be split over 3 tensor-parallel ranks"),
        ("vpp=2", "vpp interleaves pipeline stages"),
        ("fp8_param_gather=on", "only the distributed optimizer gathers parameters"),
        ("resume_tp=2", "describe a resume, and there is none"),
    ],
)
def test_an_impossible_combination_is_refused_before_launch(fp8check, tmp_path, setting, reason):
    result = fp8check("run", {"only": {"fp8": "current"}}, "--set", setting, "--out", "out")
    assert result.returncode == 4
    assert reason in result.stdout + result.stderr
    assert not list(tmp_path.rglob("rank-*.jsonl"))
