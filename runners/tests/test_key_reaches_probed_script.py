"""The probe opens the config file, which shows nothing about the script."""

SCRIPT = """
import torch
{more}
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model(torch.ones(2, 4)).square().mean().backward()
optimizer.step()
"""
CASES = """
trainer: {command: ["{python}", train.py], probe: true}
tier: L0
compare: off
config: {steps: 1, numerics: exact, seed: 3, overlap: 1}
"""


def test_a_key_that_only_the_probe_could_read_has_not_reached_the_trainer(harness):
    harness.write("case.yaml", CASES)
    harness.write("train.py", SCRIPT.format(more=""))
    (case,) = harness.run("case.yaml", expect=1).values()
    assert case["failures"][0]["message"].startswith("`overlap` never reached the trainer")
    harness.write("train.py", SCRIPT.format(more="import os; open(os.environ['FP8CHECK_CONFIG'])"))
    harness.run("case.yaml", expect=0)
