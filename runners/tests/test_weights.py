"""Seeded and perturbed first weights, and the trainer's own that they must not hide."""

import pytest
import torch
from runner_support.records import assert_same_training

from fp8check import Placement
from fp8check.probe import weights
from fp8check.probe.layout import fragment_pieces, pieces


def drawn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def whole(tensor, name="w"):
    shape = tuple(tensor.shape)
    return next(pieces(tensor, [Placement(name, shape, size=shape)]))


def seeded(tensor, name="w", number=0, std=0.02, frozen=False):
    piece = whole(tensor.clone(), name)
    if meaning := weights.meaning_of(piece.data, piece.place, frozen=frozen):
        weights.seed(piece, meaning, number, std)
    return piece.data


def test_a_fragment_of_a_fused_shard_gets_the_values_of_its_place():
    expected = seeded(drawn(8, 6))
    weights.perturb(whole(expected), 3)
    boxes = [Placement("w", (8, 6), (2, 3), (2, 3)), Placement("w", (8, 6), (6, 3), (2, 3))]
    fragment = torch.zeros(5)
    for piece in fragment_pieces(fragment, 4, boxes):
        weights.seed(piece, weights.Meaning(), 0, 0.02)
        weights.perturb(piece, 3)
    assert torch.equal(fragment, torch.cat([expected[2:4, 3:], expected[6:, 3:]]).flatten()[4:9])


def test_values_change_only_with_the_version_since_goldens_rest_on_them():
    values = seeded(drawn(256, 256))[127:129, 127:129].flatten().tolist()
    assert (weights.SEEDING_VERSION, values) == (
        2,
        [0.0361328125, 0.006011962890625, -0.01483154296875, 0.01104736328125],
    )


def test_values_fit_bf16_and_follow_name_seed_and_std_but_not_the_draw():
    weight = seeded(drawn(1024, 512), std=0.5)
    assert torch.equal(weight, weight.bfloat16().float())
    assert (weight.mean().item(), weight.std().item()) == pytest.approx((0, 0.5), abs=0.08)
    for other in ({"name": "v"}, {"number": 1}):
        assert (seeded(drawn(64, 64), **other) != seeded(drawn(64, 64))).sum() > 4000
    for shape in ((1,), (2,), (3, 2), (19,), (20,), (8, 8)):
        first, *others = (seeded(drawn(*shape, seed=n) / 9, "a.bias") for n in range(40))
        assert all(torch.equal(first, other) for other in others), shape


@pytest.mark.parametrize("tile", [(128, 128), (1, 128), (1, 32), (1, 1024), (1024, 1), (256, 1024)])
def test_tiles_rows_and_shards_differ_in_size(tile):
    height, width = tile
    tiles = seeded(drawn(1024, 1024)).abs().view(1024 // height, height, -1, width)
    amaxes = tiles.amax(dim=(1, 3))
    assert len(amaxes.unique()) >= min(0.75 * amaxes.numel(), 48)
    if amaxes.numel() >= 64:  # also where scales are powers of two
        assert len(amaxes.log2().floor().unique()) >= 2


@pytest.mark.parametrize(
    ("own", "frozen"),
    [
        (torch.zeros(8, 8), False),
        (torch.full((32,), 2.0), False),
        (torch.eye(8), False),
        (torch.tensor(0.07), False),
        (torch.tensor([0.485, 0.456, 0.406]), True),
        (torch.outer(torch.arange(32.0), 0.7 ** torch.arange(16.0)).sin(), True),
        (torch.full((8, 8), -torch.inf).triu(1) + drawn(8, 8), False),
    ],
    ids=["zero", "constant", "identity", "scalar", "frozen means", "frozen table", "mask"],
)
def test_what_was_not_drawn_stays(own, frozen):
    assert torch.equal(seeded(own, frozen=frozen), own)


def test_signs_masks_and_padding_rows_are_kept():
    for shape in ((3,), (32,), (16, 16)):
        assert (seeded(drawn(*shape).abs()) > 0).all()
    assert (seeded(-drawn(32).abs()) < 0).all()
    padded = drawn(16, 8).index_fill(0, torch.tensor(3), 0)
    for own in (padded, drawn(16, 16).tril()):
        assert torch.equal(seeded(own) == 0, own == 0)
        assert not torch.equal(seeded(own), own)
    assert torch.equal(seeded(drawn(16, 16), frozen=True), seeded(drawn(16, 16, seed=1)))


def test_perturbing_moves_each_weight_by_one_bf16_ulp():
    before = torch.tensor([0.0, *[1.5, -0.75] * 32])
    moves = []
    for number in (1, 2):
        piece = whole(before.clone())
        weights.perturb(piece, number)
        moves.append(piece.data - before)
    assert moves[0].abs().tolist() == [0.0, *[2.0**-7, 2.0**-8] * 32]
    assert 16 < (moves[0] > 0).sum() < 48
    assert not torch.equal(*moves)


def test_an_fp16_copy_is_perturbed_as_its_master_is():
    master = whole(torch.logspace(-26, -10, 4000, base=2).bfloat16().float())
    before, copy = master.data.clone(), whole(master.data.half())
    weights.perturb(master, 1)
    weights.perturb(copy, 1)
    assert torch.equal(master.data.half(), copy.data)
    assert (master.data != before).sum() > 1000


SAVED = """
import safetensors.torch, numpy
import torch.distributed.checkpoint as dcp
saved = {"0.weight": batch(7, 6, 4), "0.bias": batch(8, 1, 6)[0]}
model, path = mlp(), f"{OUT}/saved-{RANK}"
"""
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
DDP = "model = nn.parallel.DistributedDataParallel(model, init_sync=SYNC)\n"
STEP = "model(batch(1)).square().mean().backward()\noptimizer.step()\n"
LOAD = "model.load_state_dict(saved, strict=False)\n"
COPY = "for name in saved: model.get_parameter(name).data.copy_(read(name))\n"
FSDP = """
from torch.distributed.fsdp import fully_shard
fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
"""


@pytest.mark.parametrize(
    ("script", "world"),
    [
        (LOAD + OPTIMIZER, 1),
        (OPTIMIZER + LOAD, 1),
        ("torch.save(saved, path)\nread = torch.load(path).get\n" + COPY + OPTIMIZER, 1),
        (
            "safetensors.torch.save_file({n: t.t().contiguous() for n, t in saved.items()}, path)\n"
            "read = lambda name: safetensors.safe_open(path, 'pt').get_tensor(name).t()\n"
            + COPY
            + OPTIMIZER,
            1,
        ),
        ("if RANK == 0: " + LOAD + DDP.replace("SYNC", "True") + OPTIMIZER, 2),
        (LOAD + FSDP + OPTIMIZER, 2),
        (
            "dcp.save(saved, checkpoint_id=OUT + '/dcp')"
            + FSDP
            + "dcp.load({n: model.state_dict()[n] for n in saved}, checkpoint_id=OUT + '/dcp')\n"
            + OPTIMIZER,
            2,
        ),
    ],
    ids=["before", "after", "by hand", "converted", "on rank 0", "then sharded", "into shards"],
)
def test_loaded_weights_stay_and_the_others_are_seeded(ranks, script, world):
    run = ranks(SAVED + script + STEP, world=world)
    tensors = run.tensors()
    expected = torch.randn(6, 4, generator=torch.Generator().manual_seed(7), dtype=torch.float64)
    assert torch.equal(tensors[1, "master", "0.weight"], expected)
    assert torch.equal(tensors[1, "master", "2.weight"].float(), seeded(drawn(4, 6), "2.weight"))
    assert not run.lines("error")


def test_a_noise_run_perturbs_weights_that_are_loaded_late(ranks):
    early, late = (
        ranks(SAVED + a + b + STEP, perturb=1) for a, b in ((LOAD, OPTIMIZER), (OPTIMIZER, LOAD))
    )
    assert_same_training(early, late)


def test_a_load_that_loads_nothing_is_an_error(ranks):
    script = SAVED + "saved = {'module.' + name: value for name, value in saved.items()}\n"
    (error,) = ranks(script + LOAD + OPTIMIZER + STEP).lines("error")
    assert "loaded nothing: no key, such as `module.0.weight`" in error["message"]


@pytest.mark.parametrize(
    ("script", "apart"),
    [
        (DDP.replace("SYNC", "False") + OPTIMIZER, True),
        (DDP.replace("SYNC", "True") + OPTIMIZER, False),
        (OPTIMIZER + DDP.replace("SYNC", "True"), False),
        (
            OPTIMIZER + "dist.broadcast(nn.utils.parameters_to_vector(model.parameters()), 0)\n",
            False,
        ),
        (OPTIMIZER + "dist.broadcast(model[0].weight.data, 0)\n", True),
    ],
    ids=["never", "by DDP", "by DDP later", "by hand later", "only in part"],
)
def test_ranks_start_apart_unless_they_are_synchronized(ranks, script, apart):
    run = ranks("model = mlp()\n" + script + STEP, world=2)
    own = {}
    for line in run.lines("tensor", role="initial"):
        own.setdefault(line["name"], set()).add(tuple(run.stored(line).flatten().tolist()))
    assert any(len(copies) > 1 for copies in own.values()) == apart


def test_tied_weights_stay_tied(ranks):
    script = "model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))\n"
    script += "model[1].weight = model[0].weight\n"
    run = ranks(script + OPTIMIZER + STEP + "assert model[1].weight is model[0].weight")
    assert {line["name"] for line in run.lines("tensor")} == {"0.weight", "0.bias", "1.bias"}
