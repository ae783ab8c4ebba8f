"""A model of a billion parameters at TP2: what the probe and the checks add to its launch."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import peer
from benchmarks.bench import GIB, ROOT, Bench, Failed, Figure

_CONFIG = {
    "numerics": "native",
    "te": "on",
    "fp8": "current",
    "layers": 18,
    "hidden": 2048,
    "heads": 16,
    "vocab": 50304,
    "seq": 2048,
    "position": "rope",
    "global_batch": 2,
    "lr": 1e-4,
    "steps": 3,
    "tp": 2,
    "sp": True,
}
_FAULTS = {"stale_weight": "quantization", "dropped_reduction": "replicas"}
_SAMPLING_SECONDS = 0.1


@contextlib.contextmanager
def _peak_of(read: Callable[[], int]) -> Iterator[list[int]]:
    """Its one element is, in the end, the most by which `read` rose."""
    start, peak, done = read(), [0], threading.Event()

    def watch() -> None:
        while not done.wait(_SAMPLING_SECONDS):
            with contextlib.suppress(OSError):  # a file went away while it was counted
                peak[0] = max(peak[0], read() - start)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def _host_memory() -> int:
    """Of the whole machine, without the page cache."""
    found = re.findall(r"^(?:AnonPages|Shmem): +(\d+)", Path("/proc/meminfo").read_text(), re.M)
    return 1024 * sum(map(int, found))


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*.safetensors"))


def against_no_probe(bench: Bench) -> Figure:
    peer.require("megatron", "transformer_engine")
    common = {"tier": "L2", "golden": False, "config": _CONFIG}
    file = bench.write("cases/large.yaml", {"trainer": "megatron-core", **common})
    (case,) = bench.listed(file)
    peer.launch(bench, case)  # not counted: it fills the caches
    with _peak_of(_host_memory) as their_memory:
        theirs = peer.launch(bench, case)
    with (
        _peak_of(_host_memory) as memory,
        _peak_of(lambda: _bytes_in(bench.scratch / "out")) as disk,
    ):
        ours = bench.median_run(file, "--device", peer.DEVICE, cases=1).seconds
    _require_faults_caught(bench, common)
    ratio, added = ours / theirs, (memory[0] - their_memory[0]) / GIB
    text = (
        f"{ratio:.2f} times: {ours:.1f} s against {theirs:.1f} s; {disk[0] / GIB:.2f} GiB on disk"
    )
    met = ratio <= 1.5 and disk[0] < GIB and added < 2
    return Figure(f"{text}, and {added:.1f} GiB more host memory; both faults caught", met)


def _require_faults_caught(bench: Bench, common: dict[str, object]) -> None:
    """With no other run: each fault must show in the run's own record."""
    trainer = str(ROOT / "runners/tests/megatron_faults/trainer.yaml")
    faulty = {"trainer": trainer, **common, "compare": False, "matrix": {"fault": list(_FAULTS)}}
    flags = ("--device", peer.DEVICE, "--no-pinpoint", "--out", bench.scratch / "out")
    bench.harness("run", bench.write("cases/faulty.yaml", faulty), *flags, status=1)
    for case in bench.results():
        wanted = _FAULTS[case["config"]["fault"]]
        if case["checks"][wanted] != "fail":
            raise Failed(f"`{wanted}` did not catch {case['id']}:\n{bench.output[-3000:]}")
