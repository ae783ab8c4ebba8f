"""No credential reaches the terminal or --out, and scrubbing changes no verdict."""

import json
import signal
from pathlib import Path

import pytest

SECRET = "madeup0123456789"
TOY = str(Path(__file__).with_name("toy_trainer.py"))
START = {"type": "start", "version": 1}


def leaks(out, shown, secret=SECRET):
    found = ["the terminal"] if secret in shown else []
    return found + [
        str(path)
        for path in out.rglob("*")
        if secret in path.name or (path.is_file() and secret.encode() in path.read_bytes())
    ]


def script_case(project, script, *arguments, trainer=None, **fields):
    path = project.write("script.py", "import json, os, pathlib, sys, time\n" + script)
    manifest = {"command": ["{python}", str(path), *arguments], "baseline": []} | (trainer or {})
    project.case_file(trainer=manifest, matrix={"dp": [1]}, compare=False, **fields)


@pytest.mark.parametrize(
    "line",
    [
        {"type": "error", "message": "refused: @"},
        {"type": "error", "message": "x" * 16372 + "@"},  # where a long message is clipped
        {"type": "note", "text": "logged in with @"},
        {"type": "unsupported", "reason": "@ has no access"},
        {"type": "step", "step": "@"},
    ],
)
def test_the_lines_of_a_record_lose_their_secrets(project, line):
    lines = "".join(json.dumps(x) + "\n" for x in (START | {"environment": {"hub": "@"}}, line))
    script_case(
        project,
        f"text = {lines!r}.replace('@', os.environ['GITHUB_PAT'])\n"
        "pathlib.Path(os.environ['FP8CHECK_OUT'], 'rank-0.jsonl').write_text(text)",
    )
    run = project("run", env={"GITHUB_PAT": SECRET})
    assert run.code != 0 and not leaks(run.out, run.text, SECRET[:10]), run
    assert "$GITHUB_PAT" in (run.out / "results.json").read_text()


@pytest.mark.parametrize(
    ("trainer", "fields", "flags", "env"),
    [
        ({"env": {"WANDB_API_KEY": SECRET}}, {}, [], {}),
        ({"env": {"AUTH_TOKEN": "v1:{env.MINE}"}}, {}, [], {"MINE": SECRET}),
        (
            {"env": {"TOKEN": {"when": "dp == 9", "value": "{env.MINE}"}}},
            {},
            [],
            {"MINE": SECRET},
        ),
        ({"phases": {"args": ["--token", SECRET]}}, {}, [], {}),
        ({"phases": {"args": ["--token", "{env.MINE}"]}}, {}, [], {"MINE": SECRET}),
        ({}, {"config": {"hub_token": SECRET}}, [], {}),
        ({}, {}, ["--set", f"hub_token={SECRET}"], {}),
        ({}, {}, ["--prefix", f"env DB_PASS={SECRET}"], {}),
        ({}, {}, [], {"TORCH_HUB": f"https://me:{SECRET}@hub.invalid/"}),
        ({}, {}, [], {"AWS_SECRET_ACCESS_KEY": f"/{SECRET}"}),
    ],
)
def test_a_secret_is_known_wherever_it_was_given(project, trainer, fields, flags, env):
    project.case_file(trainer=trainer, matrix={"dp": [2]}, golden=True, **fields)
    run = project("golden", "record", *flags, env=env)
    assert run.code == 0 and not leaks(run.out, run.text), run
    assert not leaks(project.path / "golden", "")
    assert project("run", *flags, env=env).code == 0


WRITER = """
import gzip, pickle, urllib.parse
secret, out, scratch = os.environ["HF_TOKEN"], *map(pathlib.Path, sys.argv[1:])
(out / "wandb").mkdir()
(out / "wandb/debug.log").write_text(json.dumps(secret) + urllib.parse.quote(secret, safe=""))
(out / f"{secret.split('/')[0]}.txt").touch() if "/" not in secret else None
(out / "log.gz").write_bytes(gzip.compress(secret.encode(), 0))
(out / "netrc").symlink_to(pathlib.Path(__file__).with_name("netrc"))
(out / "linked").hardlink_to(pathlib.Path(__file__).with_name("netrc"))
(scratch / "args.pt").write_bytes(pickle.dumps({"token": secret}))
print("secret", secret[:5], end="", flush=True)
time.sleep(0.1)
print(secret[5:], flush=True)
pathlib.Path(__file__).with_name("written").touch()
time.sleep(float(os.environ["LINGER"]))
"""


@pytest.mark.parametrize("secret", [SECRET, f'{SECRET}/"+'])
def test_the_trainers_files_are_scrubbed_and_no_others_changed(project, secret):
    script_case(project, WRITER, "{out}", "{scratch}")
    netrc = project.write("netrc", secret)
    run = project("run", "--no-pinpoint", env={"HF_TOKEN": secret, "LINGER": "0"})
    assert not leaks(run.out, run.text) and netrc.read_text() == secret
    assert next(run.out.rglob("debug.log")).read_text() == '"$HF_TOKEN"$HF_TOKEN'
    assert b"*" * len(secret) in next(run.out.rglob("args.pt")).read_bytes()
    assert not list(run.out.rglob(".unscrubbed"))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_harness_that_is_killed_leaves_no_secret(project, stop):
    script_case(project, WRITER, "{out}", "{scratch}")
    project.write("netrc", SECRET)
    out = project.path / "out"
    harness = project.start("run", "--out", out, env={"HF_TOKEN": SECRET, "LINGER": "600"})
    project.wait_until(lambda: any("\n" in log.read_text() for log in out.rglob("rank-0.log")))
    harness.send_signal(stop)
    assert not leaks(out, harness.communicate()[0])
    assert next(out.rglob("rank-0.log")).read_text() == "secret $HF_TOKEN\n"


def test_an_event_file_can_still_be_read_after_it_lost_a_secret(project):
    script_case(
        project,
        "from tensorboard.summary.writer.event_file_writer import EventFileWriter, event_pb2\n"
        "writer = EventFileWriter(os.environ['FP8CHECK_OUT'])\n"
        "writer.add_event(event_pb2.Event(file_version=os.environ['HF_TOKEN']))\n"
        "for step in range(1, 5):\n"
        "    summary = {'value': [{'tag': 'loss', 'simple_value': 9 - step}]}\n"
        "    writer.add_event(event_pb2.Event(step=step, summary=summary))\n"
        "writer.close()",
        trainer={"metrics": "tensorboard"},
    )
    run = project("run", env={"HF_TOKEN": SECRET})
    events = next(run.out.rglob("*tfevents*"))
    assert run.code == 0 and not leaks(run.out, run.text), run
    assert project("compare", events, events).code == 0


UNLUCKY = {
    "A_PASS": "7.125",
    "B_TOKEN": "loss",
    "SORT_KEY": "grad_norm",
    "C_KEY": "phase-1/rank",
}


def test_secrets_that_are_ordinary_words_change_no_verdict_and_repro_works(project):
    script_case(
        project,
        "for step in range(1, 5): print('step', step, 'loss 7.125')",
        trainer={"metrics": {"pattern": r"step (?<step>\d+) loss (?<loss>\S+)"}},
    )
    run = project("run", env=UNLUCKY)
    assert run.code == 0 and "step 1 $B_TOKEN $A_PASS" in run.log("toy/dp=1"), run

    project.case_file(fault=("dp == 2", "gradient"), matrix={"dp": [1, 2]})
    run = project("run", "--out", "out", env=UNLUCKY)
    assert run.outcomes == {"toy/dp=1": "pass", "toy/dp=2": "fail"}, run
    record = next((run.out / run.cases["toy/dp=1"]["folder"]).rglob("rank-0.jsonl"))
    assert '"grad_norm"' in record.read_text()
    assert "reproduced, at the same step" in project("repro", "out", env=UNLUCKY).stdout
