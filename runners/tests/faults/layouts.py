"""A small model under DP, DTensor TP and a hand-made pipeline, with the fault that it is given.

A comment that names a fault marks the line that the report should point to.
"""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

fault, tp, pp, dp = sys.argv[1], *map(int, sys.argv[2:])
dist.init_process_group("gloo")
rank = dist.get_rank()
is_faulty = dist.get_world_size() > 1


def has(name):
    return is_faulty and fault == name


class Square(nn.Module):
    def forward(self, x):
        y = x * x
        if has("backward") and rank == 1:
            y.grad_fn.register_hook(lambda gradients, _: (gradients[0], 0.9 * gradients[1]))
        return y


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.square = nn.LayerNorm(16), Square()
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)
        self.slip = 1.0

    def forward(self, x):
        inner = self.square(self.up(self.norm(x)))  # backward
        return x + self.down(inner * self.slip)  # between


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        is_first, is_last = pp == 1 or rank == 0, pp == 1 or rank == 1
        self.embedding = nn.Embedding(64, 16) if is_first else nn.Identity()
        held = [number for number, here in enumerate((is_first, is_last)) if here]
        self.layers = nn.ModuleDict({str(number): Block() for number in held})
        self.head = nn.Linear(16, 64) if is_last else None

    def forward(self, x):
        x = self.embedding(x) if not x.is_floating_point() else x
        for layer in self.layers.values():
            x = layer(x)
        return self.head(x) if self.head else x


def loss_of(logits, tokens):
    return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


torch.manual_seed(0)
model = Model()
if has("between"):
    model.layers["1"].slip = 1.01
if tp > 1:
    mesh = init_device_mesh("cpu", (tp,))
    for layer in model.layers.values():
        parallelize_module(layer, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)

for step in (1, 2):
    batch = torch.randint(64, (4, 8), generator=torch.Generator().manual_seed(step))
    tokens = batch.chunk(dp)[0 if has("samples") else rank % dp]
    if pp == 1:
        loss_of(model(tokens), tokens).backward()
    elif rank == 0:
        hidden, gradient = model(tokens), torch.empty(4, 8, 16)
        dist.send(hidden.detach(), 1)
        dist.recv(gradient, 1)
        hidden.backward(gradient * (1.02 if has("send") else 1))
    else:
        hidden = torch.empty(4, 8, 16)
        dist.recv(hidden, 0)
        loss_of(model(hidden.requires_grad_()), tokens).backward()
        dist.send(hidden.grad, 0)
    for name, weight in model.named_parameters() if dp > 1 else ():
        dist.all_reduce(weight.grad)
        weight.grad /= 1 if has("reduction") and name == "layers.0.up.weight" else dp
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
