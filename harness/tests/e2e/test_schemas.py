"""The JSON Schemas for editors agree with what the harness reads."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

ROOT = Path(__file__).resolve().parents[3]
SCHEMAS = {
    kind: json.loads((ROOT / f"schemas/{kind}.schema.json").read_text())
    for kind in ("case", "manifest")
}
SHIPPED = [
    path
    for folder in ("cases", "runners")
    for path in sorted((ROOT / folder).rglob("[!_]*.yaml"))
    if not {"tests", "flags"} & set(path.relative_to(ROOT).parts)  # `flags` has tables for `init`
]


def problems(kind, document):
    manifest = Resource.from_contents(SCHEMAS["manifest"])
    registry = Registry().with_resource("manifest.schema.json", manifest)
    validator = Draft202012Validator(SCHEMAS[kind], registry=registry)
    return [error.message for error in validator.iter_errors(document)]


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: str(path.relative_to(ROOT)))
def test_shipped_files_are_valid(path):
    document = json.loads(json.dumps(yaml.safe_load(path.read_text())))  # keys as text
    assert problems("case" if "trainer" in document else "manifest", document) == []


def test_mistakes_are_flagged():
    sound = {"trainer": {"command": ["x"]}, "tier": "L0"}
    assert problems("case", sound) == []
    for mistake in ({"tier": "L3"}, {"matirx": {}}, {"trainer": {"command": ["x"], "twins": []}}):
        assert problems("case", sound | mistake)


@pytest.mark.parametrize(
    ("kind", "fields"), [("case", {"zzzzzzzz": 1}), ("manifest", {"trainer": {"zzzzzzzz": 1}})]
)
def test_the_schema_has_the_keys_that_the_harness_takes(project, kind, fields):
    project.case_file(**fields)
    taken = re.search(r"use one of: (.*)", project("list").stderr).group(1).split(", ")
    assert set(taken) == set(SCHEMAS[kind]["properties"])
