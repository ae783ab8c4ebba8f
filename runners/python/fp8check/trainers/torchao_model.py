"""A small Llama-style decoder for the torchao trainer."""

from __future__ import annotations

from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, hidden: int, heads: int) -> None:
        super().__init__()
        self.head_size = hidden // heads
        self.attention_norm = nn.RMSNorm(hidden, eps=1e-5)
        self.query, self.key, self.value, self.out = (_linear(hidden, hidden) for _ in range(4))
        self.mlp_norm = nn.RMSNorm(hidden, eps=1e-5)
        self.gate, self.up = _linear(hidden, 2 * hidden), _linear(hidden, 2 * hidden)
        self.down = _linear(2 * hidden, hidden)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.out(self._attend(self.attention_norm(x)))
        normed = self.mlp_norm(x)
        result: torch.Tensor = x + self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return result

    def _attend(self, x: torch.Tensor) -> torch.Tensor:
        """Under tensor parallelism, the projections return this rank's heads only."""
        query, key, value = (
            project(x).unflatten(-1, (-1, self.head_size)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return heads.transpose(1, 2).flatten(2)


class Decoder(nn.Module):
    def __init__(self, case: SimpleNamespace) -> None:
        super().__init__()
        self.embedding = nn.Embedding(case.vocab, case.hidden)
        self.positions = nn.Parameter(torch.randn(case.seq, case.hidden))
        self.layers = nn.ModuleList(Block(case.hidden, case.heads) for _ in range(case.layers))
        self.final_norm = nn.RMSNorm(case.hidden, eps=1e-5)
        self.head = _linear(case.hidden, case.vocab)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens) + self.positions
        for layer in self.layers:
            x = layer(x)
        logits: torch.Tensor = self.head(self.final_norm(x))
        return logits


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)
