"""A step's loss is the same however the trainer arrives at its gradients."""

import pytest
from runner_support.records import assert_same_training

TRAINING = """
model = mlp()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in (1, 2):
    backward(batch(step))
    optimizer.step()
    optimizer.zero_grad()
"""
PLAIN = "backward = lambda x: model(x).square().mean().backward()"
RERUN = """
def backward(x):
    for _ in range(2):
        optimizer.zero_grad()
        model(x).square().mean().backward()
"""
EQUAL = """
def backward(x):
    for loss in [model(x.requires_grad_()).square().mean() / 2 for _ in range(2)]:
        loss.backward()
"""
CHUNKS = """
def chunked(hidden):
    cut = hidden.detach().requires_grad_()
    total = 0
    with torch.enable_grad():
        for chunk in cut.chunk(2):
            loss = model[2](chunk).square().mean() / 2
            loss.backward()
            total += loss.detach()
    return total, cut.grad

class Restate(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden, done):
        total, context.gradient = done or chunked(hidden)
        return total.clone()

    backward = staticmethod(lambda context, _: (context.gradient, None))

def backward(x):
    hidden = model[:2](x)
    """


@pytest.mark.parametrize(
    "backward",
    [
        CHUNKS + "Restate.apply(hidden, chunked(hidden)).backward()",
        CHUNKS + "Restate.apply(hidden, None).backward()",
        CHUNKS + "(hidden * chunked(hidden)[1]).sum().backward()",
        CHUNKS + "hidden.backward(chunked(hidden)[1])",
        RERUN,
        EQUAL,
    ],
    ids=["restated", "in a function", "surrogate", "continued", "rerun", "equal microbatches"],
)
def test_a_loss_counts_once(ranks, backward):
    assert_same_training(ranks(backward + TRAINING), ranks(PLAIN + TRAINING))


PIPELINE = """
from collections import OrderedDict
from torch.distributed import pipelining
size = 4 // WORLD
mine = range(RANK, 4, WORLD) if "Interleaved" in SCHEDULE else range(4)[RANK * size :][:size]
model = nn.Sequential(OrderedDict((str(i), nn.Linear(4, 4)) for i in mine))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
divisor = ROUNDS * (1 if SCALES or WORLD == 1 else 2)
loss_fn = lambda output, target: nn.functional.mse_loss(output, target) / divisor
if WORLD > 1:
    stage = lambda *place: pipelining.PipelineStage(*place, torch.device("cpu"))
    stages = stage(model, RANK, 2)
    if "Interleaved" in SCHEDULE:
        stages = [stage(part, index, 4) for part, index in zip(model, mine)]
    schedule = getattr(pipelining, SCHEDULE)(stages, 2, loss_fn=loss_fn, scale_grads=SCALES)
for step in (1, 2):
    for x in batch(step).chunk(ROUNDS):
        if WORLD == 1:
            loss_fn(model(x), x).backward()
        else:
            schedule.step(x) if RANK == 0 else schedule.step(target=x)
    optimizer.step()
    optimizer.zero_grad()
"""


def pipeline(schedule, scales, rounds):
    return f"SCHEDULE, SCALES, ROUNDS = {schedule!r}, {scales}, {rounds}" + PIPELINE


@pytest.mark.parametrize(
    "case", [("Schedule1F1B", False, 2), ("ScheduleInterleavedZeroBubble", True, 1)]
)
def test_a_schedules_loss_is_that_of_one_rank(ranks, case):
    assert_same_training(ranks(pipeline(*case), world=2), ranks(pipeline(*case)))


def test_a_schedule_that_scales_earlier_gradients_again_shows_in_the_gradients(ranks):
    run, plain = (ranks(pipeline("Schedule1F1B", True, 2), world) for world in (2, 1))
    assert run.metric("loss")[1] == pytest.approx(plain.metric("loss")[1], rel=1e-12)
    assert not run.tensors()[1, "grad", "3.bias"].allclose(plain.tensors()[1, "grad", "3.bias"])


SUMMED_BY_FSDP = """
from torch.distributed.fsdp import fully_shard

def backward(x):
    (model(x.chunk(WORLD)[RANK]).square().sum() / x.numel()).backward()

def mlp(plain=mlp):
    model = fully_shard(plain())
    model.set_gradient_divide_factor(1.0)
    model.set_force_sum_reduction_for_comms(True)
    return model
"""
DIVIDED_BY_HAND = """
def backward(x):
    for part in x.chunk(WORLD)[RANK].chunk(2):
        model(part).square().sum().backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.grad /= x.numel()
"""


@pytest.mark.parametrize("backward", [SUMMED_BY_FSDP, DIVIDED_BY_HAND], ids=["fsdp", "by hand"])
def test_the_loss_is_scaled_as_its_gradients_are(ranks, backward):
    assert_same_training(ranks(backward + TRAINING, world=2), ranks(PLAIN + TRAINING))


def test_clipping_by_hand_does_not_scale_the_loss(ranks):
    clipped = """
def backward(x):
    model(x).square().mean().backward()
    norm = torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).norm()
    for parameter in model.parameters():
        parameter.grad *= 1e-3 / norm
"""
    assert ranks(clipped + TRAINING).metric("loss")[1] == ranks(PLAIN + TRAINING).metric("loss")[1]
