"""The generated files are current, a declaration reaches each of them, and a bad one is named."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
import referencing
import yaml

from options.declaration import BadDeclaration
from options.files import generated_files

ROOT = Path(__file__).resolve().parents[3]
WARMUP = """
[Training.warmup]
default = 0
min = 0
idle = "optimizer == sgd or overlap has tp"
help = "steps with a lower rate"
baseline = true
features.warmup = "warmup > 0 and $some_tp"
[[Training.warmup.invalid]]
when = "warmup > steps // 2 and fp8 not in [off, block]"
reason = "{warmup} steps are too many"
remedy = "use fewer"
"""


def generated_with(tmp_path, addition):
    for name in ("reference/config/options.toml", "runners/reference.yaml", "docs/reference.md"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / name)
    with (tmp_path / "reference/config/options.toml").open("a") as file:
        file.write(addition)
    return {path.name: text for path, text in generated_files(tmp_path).items()}


def test_the_generated_files_are_current():
    stale = [path for path, text in generated_files(ROOT).items() if path.read_text() != text]
    assert not stale, "run ci/generate-options"


def test_one_declaration_reaches_every_file(tmp_path):
    files = generated_with(tmp_path, WARMUP)
    assert "int64_t warmup = 0;" in files["options.h"]
    assert 'visit("warmup", o.warmup, Limits{.min = 0});' in files["options.h"]
    assert (
        "if ((o.warmup > (o.steps / 2)) && "
        "(o.fp8 != RecipeKind::kOff && o.fp8 != RecipeKind::kBlock))"
        '\n    fail(o.warmup, " steps are too many; use fewer");'
    ) in files["rules.cpp"]
    assert "(o.overlap.has(Overlap::kTp))) result.warmup = defaults.warmup;" in files["rules.cpp"]
    manifest = yaml.safe_load(files["reference.yaml"])
    assert manifest["keys"]["warmup"].items() >= {"type": "int", "default": 0, "min": 0}.items()
    assert "use fewer" in [rule["remedy"] for rule in manifest["invalid"]]
    assert any(rule["set"].get("warmup") == 0 for rule in manifest["baseline"])
    assert manifest["features"]["warmup"] == "warmup > 0 and max(tp, resume_tp) > 1"
    assert json.loads(files["reference-case.schema.json"])["$defs"]["warmup"]["minimum"] == 0
    assert "| `warmup` † | `0` |  | steps with a lower rate |" in files["reference.md"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("min = 0", "least = 0", "`warmup`: .*'least'"),
        ("help =", "# help =", "`warmup`: .*'help'"),
        ("default = 0", 'default = "a"', "`warmup`: give its `type`"),
        ("$some_tp", "$some_xp", "`warmup`: 'some_xp' is missing"),
        ("steps //", "step //", "`step` is no option"),
        ("== sgd", "== lion", "`optimizer` cannot be compared with `lion`"),
        ("has tp", "has xp", "`overlap` has no flag"),
        ("Training.warmup", "Model.lr", "`lr` is declared twice"),
    ],
)
def test_a_bad_declaration_is_named(tmp_path, old, new, cause):
    with pytest.raises(BadDeclaration, match=cause):
        generated_with(tmp_path, WARMUP.replace(old, new))


def test_the_schema_takes_the_shipped_cases_and_refuses_wrong_values():
    schemas = {file.name: json.loads(file.read_text()) for file in ROOT.glob("schemas/*.json")}
    registry = referencing.Registry().with_contents(schemas.items())
    schema = jsonschema.Draft202012Validator(
        schemas["reference-case.schema.json"], registry=registry
    )
    for file in ROOT.glob("cases/[!_]*.yaml"):
        case = yaml.safe_load(re.sub(r"\b(\d)e(-?\d)", r"\1.0e\2", file.read_text()))
        if case["trainer"] == "reference":
            schema.validate(case)
    for wrong in (
        {"tpp": 2},
        {"tp": 0},
        {"fp8": "fp4"},
        {"overlap": "all"},
        {"inspect_layers": "fc3"},
    ):
        assert not schema.is_valid({"trainer": "reference", "tier": "L0", "config": wrong}), wrong
    assert not schema.is_valid({"trainer": "reference", "tier": "L0", "matrix": {"tp": [1, 0]}})
