"""How the probe follows the training loops that people write."""

import pytest
import torch
from runner_support.records import assert_same_training

PLAIN = """
model = mlp()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step in (1, 2, 3):
    model(batch(step)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_the_record_holds_what_the_script_saw(ranks):
    run = ranks("""
    model = nn.Linear(4, 2, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    loss = model(batch(1)).square().sum()
    loss.backward()
    seen = {"master": model.weight.detach().clone(), "grad": model.weight.grad.clone()}
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
    optimizer.step()
    torch.save((seen, loss.item(), norm.item()), OUT + "/seen.pt")
    """)
    seen, loss, norm = torch.load(run.folder / "seen.pt")
    assert norm > 1e-3, "clipping must have changed the gradient"
    assert (run.metric("loss"), run.metric("grad_norm")) == ({1: loss}, {1: norm})
    for role, tensor in seen.items():
        assert torch.equal(run.tensors()[1, role, "weight"], tensor)


def test_only_the_wanted_steps_are_captured(ranks):
    run = ranks(PLAIN, capture=[2], env={"FP8CHECK_LAST_STEP": "3"})
    assert {line["step"] for line in run.lines("tensor")} == {2}
    assert list(run.metric("loss")) == [1, 2, 3]


@pytest.mark.parametrize(
    "script",
    [
        """
        model = mlp()
        parameters = list(model.parameters())
        optimizers = [torch.optim.Adam(part, lr=1e-2) for part in (parameters[:2], parameters[2:])]
        for step in (1, 2, 3):
            model(batch(step)).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        """,
        """
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
        for step in (1, 2, 3):
            optimizer.zero_grad()
            optimizer.step(lambda: model(batch(step)).square().mean().backward())
        """,
        """
        model, scaler = mlp(), torch.amp.GradScaler("cpu")
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
        for step in (1, 2, 3):
            with torch.autocast("cpu", torch.float16):
                loss = model(batch(step)).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        """,
        PLAIN.replace("for step", "fp8check.attach(model, optimizer)\nfor step"),
        PLAIN.replace("    optimizer.step()", "    model(batch(9)).sum()\n    optimizer.step()"),
    ],
    ids=["two optimizers", "closure", "loss scaling", "attached twice", "an extra forward"],
)
def test_other_loops_give_the_same_record(ranks, script):
    assert_same_training(ranks(script), ranks(PLAIN))


def test_a_checkpoints_idle_step_is_not_a_step(ranks):
    fill = "from torch.distributed.checkpoint import state_dict\n"
    fill += "state_dict.get_optimizer_state_dict(model, optimizer)\n"
    assert list(ranks(PLAIN.replace("for step", fill + "for step")).metric("loss")) == [1, 2, 3]


def test_a_loop_without_backward_logs_its_loss(ranks):
    script = """
    model = mlp()
    parameters = list(model.parameters())
    optimizer = torch.optim.Adam(parameters, lr=1e-2)
    probe = fp8check.attach(model, optimizer)
    for step in (1, 2, 3):
        loss = model(batch(step)).square().mean()
        for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters)):
            parameter.grad = gradient
        probe.log(loss=loss)
        optimizer.step()
    """
    assert_same_training(ranks(script), ranks(PLAIN))


def test_loss_scaling_is_taken_out_of_a_native_record(ranks):
    scaled = PLAIN.replace("for step", "scaler = torch.amp.GradScaler('cpu')\nfor step")
    scaled = scaled.replace(
        "model(batch(step)).square().mean()", "scaler.scale(model(batch(step)).square().mean())"
    )
    scaled = scaled.replace("optimizer.step()", "scaler.step(optimizer); scaler.update()")
    assert_same_training(ranks(scaled, numerics="native"), ranks(PLAIN, numerics="native"))


def test_a_resumed_run_keeps_its_checkpoint_and_its_step_numbers(ranks, tmp_path):
    state = f"{str(tmp_path / 'state.pt')!r}"
    save = f"torch.save((model.state_dict(), optimizer.state_dict()), {state})"
    load = f"""for holder, saved in zip((model, optimizer), torch.load({state})):
    holder.load_state_dict(saved)
for step in (3,)"""
    ranks(PLAIN.replace("(1, 2, 3)", "(1, 2)") + save)
    resumed = ranks(PLAIN.replace("for step in (1, 2, 3)", load))
    assert resumed.metric("loss") == {3: ranks(PLAIN).metric("loss")[3]}


def test_options_reach_the_probe(ranks):
    run = ranks(PLAIN, probe={"loss_factor": "2", "first_step": 11})
    assert run.metric("loss")[11] == 2 * ranks(PLAIN).metric("loss")[1]


def test_a_crash_leaves_no_end_line(ranks):
    run = ranks(PLAIN + "raise ValueError('no more data')", status=1)
    assert len(run.lines("step")) == 3
    assert not run.lines("end")


def test_attach_does_nothing_outside_a_run(monkeypatch):
    import fp8check

    monkeypatch.delenv("FP8CHECK_OUT", raising=False)
    model = torch.nn.Linear(2, 2)
    before = model.weight.detach().clone()
    fp8check.attach(model, torch.optim.SGD(model.parameters())).log(accuracy=1.0)
    assert torch.equal(model.weight, before)
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize(
    ("script", "probe", "cause"),
    [
        (
            "model = mlp()\nfp8check.attach(model, torch.optim.SGD(model.parameters()))",
            False,
            "after fp8check.start()",
        ),
        (
            "torch.optim.SGD([torch.zeros(3, requires_grad=True)])",
            True,
            "1 tensors that are no parameter of the model",
        ),
        (
            "a, b = mlp(), mlp()\ntorch.optim.SGD([*a.parameters(), *b.parameters()])",
            True,
            "parameters of the same name",
        ),
    ],
    ids=["attached too late for exact", "unknown tensors", "names that clash"],
)
def test_what_cannot_be_recorded_is_unsupported(ranks, script, probe, cause):
    (line,) = ranks(script, probe=probe, status=1).lines("unsupported")
    assert cause in str(line)


def test_a_data_loader_with_workers_and_numpy_data(ranks):
    script = """
    import numpy as np
    data = np.linspace(0, 1, 64, dtype=np.float32).reshape(16, 4)
    stack = lambda rows: nn.Identity()(torch.utils.data.default_collate(rows))
    loader = torch.utils.data.DataLoader(list(data), batch_size=8, collate_fn=stack, **OPTIONS)
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        for inputs in loader:
            nn.functional.mse_loss(model(inputs), inputs).backward()
            optimizer.step()
    """
    run = ranks(script.replace("OPTIONS", "dict(num_workers=1, multiprocessing_context='fork')"))
    assert_same_training(run, ranks(script.replace("OPTIONS", "{}")))
    assert len(run.lines("start")) == len(run.lines("end")) == 1
