"""A pass says what was compared, and a run that compared nothing does not pass."""

import json
import signal
from xml.etree import ElementTree

import pytest

LOGGER = """
import sys
for step in (1, 2):
    print(f"step {step} loss {3 / step:.6f}")
"""
LOG_READER = {"pattern": r"step (?<step>\d+) loss (?<loss>\S+)"}
OPENS_CONFIG = "import json, os\nconfig = json.load(open(os.environ['FP8CHECK_CONFIG']))\n"
TP = {"tp": [1, 2]}
NEEDS_VARIABLE = {"env": {"X": {"when": "tp > 1", "value": "{env.NO_SUCH_VARIABLE}"}}}


def logged(project, arguments=(), script="", trainer=None, **fields):
    """A trainer with only a log, and `overlap` as its axis."""
    project.write("cases/train.py", script + LOGGER)
    manifest = {
        "command": ["{python}", "-S", "train.py", *arguments],
        "metrics": LOG_READER,
        "baseline": {"set": {"overlap": 0}},
    }
    fields = {"matrix": {"overlap": [0, 1]}, "config": {"steps": 2}} | fields
    project.case_file(trainer=manifest | (trainer or {}), **fields)


def junit_errors(run):
    return [each.get("message") for each in ElementTree.parse(run.out / "junit.xml").iter("error")]


def left_out(run):
    entries = run.results["not_compared"]
    return {subject: entry["reason"] for entry in entries for subject in entry["subjects"]}


def test_every_report_of_a_pass_names_the_axes_the_limits_and_the_rest(project):
    project.case_file(matrix={"tp": [1, 2], "dp": [1, 2], "seed": [0, 1]})
    run = project("run")
    assert run.code == 0, run
    (compared,) = run.results["compared"]
    assert (compared["check"], compared["keys"], compared["cases"]) == ("baseline", ["dp", "tp"], 6)
    assert "1e-9" in compared["limits"]
    assert left_out(run)["seed"] == "no baseline or twin resets it"
    assert run.cases["toy/tp=2,dp=1,seed=0"]["compared_keys"] == {"baseline": ["tp"]}
    files = [(run.out / name).read_text() for name in ("summary.md", "report.html")]
    for text in (run.stdout, *files, project("report").stdout):
        assert "dp, tp: 6 cases against their baseline" in text and "1e-9" in text
        assert "seed: no baseline or twin resets it" in text
    junit = (run.out / "junit.xml").read_text()
    assert "differs in: dp, tp" in junit and "seed: no baseline or twin resets it" in junit


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({"matrix": {"tp": [1]}}, []),
        ({"matrix": {"seed": [0, 1]}, "trainer": {"baseline": []}}, []),
        ({"matrix": TP}, ["--filter", "tp == 1"]),
        ({"matrix": TP}, ["--filter", "tp == 1", "--repeat", "2"]),
        ({"matrix": {"tp": [1]}}, ["--shard", "1/2"]),
        ({"matrix": {"tp": [2]}, "trainer": {"baseline": {"set": {"tp": 2}}}}, []),
        ({"matrix": TP, "trainer": {"baseline": {"set": {"tp": 1}, "when": "tp > 9"}}}, []),
    ],
)
def test_a_run_that_compared_nothing_does_not_pass(project, fields, flags):
    project.case_file(**fields)
    run = project("run", *flags)
    assert run.code == 5 and "NOT COMPARED" in run.stdout and "PASSED" not in run.stdout, run
    assert "no case had a baseline, twin or golden" in junit_errors(run)[0]


def test_another_files_comparisons_do_not_cover_for_it(project):
    project.case_file("good", matrix=TP)
    project.case_file("idle", matrix={"tp": [1]})
    run = project("run")
    assert run.code == 5, run
    assert [line.split(":")[0] for line in run.results["files_not_compared"]] == ["cases/idle.yaml"]


def test_a_crash_test_says_so_and_still_finds_a_crash(project):
    project.case_file(matrix={"tp": [2]}, fault=("tp == 2", "gradient"), compare=False)
    run = project("run")
    assert run.code == 0 and "PASSED 1 of 1, as a crash test" in run.stdout, run
    assert run.results["support"] == [] and "crash test" in left_out(run)["cases/toy.yaml"]
    assert "crash test" in (run.out / "junit.xml").read_text()
    project.case_file(matrix={"tp": [2]}, fault=("tp == 2", "crash"), compare=False)
    assert project("run").code == 1
    project.case_file(compare=False, golden=True)
    assert "has no goldens" in project("run").stderr


@pytest.mark.parametrize(
    "trainer",
    [
        NEEDS_VARIABLE,
        {"requires": {"when": "tp > 1", "refuse": "no"}},
        {"requires": {"when": "tp > 1", "gpus": 2}},
    ],
)
def test_baselines_alone_do_not_pass_when_the_rest_is_unsupported(project, trainer):
    project.case_file(matrix=TP, trainer=trainer)
    run = project("run")
    assert run.code == 5 and "only baselines ran" in run.stdout, run
    assert project("run", env={"CI": "true"}).code == 1
    assert project("run", "--no-strict", env={"CI": "true"}).code == 5


def test_a_golden_does_not_stand_in_for_the_unsupported_layouts(project):
    project.case_file(matrix=TP, trainer=NEEDS_VARIABLE, golden=True)
    project("golden", "record", "--filter", "tp == 1")
    assert project("run", "--filter", "tp == 1").code == 0
    assert project("run").code == 5


@pytest.mark.parametrize(("trainer", "code"), [({}, 0), (NEEDS_VARIABLE, 5)])
def test_shards_are_judged_together(project, trainer, code):
    project.case_file(matrix=TP, trainer=trainer)
    shards = [project("run", "--shard", f"{i}/2", "--out", f"shards/{i}") for i in (1, 2)]
    assert shards[1].outcomes == {"toy/tp=1": "pass"} and shards[1].code == 0, shards[1]
    merged = project("report", "shards", "--out", "merged")
    assert merged.code == code, merged
    assert project("report", "shards/2", "--allow-missing").code == 5


def test_a_merge_that_may_lack_a_shard_names_it(project):
    project.case_file()
    project("run", "--shard", "1/2", "--out", "first")
    merged = project("report", "first", "--allow-missing", "--out", "merged")
    assert merged.code == 0 and "shard 2 of 2" in left_out(merged), merged
    assert "shard 2 of 2" in project("report", "merged").stdout


def test_a_label_has_one_value(project):
    project.case_file()
    assert "`te` is set twice" in project("run", "--label", "te=1", "--label", "te=2").stderr


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"matrix": {"dp": [1, 2], "tp": [1, 2]}}, "tp"),
        ({"matrix": {"dp": [2], "ep": [2]}}, "ep"),
        ({"matrix": {"dp": [2], "layout": {"wide": {"vpp": 2}}}}, "vpp"),
        ({"matrix": {"dp": [2]}, "include": {"cp": 2}}, "cp"),
        ({"matrix": {"dp": [2], "tensor_model_parallel_size": [2]}}, "tensor_model_parallel_size"),
        ({"matrix": {"dp": [2], "nodes": [2]}, "trainer": {"ranks": "dp * nodes"}}, "nodes"),
    ],
)
def test_a_parallel_axis_that_nothing_compares_is_refused(project, fields, key):
    trainer = {"baseline": {"set": {"dp": 1}}} | fields.get("trainer", {})
    path = project.case_file(**fields | {"trainer": trainer})
    run = project("run")
    assert run.code == 4 and f"nothing would compare `{key}`" in run.stderr, run
    line = int(run.stderr.split(":")[2])
    assert f"{key}:" in path.read_text().splitlines()[line - 1]


def test_a_golden_of_its_own_shows_only_that_a_layout_has_not_changed(project):
    project.case_file(matrix=TP, trainer={"baseline": []}, golden=True)
    assert project("golden", "record").code == 0
    run = project("run")
    assert run.code == 0 and "only that it has not changed" in left_out(run)["tp"], run
    assert [entry["check"] for entry in run.results["compared"]] == ["golden"]
    assert "--no-golden is given" in project("run", "--no-golden").stderr


@pytest.mark.parametrize(("scale", "is_named"), [(1, False), (4, True)])
def test_a_key_that_a_baseline_only_adjusts_is_named_where_the_case_sets_it(
    project, scale, is_named
):
    rules = [{"set": {"overlap": 0}}, {"set": {"scale": "{scale * 2}"}, "when": "overlap > 1"}]
    keys = {"overlap": {"type": "int", "default": 0}, "scale": {"type": "int", "default": 1}}
    trainer = {"keys": keys, "baseline": rules}
    logged(project, ["{overlap}", "{scale}"], trainer=trainer, config={"steps": 2, "scale": scale})
    run = project("run")
    assert run.code == 0 and ("scale" in left_out(run)) == is_named, run


def test_an_axis_that_a_rule_exempts_passes_with_the_reason(project):
    reason = "each shard has its own scale"
    rules = [{"set": {"dp": 1}}, {"set": {"tp": 1}, "when": "seed == 0", "reason": reason}]
    project.case_file(matrix={"tp": [2], "dp": [2], "seed": [0, 1]}, trainer={"baseline": rules})
    run = project("run")
    assert run.code == 0 and f"tp, in 1 case: {reason}" in run.stdout, run
    assert run.cases["toy/tp=2,dp=2,seed=1"]["compared_keys"] == {"baseline": ["dp"]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"trainer": {"baseline": {"set": {"tpp": 1}}}}, "did you mean `tp`?"),
        ({"trainer": {"baseline": {"set": {"dp": 1, "tensor_parallel": 1}}}}, "mean `tp`?"),
        ({"trainer": {"twin": {"set": {"recompute": "off"}}}}, "`twin` resets `recompute`, which"),
        ({"config": {"numeric": "exact"}}, "did you mean `numerics`?"),
        ({"config": {"Steps": 3}}, "did you mean `steps`?"),
        ({"matrix": {"captures": ["all"]}}, "did you mean `capture`?"),
    ],
)
def test_a_misspelt_key_is_refused_with_its_line(project, fields, message):
    project.case_file(**fields)
    run = project("list")
    assert run.code == 4 and message in run.stderr and "toy.yaml:1:" not in run.stderr, run


def test_a_misspelt_key_on_the_command_line_is_refused(project):
    project.case_file()
    assert "did you mean `numerics`?" in project("run", "--set", "numeric=exact").stderr


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        ([], {}),
        (["{steps}"], {}),
        ([{"when": "overlap == 2", "args": "--overlap"}], {}),
        (["{overlap|same}"], {"trainer": {"maps": {"same": {0: "x", 1: "x"}}}}),
        ([], {"trainer": {"keys": {"overlap": {"type": "int", "default": 0}}}}),
        ([], {"compare": False}),
        (["{overlap}"], {"config": {"steps": 2, "fp8": "delayed"}}),
    ],
)
def test_a_key_that_never_reaches_the_trainer_fails(project, arguments, fields):
    logged(project, arguments, **fields)
    run = project("run")
    assert run.code == 1 and "never reached the trainer" in run.stdout, run


@pytest.mark.parametrize(("key", "launch"), [("tp", "per-rank"), ("dp", "once")])
def test_the_number_of_ranks_reaches_only_a_script_that_asks_for_it(project, key, launch):
    trainer = {"baseline": {"set": {key: 1}}, "launch": launch}
    logged(project, trainer=trainer, matrix={key: [2]})
    assert f"`{key}` never reached the trainer" in project("run").stdout
    variable = "FP8CHECK_RANKS" if launch == "once" else "WORLD_SIZE"
    logged(project, [], f"import os\nos.environ['{variable}']", trainer, matrix={key: [2]})
    assert project("run").code == 0


def test_the_number_of_ranks_stands_for_one_axis_only(project):
    baseline = {"baseline": {"set": {"tp": 1, "dp": 1}}}
    logged(project, trainer=baseline, matrix={"dp": [2]})
    assert project("run").code == 0
    logged(project, trainer=baseline, matrix={"dp": [2], "tp": [2]})
    assert "`tp` never reached the trainer" in project("run").stdout


@pytest.mark.parametrize(
    ("arguments", "script", "trainer"),
    [
        (["{overlap}"], "", {}),
        ([], "", {"env": {"OVERLAP": {"when": "overlap", "value": 1}}}),
        ([], OPENS_CONFIG, {}),
        (["{steps}"], OPENS_CONFIG + "config['overlap']", {}),
        (["{steps}"], "import options", {}),
        (["{steps}"], OPENS_CONFIG, {"reads_config": True}),
        (["{config}"], "", {}),
    ],
)
def test_each_way_to_the_trainer_counts(project, arguments, script, trainer):
    project.write("cases/options.py", OPENS_CONFIG)
    logged(project, arguments, script, trainer)
    run = project("run")
    assert run.code == 0 and run.results["compared"][0]["keys"] == ["overlap"], run


def test_a_script_that_opens_the_config_for_something_else_does_not_get_the_key(project):
    logged(project, ["{steps}"], OPENS_CONFIG + "config['capture']")
    run = project("run")
    assert run.code == 4 and "`overlap` never reaches the trainer" in run.stderr, run


def test_a_case_that_starts_just_as_its_baseline_is_no_comparison(project):
    flag = {"when": "overlap and bucket > 1", "args": "--overlap"}
    logged(project, ["{bucket}", flag], matrix={"bucket": [1, 2], "overlap": [1]})
    run = project("run")
    assert run.code == 0 and run.results["compared"][0]["cases"] == 1, run
    alone = project("run", "--filter", "bucket == 1")
    assert alone.code == 5 and "started just as its baseline" in alone.stdout, alone


def test_a_version_keeps_its_digits(project):
    project.write(
        "cases/toy.yaml",
        f"""
trainer:
  command: ["{{python}}", -S, train.py, "{{te}}", "{{ao}}", {{when: te == 2.10, args: tenth}}]
  metrics: {json.dumps(LOG_READER)}
tier: L0
compare: off
config: {{steps: 2, ao: 0.10, dropout: 0.10}}
matrix: {{te: [2.1, 2.10]}}
""",
    )
    project.write("cases/train.py", OPENS_CONFIG + LOGGER + "print(sys.argv[1:], config)")
    run = project("run")
    assert "['2.1', '0.10']" in run.log("toy/te=2.1"), run
    assert "['2.10', '0.10', 'tenth']" in (log := run.log("toy/te=2.10"))
    assert "'te': '2.10'" in log and "'dropout': 0.1," in log
    assert run.cases["toy/te=2.10"]["config"]["te"] == "2.10"
    for words in (["toy/te=2.10"], ["--filter", "te == 2.10"], ["--set", "te=2.10"]):
        assert project("list", *words).stdout.split("\n\n")[0] == "toy/te=2.10"
    assert "toy/te=2.20" in project("list", "--set", "te=2.20").stdout


def test_continue_refuses_a_finished_run(project):
    project.case_file(matrix=TP)
    project("run")
    run = project("run", "--continue")
    assert run.code == 4 and "has finished" in run.stderr and "PASSED" not in run.text, run


def test_continue_refuses_a_case_file_that_changed_outside_any_commit(project):
    project.case_file(matrix=TP, fault=("tp == 2", "hang"))
    with project.start("run", "--out", "out") as process:
        project.wait_until(lambda: list(project.path.glob("out/runs/*/*/*.log")))
        process.send_signal(signal.SIGTERM)
    project.case_file(matrix=TP)
    run = project("run", "--out", "out", "--continue")
    assert run.code == 4 and "case files or manifests have changed" in run.stderr, run


def test_linked_folders_are_followed_once(project):
    text = project.case_file(matrix=TP).read_text()
    project.write("elsewhere/far.yaml", text)
    project.write("cases/sub/near.yaml", text)
    project.write("beside.yaml", text)
    links = {"cases/a": "../elsewhere", "cases/b": "sub", "cases/up": "..", "elsewhere/loop": "."}
    for link, target in links.items():
        (project.path / link).symlink_to(target)
    listed = json.loads(project("list", "--json").stdout)
    assert [entry["file"] for entry in listed["files"]] == [
        "elsewhere/far.yaml",
        "cases/sub/near.yaml",
        "cases/toy.yaml",
    ]
    (project.path / "cases/gone").symlink_to("../unmounted")
    assert "this link leads nowhere" in project("list").stderr


@pytest.mark.parametrize(
    ("trainer", "word"),
    [
        ({"checks": ["replica"]}, "replica"),
        ({"metrics": "nonsense"}, "nonsense"),
        ({"features": {"x": {"pattern": "(unclosed"}}}, "unclosed"),
        ({"requires": {"packages": {"pytest": "=>1"}}}, "=>1"),
        ({"invalid": {"when": "dp == 1", "reason": "x"}}, "- set:"),
    ],
)
def test_a_mistake_in_a_manifest_has_its_own_line(project, trainer, word):
    path = project.case_file(trainer=trainer, matrix={"dp": [2]})
    run = project("run")
    assert run.code == 4, run
    assert word in path.read_text().splitlines()[int(run.stderr.split(":")[2]) - 1], run


@pytest.mark.parametrize(
    ("wanted", "outcome"),
    [(">=1.9, <2", "pass"), (">=1.10", "unsupported"), ("1.10.dev0", "pass"), ("*", "pass")],
)
def test_versions_are_compared_as_pip_does(project, wanted, outcome):
    project.write("site/made-1.10.dev0.dist-info/METADATA", "Name: made\nVersion: 1.10.dev0\n")
    project.write("site/packaging.py", "raise ImportError")  # pip's copy must do
    project.case_file(matrix={"tp": [2]}, trainer={"requires": {"packages": {"made": wanted}}})
    run = project("run", env={"PYTHONPATH": str(project.path / "site")})
    assert run.outcomes == {"toy/tp=2": outcome}, run
