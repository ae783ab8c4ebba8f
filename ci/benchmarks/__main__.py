"""The table of rows, and the command that prints it."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import build, cast, checking, large, machine, megatron, overhead, scaling, tiers
from benchmarks.bench import ROOT, Bench, Failed, Figure, Unavailable, note


@dataclass(frozen=True)
class Row:
    name: str
    target: str
    measure: Callable[[Bench], Figure]
    on_gpu: bool = False  # the others are held to two cores


ROWS = (
    Row("layouts", "15 times faster", megatron.against_reference, on_gpu=True),
    Row("megatron", "20 times faster", megatron.against_itself, on_gpu=True),
    Row("large", "1.5 times", large.against_no_probe, on_gpu=True),
    Row("l1-gpu", "0.13 s a case", tiers.l1_on_gpu, on_gpu=True),
    Row("cast", "80% of a copy", cast.bandwidth, on_gpu=True),
    Row("smoke", "0.2 s a case", tiers.smoke),
    Row("l1", "0.17 s a case", tiers.l1_on_cpu),
    Row("te-smoke", "3 s a case", megatron.smoke),
    Row("exact-step", "1.5 times native", megatron.exact_step),
    Row("overhead", "10 ms a case", overhead.per_case),
    Row("checking", "1 GiB/s, 256 MiB", checking.throughput),
    Row("list", "2 s", overhead.listing),
    Row("blame", "2 s", overhead.blame),
    Row("build", "8 min", build.clean_build),
    Row("x10-cases", scaling.TARGET, scaling.cases),
    Row("x10-steps", scaling.TARGET, scaling.steps),
    Row("x10-layers", scaling.TARGET, scaling.layers),
    Row("x10-width", scaling.TARGET, scaling.width),
)


def measure(row: Row, programs: Path, runs: int) -> Figure:
    if row.on_gpu and machine.gpu_name() is None:
        raise Unavailable("needs a GPU")
    with (
        tempfile.TemporaryDirectory(prefix="fp8check-benchmark-") as scratch,
        contextlib.nullcontext() if row.on_gpu else machine.two_cores(),
    ):
        return row.measure(Bench(programs, Path(scratch), runs))


def verdict_and_text(row: Row, programs: Path, runs: int) -> tuple[str, str]:
    try:
        figure = measure(row, programs, runs)
    except Unavailable as lack:
        return "not run", str(lack)
    except Failed as failure:
        note(f"{row.name}: {failure}")
        return "FAILED", "a timed command did not pass"
    return "met" if figure.met else "missed", figure.text


def parse_arguments() -> argparse.Namespace:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(prog="ci/benchmark", description="Prints the speed table.")
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"of {', '.join(names)}; by default all"
    )
    parser.add_argument("--runs", type=int, default=3, help="take the median of this many (3)")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in names]:
        parser.error(f"there is no row {unknown[0]}; choose among {', '.join(names)}")
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    return options


def main() -> int:
    """A missed target is a result. A failed run is an error, as is a named row that cannot run."""
    options = parse_arguments()
    programs = Path(os.environ.get("FP8CHECK_BUILD_DIR", ROOT / "build")).resolve() / "bin"
    machine.keep_to_one_gpu()
    print(f"{machine.describe()}; medians of {options.runs}\n")
    print(f"| {'row':10} | {'target':16} | {'':7} | measured |\n|---|---|---|---|", flush=True)
    status = 0
    for row in ROWS:
        if options.rows and row.name not in options.rows:
            continue
        verdict, text = verdict_and_text(row, programs, options.runs)
        print(f"| {row.name:10} | {row.target:16} | {verdict:7} | {text} |", flush=True)
        if verdict == "FAILED" or (verdict == "not run" and options.rows):
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
