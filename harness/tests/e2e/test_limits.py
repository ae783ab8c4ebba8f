"""Input past a limit is refused clearly, by a harness whose time and memory are capped."""

import json
import resource
import struct

import pytest

HEAD = "trainer: {command: x}\ntier: L0\n"
BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))
AXES = "matrix:\n" + "".join(f"  a{i}: [1, 2, 3]\n" for i in range(60))
PAST_A_LIMIT = {
    "size": ("# " + "x" * (5 << 20), "larger than the limit"),
    "nesting": ("config: {a: " + "[" * 300 + "]" * 300 + "}", "nests deeper"),
    "aliases": (BOMB, "expands past the limit"),
    "matrix": (AXES, "past the limit of 1,000,000"),
    "cover": (AXES + "cover: 5", "past the limit of 5,000,000"),
    "ranks": ("config: {tp: 99999999999, dp: 99999999999}", "1 to 16,384 ranks"),
    "steps": ("config: {steps: 1e12}", "use at most"),
    "expression": ("exclude: " + "not " * 100000 + "on", "more than 1000 operators"),
    "brackets": ("exclude: " + "(" * 300 + "on" + ")" * 300, "100 levels"),
    "aliased text": (f"x-a: &a {'x' * (1 << 20)}\nx-b: [{'*a, ' * 40}]", "32 MiB"),
    "mistakes": ("".join(f"k{i}: 1\n" for i in range(200_000)), "and at least 170 more"),
    "bad values": (
        "matrix:\n  steps:\n" + "".join(f"  - x{i}\n" for i in range(100_000)),
        "and at least 170 more",
    ),
}


START = '{"type": "start", "version": 1}\n'
TENSOR = {"type": "tensor", "step": 1, "name": "w", "role": "grad", "file": "w.st", "key": "w"}
RECORD_PAST_A_LIMIT = {
    "line": ("x" * (17 << 20), "limit of 16 MiB"),
    "nesting": ("[" * 100_000, "nests deeper"),
    "header": (json.dumps(TENSOR | {"shape": [1]}), "larger than 100 MiB"),
    "dimensions": (json.dumps(TENSOR | {"shape": [1] * 9}), "up to 8 sizes"),
    "elements": (json.dumps(TENSOR | {"shape": [1 << 30] * 2}), "2^48 elements"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def capped(project, *arguments):
    project.drop_sanitizers()  # they reserve terabytes
    return project(*arguments, preexec_fn=cap)


@pytest.mark.parametrize("limit", RECORD_PAST_A_LIMIT)
def test_a_record_past_a_limit_is_refused(project, limit):
    line, message = RECORD_PAST_A_LIMIT[limit]
    project.write("record/rank-0.jsonl", f"{START}{line}\n")
    with (project.path / "record/w.st").open("wb") as tensors:
        header = b'{"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}'
        tensors.write(struct.pack("<Q", 101 << 20 if limit == "header" else len(header)) + header)
        tensors.truncate(102 << 20)
    run = capped(project, "compare", "record", "record")
    assert run.code == 4 and message in run.stderr and len(run.stderr) < 2000, run


@pytest.mark.parametrize("limit", PAST_A_LIMIT)
def test_a_case_file_past_a_limit_is_refused(project, limit):
    text, message = PAST_A_LIMIT[limit]
    project.write("cases/large.yaml", HEAD + text)
    run = capped(project, "list")
    assert run.code == 4 and message in run.stderr and "large.yaml" in run.stderr, run
    assert len(run.stderr) < 2000 + 250 * run.stderr.count("remedy:") < 10_000
