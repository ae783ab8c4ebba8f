"""Seeded and perturbed initial weights."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fp8check import Placement
from fp8check.probe.layout import fragment_pieces, pieces
from fp8check.probe.settings import Settings
from fp8check.probe.weights import initialize

SETTINGS = Settings(out=Path(), capture=frozenset(), perturb=0)


def initialized(tensor, name="w", **changes):
    shape = tuple(tensor.shape)
    for piece in pieces(tensor, [Placement(name, shape, size=shape)]):
        initialize(piece, replace(SETTINGS, **changes))
    return tensor


@pytest.mark.parametrize("perturb", [0, 3])
def test_a_fragment_of_a_fused_shard_gets_the_values_of_its_place(perturb):
    whole = initialized(torch.zeros(8, 6), perturb=perturb)
    boxes = [Placement("w", (8, 6), (2, 3), (2, 3)), Placement("w", (8, 6), (6, 3), (2, 3))]
    fragment = torch.zeros(5)
    for piece in fragment_pieces(fragment, 4, boxes):
        initialize(piece, replace(SETTINGS, perturb=perturb))
    assert torch.equal(fragment, torch.cat([whole[2:4, 3:], whole[6:, 3:]]).flatten()[4:9])


def test_values_never_change_since_goldens_rest_on_them():
    assert initialized(torch.zeros(2, 2)).flatten().tolist() == [
        0.0260009765625,
        -0.0294189453125,
        0.02685546875,
        -0.0101318359375,
    ]


def test_values_fit_bf16_and_follow_name_seed_and_std():
    weight = initialized(torch.zeros(64, 64), weight_std=0.5)
    assert torch.equal(weight, weight.bfloat16().float())
    assert (weight.mean().item(), weight.std().item()) == pytest.approx((0, 0.5), abs=0.02)
    for other in ({"name": "v"}, {"seed": 1}):
        assert (initialized(torch.zeros(64, 64), weight_std=0.5, **other) != weight).sum() > 4000


def test_a_gain_stays_near_one_and_a_bias_near_zero():
    assert (initialized(torch.ones(64)) - 1).abs().max() < 0.04
    assert initialized(torch.full((64,), 0.3)).abs().max() < 0.04


def test_perturbing_moves_each_kept_weight_by_one_bf16_ulp():
    before = torch.tensor([0.0, *[1.5, -0.75] * 32])
    moves = [initialized(before.clone(), weights="keep", perturb=seed) - before for seed in (1, 2)]
    assert moves[0].abs().tolist() == [0.0, *[2.0**-7, 2.0**-8] * 32]
    assert 16 < (moves[0] > 0).sum() < 48
    assert not torch.equal(*moves)
    assert torch.equal(initialized(before.clone(), weights="keep"), before)
