"""Dropout stays on, no layout changes its masks, and a trainer's faults with it still show."""

import pytest
import torch
from runner_support.records import assert_same_training

MODEL = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.25, batch_first=True)
        self.up, self.drop, self.down = nn.Linear(16, 32), nn.Dropout(0.5, True), nn.Linear(32, 16)

    def mlp(self, x):
        return nn.functional.dropout(self.down(self.drop(self.up(x) * 1)), 0.25)

    def forward(self, x):
        return recompute(self.mlp, self.block(x))

recompute = lambda function, x: function(x)
model = net = Net()
mine = lambda x: [x]
torch.manual_seed(0)
"""
TRAINING = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in (1, 2):
    parts = mine(batch(step, 16, 16).view(4, 4, 16))
    for loss in [(model(x) - x).square().mean() / len(parts) for x in parts]:
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
DDP = """
model = nn.parallel.DistributedDataParallel(net)
mine = lambda x: [x.chunk(WORLD)[RANK]]
torch.manual_seed(RANK)
"""
TP = """
plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
parallel.parallelize_module(net, init_device_mesh("cpu", (WORLD,)), plan)
"""
MICROBATCHES = "mine = lambda x: x.chunk(2)\n"
RECOMPUTE = MICROBATCHES + "recompute = lambda f, x: checkpoint(f, x, use_reentrant={}, **{})\n"
LAST_STATE_FOR_ALL = """
def recompute(function, x):
    def run(x):
        global saved
        if torch.is_grad_enabled():
            torch.set_rng_state(saved)
        saved = torch.get_rng_state()
        return function(x)
    return checkpoint(run, x, use_reentrant=True, preserve_rng_state=False)
"""


@pytest.mark.parametrize(
    ("layout", "world"),
    [(DDP, 2), (TP, 2), (RECOMPUTE.format(True, {}), 1), (RECOMPUTE.format(False, {}), 1)],
    ids=["dp", "tp", "reentrant", "recomputed"],
)
def test_no_layout_changes_the_masks(ranks, layout, world):
    assert_same_training(ranks(MODEL + layout + TRAINING, world), ranks(MODEL + TRAINING))


@pytest.mark.parametrize(
    "fault",
    [RECOMPUTE.format(False, {"preserve_rng_state": False}), MICROBATCHES + LAST_STATE_FOR_ALL],
    ids=["not restored", "another microbatch's"],
)
def test_a_recomputation_with_another_generator_gets_other_gradients(ranks, fault):
    run, plain = ranks(MODEL + fault + TRAINING), ranks(MODEL + TRAINING)
    assert run.metric("loss")[1] == pytest.approx(plain.metric("loss")[1], rel=1e-12)
    ours, theirs = (each.tensors()[1, "grad", "up.weight"] for each in (run, plain))
    assert not ours.allclose(theirs, atol=1e-6)
    assert any("another dropout mask" in line["text"] for line in run.lines("note"))


def test_tensor_parallel_ranks_with_their_own_seeds_fail(ranks):
    run = ranks(MODEL + TP + "torch.manual_seed(RANK)" + TRAINING, world=2)
    assert "ranks 0 and 1" in str(run.lines("error"))


MASKS = """
model = nn.Sequential(nn.Linear(1, 1), nn.Dropout(0.25), nn.Dropout(0.25), nn.Dropout1d(0.25))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
ones, masks = torch.ones(1, 4000), []
attend = nn.functional.scaled_dot_product_attention
for step in (1, 2):
    keys = torch.zeros(1, 1, 1000, 1)
    masks += [model[1](ones), model[2](ones), model[3](ones[..., None])]
    masks.append(attend(keys[:, :, :1], keys, torch.eye(1000)[None, None], dropout_p=0.25) * 1000)
    model[0](ones.t()).sum().backward()
    optimizer.step()
torch.save([*masks, model[1].eval()(ones)], f"{OUT}/masks")
"""


def test_masks_drop_their_share_and_change_with_the_module_and_the_step(ranks):
    *masks, evaluated = torch.load(ranks(MASKS).folder / "masks")
    assert (evaluated == 1).all()
    for mask in masks:
        assert mask.unique().tolist() == pytest.approx([0, 4 / 3])
        assert (mask == 0).double().mean() == pytest.approx(0.25, abs=0.05)
    assert len({tuple(mask.flatten()[:100].bool().tolist()) for mask in masks}) == len(masks)


def test_keep_leaves_the_trainers_own_masks(ranks):
    script = """
    model = nn.Sequential(nn.Linear(4, 64), nn.Dropout())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    kept = model(batch(1)) != 0
    assert (kept[0] != kept[1]).any() == KEEPS
    """
    ranks(script.replace("KEEPS", "True"), probe={"dropout": "keep"})
    ranks(script.replace("KEEPS", "False"))
