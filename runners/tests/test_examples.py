"""The example manifests, with stand-ins for the trainers and hardware that they need."""

import json
import re

from runner_support.harness import RUNNERS

NOTE_THE_CALL = """
import json, os, sys
with open("calls", "a") as calls:
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(sys.argv[1:]), file=calls)
"""
NEMO = """
import pathlib
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter
options = dict(argument.lstrip("+").split("=", 1) for argument in sys.argv[1:])
folder = pathlib.Path(options["exp_manager.checkpoint_callback_params.dirpath"])
folder.mkdir(exist_ok=True)
resumes = "exp_manager.resume_if_exists" in options
writer = EventFileWriter(options["exp_manager.explicit_log_dir"])
first = int((folder / "last").read_text()) if resumes else 0
for step in range(first, int(options["trainer.max_steps"])):
    event = Event(step=step)
    forgot = resumes and options["model.pipeline_model_parallel_size"] == "2"
    event.summary.value.add(tag="reduced_train_loss", simple_value=10 - step + forgot / 10)
    writer.add_event(event)
writer.close()
(folder / "last").write_text(options["trainer.max_steps"])
"""


def without_hardware(harness, name):
    text = (RUNNERS / "examples" / name).read_text()
    harness.env.update(
        dict.fromkeys(("MEGATRON_LM_DIR", "NEMO_DIR", "GPT_DATA"), str(harness.folder))
    )
    return harness.write(name, re.sub(r"(?m)^  (requires|transports):.*\n(    .*\n)*", "", text))


def calls(harness):
    return [json.loads(line) for line in (harness.folder / "calls").read_text().splitlines()]


def test_megatrons_overlap_test_gets_its_flags(harness):
    harness.write("pretrain_gpt.py", NOTE_THE_CALL)
    example = without_hardware(harness, "megatron-fp8-overlap.yaml")
    harness.run(example, "--filter", "overlap and fp8_param_gather", expect=1)  # it trains nothing
    (line,) = (" ".join(call) for call in calls(harness) if "--tp-comm-overlap" in call)
    assert "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2" in line
    assert (
        "--sequence-parallel --fp8-format hybrid --fp8-recipe tensorwise --fp8-param-gather" in line
    )
    assert "{" not in line


def test_nemos_resume_is_compared_with_an_unbroken_run(harness):
    harness.write(
        "examples/nlp/language_modeling/megatron_gpt_pretraining.py", NOTE_THE_CALL + NEMO
    )
    example = without_hardware(harness, "nemo-resume.yaml")
    cases = harness.run(example, "--no-golden", "--no-pinpoint", expect=1)
    assert cases["nemo-resume/layout=tp2"]["outcome"] == "pass"
    failure = cases["nemo-resume/layout=pp2"]["failures"][0]
    assert (failure["check"], failure["step"]) == ("baseline", 4)
    for call in calls(harness):
        assert {"trainer.devices=2", "++model.fp8=True", "model.data.data_prefix=[]"} <= set(call)


def test_without_their_packages_the_examples_are_unsupported(harness):
    without_hardware(harness, "nemo-resume.yaml")
    example = (RUNNERS / "examples" / "nemo-resume.yaml").read_text()
    harness.write("nemo.yaml", re.sub(r"(?m)^  transports:.*\n|, gpus: ranks", "", example))
    for case in harness.run("nemo.yaml", expect=5).values():
        assert "nemo-toolkit" in case["reason"]
