"""`init -- COMMAND` and `import megatron --small`: what they write, without training."""

import json
import shlex

import pytest
import yaml

MEGATRON = """
torchrun --nproc_per_node 8 --nnodes=4 Megatron-LM/pretrain_gpt.py --num-layers 32 --swiglu
--hidden-size=4096 --group-query-attention --num-query-groups 8 --rotary-base 500000
--tensor-model-parallel-size 4 --sequence-parallel --pipeline-model-parallel-size 4
--num-layers-per-virtual-pipeline-stage 2 --use-distributed-optimizer --overlap-grad-reduce
--fp8-format hybrid --fp8-recipe tensorwise --cuda-graph-impl local --hidden-dropout 0.1
--data-path 0.5 /data/a 0.5 /data/b --save /real/checkpoints --load /real/checkpoints --bf16
"""


def init(project, command, folder="."):
    done = project("init", folder, "--", *shlex.split(command))
    assert done.code == 0, done
    return done


def manifest(project, folder="."):
    return yaml.safe_load((project.path / folder / "runners/my-trainer.yaml").read_text())


def listed(project, cases="cases"):
    done = project("list", cases, "--json")
    assert done.code == 0, done
    return {
        case["id"].partition("/")[2] or case["id"]: case
        for case in json.loads(done.stdout)["cases"]
    }


@pytest.fixture
def checkout(project):
    project.write("Megatron-LM/megatron/training/__init__.py", "")
    return project.write("Megatron-LM/pretrain_gpt.py", "").parent


def test_a_megatron_command_keeps_its_options_and_loses_its_sizes_and_files(project, checkout):
    done = init(project, MEGATRON, "tests")
    assert "This is Megatron-LM" in done.stdout and "left out --cuda-graph-impl" in done.stdout
    written = manifest(project, "tests")
    assert written["args"] == [["--rotary-base", 500000]]
    assert (project.path / "tests/runners" / written["keys"]["folder"]["default"]).samefile(
        checkout
    )

    cases = listed(project, "tests/cases")
    assert {name: case["ranks"] for name, case in cases.items()} == {
        "layout=tp2": 2,
        "layout=pp2": 2,
        "layout=dp2": 2,
        "layout=yours": 8,
    }
    yours = cases["layout=yours"]["config"]
    wanted = {"fp8": "current", "activation": "swiglu", "vpp": 2, "overlap": "grad+p2p", "sp": True}
    assert {key: yours[key] for key in wanted} == wanted
    assert yours["layers"] == 4 and yours["kv_heads"] < yours["heads"]


def test_a_recipe_without_a_format_is_no_fp8_as_in_megatron(project, checkout):
    init(project, "python Megatron-LM/pretrain_gpt.py --fp8-recipe blockwise --num-query-groups 2")
    config = listed(project)["layout=tp2"]["config"]
    assert (config["fp8"], config["kv_heads"]) == ("off", 0)


@pytest.mark.parametrize(
    "launcher",
    [
        "torchrun --standalone --nproc-per-node=8",
        "python3 -u -m torch.distributed.run --nproc_per_node 8",
        "env CUDA_VISIBLE_DEVICES=0,1 /opt/bin/deepspeed --num_gpus 8",
        "srun -n 8 accelerate launch --num_processes 8",
    ],
)
def test_a_launcher_gives_way_to_the_harness(project, launcher):
    project.write("train.py", "")
    init(project, f"{launcher} train.py data.bin --max_steps 90000 --lr -1e-3 --output_dir /real")
    assert manifest(project)["command"] == [
        ["{python}", "train.py"],
        "data.bin",
        ["--max_steps", "{steps}"],
        ["--lr", "-1e-3"],
        ["--output_dir", "{scratch}/output"],
    ]
    assert "CUDA_VISIBLE_DEVICES" not in manifest(project).get("env", {})
    assert list(listed(project)) == ["dp=1", "dp=2"]


def test_hydra_overrides_and_parallel_flags_become_axes(project):
    init(
        project,
        "torchrun --nproc-per-node 4 -m my.train ++trainer.max_steps=50 "
        "model.tensor_model_parallel_size=4 +x=[1,2]",
    )
    assert manifest(project)["command"] == [
        ["{python}", "-m", "my.train"],
        "++trainer.max_steps={steps}",
        "model.tensor_model_parallel_size={tp}",
        "+x=[1,2]",
    ]
    assert list(listed(project)) == ["tp=1", "tp=2"]


def test_every_word_reaches_the_script_as_it_was_and_no_secret_is_written(project):
    project.write(
        "say.py", "import json, os, sys\nprint(json.dumps([os.environ['A'], *sys.argv[1:]]))"
    )
    words = [
        "--name",
        "{tp} é: #1",
        "null",
        "",
        "--json",
        '{"a": {"b": 1}}',
        "~",
        "run",
        "--x=$(id)",
    ]
    done = project(
        "init", "--", "A={steps}", "python", "say.py", *words, "--api-key", "k3y-of-mine"
    )
    assert done.code == 0 and "set $API_KEY" in done.stdout, done
    path = project.path / "runners/my-trainer.yaml"
    assert "k3y-of-mine" not in path.read_text()

    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(x for x in lines if not x.startswith(("probe", "worker"))))
    run = project("run", "cases", env={"API_KEY": "k3y-of-mine"})
    assert json.loads(run.log("first"))[:-1] == ["{steps}", *words, "--api-key"]


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["--", "bash", "train.sh"], "bash -x"),
        (["--", "torchrun train.py --steps 3"], "separate words"),
        (["--", "python", "absent.py"], "absent.py"),
        (["python", "train.py"], "put `--` in front"),
        (["--", "python", "Megatron-LM/pretrain_bert.py"], "only GPT"),
    ],
)
def test_a_command_that_cannot_be_used_is_refused(project, checkout, words, remedy):
    project.write("Megatron-LM/pretrain_bert.py", "")
    done = project("init", *words)
    assert done.code == 4 and remedy in done.stderr, done
    assert not (project.path / "runners").exists()


def test_small_imports_keep_each_axis_or_say_why_they_cannot_run(project):
    common = {"--train-iters": 100, "--data-path": "${DATA_PATH}/text", "--bf16": True}
    tests = {
        "gpt/filler": {"--tensor-model-parallel-size": 4},
        "moe/routed": {
            "--num-experts": 8,
            "--expert-model-parallel-size": 4,
            "--moe-router-topk": 1,
            "--moe-router-load-balancing-type": "sinkhorn",
            "--pipeline-model-parallel-size": 2,
        },
        "gpt/graphs": {"--cuda-graph-impl": "transformer_engine"},
        "gpt/refused": {"--fp8-format": "e9m9"},
        "bert/other": {},
    }
    for name, flags in tests.items():
        config = {"MODEL_ARGS": common | flags, "TEST_TYPE": "ckpt-resume"}
        project.write(f"tests/{name}/model_config.yaml", yaml.safe_dump(config))
    done = project("import", "megatron", "--small", "tests")
    assert "imported 3 of 5" in done.stdout and "only GPT is shrunk" in done.stdout, done

    cases = listed(project)
    keys = ("tp", "pp", "dp", "ep", "resume_at", "routing")
    assert [cases["gpt-filler"]["config"][key] for key in keys] == [2, 1, 1, 1, 2, "token"]
    assert [cases["moe-routed"]["config"][key] for key in keys] == [1, 2, 2, 2, 2, "rank"]
    assert "DATA_PATH" not in (project.path / "cases/megatron-small/gpt-filler.yaml").read_text()
    refusal = yaml.safe_load((project.path / "cases/megatron-small/gpt-graphs.yaml").read_text())
    assert "CUDA graphs" in refusal["trainer"]["requires"][0]["refuse"]


def test_args_follow_the_command_whichever_manifest_has_it(project):
    project.write("runners/base.yaml", "command: [echo, base]\nargs: [--first]\n")
    project.write(
        "runners/mine.yaml", "extends: base\ncommand: [echo, mine]\nargs: [[--tp, '{tp}']]\n"
    )
    project.write("cases/a.yaml", "trainer: mine\ntier: L0\ncompare: off\nconfig: {tp: 1}\n")
    assert project("run", "cases").log("a") == "mine --first --tp 1\n"
