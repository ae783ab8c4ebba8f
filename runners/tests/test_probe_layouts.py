"""Whatever the layout, an unchanged script gives the record of its one-rank run."""

import pytest
from runner_support.records import assert_same_training

LOOP = """
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, foreach=False)
for step in (1, 2, 3):
    inputs = batch(step, rows=12).chunk(dp)[RANK % dp]
    for micro in inputs.chunk(2):
        (nn.functional.mse_loss(model(micro), micro) / 2).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()
    optimizer.zero_grad()
"""
PLAIN = "model, dp = mlp(), 1"
DDP = "model, dp = nn.parallel.DistributedDataParallel(mlp()), WORLD"
FSDP = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
model, dp = fully_shard(mlp(), mesh=init_device_mesh("cpu", (WORLD,)), mp_policy=policy), WORLD
"""
CHECKPOINTED = """
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper as wrapping
model, dp = mlp(), 1
model[2] = wrapping.checkpoint_wrapper(model[2], wrapping.CheckpointImpl.REENTRANT)
"""


@pytest.mark.parametrize(
    ("model", "world"),
    [(DDP, 2), (FSDP, 3), (CHECKPOINTED, 1)],
    ids=["ddp", "fsdp2 with uneven and empty shards", "checkpointed"],
)
def test_layout_changes_nothing(ranks, model, world):
    run = ranks(model + LOOP, world=world)
    assert_same_training(run, ranks(PLAIN + LOOP))
    assert (
        sum(line["features"].get("dp", 0) > 0 for line in run.lines("end")) == (world > 1) * world
    )


def test_tensor_parallel_shards_are_placed(ranks):
    model = "model, dp = nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Linear(6, 4)), 1\n"
    sharding = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel
plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
parallel.parallelize_module(model, init_device_mesh("cpu", (2,)), plan)
"""
    run = ranks(model + sharding + LOOP, world=2)
    assert_same_training(run, ranks(model + LOOP))
    pieces = run.lines("tensor", step=1, role="master", name="2.weight")
    assert [piece["offset"] for piece in pieces] == [[0, 0], [0, 3]]
    assert run.lines("end")[0]["features"]["tp"] > 0


def test_a_layout_rule_places_shards_made_by_hand(ranks):
    script = """
    fp8check.start()
    rows = 6 // WORLD
    model = nn.Linear(4, rows, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    probe = fp8check.attach(
        model, optimizer, layout=lambda name, _: fp8check.Placement(name, (6, 4), (RANK * rows, 0))
    )
    for step in (1, 2):
        loss = model(batch(step)).square().sum()
        loss.backward()
        total = loss.detach().clone()
        if WORLD > 1:
            dist.all_reduce(total)
        probe.log(loss=total)
        optimizer.step()
    """
    assert_same_training(ranks(script, world=2, probe=False), ranks(script, probe=False))


def test_a_layout_rule_that_does_not_fit_is_an_error(ranks):
    script = """
    model = nn.Linear(4, 3)
    rule = lambda name, _: fp8check.Placement(name, (6, 4), size=(2, 4))
    fp8check.attach(model, torch.optim.SGD(model.parameters()), layout=rule)
    """
    (error,) = ranks(script, probe=False, numerics="native", status=1).lines("error")
    assert "weight: this rank holds a tensor of shape [3, 4]" in error["message"]


def test_pipeline_stages_keep_their_names_and_the_last_has_the_loss(ranks):
    script = """
    layers = nn.ModuleDict({str(i): nn.Linear(4, 4) for i in range(2) if WORLD == 1 or i == RANK})
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)
    for step in (1, 2):
        if WORLD == 1:
            layers["1"](layers["0"](batch(step))).square().mean().backward()
        elif RANK == 0:
            hidden, gradient = layers["0"](batch(step)), torch.empty(8, 4)
            dist.send(hidden.detach(), 1)
            dist.recv(gradient, 1)
            hidden.backward(gradient)
        else:
            hidden = torch.empty(8, 4)
            dist.recv(hidden, 0)
            layers["1"](hidden.requires_grad_()).square().mean().backward()
            dist.send(hidden.grad, 0)
        optimizer.step()
    """
    run = ranks(script, world=2)
    assert_same_training(run, ranks(script))
    order = {line["name"]: line["order"] for line in run.lines("tensor")}
    assert sorted(order, key=order.get) == ["0.weight", "0.bias", "1.weight", "1.bias"]


def test_torchao_with_sequence_parallel_fp8_inputs(ranks):
    script = """
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, parallel
    from torchao import float8
    from torchao.float8 import float8_tensor_parallel as styles
    model = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
    float8.convert_to_float8_training(model)
    if WORLD > 1:
        plan = {
            "0": parallel.SequenceParallel(sequence_dim=0),
            "1": parallel.ColwiseParallel(input_layouts=Shard(0)),
            "3": parallel.RowwiseParallel(output_layouts=Shard(0)),
        }
        parallel.parallelize_module(model, init_device_mesh("cpu", (WORLD,)), plan)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, foreach=False)
    for step in (1, 2, 3):
        inputs = batch(step, 32, 32).chunk(WORLD)[RANK]
        (model(inputs).square().sum() / 1024).backward()
        optimizer.step()
        optimizer.zero_grad()
    """
    run = ranks(script, world=2)
    assert_same_training(run, ranks(script))
    assert run.lines("end")[0]["features"]["sp"] > 0
    assert len(run.lines("tensor", role="fp8", step=2)) == 4


def test_torchs_own_pipeline_schedule(ranks):
    script = """
    from collections import OrderedDict
    from torch.distributed import pipelining
    layers = [(str(i), nn.Linear(4, 4)) for i in range(2) if WORLD == 1 or i == RANK]
    model = nn.Sequential(OrderedDict(layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if WORLD > 1:
        stage = pipelining.PipelineStage(model, RANK, WORLD, torch.device("cpu"))
        schedule = pipelining.Schedule1F1B(stage, 2, loss_fn=nn.functional.mse_loss)
    for step in (1, 2):
        if WORLD == 1:
            nn.functional.mse_loss(model(batch(step)), batch(step)).backward()
        else:
            schedule.step(batch(step)) if RANK == 0 else schedule.step(target=batch(step))
        optimizer.step()
        optimizer.zero_grad()
    """
    run = ranks(script, world=2)
    assert_same_training(run, ranks(script))
    assert run.lines("end")[0]["features"]["pp"] > 0


def test_gloo_gathers_a_group_that_is_all_fp8(ranks):
    script = """
    from torch.distributed.fsdp import fully_shard
    from torchao import float8
    model = nn.Sequential(nn.Linear(16, 32, bias=False))
    config = float8.Float8LinearConfig(enable_fsdp_float8_all_gather=WORLD > 1, emulate=True)
    float8.convert_to_float8_training(model, config=config)
    if WORLD > 1:
        fully_shard(model, mesh=dist.init_device_mesh("cpu", (WORLD,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in (1, 2):
        model(batch(step, 16, 16)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    """
    run = ranks(script, world=2)
    assert_same_training(run, ranks(script))
    assert run.lines("end")[0]["features"]["fp8_param_gather"] > 0
