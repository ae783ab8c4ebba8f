"""The logs and tables of other trainers and trackers, in `compare` and as a manifest's reader."""

import gzip
import json

import pytest

LOSSES = [11.0, 9.2, 8.61, 7.9]


def lines(form, losses, first=1):
    return "".join(form.format(step=step, loss=loss) for step, loss in enumerate(losses, first))


def trainer_state(losses):
    history = [{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)]
    last = {"step": len(losses), "train_runtime": 1.5, "train_loss": 9.0}
    return json.dumps({"log_history": [*history, {"step": 4, "eval_loss": 3.0}, last]}, indent=2)


def rows(header, form, first=1):
    return lambda losses: header + lines(form, losses, first)


NEMO_1 = "\rEpoch 0: 25%|#| 1/4 [00:01, reduced_train_loss={loss:.3f}, global_step={step}.000]"
NEMO_2 = "Training epoch 0, iteration {step}/3 | global_step: {step} | reduced_train_loss: {loss}\n"
WANDB = '"Step","train/global_step","a, b - train/loss","a, b - train/loss__MIN"\n'
FORMS = {  # by file: its reader, and how it is written
    "pipe.log": ("deepspeed", rows("", "steps: {step} loss: {loss:.4f} iter time (s): 1.0\n")),
    "nemo1.log": ("nemo", rows("", NEMO_1, 0)),
    "nemo2.log": ("nemo", rows("", NEMO_2, 0)),
    "hf4.log": ("transformers", rows("{'eval_loss': 1.0}\n", "{{'loss': {loss}, 'epoch': 1}}\n")),
    "hf5.log": ("transformers", rows("", " 25%| 1/4\r{{'loss': '{loss}', 'epoch': '1'}}\n")),
    "trainer_state.json": ("trainer_state", trainer_state),
    "plain.csv": ("csv", rows("step,loss\n", "{step},{loss}\n")),
    "titled.csv": ("csv", rows("Run 7,\nstep,loss\n-,nats\n", "{step},{loss}\n")),
    "wandb.csv": ("csv", rows(WANDB, '"7{step}","{step}","{loss}","0"\n')),
    "run-tag-lm loss.csv": ("csv", rows("Wall time,Step,Value\n", "1.5,{step},{loss}\n")),
    "mlflow.csv": ("csv", rows("key,value,step\n", "loss,{loss},{step}\nlr,0.1,{step}\n")),
    "lightning.csv": ("csv", rows("step,lr,train_loss\n", "{step},1,\n{step},,{loss}\n", 0)),
    "excel.csv": (
        "csv",
        lambda x: "\ufeffsep=;\nStep;Loss;\n" + lines("{step};{loss};\r\n", x).replace(".", ","),
    ),
}
WRONG = [11.0, 9.2, 8.71, 7.9]


def reference(project, losses=LOSSES):
    return project.write("right.log", lines("step: {step}  loss: {loss:.4f}\n", losses))


@pytest.mark.parametrize("name", FORMS)
def test_each_form_equals_its_run_and_differs_from_another_at_the_right_step(project, name):
    write = FORMS[name][1]
    project.write(name, write(LOSSES))
    same = project("compare", name, reference(project))
    assert same.code == 0 and "loss                  4" in same.stdout, same
    project.write(name, write(WRONG))
    assert "DIFFER from step 3" in project("compare", name, "right.log").stdout


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_a_reader(project, name):
    reader, write = FORMS[name]
    for dp, losses in {1: LOSSES, 2: LOSSES, 3: WRONG}.items():
        project.write(f"{dp}/{name}", write(losses))
    source = f"{project.path}/{{dp}}/{name}"
    command = ["cat", source] if name.endswith(".log") else ["cp", source, "{out}"]
    trainer = {"command": command, "metrics": reader, "launch": "once"}
    project.case_file(trainer=trainer, matrix={"dp": [1, 2, 3]}, config={"numerics": "native"})
    run = project("run")
    assert list(run.outcomes.values()) == ["pass", "pass", "fail"], run
    assert [(each["check"], each["step"]) for each in run.cases["toy/dp=3"]["failures"]] == [
        ("baseline", 3)
    ]


def test_a_gzipped_file_and_a_pipe_are_read_and_a_cut_one_is_refused(project):
    text = reference(project).read_text()
    packed = gzip.compress(text.encode("utf-16"))
    (project.path / "a.log.gz").write_bytes(packed)
    assert project("compare", "a.log.gz", "/dev/stdin", input=text).code == 0
    (project.path / "a.log.gz").write_bytes(packed[:-9])
    cut = project("compare", "a.log.gz", "right.log")
    assert cut.code == 4 and "cut short" in cut.stderr


@pytest.mark.parametrize(
    ("form", "pattern", "first"),
    [
        ("it {step}.000 got {loss}\n", r"it (?<step>\S+) got (?<loss>\S+)", 1),
        ("it {step} got {loss}\n", r"it (?<step>\S+) got (?<loss>\S+)", 0),
        ("got {loss}\n", r"got (?<loss>\S+)", 1),
    ],
)
def test_a_patterns_steps_are_lined_up(project, form, pattern, first):
    project.write("a.log", lines(form, LOSSES, first))
    compared = project("compare", "a.log", reference(project), "--pattern", pattern)
    assert compared.code == 0 and ("from 0" in compared.stdout) == (first == 0), compared


def test_a_reading_before_the_first_step_shifts_nothing(project):
    project.write("a.csv", "step,loss\n" + lines("{step},{loss}\n", [12.0, *LOSSES], 0))
    compared = project("compare", "a.csv", reference(project), "--partial")
    assert compared.code == 0 and "from 0" not in compared.stdout


def test_sparse_steps_that_count_from_0_are_lined_up(project):
    project.write("a.csv", "step,loss\n49,9.2\n99,7.9\n")
    project.write("b.csv", "step,loss\n50,9.2\n100,7.9\n")
    assert project("compare", "a.csv", "b.csv").code == 0


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("step,loss\n1,11\n2,9,2\n", 3, "3 cells"),
        ("step,loss\n1,11\nmean,9\n", 3, "no step"),
        ("step,loss\n1,11\n2,#DIV/0!\n", 3, "no number"),
        ("Step,a - loss,b - loss\n1,11,12\n", 2, "two values"),
        ("epoch,loss\n1,11\n", 1, "no column"),
    ],
)
def test_a_bad_table_is_refused_at_its_line(project, text, line, cause):
    project.write("a.csv", text)
    refused = project("compare", "a.csv", reference(project))
    assert refused.code == 4 and f"a.csv:{line}" in refused.stderr and cause in refused.stderr
