"""Saves the results of kernel_calls.py, as {call: {label: tensors}}, with a traceback for a crash.

python run_kernel_calls.py real|native|exact|exact-gpu FILE [CALL...]
"""

import sys
import traceback

import torch

from fp8check import emulation, exact
from fp8check.probe import cpu_for_cuda


def main(kernels, file, *names):
    if kernels in ("native", "exact"):
        cpu_for_cuda.install()
    if kernels != "real":
        emulation.install()
    if kernels.startswith("exact"):
        emulation.widen()
        exact.widen(print)
    from kernel_calls import CALLS

    results = {}
    for name in names or CALLS:
        function, floor, capability = CALLS[name]
        if kernels != "real" or torch.cuda.get_device_capability()[0] >= capability:
            results[name] = {"floor": floor, "tensors": {}, "error": ""}
            try:
                for label, tensors in function():
                    copies = [tensor.detach().cpu().clone() for tensor in tensors]
                    results[name]["tensors"][label] = copies
            except Exception:
                results[name]["error"] = traceback.format_exc()
    torch.save(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
