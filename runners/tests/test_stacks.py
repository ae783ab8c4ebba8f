"""DeepSpeed, FSDP1, Accelerate, Transformers and Lightning: right cases pass, and a fault fails."""

import json
from pathlib import Path

FAULTS = Path(__file__).with_name("stack_faults") / "faults.py"


def run(harness, stack, trainer, config, right, faulty):
    """The first failure of each check in the faulty case. All cases share one baseline."""
    manifest = {
        "extends": stack,
        "command": ["{python}", str(FAULTS), trainer],
        "env": {"PYTHONHASHSEED": "0"},  # so that one worker serves all ranks
        "keys": {"fault": {"type": "string", "default": "none"}},
        "baseline": [{"set": {"fault": "none"}}],
    }
    config = {"dp": 2, "accum": 2, "steps": 3, "layers": 1, **config}
    file = {"trainer": manifest, "tier": "L0", "golden": "off", "config": config}
    harness.write("stack.yaml", json.dumps(file | {"include": [*right, faulty]}))
    cases = harness.run("stack.yaml", "--device", "cpu", "--no-pinpoint", expect=1).values()
    *clean, planted = cases
    assert len(clean) == len(right)
    for case in clean:
        checks = ("features", "replicas", "update", "baseline")
        assert {case["checks"][check] for check in checks} == {"pass"}, case["failures"]
    assert planted["outcome"] == "fail"
    return {failure["check"]: failure for failure in reversed(planted["failures"])}


def test_deepspeed(harness):
    right = [{"zero": 2, "bucket": 1000, "resume_at": 2}, {"zero": 3, "zero_init": True}]
    faulty = {"zero": 1, "fault": "weights_not_gathered"}
    failure = run(harness, "deepspeed", "deepspeed_gpt", {"precision": "bf16"}, right, faulty)
    assert failure["replicas"]["step"] == 2


def test_fsdp1(harness):
    right = [{"orig_params": True, "wrap_layers": True}]
    faulty = {"fault": "shard_forgets_microbatches"}
    failure = run(harness, "fsdp", "fsdp_gpt", {"sharding": "full_shard"}, right, faulty)
    assert set(failure) == {"baseline"}
    assert failure["baseline"]["step"] == 1


def test_accelerate(harness):
    """Seeding again after `prepare` would hide this fault."""
    config = {"fp8": "current", "precision": "bf16", "wrapper": "fsdp2"}
    right, faulty = [{"fp8_param_gather": True}], {"fault": "sharding_changes_a_weight"}
    failure = run(harness, "accelerate", "accelerate_gpt", config, right, faulty)["baseline"]
    assert (failure["step"], failure["tensor"]) == (1, "head.weight")


def test_transformers(harness):
    right, faulty = [{"resume_at": 2}], {"fault": "mean_of_means"}
    failure = run(harness, "transformers", "transformers_llama", {"padded": True}, right, faulty)
    assert set(failure) == {"baseline"}
    assert failure["baseline"]["step"] == 1


def test_lightning(harness):
    right = [{"strategy": "model_parallel"}]
    faulty = {"strategy": "ddp", "resume_at": 2, "fault": "optimizer_not_restored"}
    failure = run(harness, "lightning", "lightning_gpt", {}, right, faulty)
    assert failure["update"]["step"] == 3
