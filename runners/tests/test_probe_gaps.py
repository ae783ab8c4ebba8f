"""What the probe could miss in silence: it either records it, or refuses the case."""

import pytest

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


def test_fp8_layers_that_are_newer_than_the_optimizer_are_recorded(ranks):
    assert names(ranks(MODEL + OPTIMIZER + TO_FP8 + LOOP), "fp8") == {"0.weight"}


def test_a_module_that_joins_the_optimizer_later_is_recorded(ranks):
    run = ranks(LATE_HEAD.replace("ATTACH", "") + LOOP)
    assert names(run, "master") == names(run, "grad") == {"0.weight", "0.bias", "weight", "bias"}
    assert not notes(run)


def test_a_module_that_attach_was_not_given_is_unsupported(ranks):
    script = LATE_HEAD.replace("ATTACH", "fp8check.attach(body, optimizer)") + LOOP
    (line,) = ranks(script, status=1).lines("unsupported")
    assert "2 tensors that are no parameter of the model" in line["reason"]


def test_a_parameter_of_whole_numbers_is_left_alone(ranks):
    table = "model.table = nn.Parameter(torch.arange(3), requires_grad=False)\n"
    run = ranks(MODEL + table + OPTIMIZER + LOOP + "assert model.table.tolist() == [0, 1, 2]")
    assert (names(run, "master"), names(run, "buffer")) == ({"0.weight", "0.bias"}, {"table"})


HIDDEN_ESCAPE = """
import numpy
try:
    torch.from_numpy(numpy.ones(2, "float32")).add_(0.1)
except RuntimeError:
    raise SystemExit(1) from None
"""
REPLACED_ERROR = """
try:
    raise fp8check.UnsupportedError("a limit")
except RuntimeError as error:
    raise RuntimeError("sharding propagation failed") from error
"""


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (
            MODEL + TO_FP8 + "teacher = model\n" + MODEL + OPTIMIZER + "teacher(batch(1, 16, 16))",
            "an FP8 layer belongs to no model",
        ),
        (
            MODEL
            + OPTIMIZER
            + "model[0].bias.register_post_accumulate_grad_hook(lambda _: optimizer.step())"
            + LOOP,
            "steps inside backward",
        ),
        (MODEL + OPTIMIZER + LOOP + HIDDEN_ESCAPE, "escaped `exact`"),
        (REPLACED_ERROR, "a limit"),
    ],
    ids=["unknown FP8 weight", "step in backward", "late escape", "raised again"],
)
def test_what_the_probe_cannot_see_is_unsupported(ranks, script, reason):
    run = ranks(script, status=1)
    (line,) = run.lines("unsupported", limit=True)
    assert reason in line["reason"]
    assert not run.lines("error")


def test_weights_that_were_replaced_after_the_optimizer_was_made_are_an_error(ranks):
    (error,) = ranks(MODEL + OPTIMIZER + "model[0] = nn.Linear(16, 16)" + LOOP).lines("error")
    assert "no gradient on any weight" in error["message"]


def test_a_function_that_counts_a_feature_and_is_missing_is_named(ranks):
    script = """
from torch.distributed.fsdp._fully_shard import _fsdp_collectives
del _fsdp_collectives.foreach_reduce
fp8check.start()
"""
    script += MODEL + OPTIMIZER + "fp8check.attach(model, optimizer)" + LOOP
    assert "foreach_reduce, which is missing" in notes(ranks(script, probe=False))


def test_a_cudnn_that_is_not_torchs_own_is_recorded_and_stops_nothing(ranks):
    script = """
import types
def refuse(): raise RuntimeError("cuDNN version incompatibility")
torch.backends.cudnn.version = refuse
torch._C._cudnn = types.SimpleNamespace(getVersionInt=lambda: 90100)
torch.cuda.is_initialized, torch.cuda.get_device_name = lambda: True, lambda: "a GPU"
torch.cuda.nccl.version = lambda: (2, 28)
fp8check.probe.setup.process_probe().record
"""
    assert ranks(script).lines("start")[0]["environment"]["cudnn"] == "90100"
