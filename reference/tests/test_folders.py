"""Each folder of the core includes only itself and those before it in CMakeLists.txt's list."""

import re


def test_includes_point_one_way(checkout):
    core = checkout / "reference"
    listed = re.search(
        r"^set\(folders (.+)\)$", (core / "CMakeLists.txt").read_text(), re.MULTILINE
    )
    order = [*listed[1].split(), "cuda_module", "tests"]
    for file in (file for file in core.glob("*/**/*") if file.suffix in (".h", ".cpp", ".cu")):
        allowed = order[: order.index(file.relative_to(core).parts[0]) + 1]
        used = re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE)
        assert set(used) <= set(allowed), file
