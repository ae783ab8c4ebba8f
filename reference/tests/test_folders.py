"""Each folder of the core includes only itself and those above it in docs/reference.md."""

import re


def test_includes_point_one_way(checkout):
    section = (checkout / "docs/reference.md").read_text().split("## The code")[1].split("\n## ")[0]
    order = re.findall(r"^\| `(\w+)/` \|", section, re.MULTILINE)
    core = checkout / "reference"
    sources = [file for file in core.glob("*/**/*") if file.suffix in (".h", ".cpp", ".cu")]
    assert {file.relative_to(core).parts[0] for file in sources} == {*order, "tests"}
    for place, folder in enumerate(order):
        for file in (file for file in sources if file.is_relative_to(core / folder)):
            used = set(re.findall(r'^#include "(\w+)/', file.read_text(), re.MULTILINE))
            assert used <= set(order[: place + 1]), file
