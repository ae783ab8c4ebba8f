"""Passes values between ranks through the rendezvous store, so no collective is disturbed."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from typing import Any

import torch.distributed as dist


class Exchange:
    """Every rank makes the same calls in the same order. Values are what JSON can hold."""

    def __init__(self) -> None:
        self._keys = (f"fp8check/{number}" for number in itertools.count())

    def gather(self, share: object) -> list[Any]:
        """Rank 0 gets every rank's share. The others get none, and do not wait."""
        if not dist.is_initialized():
            return [share]
        key, store = next(self._keys), dist.distributed_c10d._get_default_store()
        if dist.get_rank() != 0:
            store.set(f"{key}/{dist.get_rank()}", json.dumps(share))
            return []
        others = range(1, dist.get_world_size())
        return [share, *(json.loads(store.get(f"{key}/{rank}")) for rank in others)]

    def agree(self, share: object, combine: Callable[[list[Any]], object]) -> Any:
        """Every rank gets what rank 0 makes of all the shares."""
        shares = self.gather(share)
        if not dist.is_initialized():
            return combine(shares)
        key, store = next(self._keys), dist.distributed_c10d._get_default_store()
        if shares:
            store.set(key, json.dumps(combine(shares)))
        return json.loads(store.get(key))
