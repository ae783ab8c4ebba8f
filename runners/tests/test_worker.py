"""The warm worker for Python trainers, through the harness."""

import json
from pathlib import Path

import pytest

from fp8check import ProbeError, worker

SCRIPT = """
import json, os, signal, subprocess, sys
import numpy, torch
config = json.load(open(os.environ["FP8CHECK_CONFIG"]))
with open("seen", "a") as seen:
    fresh = not hasattr(torch, "left_behind")
    dtype = str(torch.ones(1).dtype)
    print(json.dumps([hash("of one worker"), sys.argv, __name__, fresh, dtype]), file=seen)
torch.left_behind = True
with open("strays", "a+") as strays:
    strays.seek(0)
    assert not [pid for pid in strays.read().split() if os.path.exists(f"/proc/{pid}")]
    print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, file=strays)
torch.never_closed = open("draws", "a")
print(torch.initial_seed(), numpy.random.rand(), file=torch.never_closed)
if config["end"] == "killed":
    torch.never_closed.flush()
    os.kill(os.getpid(), signal.SIGKILL)
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters())
model(torch.ones(2)).sum().backward()
optimizer.step()
"""
CASES = """
trainer:
  command: ["{python}", train.py, "{numerics}"]
  worker: ["{python}", -m, fp8check.worker]
  probe: true
tier: L0
golden: off
config: {steps: 1, numerics: exact, end: well}
matrix:
  run: {a: {}, b: {numerics: native}, c: {end: killed}}
"""


# The harness knows the first for a worker that forks at any time. The second serves in turn.
@pytest.mark.parametrize("worker_arguments", ["-m, fp8check.worker", "own_worker.py"])
def test_runs_share_a_worker_and_nothing_else(harness, worker_arguments):
    harness.write("train.py", SCRIPT)
    harness.write("own_worker.py", "from fp8check import worker\nworker.main()")
    file = harness.write("warm.yaml", CASES.replace("-m, fp8check.worker", worker_arguments))
    cases = harness.run(file, "--jobs", "1", "--no-pinpoint", expect=1)
    assert [case["outcome"] for case in cases.values()] == ["pass", "pass", "fail"]
    assert "SIGKILL" in cases["warm/run=c"]["failures"][0]["message"]
    seen = [json.loads(line) for line in (harness.folder / "seen").read_text().splitlines()]
    assert len({seed for seed, *_ in seen}) < len(seen)
    assert sorted(rest for _, *rest in seen) == [
        [["train.py", "exact"], "__main__", True, "torch.float64"],
        [["train.py", "exact"], "__main__", True, "torch.float64"],
        [["train.py", "native"], "__main__", True, "torch.float32"],
    ]
    draws = (harness.folder / "draws").read_text().split()
    assert len(set(draws)) == 6, "unseeded generators start at random, as in a cold run"


RANKS = """
import os, sys, time
print("hash", hash("a name"), "pid", os.getpid())
if sys.argv[1] == "crash":
    time.sleep(600) if os.environ["RANK"] == "0" else sys.exit(3)
print("step 1 loss 1.0")
"""
TWO_RANKS = r"""
trainer:
  command: ["{python}", train.py, "{end}"]
  worker: ["{python}", -m, fp8check.worker, library]
  metrics: {reader: regex, pattern: 'step (?<step>\d+) loss (?<loss>\S+)'}
tier: L0
compare: off
config: {steps: 1, dp: 2}
matrix: {end: [crash, well]}
"""


def test_a_crash_ends_the_other_ranks_and_not_their_workers(harness):
    harness.env.pop("PYTHONHASHSEED", None)
    harness.write("train.py", RANKS)
    harness.write("library.py", "")
    cases = harness.run(harness.write("ranks.yaml", TWO_RANKS), "--jobs", "1", expect=1)
    assert [case["outcome"] for case in cases.values()] == ["fail", "pass"]
    logs = [log.read_text().split() for log in (harness.folder / "out").rglob("rank-?.log")]
    assert not [words for words in logs if Path("/proc", words[3]).exists()]
    assert (len(logs), len({words[1] for words in logs})) == (4, 2), "one hash seed for each rank"


def test_a_worker_that_cannot_start_gives_its_own_error(harness):
    harness.write("train.py", RANKS)
    cases = TWO_RANKS.replace("fp8check.worker, library", "fp8check.worker, --no-such-flag")
    for case in harness.run(harness.write("ranks.yaml", cases), "--jobs", "1", expect=1).values():
        assert "status 2" in case["failures"][0]["message"]
    logs = "".join(log.read_text() for log in (harness.folder / "out").rglob("rank-?.log"))
    assert "unrecognized arguments: --no-such-flag" in logs


@pytest.mark.parametrize(
    "command",
    [
        ["torchrun", "train.py"],
        ["/python3", "train.py"],
        ["python3", "-O", "train.py"],
        ["python3"],
    ],
)
def test_a_worker_stands_in_for_its_own_python_only(command):
    with pytest.raises(ProbeError, match="remove `worker` from the manifest"):
        worker.run({"arguments": command})


# A worker on a made-up GPU. As with a real one, asking torch about it starts CUDA in that process.
GPU_WORKER = """
import os, types
import torch
from fp8check import worker

def properties(device=None):
    torch.started_in = os.getpid()
    if device not in (None, 0):
        raise AssertionError("Invalid device id")
    return types.SimpleNamespace(name="Made-up", major=9, minor=1, uuid=object())

torch.cuda.get_device_properties = properties
torch.cuda.device_count = lambda: 1
worker._cuda_has_started = lambda: hasattr(torch, "started_in")
worker.main()
"""
ASKS = """
import os
import torch
from torch.cuda import get_device_properties
kept = [get_device_properties]
gpu = [torch.cuda.get_device_name(0), *torch.cuda.get_device_capability()]
gpu.append(get_device_properties("cuda:0").major)
torch.manual_seed(7)
os.environ["SET_BY_IMPORT"] = "yes"
os.environ.setdefault("RANK", "7")
del os.environ["REMOVED_BY_IMPORT"]
"""
REPORTS = """
import json, os, sys
import torch
seen = {"preloaded": "library" in sys.modules, "started": hasattr(torch, "started_in")}
if seen["preloaded"]:
    import library
    seen["gpu"], seen["seed"] = library.gpu, torch.initial_seed()
    queries = [torch.cuda.get_device_properties, library.get_device_properties]
    seen["wrapped"] = [hasattr(query, "__wrapped__") for query in queries]
    seen["kept"] = type(library.kept[0](0)).__name__
names = ["SET_BY_IMPORT", "REMOVED_BY_IMPORT", "RANK", "PYTORCH_NVML_BASED_CUDA_CHECK"]
seen["variables"] = [os.environ.get(name) for name in names]
json.dump(seen, open("seen", "w"))
print("step 1 loss 1.0")
"""
ONE_CASE = r"""
trainer:
  command: ["{python}", train.py]
  worker: ["{python}", gpu_worker.py, library]
  env: {REMOVED_BY_IMPORT: there}
  metrics: {reader: regex, pattern: 'step (?<step>\d+) loss (?<loss>\S+)'}
tier: L0
compare: off
config: {steps: 1}
"""


def run_after_preloading(harness, library):
    """What the run saw, and its log."""
    harness.env.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    for name, text in {"gpu_worker": GPU_WORKER, "library": library, "train": REPORTS}.items():
        harness.write(f"{name}.py", text)
    harness.run(harness.write("one.yaml", ONE_CASE), expect=0)
    (log,) = (harness.folder / "out").rglob("rank-0.log")
    return json.loads((harness.folder / "seen").read_text()), log.read_text()


def test_a_module_that_asks_about_the_gpu_is_preloaded_and_leaves_no_trace(harness):
    seen, log = run_after_preloading(harness, ASKS)
    assert "starts CUDA" not in log
    assert seen == {
        "preloaded": True,
        "started": False,
        "gpu": ["Made-up", 9, 1, 9],
        "seed": 7,
        "wrapped": [False, False],
        "kept": "SimpleNamespace",
        "variables": ["yes", None, "0", None],
    }


def test_a_module_that_needs_more_than_the_child_can_tell_is_left_to_each_run(harness):
    seen, log = run_after_preloading(harness, ASKS + "get_device_properties(0).uuid\n")
    assert "fp8check: library starts CUDA, so each run imports it itself" in log
    assert seen == {"preloaded": False, "started": False, "variables": [None, "there", "0", None]}
