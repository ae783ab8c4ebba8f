"""Runs the core's programs, which are looked for in $FP8CHECK_BUILD_DIR/bin."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from faults.core import Core

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("FP8CHECK_BUILD_DIR", ROOT / "build")).resolve() / "bin"
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]

torch.set_num_threads(1)  # the tensors are tiny, and tests run side by side


class Run:
    """One launch of the trainer, and its record."""

    def __init__(self, folder, config):
        self.folder = folder
        (folder / "config.json").write_text(json.dumps(config))
        self.variables = {
            "FP8CHECK_CONFIG": str(folder / "config.json"),
            "FP8CHECK_OUT": str(folder),
        }

    def launch(self):
        return subprocess.run(
            [BIN / "fp8check-reference"],
            env=os.environ | self.variables,
            capture_output=True,
            text=True,
            check=False,
        )

    def lines(self, kind, rank="*"):
        files = sorted(self.folder.glob(f"rank-{rank}.jsonl"))
        lines = (json.loads(text) for file in files for text in file.read_text().splitlines())
        return [line for line in lines if line["type"] == kind]

    def metric(self, name):
        return [line["metrics"][name] for line in self.lines("step", rank=0)]

    def tensors(self, step, role):
        """Global tensors, put together from the ranks' pieces."""
        files, found = {}, {}
        for line in self.lines("tensor"):
            if (line["step"], line["role"]) != (step, role):
                continue
            if line["file"] not in files:
                files[line["file"]] = load_file(self.folder / line["file"])
            piece = files[line["file"]][line["key"]]
            whole = found.setdefault(
                line["name"], torch.full(line["shape"], torch.nan, dtype=piece.dtype)
            )
            sizes = line.get("size", piece.shape)
            box = tuple(
                slice(at, at + size) for at, size in zip(line["offset"], sizes, strict=True)
            )
            flat = whole[box].flatten()
            flat.narrow(0, line.get("flat_offset", 0), piece.numel()).copy_(piece.flatten())
            whole[box] = flat.view(sizes)
        return found


@pytest.fixture
def binaries():
    return BIN


@pytest.fixture
def checkout():
    return ROOT


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def prepare(tmp_path):
    return lambda **config: Run(Path(tempfile.mkdtemp(dir=tmp_path)), config)


@pytest.fixture
def train(prepare):
    def run_to_end(**config):
        run = prepare(**config)
        result = run.launch()
        assert result.returncode == 0, result.stderr
        return run

    return run_to_end


@pytest.fixture
def run_part(tmp_path):
    """Runs a part of proofs_main.cpp. The result also has the feature counts, under "features"."""

    def run(part, config, **tensors):
        given, made = tmp_path / "given.safetensors", tmp_path / "made.safetensors"
        save_file(tensors, given)
        subprocess.run(
            [BIN / "fp8check-reference-proofs", part, json.dumps(config), given, made], check=True
        )
        with safe_open(made, "pt") as file:
            return load_file(made) | {"features": json.loads(file.metadata()["features"])}

    return run


@pytest.fixture
def run_rows(binaries, checkout, tmp_path):
    """The harness's results for one case of each named row."""

    def run(config, rows, trainer="reference"):
        (tmp_path / "bin").symlink_to(binaries)
        cases = {"trainer": trainer, "tier": "L0", "golden": "off", "config": config}
        (tmp_path / "rows.yaml").write_text(json.dumps(cases | {"matrix": {"row": rows}}))
        return Core(tmp_path, checkout, "none").run("out", tmp_path / "rows.yaml", "--device=cpu")

    return run
