"""Builds the core once, and then each fault by compiling only the files that it edits."""

from __future__ import annotations

import filecmp
import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from faults.core import Core, Json
from faults.edits import Sources
from faults.planted import Fault, Stopped

ROOT = Path(__file__).resolve().parents[2]
_PARTS = ("CMakeLists.txt", "cmake", "reference", "cases", "golden", "runners/reference.yaml")
_PROGRAM = "bin/fp8check-reference"


def _files(root: Path) -> Iterator[Path]:
    for part in _PARTS:
        for path in (root / part, *(root / part).rglob("*")):
            if path.is_file() and "tests" not in path.relative_to(root).parts:
                yield path.relative_to(root)


def _run(*command: str | Path, folder: Path | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Stopped(f"the core does not build:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout


def keep_snapshot(home: Path, harness: Path) -> bool:
    """Copies the checkout and the harness to `home`, unless it exists. Says if they are equal."""
    copies = {ROOT / name: name for name in _files(ROOT)} | {harness: Path("fp8check")}
    if not home.exists():
        partial = home.with_suffix(".partial")
        for file, name in copies.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, partial / name)
        partial.rename(home)
    return all(
        (home / name).exists() and filecmp.cmp(file, home / name, shallow=False)
        for file, name in copies.items()
    )


def build_clean(home: Path, build: Path, settings: Sequence[str]) -> None:
    if not (build / "build.ninja").exists():
        off = (f"-DFP8CHECK_{part}=OFF" for part in ("BUILD_HARNESS", "BUILD_TESTS", "WERROR"))
        python = f"-DFP8CHECK_PYTHON={sys.executable}"
        _run("cmake", "-S", home, "-B", build, "-G", "Ninja", python, *off, *settings)
    _run("cmake", "--build", build)


class Workshop:
    """Makes cores in `work` from `build`, a finished Ninja build of `home`. It changes neither."""

    def __init__(self, home: Path, build: Path, harness: Path, work: Path) -> None:
        self._home = home
        self._build = build
        self._work = work
        self._sources = Sources(home / "reference")
        self._commands: list[Json] = json.loads((build / "compile_commands.json").read_text())
        self._link = _run("ninja", "-t", "commands", _PROGRAM, folder=build).splitlines()[-1]
        work.mkdir(parents=True, exist_ok=True)
        (work / "fp8check").unlink(missing_ok=True)
        shutil.copy2(harness, work / "fp8check")  # where the cores can link to it

    def build(self, fault: Fault | None) -> Core:
        folder = self._work / "faults" / fault.name if fault else self._work / "clean"
        # The harness takes the core that lies beside it, and the core the CUDA module in ../lib.
        shutil.rmtree(folder / "bin", ignore_errors=True)
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/fp8check").hardlink_to(self._work / "fp8check")
        for module in self._build.glob("lib/libfp8check-cuda.so"):
            (folder / "lib").mkdir(exist_ok=True)
            shutil.copy2(module, folder / "lib")
        if fault is None:
            shutil.copy2(self._build / _PROGRAM, folder / _PROGRAM)
            return Core(folder, self._home, "none")
        # Objects come before the core's archive, so the linker takes none that they replace.
        objects = self._compile(fault.edited(self._sources), folder / "bin")
        output = shlex.join([*map(str, objects), "-o", str(folder / _PROGRAM)])
        _run("sh", "-c", self._link.replace(f"-o {_PROGRAM} ", f"{output} "), folder=self._build)
        return Core(folder, self._home, fault.digest)

    def _compile(self, edited: dict[Path, str], folder: Path) -> Iterator[Path]:
        """Each unit that is an edited file or, in a unity build, includes one."""
        for number, command in enumerate(self._commands):
            unit = Path(command["file"])
            if "fp8check_reference.dir" not in command["command"] or "cmake_pch" in unit.name:
                continue
            text = clean = unit.read_text(encoding="utf-8")
            for file, changed in edited.items():
                text = changed if file == unit else text.replace(f'#include "{file}"', changed)
            if text == clean:
                continue
            source = folder / f"unit-{number}.cpp"
            source.write_text(text, encoding="utf-8")
            words = shlex.split(command["command"])
            words[words.index("-c") + 1] = str(source)
            words[words.index("-o") + 1] = str(source.with_suffix(".o"))
            _run(*words, "-w", folder=self._build)
            yield source.with_suffix(".o")
