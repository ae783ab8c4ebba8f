"""Prints the compile units, largest first, that hold the sources named on standard input.

A source that is in no unit, such as the stub of a backend that this machine builds, is printed as
it is: clang-tidy then borrows the flags of its nearest neighbour.
"""

import json
import re
import sys
from pathlib import Path


def sources_of(unit: Path) -> set[Path]:
    included = re.findall(r'^#include "(.+\.cpp)"', unit.read_text(), re.MULTILINE)
    return {Path(name).resolve() for name in included} or {unit.resolve()}


def main() -> None:
    wanted = {Path(line).resolve() for line in sys.stdin.read().splitlines()}
    commands = json.loads((Path(sys.argv[1]) / "compile_commands.json").read_text())
    files = {Path(command["file"]) for command in commands}
    units = {unit: sources_of(unit) for unit in files if unit.is_file() and unit.suffix != ".cu"}
    loose = wanted.difference(*units.values())
    units.update({source: {source} for source in loose})
    for unit in sorted(units, key=lambda unit: (-len(units[unit]), unit)):
        if units[unit] & wanted:
            print(unit)


if __name__ == "__main__":
    main()
