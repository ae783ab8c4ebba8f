"""--launcher slurm, through a real one-machine Slurm that listens on loopback only."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

CONFIGURATION = """
ClusterName=fp8check
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:4
PartitionName=tests Nodes=localhost Default=YES State=UP
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def slurm(project):
    if os.geteuid() != 0 or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "srun"))):
        pytest.skip("needs root, and the packages slurmctld, slurmd and slurm-client")
    daemons = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        host, ports = socket.gethostname().split(".")[0], (free_port(), free_port())
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(host=host, ports=ports, folder=folder)
        )
        for index in range(4):  # Slurm only counts these, and never opens them
            (folder / f"gpu{index}").symlink_to("/dev/null")
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        project.env["SLURM_CONF"] = str(folder / "slurm.conf")
        env = os.environ | {"SLURM_CONF": project.env["SLURM_CONF"]}

        def start(*command):
            daemons.append(subprocess.Popen(command, env=env))

        def slurm_says(*command):
            assert all(daemon.poll() is None for daemon in daemons), "a Slurm daemon ended"
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()

        try:
            files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
            start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
            project.wait_until((folder / "munge.socket").exists)
            start("slurmctld", "-D")
            start("slurmd", "-D", "-N", "localhost")
            project.wait_until(lambda: slurm_says("sinfo", "-h", "-o", "%T") == "idle")
            yield
            project.wait_until(lambda: not slurm_says("squeue", "-h"))
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def test_slurm_starts_the_ranks_and_a_crash_still_fails(project, slurm):
    project.case_file(matrix={"dp": [2, 3]}, fault=("dp == 3", "crash"))
    run = project("run", "--launcher", "slurm", "--launcher-arg=--partition=tests")
    assert run.outcomes == {"toy/dp=2": "pass", "toy/dp=3": "fail"}, run
    assert '"MASTER_ADDR": "127.0.0.1"' in run.log("toy/dp=2")
    assert '"SLURM_JOB_PARTITION": "tests"' in run.log("toy/dp=2")
    assert '"LOCAL_WORLD_SIZE": "2"' in run.log("toy/dp=2")
    assert "ValueError: the toy trainer" in run.stdout

    secret = "".join(f"k{number}" for number in range(400))  # srun cuts a line at 1,024 bytes
    run = project("run", "--launcher", "slurm", "toy/dp=2", env={"MY_TOKEN": secret})
    assert '"MY_TOKEN": "$MY_TOKEN"' in run.log("toy/dp=2") and "k399" not in run.log("toy/dp=2")

    project.case_file(matrix={"dp": [3]}, fault=("dp == 3", "killed"))
    run = project("run", "--launcher", "slurm")
    assert run.cases["toy/dp=3"]["failures"][0]["rank"] == 2, run

    project.case_file(matrix={"seed": [0]}, trainer={"launch": "once"}, compare=False)
    run = project("run", "--launcher", "slurm")
    assert run.code == 0 and '"SLURM_JOB_NAME": "interactive"' in run.log("toy/seed=0"), run


def test_slurm_takes_the_gpu_flags_of_a_wide_run_for_its_one_rank_baseline(project, slurm):
    project.case_file(matrix={"dp": [4]})
    for flags in (("--ntasks-per-node=4", "--gpus-per-node=4"), ("--gres=gpu:4",)):
        arguments = [f"--launcher-arg={flag}" for flag in flags]
        run = project("run", "--launcher", "slurm", "--device", "cuda", *arguments)
        assert run.code == 0, run
        log = (run.out / run.results["support"][0]["phases"][0]["logs"][0]).read_text()
        assert '"SLURM_GPUS_ON_NODE": "1"' in log


@pytest.mark.parametrize(
    ("ranks", "flags", "env", "expected"),
    [
        (16, "--gpus-per-node=8", {}, "nodes=2 ntasks-per-node=8 gpus-per-node=8 gpus=16"),
        (
            12,
            "--gpus-per-node h100:8",
            {},
            "nodes=2 ntasks-per-node=6 gpus-per-node=h100:6 gpus=h100:12",
        ),
        (2, "--gres=nic:1,gpu:8 -N4", {}, "nodes=1 ntasks-per-node=2 gpus=2 gres=nic:1,gpu:2"),
        (1, "--nodes=2 --gpus=a100:16", {}, "nodes=1 ntasks-per-node=1 gpus=a100:1"),
        (1, "", {"SLURM_GPUS_PER_NODE": "8"}, "nodes=1 ntasks-per-node=1 gpus-per-node=1 gpus=1"),
    ],
)
def test_each_run_asks_slurm_for_its_own_share(project, ranks, flags, env, expected):
    project.write("bin/srun", "#!/bin/sh\nexit 1\n").chmod(0o755)
    project.env["PATH"] = f"{project.path / 'bin'}:{project.env['PATH']}"
    project.case_file(matrix={"dp": [ranks]})
    arguments = [f"--launcher-arg={flag}" for flag in flags.split()]
    run = project("run", "--launcher", "slurm", "--device", "cuda", *arguments, env=env)
    command = run.cases[f"toy/dp={ranks}"]["phases"][0]["command"]
    sizes = command[command.index(f"--ntasks={ranks}") + 1 : command.index("sh")]
    assert " ".join(flag.removeprefix("--") for flag in sizes) == expected


# Starts 7 tasks as if on four nodes, the last of which has only one.
UNEVEN_SRUN = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
export SLURM_NTASKS=7 SLURM_STEP_NUM_NODES=4 SLURM_STEP_TASKS_PER_NODE='2(x3),1'
for i in 0 1 2 3 4 5 6; do
  SLURM_PROCID=$i SLURM_NODEID=$((i / 2)) SLURM_LOCALID=$((i % 2)) "$@" || exit
done
"""


def test_each_node_of_an_uneven_job_is_told_its_own_size(project):
    project.write("bin/srun", UNEVEN_SRUN).chmod(0o755)
    project.write("bin/scontrol", "#!/bin/sh\necho NodeAddr=127.0.0.1\n").chmod(0o755)
    project.env["PATH"] = f"{project.path / 'bin'}:{project.env['PATH']}"
    project.case_file(matrix={"dp": [7]}, compare=False)
    run = project("run", "--launcher", "slurm")
    assert run.code == 0, run
    assert re.findall(r'"LOCAL_WORLD_SIZE": "(\d+)"', run.log("toy/dp=7")) == list("2222221")
