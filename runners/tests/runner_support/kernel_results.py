"""Runs emulated/kernel_calls.py, and compares two sets of its results."""

import ast
import hashlib
import subprocess
import sys
from pathlib import Path

import torch

FOLDER = Path(__file__).parent.parent / "emulated"
DIGESTS = FOLDER / "real_digests.json"
_FLIPPED_CODES = 0.002  # where fp32 arithmetic in another order decides a tie


def call_names():
    functions = ast.parse((FOLDER / "kernel_calls.py").read_text()).body
    return [node.name for node in functions if getattr(node, "decorator_list", None)]


def run_calls(kernels, file, names=(), env=None):
    command = [sys.executable, FOLDER / "run_kernel_calls.py", kernels, file, *names]
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    if ended.returncode:
        return {name: {"tensors": {}, "error": ended.stderr} for name in names or call_names()}
    return torch.load(file)


def digest(result):
    """Of a call that is compared bit for bit."""
    hashed = hashlib.sha256()
    for tensors in result["tensors"].values():
        for tensor in tensors:
            same_nans = tensor.nan_to_num(-1, torch.inf, -torch.inf).contiguous()
            hashed.update(same_nans.flatten().view(torch.uint8).numpy().tobytes())
    return hashed.hexdigest()[:16]


def mismatches(expected, actual, floor):
    """One line for each tensor that differs: bit for bit if `floor` is None."""
    lines = [result["error"] for result in (expected, actual) if result["error"]]
    for label, wanted in expected["tensors"].items():
        found = actual["tensors"].get(label, [])
        if len(found) != len(wanted):
            lines.append(f"{label}: {len(found)} tensors, not {len(wanted)}")
            continue
        for index, pair in enumerate(zip(wanted, found, strict=True)):
            if difference := _difference(*pair, floor):
                lines.append(f"{label} [{index}]: {difference}")
    return lines


def _difference(wanted, found, floor):
    if (wanted.dtype, wanted.shape) != (found.dtype, found.shape):
        return f"{found.dtype} {tuple(found.shape)}, not {wanted.dtype} {tuple(wanted.shape)}"
    a, b = wanted.double().flatten(), found.double().flatten()
    differs = (a != b) & ~(a.isnan() & b.isnan())
    if floor is not None and wanted.is_floating_point():
        largest = a.nan_to_num(0, 0, 0).abs().max()
        differs &= ~((a - b).abs() <= torch.finfo(wanted.dtype).eps * a.abs() + floor * largest)
    elif floor is not None and wanted.dtype == torch.uint8:
        signed = [torch.where(codes < 128, codes, 128 - codes) for codes in (a, b)]
        steps = (signed[0] - signed[1]).abs()
        differs = steps > (1 if (steps > 0).double().mean() <= _FLIPPED_CODES else 0)
    if not differs.any():
        return ""
    first = int(differs.nonzero()[0])
    return (
        f"{int(differs.sum())} of {len(a)} differ, by up to {(a - b)[differs].abs().max():.3g} "
        f"of {a.abs().max():.3g}; the first is {first}: {b[first]:.9g}, not {a[first]:.9g}"
    )
