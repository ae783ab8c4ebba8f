"""`fp8check import megatron`: imported cases list, run, and are held to their old goldens."""

import json
import os
from pathlib import Path

import pytest

CASE = "gpt-tiny/environment=dev"
RUN = ("run", "cases", "--filter", "environment == dev")
CONFIG = """\
ENV_VARS:
  CUBLAS_WORKSPACE_CONFIG: :4096:8
BASE_MODEL_ARGS: &base
  --lr: .01
  --bf16: true
MODEL_ARGS:
  <<: *base
  --train-iters: 9
  --train-iters: 4
  --save-interval: 2
  --split: 949,50,1
  --modules: "[attn mlp]"
  --template: "{step}"
  --tensor-model-parallel-size: 2
  --data-path: ${DATA_PATH}/text
  --load: ${CHECKPOINT_LOAD_PATH}
  --tensorboard-dir: ${TENSORBOARD_PATH}
TEST_TYPE: ckpt-resume
METRICS: [lm loss, iteration-time]
AFTER_SCRIPT: echo done
"""

# Stands in for pretrain_gpt.py: the loss at step S is 10 - S, and $DRIFT more after a resume.
SCRIPT = """\
import os, sys
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
print(sys.argv[1:], os.environ["CUBLAS_WORKSPACE_CONFIG"])
flags = dict(zip(sys.argv, sys.argv[1:]))
saved = int(flags.get("--ckpt-step", 0))
if os.environ["RANK"] == "1":
    os.makedirs(flags["--tensorboard-dir"])
    with open(flags["--tensorboard-dir"] + "/events.out.tfevents.1", "wb") as file:
        for step in range(saved + 1, int(flags["--train-iters"]) + 1):
            event = Event(step=step)
            drift = float(os.environ.get("DRIFT", 0)) if saved else 0
            event.summary.value.add(tag="lm loss", simple_value=10 - step + drift)
            RecordWriter(file).write(event.SerializeToString())
"""


@pytest.fixture
def imported(project):
    project.write("tests/gpt/tiny/model_config.yaml", CONFIG)
    golden = {"lm loss": {"values": {"1": 9.0, "2": "nan", "4": 6.0}}}
    project.write("tests/gpt/tiny/golden_values_dev_dgx_h100.json", json.dumps(golden))
    project.write("tests/gpt/tiny/golden_values_lts_dgx_a100.json", "{}")
    project.write("tests/gpt/serve/model_config.yaml", "MODE: inference\nMODEL_ARGS: {--a: 1}\n")
    return project("import", "megatron", "tests", "--gpus", "2")


def test_it_lists_what_it_could_not_carry_over(imported):
    assert imported.code == 0, imported
    for text in ("AFTER_SCRIPT", "iteration-time", "golden is empty", "mode `inference`"):
        assert text in imported.stdout
    assert "imported 1 of 2 tests, with 1 golden" in imported.stdout


def test_an_imported_case_runs_against_its_golden(project, imported):
    project.fake_gpus(2)
    checkout = project.write("megatron/pretrain_gpt.py", SCRIPT).parent
    assert project(*RUN).outcomes == {CASE: "unsupported"}

    env = {"MEGATRON_LM_DIR": str(checkout), "DATA_PATH": "/data"}
    run = project(*RUN, env=env)
    assert run.code == 0 and run.cases[CASE]["checks"]["golden"] == "pass", run
    log = run.log(CASE)
    for words in (
        "'--lr', '.01'",
        "'949,50,1'",
        "'attn', 'mlp'",
        "'{step}'",
        "/data/text",
        ":4096:8",
    ):
        assert words in log

    checks = project(*RUN, env=env | {"DRIFT": "1e-4"}).cases[CASE]["checks"]
    assert (checks["twin"], checks["golden"]) == ("fail", "fail")


def test_an_edited_case_is_not_overwritten(project, imported):
    arguments = ("import", "megatron", "tests", "--gpus", "2")
    assert project(*arguments).code == 0
    case = project.write("cases/megatron/gpt-tiny.yaml", "# mine\n")
    assert "--force" in project(*arguments).stdout and case.read_text() == "# mine\n"
    assert project(*arguments, "--force").code == 0


@pytest.fixture
def peers():
    if not os.environ.get("FP8CHECK_PEER_DATA"):
        pytest.skip("FP8CHECK_PEER_DATA names no folder of the peers' files")
    return Path(os.environ["FP8CHECK_PEER_DATA"]).resolve()


def losses_in(path):
    """By step, read with none of the harness's code; or else the cause of a refusal."""
    text = path.read_text(errors="replace")
    if not text.strip() or text.strip() == "{}":
        return "empty"
    if path.suffix == ".yaml":
        return "config of a Megatron-LM test" if "MODEL_ARGS" in text else "no training step"
    if path.suffix != ".json":
        return losses_in_text(text)
    content = json.loads(text)
    if "generated_text" in text:
        return "inference"
    if "0" in content:
        return {int(key) + 1: row["lm loss"] for key, row in content.items() if key.isdigit()}
    if "lm loss" not in content:
        return "holds no loss"
    values, interval = content["lm loss"]["values"], content["lm loss"]["step_interval"]
    if isinstance(values, list):
        return {interval * i + 1: value for i, value in enumerate(values)}
    return {int(step): value for step, value in values.items() if value != "nan"}


def losses_in_text(text):
    losses = {}
    for line in text.splitlines():
        words = line.split()
        if "| lm loss:" in line:
            step = line.split("iteration ")[1].split("/")[0]
            losses[int(step)] = float(line.split("| lm loss:")[1].split("|")[0])
        elif len(words) == 2 and words[0].isdigit():
            losses[int(words[0])] = float(words[1])
    return losses or ("crashed" if "Traceback" in text else "no training step")


def test_every_peer_file_reads_rightly_or_is_refused_with_its_cause(project, peers):
    files = [p for p in sorted(peers.rglob("*")) if p.is_file() and "tfevents" not in p.name]
    assert files
    for path in files:
        losses = losses_in(path)
        refused = isinstance(losses, str)
        rows = {1: 1.0} if refused else losses
        table = project.write("table.txt", "".join(f"{s} {x:.17e}\n" for s, x in rows.items()))
        compared = project("compare", path, table)
        if refused:
            assert compared.code == 4 and losses in compared.stderr, (path, compared)
        else:
            assert compared.code == 0, (path, compared)
            assert ["loss", str(len(losses)), "0", "none"] in map(
                str.split, compared.stdout.splitlines()
            )


def test_the_log_and_tensorboard_of_one_real_run_agree(project, peers):
    folder = peers / "megatron-run"
    metrics = [f"--metric={name}" for name in ("loss", "grad_norm", "num-zeros", "params norm")]
    assert project("compare", folder / "stdout.log", folder, *metrics).code == 0

    lines = (folder / "stdout.log").read_text().split("| lm loss:")
    lines[5] = "| was:" + lines[5]
    project.write("cut.log", "| lm loss:".join(lines[:5]) + "| lm loss:".join(lines[5:]))
    compared = project("compare", "cut.log", folder)
    assert compared.code == 1 and "DIFFER from step 5" in compared.stdout


def test_the_peers_tests_import_and_list(project, peers):
    imported = project("import", "megatron", peers / "megatron")
    for entry in imported.stdout.split("left out  ")[1:]:
        assert "NeMo" in entry.splitlines()[1] or "not of pretraining" in entry.splitlines()[1], (
            entry
        )
    cases = json.loads(project("list", "cases", "--json").stdout)["cases"]
    assert len({case["file"] for case in cases}) == imported.stdout.count("imported  ") > 0
    assert project("golden", "prune", "cases").code == 0
    goldens = len(list((project.path / "golden").rglob("*.json")))
    assert f"with {goldens} goldens" in imported.stdout


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("pretrain_bert.py", "pretrain_bert.py"),
        ("examples/bert/pretrain_bert.py", "-m, examples.bert.pretrain_bert"),
    ],
)
def test_a_script_is_taken_from_where_the_checkout_has_it(project, script, words):
    project.write(f"checkout/{script}", "")
    project.write("checkout/tests/bert/tiny/model_config.yaml", CONFIG)
    assert project("import", "megatron", "checkout/tests").code == 0
    written = (project.path / "cases/megatron/bert-tiny.yaml").read_text()
    assert f'["{{python}}", {words}]' in written
