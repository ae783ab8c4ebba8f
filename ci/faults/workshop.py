"""A work folder: a snapshot of the checkout, and a scratch copy in which faults are built."""

from __future__ import annotations

import filecmp
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from faults.core import Core
from faults.planted import Fault, Stopped

ROOT = Path(__file__).resolve().parents[2]
_PARTS = ("CMakeLists.txt", "cmake", "reference", "cases", "golden", "runners/reference.yaml")


def _files(root: Path) -> Iterator[Path]:
    for part in _PARTS:
        for path in (root / part, *(root / part).rglob("*")):
            if path.is_file() and "tests" not in path.relative_to(root).parts:
                yield path.relative_to(root)


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


class Workshop:
    """All figures of one work folder come from the code as it was when the folder was made."""

    def __init__(self, work: Path, harness: Path, settings: Sequence[str]) -> None:
        self.work = work
        self._home = work / "snapshot"
        self._scratch = work / "scratch"
        self._settings = settings
        self._building = threading.Lock()
        if not self._home.exists():
            partial = work / "snapshot.partial"
            for name in _files(ROOT):
                _write_if_changed(partial / name, (ROOT / name).read_bytes())
            shutil.copy2(harness, partial / "fp8check")
            partial.rename(self._home)
        pairs = [(ROOT / name, self._home / name) for name in _files(ROOT)]
        pairs.append((harness, self._home / "fp8check"))
        self.is_current = all(old.exists() and filecmp.cmp(new, old, False) for new, old in pairs)

    def place_of(self, fault: Fault | None) -> Core:
        if fault is None:
            return Core(self.work / "clean", self._home, "none")
        return Core(self.work / "faults" / fault.name, self._home, fault.digest)

    def build(self, fault: Fault | None) -> Core:
        core = self.place_of(fault)
        with self._building:
            core.folder.mkdir(parents=True, exist_ok=True)
            core.once("build", lambda: self._build(fault, core.folder))
        return core

    def _build(self, fault: Fault | None, folder: Path) -> dict[str, object]:
        edited = fault.edited(self._home / "reference") if fault else {}
        texts = {Path("reference", name): text.encode() for name, text in edited.items()}
        for name in _files(self._home):
            content = texts.get(name) or (self._home / name).read_bytes()
            _write_if_changed(self._scratch / name, content)
        build = self._scratch / "build"
        if not (build / "build.ninja").exists():
            off = (f"-DFP8CHECK_{part}=OFF" for part in ("BUILD_HARNESS", "BUILD_TESTS", "WERROR"))
            python = f"-DFP8CHECK_PYTHON={sys.executable}"
            _cmake("-S", self._scratch, "-B", build, "-G", "Ninja", python, *off, *self._settings)
        _cmake("--build", build, "-j", str(len(os.sched_getaffinity(0))))

        # The harness takes the core that lies beside it, and the core the CUDA module in ../lib.
        shutil.rmtree(folder / "bin", ignore_errors=True)
        shutil.copytree(build / "bin", folder / "bin")
        (folder / "bin/fp8check").hardlink_to(self._home / "fp8check")
        if (build / "lib").exists():
            shutil.copytree(build / "lib", folder / "lib", dirs_exist_ok=True)
        return {}


def _cmake(*arguments: str | Path) -> None:
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Stopped(f"the scratch copy does not build:\n{done.stdout[-4000:]}{done.stderr}")
