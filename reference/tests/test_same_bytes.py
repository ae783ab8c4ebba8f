"""Speed changes no verdict: a run writes the same record alone, in a warm worker, and packed."""

import json
import os
import subprocess

CASES = {
    "trainer": "reference",
    "tier": "L0",
    "config": {"layers": 2, "hidden": 32, "seq": 16, "vocab": 32, "steps": 3, "dropout": 0.1},
    "matrix": {
        "kind": {
            "exact": {"fp8": "block", "fp8_block": 24, "tp": 2, "sp": True, "overlap": "on"},
            "resumed": {"fp8": "delayed", "dp": 2, "dist_opt": True, "resume_at": 2},
            "native": {"fp8": "current", "numerics": "native"},
        }
    },
    "golden": False,
}


def test_alone_warm_and_packed(binaries, checkout, device, tmp_path):
    (tmp_path / "same.yaml").write_text(json.dumps(CASES))

    def records(name, *flags):
        place = ["--device", device, "--transport", "threads", "--out", name]
        result = subprocess.run(
            [binaries / "fp8check", "run", "same.yaml", *place, *flags],
            cwd=tmp_path,
            env=os.environ | {"FP8CHECK_HOME": str(checkout)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        files = (tmp_path / name).glob("runs/*/phase-*/out/*")
        return {file.relative_to(tmp_path / name): file.read_bytes() for file in files}

    alone = records("alone", "--cold", "--jobs", "1")
    assert len({path.parts[1] for path in alone if path.suffix == ".safetensors"}) >= 5
    for name, jobs in [("warm", "1"), ("packed", "4")]:
        found = records(name, "--jobs", jobs)
        assert found.keys() == alone.keys()
        assert [path for path in alone if found[path] != alone[path]] == [], name
