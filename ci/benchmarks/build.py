"""What `./fp8check run` builds in a fresh checkout, timed once."""

from __future__ import annotations

import sys

from benchmarks.bench import ROOT, Bench, Figure


def clean_build(bench: Bench) -> Figure:
    folder = bench.scratch / "build"
    uncached = {"CCACHE_DISABLE": "1"}
    settings = ("-DFP8CHECK_BUILD_TESTS=OFF", f"-DFP8CHECK_PYTHON={sys.executable}")
    targets = ("fp8check", "fp8check-reference")
    seconds = (
        bench.time("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", *settings).seconds
        + bench.time("ninja", "-C", folder, "-j", 2, *targets, variables=uncached).seconds
    )
    module = "with" if (folder / "lib/libfp8check-cuda.so").exists() else "without"
    return Figure(f"{seconds / 60:.1f} min, {module} the CUDA module", seconds <= 8 * 60)
