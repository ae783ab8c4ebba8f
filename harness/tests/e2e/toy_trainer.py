"""A trainer that fits one weight vector, with only the standard library, and misbehaves on request.

TOY_FAULT names the misbehaviour, which the last rank commits at step TOY_STEP (2 by default).
Ranks do not talk; where a real peer would block in a collective, they sleep.
"""

import json
import os
import random
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

FOREVER = 600
BLOCKS_PEERS = {"crash", "killed", "hang", "early_exit", "half_record"}


def write_tensors(path, tensors):
    header, data = {}, b""
    for key, values in tensors.items():
        packed = struct.pack(f"<{len(values)}d", *values)
        span = [len(data), len(data) + len(packed)]
        header[key] = {"dtype": "F64", "shape": [len(values)], "data_offsets": span}
        data += packed
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def misbehave(fault, record):
    if fault == "crash":
        raise ValueError("the toy trainer was asked to crash")
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault in ("orphan", "hang_with_orphan"):
        sleeper = [sys.executable, "-c", f"import time; time.sleep({FOREVER})"]
        subprocess.Popen(sleeper, start_new_session=True)
    if fault in ("hang", "hang_with_orphan"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(FOREVER)
    if fault == "half_record":
        record.write('{"type": "step", "st')
        record.flush()
    if fault in ("early_exit", "half_record"):
        os._exit(0)
    if fault == "flood":
        for _ in range(64):
            sys.stdout.write("x" * (1 << 20))
        print("the last words")
    if fault == "port" and not (marker := Path(os.environ["TOY_MARKER"])).exists():
        marker.touch()
        raise OSError(98, "Address already in use")


def train():
    config = json.loads(Path(os.environ["FP8CHECK_CONFIG"]).read_text())
    out = Path(os.environ["FP8CHECK_OUT"])
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    fault, fault_step = os.environ.get("TOY_FAULT"), int(os.environ.get("TOY_STEP", 2))
    saved = Path(config["scratch"]) / "state.json"
    start = 1 + config.get("perturb", 0) / 256 + config.get("seed", 0)
    first, weight = json.loads(saved.read_text()) if config.get("load") else (1, [start, 2, 3, 4])
    os.write(1, f"environment {json.dumps(dict(os.environ))} arguments {sys.argv[1:]}\n".encode())

    with (out / f"rank-{rank}.jsonl").open("a", buffering=1) as record:

        def emit(kind, **fields):
            record.write(json.dumps({"type": kind, **fields}) + "\n")

        emit("start", version=1, environment={"torch": os.environ.get("TOY_TORCH", "2.11.0")})
        for step in range(first, config["steps"] + 1):
            time.sleep(float(os.environ.get("TOY_PAUSE", 0)))
            grad = [2 * w for w in weight]
            if step == fault_step:
                if rank == ranks - 1:
                    misbehave(fault, record)
                elif fault in BLOCKS_PEERS:
                    time.sleep(FOREVER)
                if fault == "gradient" or (fault == "replica" and rank == ranks - 1):
                    grad[1] *= 1.5
                if fault == "random":
                    grad[1] += random.SystemRandom().random() * 1e-12
            if step in config["capture"]:
                file = f"rank-{rank}-step-{step}.safetensors"
                write_tensors(out / file, {"master": weight, "grad": grad})
                for role in ("master", "grad"):
                    emit("tensor", step=step, name="w", role=role, file=file, key=role, shape=[4])
            norm = sum(g * g for g in grad) ** 0.5
            loss = sum(w * w for w in weight) * float(os.environ.get("TOY_LOSS_FACTOR", 1))
            emit("step", step=step, metrics={"loss": loss, "grad_norm": norm})
            weight = [w - 0.1 * g for w, g in zip(weight, grad, strict=True)]
        if config.get("save") and rank == 0:
            saved.write_text(json.dumps((config["steps"] + 1, weight)))
        emit("end", features={})


def serve():
    """The warm worker's side of the protocol."""
    for line in os.fdopen(os.dup(3)):
        request = json.loads(line)
        os.environ.clear()
        os.environ.update(request["variables"])
        print("served by", os.getpid())
        train()
        sys.stdout.flush()
        os.write(3, b"0\n")


if __name__ == "__main__":
    serve() if "--serve" in sys.argv else train()
