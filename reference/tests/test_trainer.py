"""The trainer as a program: it learns, resumes, serves, and says what is wrong."""

import json
import math
import os
import socket
import subprocess
from pathlib import Path

import pytest
import torch

TINY = {"layers": 2, "hidden": 32, "seq": 16, "vocab": 32, "steps": 3}
SAMPLE = Path(__file__).parent / "samples" / "version-1"


@pytest.mark.parametrize(
    "options",
    [{}, {"fp8": "delayed", "numerics": "native"}, {"fp8": "mxfp8", "tp": 2, "pp": 2, "sp": True}],
    ids=["float64", "native", "sharded"],
)
def test_it_learns(train, options):
    run = train(
        **TINY | {"steps": 60, "lr": 1e-2, "micro_batch": 8, "global_batch": 8, "eval_at": 60},
        **options,
    )
    # One token in eight is random, which alone costs 0.78.
    assert run.metric("loss")[0] == pytest.approx(math.log(32), rel=0.05)
    assert run.lines("eval")[0]["metrics"]["loss"] < 1.1


def test_it_learns_a_text(train, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("déjà vu, " * 20, encoding="utf-8")
    assert (
        train(**TINY | {"steps": 40, "lr": 1e-2, "vocab": 256, "data": str(text)}).metric("loss")[
            -1
        ]
        < 0.2
    )


def test_evaluation_is_the_same_in_every_layout(train):
    config = TINY | {
        "layers": 4,
        "fp8": "delayed",
        "dropout": 0.1,
        "eval_first": True,
        "eval_at": 2,
    }
    layout = {
        "tp": 2,
        "pp": 2,
        "vpp": 2,
        "dp": 2,
        "dist_opt": True,
        "fp8_param_gather": True,
        "overlap": "on",
    }
    alone, sharded = (
        {line["step"]: line["metrics"]["loss"] for line in run.lines("eval", rank=0)}
        for run in (train(**config), train(**config, **layout))
    )
    assert list(alone) == [0, 2]
    assert sharded == pytest.approx(alone, rel=1e-12)


def test_perturb_moves_each_weight_by_one_bf16_ulp(train):
    plain, first, second, sharded = (
        train(**TINY, capture=[1], **options).tensors(1, "master")["layers.1.fc2.weight"].float()
        for options in ({}, {"perturb": 1}, {"perturb": 2}, {"perturb": 1, "tp": 2})
    )
    moves = first.view(torch.int32) - plain.view(torch.int32)
    assert moves[plain != 0].unique().tolist() == [-(2**16), 2**16]
    assert torch.equal(first, sharded)
    assert not torch.equal(first, second)


def test_the_stored_checkpoint_still_resumes(train):
    saved = json.loads((SAMPLE / "run.json").read_text())
    run = train(**saved["config"], phase="resume", scratch=str(SAMPLE))
    assert run.metric("loss") == pytest.approx(saved["later_losses"], rel=1e-12)


def test_a_warm_worker_writes_the_same_bytes(binaries, prepare, train):
    configs = [
        TINY | {"fp8": fp8, "tp": 2, "capture": [3]} for fp8 in ("delayed", "block", "delayed")
    ]
    ours, theirs = socket.socketpair()
    command = ["sh", "-c", 'exec "$0" --serve 3<&0', binaries / "fp8check-reference"]
    with (
        theirs,
        subprocess.Popen(command, stdin=theirs) as worker,
        ours,
        ours.makefile() as replies,
    ):
        theirs.close()
        for config in configs:
            warm = prepare(**config)
            ours.sendall(
                json.dumps({"variables": warm.variables, "cwd": os.fspath(warm.folder)}).encode()
                + b"\n"
            )
            assert replies.readline() == "0\n"
            for file in train(**config).folder.iterdir():
                assert (warm.folder / file.name).read_bytes() == file.read_bytes(), file.name
    assert worker.returncode == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tp": 3, "vocab": 33}, "4 heads cannot be split over 3 tensor-parallel ranks"),
        ({"fp8": "fp4"}, "fp8 cannot be 'fp4'; use one of: off delayed"),
        ({"overlap": "grad+all"}, "overlap cannot be 'all'"),
        ({"steps": "3"}, 'steps is "3", which has the wrong type'),
        ({"fp8_off_layers": "layers.2"}, "matches no linear layer"),
        (
            {"data": "missing.txt", "vocab": 256},
            "the data file missing.txt: No such file",
        ),
        ({"phase": "resume", "resume_at": 1, "scratch": "missing"}, "no save was completed"),
    ],
)
def test_bad_input_gets_one_line(prepare, options, cause):
    result = prepare(**TINY | options).launch()
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith("fp8check-reference: rank ")
    assert cause in line


def test_a_pipe_is_no_data_file(prepare, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    result = prepare(**TINY | {"vocab": 256, "data": str(tmp_path / "pipe")}).launch()
    assert "it is not a regular file" in result.stderr


def test_a_port_is_not_cut_to_16_bits(prepare):
    run = prepare(**TINY, device="cuda", transport="nccl")
    run.variables |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
    run.variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "65536"}
    assert "MASTER_PORT is 65536; use at most 65535" in run.launch().stderr


def test_a_checkpoint_of_another_optimizer_gives_only_its_weights(prepare, train):
    saved = json.loads((SAMPLE / "run.json").read_text())
    config = saved["config"] | {"phase": "resume", "scratch": str(SAMPLE), "optimizer": "sgd"}
    assert "lacks all or some of final_norm.weight:momentum" in prepare(**config).launch().stderr
    loss = train(**config, resume_optimizer=False).metric("loss")[0]
    assert loss == pytest.approx(saved["later_losses"][0], rel=1e-12)


@pytest.mark.parametrize(("bucket_size", "buckets"), [(10**6, 1), (1, 28)])
def test_a_call_that_is_awaited_at_once_is_no_overlap(train, bucket_size, buckets):
    run = train(**TINY, dp=2, dist_opt=True, overlap="grad+param", bucket_size=bucket_size)
    features = run.lines("end", rank=0)[0]["features"]
    assert features["dist_opt"] == 3 * buckets
    assert features.get("overlap.grad", 0) == 3 * (buckets - 1)
    assert (0 < features.get("overlap.param", 0) <= 3 * (buckets - 1)) == (buckets > 1)
