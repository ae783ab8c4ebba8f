"""The emulation against TransformerEngine's real kernels: `ci/gpu-test emulation`.

It needs a GPU and the real library. Its results stay in the folder FP8CHECK_KERNEL_RESULTS.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from runner_support.kernel_results import DIGESTS, call_names, digest, mismatches, run_calls

KEPT = os.environ.get("FP8CHECK_KERNEL_RESULTS")
pytestmark = pytest.mark.skipif(not KEPT, reason="`ci/gpu-test emulation` runs these")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Each real call has a process of its own, since a kernel's fault would end the others."""
    folder = tmp_path_factory.mktemp("kernels")
    jobs = [(kernels, ()) for kernels in ("native", "exact", "exact-gpu")]
    jobs += [("real", (name,)) for name in reversed(call_names())]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    found = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [
            pool.submit(run_calls, kernels, folder / f"{number}.pt", names, env)
            for number, (kernels, names) in enumerate(jobs)
        ]
        for (kernels, _), run in zip(jobs, runs, strict=True):
            found.setdefault(kernels, {}).update(run.result())
    torch.save(found["real"], Path(KEPT) / "real-kernels.pt")
    (Path(KEPT) / DIGESTS.name).write_text(json.dumps(_digests(found["real"]), indent=2) + "\n")
    return found


def _digests(real):
    exact_calls = {name: result for name, result in real.items() if result.get("floor", 0) is None}
    return {name: digest(result) for name, result in sorted(exact_calls.items())}


@pytest.mark.parametrize("name", call_names())
def test_the_emulation_on_the_cpu_gives_what_the_real_kernels_give(results, name):
    if name not in results["real"]:
        pytest.skip("this GPU has no such kernels")
    real, emulated = results["real"][name], results["native"][name]
    lines = mismatches(real, emulated, emulated.get("floor"))
    assert not lines, "\n".join(lines)
    assert real["tensors"].keys() == emulated["tensors"].keys() != set()


@pytest.mark.parametrize("name", call_names())
def test_exact_gives_the_same_on_the_gpu_beside_the_real_library(results, name):
    on_cpu, on_gpu = results["exact"][name], results["exact-gpu"][name]
    lines = mismatches(on_cpu, on_gpu, on_cpu.get("floor") and 1e-12)
    assert not lines, "\n".join(lines)


def test_the_stored_digests_are_those_of_the_real_kernels(results):
    assert json.loads(DIGESTS.read_text()).items() <= _digests(results["real"]).items()
