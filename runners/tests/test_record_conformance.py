"""One set of tests for both writers of the record: the core's, in C++, and the probe's."""

import json
import math

import jsonschema
import pytest
import torch
from runner_support.harness import RUNNERS, Harness
from runner_support.records import Record

from fp8check import Placement
from fp8check.record import RecordWriter, Scaling

SCHEMA = json.loads((RUNNERS.parent / "schemas" / "record.schema.json").read_text())
SMALL = "layers: 1, steps: 4, numerics: exact"
CASES = {
    "core": f"trainer: reference\nconfig: {{{SMALL}, fp8: rowwise, tp: 2, dp: 2, dist_opt: on}}",
    "probe": f"trainer: torchao\nconfig: {{{SMALL}, fp8: rowwise, tp: 2}}",
}


@pytest.fixture(scope="module", params=list(CASES))
def record(request, build, tmp_path_factory):
    harness = Harness(build, tmp_path_factory.mktemp("record"))
    harness.write("case.yaml", f"{CASES[request.param]}\ntier: L0\ngolden: off")
    (case,) = harness.run("case.yaml", "--keep", "64", expect=0).values()
    record = harness.record(case)
    assert sorted(record.by_rank) == list(range(case["ranks"]))
    return record


def assert_fits_the_schema(record):
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for lines in record.by_rank.values():
        for line in lines:
            validator.validate(line)


def test_every_line_fits_the_schema(record):
    assert_fits_the_schema(record)


def test_each_rank_starts_reports_every_step_and_ends(record):
    for lines in record.by_rank.values():
        assert (lines[0]["type"], lines[-1]["type"]) == ("start", "end")
        assert lines[0]["environment"]["torch"].startswith(torch.__version__.partition("+")[0])
        assert [line["step"] for line in lines if line["type"] == "step"] == [1, 2, 3, 4]
        assert lines[-1]["features"]["fp8"] > 0
    assert sorted(record.metric("loss")) == sorted(record.metric("grad_norm")) == [1, 2, 3, 4]


def test_pieces_cover_each_tensor_at_the_captured_steps(record):
    names = {}
    for step, role, name, *_ in record.tensors():
        names.setdefault((step, role), set()).add(name)
    assert {step for step, _ in names} == {1, 2, 4}
    for step in (1, 2, 4):
        assert names[step, "grad"] == names[step, "master"]
        assert names[step, "fp8"] == names[step, "fp8_columnwise"] < names[step, "master"]


@pytest.mark.parametrize(("role", "axis"), [("fp8", 1), ("fp8_columnwise", 0)])
def test_fp8_pieces_are_the_cast_of_the_master_by_their_own_scales(record, role, axis):
    tensors = record.tensors()
    lines = record.lines("tensor", role=role)
    assert lines
    for line in lines:
        codes, scale = record.stored(line), record.stored(line, "scale")
        assert (codes.dtype, scale.dtype) == (torch.float8_e4m3fn, torch.float32)
        assert line["block"][axis] in (0, line["shape"][axis])
        (row, column), (rows, columns) = line.get("offset", (0, 0)), codes.shape
        master = tensors[line["step"], "master", line["name"]]
        scaled = master[
            row : row + rows, column : column + columns
        ].float() * scale.flatten().unsqueeze(axis)
        assert torch.equal(scaled.clamp(-448, 448).to(codes.dtype).float(), codes.float())


def test_the_python_writer_used_alone(tmp_path):
    writer = RecordWriter(tmp_path, 3, {"mine": "1.0"})
    weight = torch.ones(2, 4)
    place = Placement("é.weight", (4, 4), (2, 0), (2, 4))
    scaling = Scaling(
        scale_inv=torch.ones(1, 2), block=(4, 2), block_offset=(2, 0), via=torch.bfloat16
    )
    writer.tensor("master", weight.t().contiguous().t(), place)
    writer.tensor("grad", weight[0, 1:], Placement("é.weight", (4, 4), flat_offset=5))
    writer.tensor("fp8", weight.to(torch.float8_e5m2), place, scaling)
    weight.zero_()
    writer.step(1, {"loss": math.nan, "up": math.inf, "down": -math.inf, "third": 1 / 3})

    record = Record(tmp_path)  # before the end: a crash must lose no finished step
    assert_fits_the_schema(record)
    metrics = record.lines("step")[0]["metrics"]
    assert metrics == {"loss": "nan", "up": "inf", "down": "-inf", "third": 1 / 3}
    _, gradient, codes = record.lines("tensor", name="é.weight")
    assert (record.stored(gradient).tolist(), gradient["size"]) == ([1, 1, 1], [4, 4])
    assert (codes["block_offset"], codes["via"]) == ([2, 0], "BF16")
