"""What only a GPU can show: Inductor's kernels, CUDA graphs, fp16 overflow and fused optimizers."""

import pytest
import torch
from safetensors.torch import load_file

from fp8check.placement import Placement
from fp8check.record import RecordWriter

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")

TRAINING = """
model = mlp().cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, OPTIONS)
forward, x = model, batch(0).cuda()

def train():
    forward(x).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

SET_UP
for step in (1, 2, 3):
    x.copy_(batch(step))
    train()
"""
WHOLE_STEP = """
train()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    train()
"""


def training(set_up="", options=""):
    return TRAINING.replace("SET_UP", set_up).replace("OPTIONS", options)


@pytest.mark.parametrize(
    ("script", "numerics", "tolerance"),
    [
        (training("forward = torch.compile(model)"), "native", 1e-4),
        (training("forward = torch.compile(model, mode='reduce-overhead')"), "native", 1e-4),
        (training("forward = torch.cuda.make_graphed_callables(model, (x,))"), "native", 1e-4),
        (training("forward = torch.cuda.make_graphed_callables(model, (x,))"), "exact", 1e-11),
        (training(options="fused=True"), "exact", 1e-11),
    ],
    ids=["inductor", "its graphs", "graphed layers", "graphed layers, exact", "fused, exact"],
)
def test_the_record_is_that_of_the_eager_run(ranks, script, numerics, tolerance):
    run, eager = (ranks(each, numerics=numerics, device="cuda") for each in (script, training()))
    assert run.metric("loss") == pytest.approx(eager.metric("loss"), rel=tolerance)
    torch.testing.assert_close(run.tensors(), eager.tensors(), rtol=0, atol=tolerance)
    assert run.lines("start")[0]["environment"]["cudnn"].isdecimal()


def test_a_replay_in_evaluation_is_no_part_of_a_step(ranks):
    script = """
    model, x, graph = mlp().cuda(), batch(1).cuda(), torch.cuda.CUDAGraph()
    optimizer = torch.optim.AdamW(model.parameters())
    with torch.cuda.graph(graph):
        x + 1
    for is_training in (True, False, False):
        model.train(is_training)
        graph.replay()
        model.train()(x).square().mean().backward()
        optimizer.step()
    """
    (end,) = ranks(script, numerics="native", device="cuda").lines("end")
    assert end["features"]["cuda_graphs"] == 1


def test_a_graph_of_the_whole_step_is_unsupported(ranks):
    run = ranks(training(WHOLE_STEP, "capturable=True"), numerics="native", device="cuda", status=1)
    assert "a CUDA graph holds" in run.lines("unsupported", limit=True)[0]["reason"]


@pytest.mark.parametrize("fused", [False, True])
def test_fp16_overflows_are_skipped_steps(ranks, fused):
    script = f"""
    model, scaler = mlp().cuda(), torch.amp.GradScaler(init_scale=2.0**30, backoff_factor=2.0**-20)
    optimizer = torch.optim.AdamW(model.parameters(), fused={fused})
    for _ in range(2):
        with torch.autocast("cuda", torch.float16):
            loss = model(batch(1).cuda()).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    """
    run, eager = (ranks(each, numerics="native", device="cuda") for each in (script, training()))
    assert [line.get("skipped") for line in run.lines("step")] == [True, None]
    assert run.metric("loss")[2] == pytest.approx(eager.metric("loss")[1], rel=1e-2)
    ours, theirs = run.tensors()[2, "grad", "2.bias"], eager.tensors()[1, "grad", "2.bias"]
    torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-4)


def test_small_tensors_wait_on_the_device_only_up_to_a_total(tmp_path):
    record, quarter_mib = RecordWriter(tmp_path, 0, {}), torch.zeros(1 << 16, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for index in range(1024):
        record.tensor("master", quarter_mib.fill_(index), Placement(f"w{index}", (1 << 16,)))
    record.step(1, {})
    assert torch.cuda.max_memory_allocated() - before < 130 << 20  # 64 MiB, and their join
    stored = load_file(tmp_path / "rank-0-step-1.safetensors")
    assert all((stored[f"{index}.master.key"] == index).all() for index in range(1024))
