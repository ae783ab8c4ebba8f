"""`run` and `list`, with a user's trainer that the harness has never heard of."""

import json
import shlex

import pytest

ALL = [f"toy/tp={tp},dp={dp}" for tp in (1, 2) for dp in (1, 2)]


def test_a_sound_trainer_passes(project):
    project.case_file()
    run = project("run", "cases/toy.yaml")
    assert run.code == 0, run
    assert run.outcomes == dict.fromkeys(ALL, "pass")
    assert (run.results["version"], run.results["complete"]) == (1, True)
    assert run.cases[ALL[0]]["checks"]["baseline"] == "n/a"
    assert run.cases[ALL[3]]["checks"]["baseline"] == "pass"


def test_a_failure_is_located_blamed_and_reproduced_by_the_printed_command(project):
    project.case_file(fault=("dp == 2", "replica"))
    run = project("run")
    assert run.code == 1, run
    assert [group["when"] for group in run.results["groups"]] == ["dp == 2"]
    case = run.cases["toy/tp=1,dp=2"]
    first = case["failures"][0]
    assert (first["check"], first["step"], first["tensor"], first["rank"]) == (
        "replicas",
        2,
        "w",
        1,
    )
    assert case["reproduce"] in run.stdout
    assert project(*shlex.split(case["reproduce"])[1:]).outcomes == {"toy/tp=1,dp=2": "fail"}


def test_a_feature_that_never_ran_does_not_hide_the_step_and_tensor(project):
    project.case_file(fault=("dp == 2", "replica"), trainer={"features": {"reduce": "dp == 2"}})
    run = project("run")
    assert "`reduce` was asked for" in run.stdout and "step 2, w (grad), rank 1" in run.stdout, run


def test_failed_reruns_only_the_last_failures(project):
    project.case_file(fault=("dp == 2", "gradient"))
    project("run")
    project.case_file()
    assert project("run", "--failed").outcomes == {ALL[1]: "pass", ALL[3]: "pass"}
    assert project("run", "--failed").code == 5


def test_a_baseline_outside_the_filter_runs_once_and_its_failure_blocks_the_rest(project):
    project.case_file(fault=("ranks == 1", "crash"))
    run = project("run", "--filter", "ranks > 1")
    assert run.code == 1, run
    assert [(entry["id"], entry["outcome"]) for entry in run.results["support"]] == [
        (ALL[0], "fail")
    ]
    assert len(list((run.out / "runs").iterdir())) == 4
    assert all(case["blocked_by"] == ALL[0] for case in run.cases.values())


@pytest.mark.parametrize(
    ("fault", "outcome", "code"),
    [("gradient", "xfail", 0), ("none", "xpass", 1), ("crash", "fail", 1)],
)
def test_expect_is_strict(project, fault, outcome, code):
    expect = [{"when": "dp == 2", "fails": "baseline", "reason": "known upstream"}]
    project.case_file(fault=("dp == 2", fault), matrix={"dp": [1, 2]}, expect=expect)
    run = project("run")
    assert (run.code, run.outcomes["toy/dp=2"]) == (code, outcome), run


@pytest.mark.parametrize(
    ("fault", "says", "outcome"),
    [
        ("crash", "was asked to crash", "xfail"),
        ("crash", "another error", "fail"),
        ("none", "another error", "xpass"),
    ],
)
def test_an_expected_crash_excuses_no_other_crash(project, fault, says, outcome):
    expect = [{"when": "dp == 2", "fails": "completed", "says": says, "reason": "known upstream"}]
    project.case_file(fault=("dp == 2", fault), matrix={"dp": [1, 2, 4]}, expect=expect)
    run = project("run")
    assert (run.code, run.outcomes["toy/dp=2"]) == (int(outcome != "xfail"), outcome), run
    assert ('a failure that says "another error"' in run.stdout) == (outcome == "fail"), run


def test_gpus_is_the_machines_count_except_in_the_command(project):
    project.fake_gpus(4)
    expect = [{"when": "gpus == 4", "fails": "baseline", "reason": "known on this machine"}]
    counted = {"phases": {"args": "--devices={gpus}"}}
    project.case_file(
        fault=("dp == 2", "gradient"), trainer=counted, matrix={"dp": [2]}, expect=expect
    )
    run = project("run", "--filter", "gpus == 4")
    assert run.outcomes == {"toy/dp=2": "xfail"}, run
    assert "--devices=2" in run.log("toy/dp=2")


def test_unsupported_fails_only_when_strict_and_is_never_a_pass_by_itself(project):
    project.case_file(trainer={"requires": [{"when": "dp == 2", "packages": {"no-such-pkg": ""}}]})
    run = project("run")
    assert run.code == 0 and "no-such-pkg" in run.cases[ALL[1]]["reason"], run
    assert project("run", env={"CI": "true"}).code == 1
    assert project("run", "--no-strict", env={"CI": "true"}).code == 0
    assert project("run", ALL[1]).code == 5
    assert project("run", "--filter", "tp == 9").code == 5


def test_phases_share_a_scratch_folder_and_may_change_the_layout(project):
    phases = [
        {"name": "train", "when": "resume", "set": {"steps": 2, "save": True}},
        {"name": "resume", "when": "resume", "set": {"load": "{loads}", "dp": 3}},
    ]
    trainer = {"phases": phases, "baseline": {"set": {"resume": False, "loads": True}}}
    project.case_file(trainer=trainer, config={"resume": True}, matrix={"loads": [True, False]})
    run = project("run")
    assert run.outcomes == {"toy/loads=on": "pass", "toy/loads=off": "fail"}, run
    assert [len(phase["logs"]) for phase in run.cases["toy/loads=on"]["phases"]] == [1, 3]


def test_repeat_exposes_noise_that_the_baseline_lets_through(project):
    project.case_file(fault=("dp == 2", "random"), matrix={"dp": [2]}, trainer={"ranks": 1})
    assert project("run").code == 0
    run = project("run", "--repeat", "3")
    assert run.code == 1 and "not deterministic" in run.stdout, run
    checks = run.cases["toy/dp=2"]["checks"]
    assert (checks["repeat"], checks["twin"]) == ("fail", "n/a") and "twin" not in run.stdout
    project.case_file(matrix={"dp": [2]})
    assert project("run", "--repeat", "3").cases["toy/dp=2"]["checks"]["repeat"] == "pass"


@pytest.mark.parametrize(
    ("factor", "noise_runs", "code"), [(1, 0, 0), (1.0005, 1, 0), (1.002, 4, 0), (1.01, 4, 1)]
)
def test_a_case_takes_only_the_noise_runs_that_it_needs(project, factor, noise_runs, code):
    """The toy's first noise run moves its loss by 0.026%, and the fourth by 0.1%."""
    trainer = {"env": {"TOY_LOSS_FACTOR": {"when": "tp > 1", "value": factor}}}
    project.case_file(trainer=trainer, matrix={"tp": [2]}, config={"numerics": "native"})
    run = project("run", "--no-pinpoint")
    noise = [each for each in run.results["support"] if "(noise" in each["id"]]
    assert (len(noise), run.code) == (noise_runs, code), run
    for each in noise:
        files = (run.out / each["folder"]).rglob("*.safetensors")
        assert [file.name for file in files] == ["rank-0-step-1.safetensors"]


def test_only_failing_runs_keep_their_tensors_past_the_budget(project):
    project.case_file(fault=("tp == 2 and dp == 2", "gradient"))
    run = project("run", "--keep", "0")
    kept = [
        name
        for name, case in run.cases.items()
        if any((run.out / case["folder"]).rglob("*.safetensors"))
    ]
    assert kept == [ALL[0], ALL[3]]  # the failure and its baseline


def test_no_secret_reaches_the_results_folder(project):
    secret = "hf_not-a-real-token"
    project.case_file(
        fault=("dp == 2", "crash"), trainer={"phases": {"args": "--token={env.HF_TOKEN}"}}
    )
    run = project("run", env={"HF_TOKEN": secret, "NCCL_ALGO": "Ring", "UNRELATED": "private"})
    assert "--token=$HF_TOKEN" in run.log(ALL[0])
    assert run.results["origin"]["variables"]["NCCL_ALGO"] == "Ring"
    assert "UNRELATED" not in run.results["origin"]["variables"]
    assert not [
        path
        for path in run.out.rglob("*")
        if path.is_file() and secret.encode() in path.read_bytes()
    ]
    assert "HF_TOKEN is not set" in project("run", env={"HF_TOKEN": ""}).stdout


@pytest.mark.parametrize(
    ("fields", "flags", "message"),
    [
        ({}, ["--transport", "nccl"], "needs a GPU"),
        ({}, ["--shard", "3/2"], "I from 1 to N"),
        ({}, ["--no-such-flag"], "--no-such-flag"),
        ({}, ["cases/missing.yaml"], "no such file"),
        ({"trainer": {"command": ["no-such-program"]}}, [], "`no-such-program` is not there"),
        ({"trainer": {"command": ["true", "{tpp}"]}}, [], "did you mean `{tp}`?"),
        ({"expect": {"fails": "replica", "reason": "x"}}, [], "did you mean `replicas`?"),
        (
            {"expect": {"fails": "tiwn", "reason": "x"}, "trainer": {"requires": {"refuse": "no"}}},
            [],
            "did you mean `twin`?",
        ),
    ],
)
def test_bad_input_is_refused_before_anything_starts(project, fields, flags, message):
    project.case_file(**fields)
    run = project("run", *flags)
    assert run.code == 4 and message in run.stderr, run
    assert not (project.path / "fp8check-out").exists()


def test_a_case_file_without_its_trainer_line_is_not_taken_for_a_manifest(project):
    project.case_file()
    project.write("cases/second.yaml", "command: [train]\ntier: L0\nmatrix: {tp: [1, 2]}\n")
    run = project("list")
    assert run.code == 4 and "second.yaml:1:1: `trainer` is missing" in run.stderr, run


def test_an_error_cannot_act_as_a_workflow_command(project):
    project.case_file(tier="L0\n::error::x ##[error]y")
    errors = project("list").stderr
    assert "\n> ::error::x ## [error]y" in errors and "##[" not in errors


def test_list_gives_ids_configs_and_coverage(project):
    project.case_file(matrix={axis: [1, 2] for axis in ("tp", "dp", "a", "b")}, cover=2)
    listed = json.loads(project("list", "--json", "--filter", "tp == 2", "cases").stdout)
    assert listed["version"] == 1
    assert listed["cases"] and all(
        case["ranks"] == 2 * case["config"]["dp"] for case in listed["cases"]
    )
    assert "strength-2 coverage: 100%, 24 of 24" in project("list").stdout
