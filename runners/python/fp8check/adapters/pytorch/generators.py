"""What the trainer does with torch's generators, whose draws the probe replaces."""

from __future__ import annotations

import hashlib

import torch

from fp8check.patching import Arguments, observe


class Generators:
    def __init__(self) -> None:
        self.were_seeded = False
        self.were_restored = False

    def install(self) -> None:
        for home in (torch.random, torch):  # importing Dynamo gives the second its own wrapper
            observe(home, "manual_seed", self._before_seeding)
        observe(torch.random, "set_rng_state", self._before_restoring)

    def _before_seeding(self, _: Arguments) -> None:
        self.were_seeded = True

    def _before_restoring(self, _: Arguments) -> None:
        self.were_restored = True


def digest(values: torch.Tensor) -> int:
    """Small enough for a float64."""
    data = values.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
    return int.from_bytes(hashlib.blake2b(data, digest_size=6).digest(), "little")


def draw(device: torch.device) -> int:
    """Advances the device's generator, and returns a digest of the state that it had."""
    state = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
    torch.rand((), device=device)
    return digest(state)
