"""All of the training is seen: every update, the last weights, buffers, and skipped steps."""

import math

import pytest
import torch
from runner_support.records import assert_same_training

LAST_IS_3 = {"FP8CHECK_LAST_STEP": "3"}
LOOP = """
for step in STEPS:
    model(batch(step)).square().mean().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()
    optimizer.zero_grad()
"""


def training(optimizer, steps="(1, 2, 3)", before=""):
    made = f"model = mlp()\noptimizer = torch.optim.{optimizer}\n"
    return made + before + LOOP.replace("STEPS", steps)


def test_each_update_has_the_running_settings_and_replays(ranks):
    script = training("AdamW(model.parameters(), lr=0.1, betas=(0.8, 0.9), weight_decay=0.3)")
    run = ranks(script + "    optimizer.param_groups[0]['lr'] /= 2", capture=[1])
    for step in (1, 2, 3):
        rows = run.updates(step)
        assert len(rows) == 24 + 6 + 6 + 6 + 24 + 4
        factor = min(1, 0.01 / (run.metric("grad_norm")[step] + 1e-6))
        for row in rows:
            lr, g = 0.1 / 2 ** (step - 1), row["applied"]
            assert (row["algorithm"], row["lr"], row["count"]) == ("adamw", lr, step - 1)
            assert (row["clip"], g) == (0.01, pytest.approx(row["grad"] * factor, rel=1e-12))
            mean = (0.8 * row["adam_m"] + 0.2 * g) / (1 - 0.8**step)
            square = (0.9 * row["adam_v"] + 0.1 * g * g) / (1 - 0.9**step)
            moved = row["master"] * (1 - lr * 0.3) - lr * mean / (math.sqrt(square) + 1e-8)
            assert row["updated"] == pytest.approx(moved, abs=1e-13)


def test_shards_sample_the_elements_that_one_rank_samples(ranks):
    script = """
    from torch.distributed.tensor import parallel
    model = nn.Sequential(nn.Linear(4, 70), nn.Linear(70, 4))
    if WORLD > 1:
        plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
        parallel.parallelize_module(model, dist.init_device_mesh("cpu", (2,)), plan)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(batch(1)).square().mean().backward()
    optimizer.step()
    """
    sharded, plain = (
        {(row["name"], row["index"]): row["updated"] for row in ranks(script, world).updates(1)}
        for world in (2, 1)
    )
    indices = [index for name, index in plain if name == "1.weight"]
    assert indices == [(2 * k + 1) * 280 // 64 for k in range(32)]
    assert sharded == pytest.approx(plain, abs=1e-13)


def test_every_optimizer_has_its_line_and_the_last_weights_follow_them_all(ranks):
    script = """
    model = mlp()
    model[1].weight.requires_grad_(False)
    first, rest = list(model[0].parameters()), list(model[1:].parameters())
    optimizers = [torch.optim.RMSprop(first), torch.optim.SGD(rest, lr=0.1, momentum=0.9)]
    for step in (1, 2, 3):
        model(batch(step)).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    torch.save(model.state_dict(), OUT + "/last.pt")
    """
    for run in (ranks(script, capture=[1, 3], env=LAST_IS_3), ranks(script, capture=[1])):
        algorithms = {row["name"]: row["algorithm"] for row in run.updates(3)}
        assert [algorithms[f"{n}.weight"] for n in range(3)] == ["RMSprop", "frozen", "sgd"]
        assert {line["step"] for line in run.lines("tensor", role="updated")} == {1, 3}
        tensors = run.tensors()
        for name, weight in torch.load(run.folder / "last.pt").items():
            assert torch.equal(tensors[3, "updated", name], weight)


def test_an_optimizer_that_shards_its_state_is_followed_inside(ranks):
    zero = "from torch.distributed.optim import ZeroRedundancyOptimizer as Zero\n"
    script = training("Adam(model.parameters())")
    sharded = script.replace(
        "torch.optim.Adam(model.parameters())", "Zero(model.parameters(), torch.optim.Adam)"
    )
    run = ranks(zero + sharded, world=2)
    assert_same_training(run, ranks(script))
    assert {row["algorithm"] for row in run.updates(2)} == {"adam"}


@pytest.mark.parametrize(
    "clipping",
    [
        "clip_grad_value_(model.parameters(), 1e-4)",
        "clip_grad_norm_(model[0].parameters(), 1e-4)",
        "clip_grad_norm_(model.parameters(), 1e-4, 'inf')",
    ],
)
def test_other_clipping_is_not_taken_for_the_global_norms(ranks, clipping):
    script = training("SGD(model.parameters())")
    run = ranks(script.replace("clip_grad_norm_(model.parameters(), 0.01)", clipping))
    assert not run.metric("grad_norm")
    assert all(row["clip"] is None and row["grad"] == row["applied"] for row in run.updates(2))
    assert run.lines("tensor", role="unclipped_grad", step=2)


def test_a_resume_with_sgd_carries_on_and_a_restart_does_not(ranks, tmp_path):
    sgd, state = "SGD(model.parameters(), lr=0.1, momentum=0.9)", repr(str(tmp_path / "state.pt"))
    save = f"torch.save((model.state_dict(), optimizer.state_dict()), {state})"
    load = f"for a, b in zip((model, optimizer), torch.load({state})): a.load_state_dict(b)"
    first = ranks(training(sgd, "(1,)") + save, env={"FP8CHECK_LAST_STEP": "1"})
    assert first.lines("tensor", role="updated", step=1)
    second = {"FP8CHECK_FIRST_STEP": "2", **LAST_IS_3}
    resumed, whole = ranks(training(sgd, "(2, 3)", load), env=second), ranks(training(sgd))
    assert [resumed.updates(step) for step in (2, 3)] == [whole.updates(step) for step in (2, 3)]
    assert list(ranks(training(sgd, "(2, 3)"), env=second).metric("loss")) == [1, 2]


def test_buffers_are_recorded_and_only_some_may_differ(ranks):
    script = """
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    for name, dtype in (("seen", torch.int16), ("cache", torch.complex64), ("mine", torch.bool)):
        model.register_buffer(name, torch.zeros(2, dtype=dtype), persistent=name == "seen")
    optimizer = torch.optim.SGD(model.parameters())
    model(batch(1)).square().mean().backward()
    model.seen += 8
    optimizer.step()
    """
    run = ranks(script, probe={"local_buffers": "mi*"})
    local = {line["name"]: line.get("local") for line in run.lines("tensor", role="buffer")}
    assert [name for name in local if not local[name]] == ["seen", "cache"]
    assert {"mine", "1.running_mean"} < local.keys()
    assert run.tensors()[1, "buffer", "seen"].tolist() == [8, 8]


@pytest.mark.parametrize(
    ("numerics", "fused", "clip"),
    [
        ("native", False, True),
        ("native", True, False),
        ("exact", False, False),
        ("exact", True, True),
    ],
)
def test_a_step_that_overflowed_counts_and_changes_nothing(ranks, numerics, fused, clip):
    script = f"""
    model, scaler = mlp(), torch.amp.GradScaler("cpu", 1024.0, growth_interval=1, enabled=SCALED)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1, fused={fused})
    for step, factor in STEPS:
        scaler.scale(model(batch(step)).square().mean() * factor).backward()
        if {clip}:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        scaler.step(optimizer)
        optimizer.zero_grad()
        scaler.update()
    """
    skipping, plain = (
        ranks(script.replace("SCALED", scaled).replace("STEPS", steps), numerics=numerics)
        for scaled, steps in (
            ("True", "[(1, 1), (9, torch.inf), (2, 1)]"),
            ("False", "[(1, 1), (2, 1)]"),
        )
    )
    assert [line.get("skipped") for line in skipping.lines("step")] == [None, True, None]
    assert skipping.metric("loss_scale") == {1: 1024, 2: 2048, 3: 1024}
    assert skipping.metric("loss")[3] == plain.metric("loss")[2]
    assert [skipping.updates(step) for step in (1, 2, 3)] == [
        plain.updates(1),
        [],
        plain.updates(2),
    ]


def test_order_is_that_of_running_over_all_stages(ranks):
    script = """
    names = [("late", "early"), ("head", "body")][1 - RANK]
    stage = nn.ModuleDict({name: nn.Linear(4, 4) for name in names})
    optimizer = torch.optim.SGD(stage.parameters())
    hidden = batch(1)
    if RANK == 0:
        dist.recv(hidden, 1)
    hidden = stage[names[0]](stage[names[1]](hidden))
    if RANK == 1:
        dist.send(hidden.detach(), 0)
    hidden.sum().backward()
    optimizer.step()
    """
    order = {line["name"]: line["order"] for line in ranks(script, world=2).lines("tensor")}
    modules = [name.removesuffix(".weight") for name in sorted(order, key=order.get)][::2]
    assert modules == ["early", "late", "body", "head"]


def test_an_adapter_records_inputs_and_activations_with_their_rows(ranks):
    script = """
    from fp8check.probe.layout import Piece
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters())
    probe = fp8check.attach(model, optimizer)
    rows = torch.tensor([[sample, 0] for sample in range(8)])
    for role, name in (("input", "tokens"), ("activation", "2.input")):
        piece = Piece(fp8check.Placement(name, (8, 4)), batch(1))
        probe.capture(role, [piece], rows=rows, microbatch=0)
    model(batch(1)).sum().backward()
    optimizer.step()
    probe.log_eval(loss=2.5)
    """
    run = ranks(script)
    (line,), (weight,) = (
        run.lines("tensor", role="activation"),
        run.lines("tensor", role="grad", name="2.weight"),
    )
    assert (run.stored(line, "rows")[:, 0].tolist(), line["order"]) == (
        list(range(8)),
        weight["order"],
    )
    assert run.lines("tensor", role="input", microbatch=0)
    assert run.lines("eval", step=1, metrics={"loss": 2.5})
