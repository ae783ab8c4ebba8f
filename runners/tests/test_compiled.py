"""Compiled code really runs, or the case is unsupported."""

import pytest
import torch

TRAINING = """
graphs = []
def backend(graph, _):
    graphs.append(graph)
    return graph

model = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16))
CONVERT
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
forward, square = model, lambda x: x.square().mean()

def train(x):
    square(forward(x)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()
    optimizer.zero_grad()

COMPILE
for step in (1, 2, 3):
    train(batch(step, 16, 16))
open(OUT + "/graphs", "w").write("".join(graph.code for graph in graphs))
"""
FP8 = """
from torchao import float8
float8.convert_to_float8_training(model, config=float8.Float8LinearConfig(emulate=True))
"""
MODEL = "forward = torch.compile(model, backend=backend, fullgraph=True)"


def training(compiling="", convert=""):
    return TRAINING.replace("COMPILE", compiling).replace("CONVERT", convert)


@pytest.mark.parametrize(
    ("compiling", "convert", "operator"),
    [
        (MODEL, "", "tanh"),
        ("train = torch.compile(train, backend=backend)", "", "tanh"),
        ("square = torch.compile(square, backend=backend)", FP8, "square"),
    ],
    ids=["the model", "the whole step", "beside FP8 layers"],
)
def test_compiled_code_runs_in_native_and_is_recorded(ranks, compiling, convert, operator):
    run, plain = (ranks(training(each, convert), numerics="native") for each in (compiling, ""))
    assert operator in (run.folder / "graphs").read_text()
    assert run.metric("loss") == pytest.approx(plain.metric("loss"), rel=1e-5)
    torch.testing.assert_close(run.tensors(), plain.tensors(), rtol=0, atol=1e-6)
    assert len(run.updates(3)) == len(plain.updates(3)) > 0


@pytest.mark.parametrize(
    ("script", "numerics", "reason"),
    [
        (training(MODEL), "exact", "torch.compile was applied to the model"),
        (training("train = torch.compile(train)"), "exact", "torch.compile was applied to train"),
        (training(MODEL, FP8), "native", "torch.compile has taken in FP8 GEMMs"),
        (
            training()
            + "torch.cuda.is_initialized = torch.cuda.is_current_stream_capturing = lambda: True\n"
            + "train(batch(4, 16, 16))",
            "native",
            "a CUDA graph holds",
        ),
    ],
    ids=["a model in exact", "a function in exact", "FP8 GEMMs", "a CUDA graph after warm-up"],
)
def test_what_would_bypass_the_probe_is_unsupported(ranks, script, numerics, reason):
    (line,) = ranks(script, numerics=numerics, status=1).lines("unsupported", limit=True)
    assert reason in line["reason"]


def test_a_librarys_own_helper_runs_eagerly_in_exact_and_the_report_says_so(ranks):
    helper = "square.__module__ = 'megatron.core.fusions'; square = torch.compile(square)"
    (note,) = ranks(training(helper)).lines("note")
    assert "megatron's own compiled helpers ran eagerly" in note["text"]
