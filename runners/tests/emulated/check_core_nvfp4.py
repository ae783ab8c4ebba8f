"""The core's NVFP4 operands have the bytes and scales of TransformerEngine's own reference."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import runs

PROOFS = Path(os.environ.get("FP8CHECK_BUILD_DIR", "build")) / "bin" / "fp8check-reference-proofs"
reference = pytest.importorskip("transformer_engine.pytorch.custom_recipes.reference_nvfp4")


def core_operands(config, **tensors):
    with tempfile.TemporaryDirectory() as folder:
        given, made = f"{folder}/given", f"{folder}/made"
        save_file(tensors, given)
        subprocess.run([PROOFS, "linear", json.dumps(config), given, made], check=True)
        return load_file(made)


@pytest.mark.parametrize("techniques", ["off", "hadamard+square_weights"])
@runs(exact=False)
def test_all_six_operands(techniques):
    # The values range so widely that some tiles' scales round to 0.
    tensors = {
        name: (torch.randn(shape) * torch.randn(shape).mul(2).exp() * size).bfloat16()
        for name, shape, size in [("x", (64, 96), 1), ("w", (48, 96), 0.02), ("dy", (64, 48), 1e-4)]
    }
    tensors["dy"][16:32] *= 1e-7
    config = {"fp8": "nvfp4", "nvfp4_with": techniques, "numerics": "native", "bias": False}
    ours = core_operands(config, **tensors)
    uses = {"x": ("fprop.a", "wgrad.b"), "w": ("fprop.b", "dgrad.b"), "dy": ("dgrad.a", "wgrad.a")}
    for name, (by_row, by_column) in uses.items():
        is_square = name == "w" and techniques != "off"
        theirs = reference.NVFP4QuantizerRef(
            reference.reference_utils.Fp4Formats.E2M1,
            quant_tile_shape=(16 if is_square else 1, 16),
            with_rht=name != "w" and techniques != "off",
        ).quantize(tensors[name])
        copies = [
            (by_row, torch.clone, theirs.data, theirs.scale, theirs.global_amax_row),
            (by_column, torch.t, theirs.data_t, theirs.scale_t, theirs.global_amax_col),
        ]
        for use, orient, packed, scales, amax in copies:
            values = reference.cast_from_fp4x2(packed, torch.float32)
            table = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
            codes = orient(ours[use]).long()
            assert torch.equal(table[codes & 7] * (1 - 2 * (codes >> 7)), values), use
            tiles = orient(ours[f"{use}.scale_inv"]).repeat_interleave(16 if is_square else 1, 0)
            assert torch.equal(tiles, scales.view(torch.float8_e4m3fn).float()), use
            assert ours[f"{use}.tensor_scale"].item() == (torch.tensor(2688.0) / amax).item(), use
    assert (ours["dgrad.a.scale_inv"] == 0).any()
