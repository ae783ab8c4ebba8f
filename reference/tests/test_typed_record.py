"""What the record says of each tensor and of each update is true, in every layout."""

import pytest
import torch
from safetensors.torch import load_file

TINY = {"layers": 2, "hidden": 16, "seq": 8, "vocab": 32, "steps": 3, "activation": "swiglu"}
SHARDED = {"tp": 2, "pp": 2, "dp": 2, "sp": True, "dist_opt": True, "bucket_size": 700}


def by_token(run, name, role):
    """Step 2's rows, by sample and token. Each piece must have all columns."""
    found = {}
    for line in run.lines("tensor"):
        if (line["step"], line["name"], line["role"]) == (2, name, role):
            file = load_file(run.folder / line["file"])
            places = map(tuple, file[line["rows"]].tolist())
            found.update(zip(places, file[line["key"]], strict=True))
    assert sorted(found) == [(sample, token) for sample in range(4, 8) for token in range(8)]
    return torch.stack([found[place] for place in sorted(found)])


def test_rows_align_activations_and_inputs_of_any_layout(train, run_part):
    config = TINY | {"capture": [2], "capture_activations": True, "masked": True}
    alone, sharded = train(**config), train(**config, **SHARDED, micro_batch=2)
    for name, role in [
        ("layers.1.fc1.input", "activation"),
        ("layers.0.fc2.grad_output", "gradient"),
    ]:
        ours, theirs = by_token(sharded, name, role), by_token(alone, name, role)
        assert (ours - theirs).abs().max() < 1e-12 * theirs.abs().max()
    data = run_part("data", config)
    samples, lengths = data["tokens"][4:8], data["lengths"][4:8, None]
    inputs = {
        "tokens": samples[:, :-1],
        "labels": samples[:, 1:],
        "loss_mask": torch.arange(8) < lengths,
    }
    for name, wanted in inputs.items():
        assert by_token(sharded, name, "input").view(4, 8).tolist() == wanted.long().tolist()


def test_order_is_that_of_the_forward_pass_over_all_stages(train):
    run = train(**TINY, pp=2, qk_norm=True, tied=False, capture=[1])
    orders = {(line["order"], line["module"]) for line in run.lines("tensor") if "order" in line}
    parts = ["norm1", "qkv", "q_norm", "k_norm", "proj", "norm2", "fc1", "fc2"]
    layers = [f"layers.{layer}.{part}" for layer in (0, 1) for part in parts]
    modules = [module for _, module in sorted(orders)]
    assert modules == ["embedding", "position", *layers, "final_norm", "head"]


@pytest.mark.parametrize("layout", [{}, SHARDED], ids=["alone", "sharded"])
def test_update_lines_sample_the_recorded_tensors(train, layout):
    run = train(**TINY, **layout, clip=0.1, capture=[1, 3])
    steps = {line["step"] for line in run.lines("tensor") if line["role"] == "updated"}
    assert steps == {1, 3}
    assert [line["step"] for line in run.lines("update", rank=0)] == [1, 2, 3]
    whole = {
        role: run.tensors(3, role) for role in ("master", "grad", "updated", "adam_m", "adam_v")
    }
    factor = 0.1 / (run.metric("grad_norm")[2] + 1e-6)
    assert factor < 1
    seen = set()
    for line in (line for line in run.lines("update") if line["step"] == 3):
        names = [name for group in line["groups"] for name in group["names"]]
        assert {group["count"] for group in line["groups"]} == {2}
        for values in load_file(run.folder / line["file"])[line["key"]].tolist():
            row = dict(zip(line["columns"], values, strict=True))
            name, index = names[int(row["name"])], int(row["index"])
            seen.add((name, index))
            assert all(row[role] == whole[role][name].view(-1)[index] for role in whole)
            assert row["applied"] == row["grad"] * factor
    assert seen == {
        (name, (2 * k + 1) * master.numel() // 64)
        for name, master in whole["master"].items()
        for k in range(32)
    }
