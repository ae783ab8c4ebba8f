"""Reads a record back, with none of the code that wrote it."""

import json
import math

import pytest
import torch
from safetensors.torch import load_file


class Record:
    def __init__(self, folder):
        self.folder = folder
        self.by_rank = {
            int(file.stem.removeprefix("rank-")): list(
                map(json.loads, file.read_text().splitlines())
            )
            for file in sorted(folder.glob("rank-*.jsonl"))
        }
        self._files = {}

    @property
    def logs(self):
        return "".join(file.read_text() for file in sorted(self.folder.glob("*.log")))

    def lines(self, kind, **fields):
        wanted = {"type": kind, **fields}.items()
        return [line for lines in self.by_rank.values() for line in lines if wanted <= line.items()]

    def metric(self, name):
        """By step."""
        steps = self.lines("step")
        return {line["step"]: line["metrics"][name] for line in steps if name in line["metrics"]}

    def stored(self, line, field="key"):
        if line["file"] not in self._files:
            self._files[line["file"]] = load_file(self.folder / line["file"])
        return self._files[line["file"]][line[field]]

    def updates(self, step):
        """The rows of a step's `update` lines, by column, each with its group's settings."""
        rows = []
        for line in self.lines("update", step=step):
            names = [(name, group) for group in line["groups"] for name in group["names"]]
            for values in self.stored(line).tolist():
                row = dict(zip(line["columns"], values, strict=True))
                name, group = names[int(row["name"])]
                rows.append({**group, **row, "name": name, "clip": line.get("clip")})
        return rows

    def tensors(self):
        """Global tensors by (step, role, name). Pieces must cover them, and replicas agree."""
        whole = {}
        for line in self.lines("tensor"):
            if line["role"] == "initial" or line.get("local"):
                continue  # these need not agree
            key = (
                line["step"],
                line["role"],
                line["name"],
                *filter(None, [line.get("microbatch")]),
            )
            empty = torch.full(line["shape"], math.nan, dtype=torch.float64)
            self._place(whole.setdefault(key, empty), line)
        assert not [key for key, tensor in whole.items() if tensor.isnan().any()]
        return whole

    def _place(self, whole, line):
        stored = self.stored(line)
        size = line.get("size", stored.shape)
        offset = line.get("offset", [0] * len(size))
        box = tuple(slice(start, start + n) for start, n in zip(offset, size, strict=True))
        start = line.get("flat_offset", 0)
        places = torch.arange(whole.numel()).view(whole.shape)[box].flatten()
        places, values = places[start : start + stored.numel()], stored.double().flatten()
        before = whole.view(-1)[places]
        assert (before.isnan() | (before == values)).all(), f"replicas differ: {line}"
        whole.view(-1)[places] = values


def assert_same_training(run, baseline):
    """As close as `exact` demands."""
    assert baseline.metric("loss")
    for name in ("loss", "grad_norm"):
        assert run.metric(name) == pytest.approx(baseline.metric(name), rel=1e-12)
    ours, theirs = run.tensors(), baseline.tensors()
    assert theirs and ours.keys() == theirs.keys()
    for key, tensor in theirs.items():
        torch.testing.assert_close(ours[key], tensor, rtol=0, atol=1e-11, msg=str(key))
