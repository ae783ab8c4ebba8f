"""What ranks are told, warm workers, and the launchers."""

import json
import re
from pathlib import Path

TOY = str(Path(__file__).with_name("toy_trainer.py"))


def variables(run, case):
    """Those of each rank, by rank, from whichever logs the launcher made."""
    logs = "".join((run.out / log).read_text() for log in run.cases[case]["phases"][0]["logs"])
    found = [json.loads(text) for text in re.findall(r"environment (\{.*?\}) arguments", logs)]
    return sorted(found, key=lambda seen: seen.get("RANK", ""))


def picked(run, case, *names):
    return [tuple(seen.get(name) for name in names) for seen in variables(run, case)]


def test_ranks_get_torchruns_variables_and_the_resolved_config(project):
    project.case_file(matrix={"dp": [2]})
    run = project("run", env={"RANK": "7"})
    assert picked(run, "toy/dp=2", "RANK", "LOCAL_RANK", "WORLD_SIZE") == [
        ("0", "0", "2"),
        ("1", "1", "2"),
    ]
    config = json.loads(Path(variables(run, "toy/dp=2")[0]["FP8CHECK_CONFIG"]).read_text())
    assert (config["dp"], config["capture"], config["device"]) == (2, [1, 2, 4], "cpu")


def test_a_command_that_starts_its_own_ranks_is_told_no_rank(project):
    project.case_file(matrix={"seed": [0]}, trainer={"launch": "once"})
    run = project("run", env={"RANK": "0", "WORLD_SIZE": "1"})
    assert picked(run, "toy/seed=0", "RANK", "WORLD_SIZE", "FP8CHECK_RANKS") == [(None, None, "1")]


def test_ranks_get_a_gpu_each_or_pose_as_hosts_to_share_one(project):
    project.fake_gpus(3)
    project.case_file(matrix={"dp": [2, 4]})
    run = project("run", env={"CUDA_VISIBLE_DEVICES": "2,0"})
    names = ("CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "NCCL_HOSTID")
    assert picked(run, "toy/dp=2", *names) == [("GPU-22,GPU-00", rank, None) for rank in "01"]
    assert picked(run, "toy/dp=4", *names) == [
        (gpu, "0", f"fp8check-rank-{rank}") for rank, gpu in enumerate(["GPU-22", "GPU-00"] * 2)
    ]


def test_a_second_job_waits_for_the_gpu_that_the_first_holds(project):
    project.fake_gpus(1)
    project.case_file(matrix={"seed": [0]}, stall=False, compare=False)
    first = project.start("run", "--out", "first", env={"TOY_FAULT": "hang"})
    project.wait_until(lambda: list(project.path.glob("first/**/rank-0.jsonl")))
    second = project.start("run", "--out", "second")
    assert any("waiting for GPUs" in line for line in second.stdout)
    assert not (project.path / "second/runs").exists()
    first.kill()
    first.communicate()
    second.communicate()
    assert second.returncode == 0


def test_a_warm_worker_serves_many_cases_and_its_crash_is_laid_on_the_right_one(project):
    worker = {"worker": ["{python}", "-S", TOY, "--serve"]}
    project.case_file(trainer=worker, matrix={"steps": [1, 2, 3, 4]})
    crash = {"TOY_FAULT": "killed", "TOY_STEP": "3"}
    run = project("run", "--jobs", "1", env=crash)
    assert list(run.outcomes.values()) == ["pass", "pass", "fail", "fail"], run
    servers = [re.findall(r"served by (\d+)", run.log(case)) for case in run.cases]
    assert servers[0] == servers[1] == servers[2] != servers[3] and len(servers[0]) == 1
    cold = project("run", "--cold", env=crash)
    assert cold.outcomes == run.outcomes and "served by" not in cold.log(next(iter(cold.cases)))


def test_a_prefix_gets_the_variables_and_folder_that_a_container_would_lack(project):
    project.case_file(matrix={"dp": [2]})
    for prefix in ("env -i -C / MARK=inside", "env -i MARK=inside /bin/sh -c {command}"):
        run = project("run", "--prefix", prefix)
        assert run.code == 0, run
        assert picked(run, "toy/dp=2", "RANK", "MARK", "HOME") == [
            (r, "inside", None) for r in "01"
        ]


def test_torchrun_starts_two_nodes_on_loopback(project):
    untouched = ["--log", "$$", "--", "$HOME"]  # torchrun has flags that start with --log
    project.case_file(matrix={"dp": [4]}, trainer={"phases": {"args": untouched}}, compare=False)
    run = project("run", "--launcher", "torchrun", "--hosts", "127.0.0.1,127.0.0.1")
    assert run.code == 0, run
    assert picked(run, "toy/dp=4", "GROUP_RANK", "LOCAL_RANK") == [
        (g, r) for g in "01" for r in "01"
    ]
    assert f"arguments {untouched}" in run.log("toy/dp=4")
    assert set(picked(run, "toy/dp=4", "PYTHONUNBUFFERED")) == {("1",)}
    assert project("run", "--launcher", "torchrun", "--hosts", "node1,node2").code == 4
