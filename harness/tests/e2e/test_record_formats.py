"""The harness against files that it did not write: stored samples, ml_dtypes and TensorBoard."""

import json
import shutil
import struct
from pathlib import Path

import jsonschema
import ml_dtypes
import numpy as np
import pytest
from tensorboard.compat.proto import event_pb2, summary_pb2, tensor_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

SAMPLE = Path(__file__).parents[1] / "samples/version-1"
SCHEMA = Path(__file__).parents[3] / "schemas/record.schema.json"
FORMATS = {"F8_E4M3": ml_dtypes.float8_e4m3fn, "F8_E5M2": ml_dtypes.float8_e5m2}


def test_the_stored_record_passes_against_the_stored_goldens(project):
    shutil.copytree(SAMPLE, project.path, dirs_exist_ok=True)
    run = project("run", "cases")
    assert run.code == 0, run
    assert len(run.cases) == 2
    for case in run.cases.values():
        assert {case["checks"][name] for name in ("replicas", "quantization", "golden")} == {"pass"}


def test_the_stored_record_compares_with_a_golden_and_with_a_spoilt_copy(project):
    golden = min((SAMPLE / "golden").rglob("*.json"))
    assert project("compare", SAMPLE / "record", golden).code == 0

    copy = shutil.copytree(SAMPLE / "record", project.path / "copy")
    lines = copy / "rank-0.jsonl"
    lines.write_text(
        lines.read_text().replace('2.safetensors", "key": "g"', '1.safetensors", "key": "g"')
    )
    for other in (golden, SAMPLE / "record"):
        compared = project("compare", copy, other)
        assert compared.code == 1 and "step 2, plain.weight" in compared.stdout, compared


def test_the_schema_accepts_the_stored_record_and_refuses_bad_lines():
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    for line in (SAMPLE / "record/rank-0.jsonl").read_text().splitlines():
        validator.validate(json.loads(line))
    assert not validator.is_valid({"type": "step", "step": 0})
    assert not validator.is_valid({"type": "tensor", "step": 1, "name": "w"})


def write_cast_record(folder, dtype, values, codes):
    arrays = {"x": ("F32", values), "q": (dtype, codes), "s": ("F32", np.ones(1, np.float32))}
    header, data = {}, b""
    for key, (name, array) in arrays.items():
        span = [len(data), len(data) + array.nbytes]
        header[key] = {"dtype": name, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "t").write_bytes(struct.pack("<Q", len(text)) + text + data)
    tensor = {"type": "tensor", "step": 1, "name": "w", "file": "t", "shape": values.shape}
    lines = [
        {"type": "start", "version": 1},
        tensor | {"role": "master", "key": "x"},
        tensor | {"role": "fp8", "key": "q", "scale": "s"},
        {"type": "step", "step": 1, "metrics": {"loss": 1}},
        {"type": "end"},
    ]
    (folder / "rank-0.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_compare_finds_an_infinite_tensor_in_the_reference(project):
    codes = np.ones(2, ml_dtypes.float8_e4m3fn)
    write_cast_record(project.path / "a", "F8_E4M3", np.float32([1, 1]), codes)
    write_cast_record(project.path / "b", "F8_E4M3", np.float32([1, np.inf]), codes)
    compared = project("compare", "a", "b")
    assert compared.code == 1 and "are not finite" in compared.stdout, compared


def test_compare_reads_the_evaluations_of_records(project):
    copy = shutil.copytree(SAMPLE / "record", project.path / "copy")
    for lines in copy.glob("*.jsonl"):
        lines.write_text(lines.read_text().replace('{"loss": 3.5}', '{"loss": 3.75}'))
    compared = project("compare", copy, SAMPLE / "record")
    assert compared.code == 1 and "evaluation loss is 3.75" in compared.stdout, compared


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_codec_matches_ml_dtypes_on_codes_midpoints_and_overflow(project, dtype):
    exact = np.arange(128, dtype=np.uint8).view(FORMATS[dtype]).astype(np.float32)
    exact = exact[np.isfinite(exact)]
    largest = exact[-1]
    beyond = largest * np.array([1.03, 464 / 448, 61440 / 57344, 2, 1e30], np.float32)
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, beyond])
    values = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    values = np.concatenate([values, -values])
    codes = np.clip(values, -largest, largest).astype(FORMATS[dtype])

    trainer = {"command": ["cp", "-r", "../record/.", "{out}"], "checks": ["quantization"]}
    project.case_file(trainer=trainer, config={"steps": 1}, matrix={"tp": [1]}, compare=False)
    write_cast_record(project.path / "record", dtype, values, codes)
    assert project("run", "cases").code == 0

    codes.view(np.uint8)[len(exact) + 9] ^= 1
    write_cast_record(project.path / "record", dtype, values, codes)
    run = project("run", "cases")
    assert run.code == 1 and "1 of 1," in run.stdout, run


def test_events_that_tensorboard_wrote_equal_the_log(project):
    values = [
        summary_pb2.Summary.Value(tag="lm loss", simple_value=3.14159265),
        summary_pb2.Summary.Value(
            tag="lm loss", tensor=tensor_pb2.TensorProto(dtype=1, float_val=[2.5])
        ),
        summary_pb2.Summary.Value(
            tag="lm loss", tensor=tensor_pb2.TensorProto(dtype=2, double_val=[1.1])
        ),
    ]
    with project.write("tb/events.out.tfevents.1.host", "").open("wb") as file:
        writer = RecordWriter(file)
        writer.write(event_pb2.Event(file_version="brain.Event:2").SerializeToString())
        for step, value in enumerate(values, 1):
            event = event_pb2.Event(step=step, summary=summary_pb2.Summary(value=[value]))
            writer.write(event.SerializeToString())
    project.write("losses.txt", "1 3.14159\n2 2.5\n3 1.1\n")
    assert project("compare", "tb", "losses.txt").code == 0
    project.write("losses.txt", "1 3.14158\n2 2.5\n3 1.1\n")
    assert project("compare", "tb", "losses.txt").code == 1
