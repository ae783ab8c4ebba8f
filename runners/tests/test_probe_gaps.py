"""What the probe could miss in silence: it either records it, or says that it did not."""

import pytest
from runner_support.records import assert_same_training

LOOP = """
for step in (1, 2):
    model(batch(step, 16, 16)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
MODEL = "model = nn.Sequential(nn.Linear(16, 16))\n"
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
TO_FP8 = "from torchao import float8\nfloat8.convert_to_float8_training(model)\n"
LATE_HEAD = """
body, head = nn.Sequential(nn.Linear(16, 16)), nn.Linear(16, 2)
model = lambda inputs: head(body(inputs))
optimizer = torch.optim.SGD(body.parameters(), lr=0.1)
ATTACH
optimizer.add_param_group({"params": head.parameters()})
"""


def names(run, role):
    return {line["name"] for line in run.lines("tensor", role=role, step=2)}


def notes(run):
    return "\n".join(line["text"] for line in run.lines("note"))


def test_fp8_layers_that_are_newer_than_the_optimizer_are_recorded_and_others_noted(ranks):
    teacher = MODEL + TO_FP8 + "teacher = model\n"
    script = teacher + MODEL + OPTIMIZER + TO_FP8 + "teacher(batch(1, 16, 16))" + LOOP
    run = ranks(script)
    assert names(run, "fp8") == {"0.weight"}
    assert "weight was not recorded" in notes(run)


def test_a_module_that_joins_the_optimizer_later_is_recorded(ranks):
    run = ranks(LATE_HEAD.replace("ATTACH", "") + LOOP)
    assert names(run, "master") == names(run, "grad") == {"0.weight", "0.bias", "weight", "bias"}
    assert not notes(run)


def test_a_module_that_attach_was_not_given_is_an_error(ranks):
    script = LATE_HEAD.replace("ATTACH", "fp8check.attach(body, optimizer)") + LOOP
    (error,) = ranks(script, status=1).lines("error")
    assert "2 tensors that are no parameter of the model" in error["message"]


def test_a_parameter_of_whole_numbers_is_left_alone(ranks):
    table = "model.table = nn.Parameter(torch.arange(3), requires_grad=False)\n"
    run = ranks(MODEL + table + OPTIMIZER + LOOP + "assert model.table.tolist() == [0, 1, 2]")
    assert names(run, "master") == {"0.weight", "0.bias"}


def test_a_step_that_overflowed_is_no_part_of_the_next(ranks):
    loop = """
scaler = torch.amp.GradScaler("cpu")
for step, factor in STEPS:
    scaler.scale(model(batch(step, 16, 16)).square().mean() * factor).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
"""
    skipping, plain = (
        ranks(MODEL + OPTIMIZER + loop.replace("STEPS", steps), numerics="native")
        for steps in ("[(1, 1), (9, torch.inf), (2, 1)]", "[(1, 1), (2, 1)]")
    )
    assert_same_training(skipping, plain)


@pytest.mark.parametrize(
    ("script", "note"),
    [
        (
            MODEL
            + OPTIMIZER
            + "model[0].bias.register_post_accumulate_grad_hook(lambda _: optimizer.step())",
            "steps inside backward",
        ),
        (
            "import sys, types\nname = 'torch.distributed.pipelining.schedules'\n"
            "sys.modules[name] = types.ModuleType(name)\nfp8check.start()\n"
            + MODEL
            + OPTIMIZER
            + "fp8check.attach(model, optimizer)",
            "_batch_p2p, which is missing",
        ),
    ],
    ids=["optimizer in backward", "another version"],
)
def test_what_the_probe_changed_or_could_not_see_is_noted(ranks, script, note):
    assert note in notes(ranks(script + LOOP, probe="fp8check.start()" not in script))
