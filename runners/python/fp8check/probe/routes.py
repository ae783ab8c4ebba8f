"""Routes each token as another run did, so that rounding sends none to another expert."""

from __future__ import annotations

import json
from pathlib import Path

import torch
from safetensors import safe_open

SUFFIX = ".router_logits"  # of the activations that hold a run's routes


class Routes:
    def __init__(self, record: Path) -> None:
        self._logits: dict[tuple[int, str], dict[tuple[int, int], torch.Tensor]] = {}
        for file in record.glob("rank-*.jsonl"):
            for line in map(json.loads, file.read_text(encoding="utf-8").splitlines()):
                if line["type"] == "tensor" and line["name"].endswith(SUFFIX):
                    with safe_open(record / line["file"], "pt") as stored:
                        rows, logits = (stored.get_tensor(line[key]) for key in ("rows", "key"))
                    by_token = self._logits.setdefault((line["step"], line["name"]), {})
                    by_token.update(zip(map(tuple, rows.tolist()), logits, strict=True))

    def of(self, step: int, name: str, rows: torch.Tensor) -> torch.Tensor | None:
        """The other run's logits for these samples and tokens, if it recorded that step."""
        by_token = self._logits.get((step, name))
        if by_token is None:
            return None
        return torch.stack([by_token[sample, token] for sample, token in rows.tolist()])
