"""Every edit still applies; a few faults are built and found; and the scoring can say no."""

import dataclasses
import os
import re
from pathlib import Path

import numpy as np
import pytest

from faults import pairs, stages, usual_methods
from faults.core import L1, Core, failed_cases
from faults.edits import Edit, Sources
from faults.planted import Stopped, load_faults
from faults.verdicts import judge
from faults.workshop import ROOT, Workshop

FAULTS = {fault.number: fault for fault in load_faults()}
BUILD = Path(os.environ.get("FP8CHECK_BUILD_DIR", ROOT / "build")).resolve()
SOURCES = Sources(ROOT / "reference")
CLEAN = Core(BUILD, ROOT, "none")


def test_every_edit_applies_and_changes_the_code():
    assert list(FAULTS) == list(range(1, 60))
    for fault in FAULTS.values():
        edited = fault.edited(SOURCES)
        assert edited, fault.name
        assert all(text.split() != file.read_text().split() for file, text in edited.items())


def test_every_edit_outlives_moved_files_and_new_formatting(tmp_path):
    files = (file for file in (ROOT / "reference").rglob("*.cpp") if file.parent.name != "tests")
    text = "".join(file.read_text() for file in files)
    (tmp_path / "all.cpp").write_text(text.replace(";\n", "; // a { note\n\n").replace("(\n", "( "))
    moved = Sources(tmp_path)
    assert all(list(fault.edited(moved)) == [tmp_path / "all.cpp"] for fault in FAULTS.values())


@pytest.mark.parametrize(
    ("place", "result"),
    [
        ({"at": "above"}, "int n; X A::A(int a) : b{a}, c(a) { f(a); }"),
        ({"at": "start"}, "int n; A::A(int a) : b{a}, c(a) { X f(a); }"),
        ({"at": "end"}, "int n; A::A(int a) : b{a}, c(a) { f(a); X }"),
        ({"before": "f"}, "int n; A::A(int a) : b{a}, c(a) { X f(a); }"),
        ({"after": "b { a },"}, "int n; A::A(int a) : b{a}, X c(a) { f(a); }"),
        ({"replace": "c(a)"}, "int n; A::A(int a) : b{a}, X { f(a); }"),
    ],
)
def test_each_place_of_an_edit(tmp_path, place, result):
    (tmp_path / "a.cpp").write_text("int n; A::A(int a) : b{a}, c(a) { f(a); }")
    (text,) = Sources(tmp_path).edited([Edit("A::A", "X", **place)]).values()
    assert text.split() == result.split()


def test_the_l1_tier_has_cases_on_both_sides_of_every_trigger():
    everything = len(CLEAN.listed(*L1))
    for fault in FAULTS.values():
        cases = CLEAN.listed(*L1, "--filter", fault.condition)
        assert 0 < len(cases) < everything, fault.name
        assert all(isinstance(step, int) for step in fault.first_steps(cases[0]["config"]))
        re.compile(fault.tensor)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (Edit("AmaxHistory::gone", "", at="start"), "is defined 0 times"),
        (Edit("AmaxHistory::update", "", replace="gone"), "has `gone` 0 times"),
        (Edit("AmaxHistory::update", "", before="return"), "has `return` 2 times"),
    ],
)
def test_an_edit_that_no_longer_applies_is_named(edit, cause):
    with pytest.raises(
        Stopped, match=rf"scaling\.toml: an edit of `amax-over-dp-only` no.*{cause}"
    ):
        dataclasses.replace(FAULTS[1], edits=[edit]).edited(SOURCES)


def test_a_field_of_another_type_is_named(tmp_path):
    text = FAULTS[1].file.read_text().replace("number = 1\n", 'number = "1"\n')
    (tmp_path / "quoted.toml").write_text(text)
    with pytest.raises(Stopped, match=r"quoted\.toml: `number` of `amax-over-dp-only` must be"):
        load_faults(tmp_path)


def test_a_finished_stage_runs_again_only_after_its_edits_changed(tmp_path):
    assert Core(tmp_path, ROOT, "a").once("tier", lambda: {"n": 1})["n"] == 1
    assert Core(tmp_path, ROOT, "a").once("tier", lambda: {"n": 2})["n"] == 1
    assert Core(tmp_path, ROOT, "b").once("tier", lambda: {"n": 3})["n"] == 3


def test_the_usual_methods_bounds_are_sharp():
    ones = {"w": np.ones(4)}
    assert not usual_methods.breaks_gradient_bound({"w": np.full(4, 1.08)}, ones)
    assert usual_methods.breaks_gradient_bound({"w": np.full(4, 1.09)}, ones)
    assert not usual_methods.leaves_loss_band([4, 4.19], [4, 4])
    assert usual_methods.leaves_loss_band([4, 4.21], [4, 4])


def test_a_wrong_condition_step_or_tensor_is_scored_as_wrong():
    (stray,) = CLEAN.listed("streams/preset=delayed,side=tp")
    tier = {
        "failed": [stray["id"]],
        "checks": ["golden"],
        "blamed": ["tp > 1 and sp == on"],
        "example": stray,
        "failure": {"check": "golden", "step": 2, "tensor": "embedding.weight"},
        "methods": {},
    }
    for blamed in (["tp > 1"], ["tp == 2", "sp == on"], ["tp > 99"], []):
        verdict = judge(FAULTS[26], CLEAN, tier, {"trigger": blamed}, {})
        assert verdict.tier_blame_is_right and not verdict.blame_is_right
    assert (verdict.step_is_right, verdict.tensor_is_right) == (False, False)
    assert verdict.caught and not verdict.caught_without_goldens
    assert verdict.strays == [stray["id"]]


def test_a_pair_is_right_only_as_two_causes_with_their_triggers():
    pair = (FAULTS[26], FAULTS[32])
    ids = pairs.sample(CLEAN, pair)
    assert pairs.is_blamed_rightly(CLEAN, pair, ids, ["pp > 1", "tp > 1 and sp == on"])
    for blamed in (["pp > 1"], ["pp > 1", "tp > 1"], ["pp > 1", "tp > 1 and sp == on", "dp > 1"]):
        assert not pairs.is_blamed_rightly(CLEAN, pair, ids, blamed)


def test_a_few_faults_are_built_found_and_blamed(tmp_path):
    workshop = Workshop(ROOT, BUILD, BUILD / "bin/fp8check", tmp_path)
    clean = workshop.build(None)
    assert stages.quick(clean, clean, FAULTS[15])["checks"] == []
    for number, chosen in [
        (30, "cases/streams.yaml"),
        (22, "cases/pauses.yaml"),
        (40, "cases/pauses.yaml"),
    ]:
        fault = FAULTS[number]
        core = workshop.build(fault)
        few = "side in [grad, p2p]" if number == 30 else "fp8 == delayed and not fp8_param_gather"
        results = core.run("few", chosen, "--filter", few, "--device", "cpu")
        expected = core.listed(chosen, "--filter", f"{few} and ({fault.condition})")
        failed = failed_cases(results)
        assert [case["id"] for case in failed] == [case["id"] for case in expected] != []
        assert stages.quick(core, clean, fault)["checks"]
        tier = stages.first_cause(results) | {"failed": [], "checks": [], "methods": {}}
        verdict = judge(fault, core, tier, stages.shrink(core, tier["example"]), {})
        assert verdict.blame_is_right and verdict.step_is_right and verdict.tensor_is_right, verdict
