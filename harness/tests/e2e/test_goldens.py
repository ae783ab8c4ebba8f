"""`golden record`, `accept` and `prune`."""

import json
import shutil


def goldens(project):
    return {path.name: path.read_bytes() for path in (project.path / "golden").rglob("*.json")}


def test_a_missing_golden_fails_and_a_run_never_writes_one(project):
    project.case_file(golden=True)
    run = project("run", env={"FP8CHECK_COMMAND": "./fp8check"})
    assert run.code == 1 and "with: ./fp8check golden record cases/toy.yaml" in run.stdout, run
    assert not goldens(project)


def test_one_exact_golden_serves_every_layout_also_new_ones(project):
    project.case_file(golden=True)
    assert project("golden", "record").code == 0
    assert len(goldens(project)) == 1
    run = project("run", "cases", "toy/tp=3,dp=1")
    assert run.code == 0 and {case["checks"]["golden"] for case in run.cases.values()} == {
        "pass"
    }, run


def test_record_keeps_a_golden_that_differs_and_accept_replaces_it(project):
    project.case_file(golden=True)
    project("golden", "record")
    before = goldens(project)
    changed = {"TOY_FAULT": "gradient", "TOY_TORCH": "2.12.0"}
    record = project("golden", "record", env=changed)
    assert record.code == 1 and "golden accept" in record.stdout, record
    assert goldens(project) == before
    accept = project("golden", "accept", env=changed)
    assert accept.code == 0 and "2.12.0" in accept.stdout and "loss" in accept.stdout, accept
    assert (project("run", env=changed).code, project("run").code) == (0, 1)


def test_a_golden_is_withheld_while_any_of_its_layouts_fails(project):
    project.case_file(golden=True, fault=("dp == 2", "gradient"))
    record = project("golden", "record")
    assert record.code == 1 and "withheld" in record.stdout, record
    assert not goldens(project)


def test_accept_takes_goldens_from_a_copied_artifact_but_only_into_the_golden_folder(project):
    project.case_file(golden=True)
    artifact = shutil.copytree(project("run").out, project.path / "downloaded")
    assert project("golden", "accept", "--from", artifact).code == 0
    assert project("run").code == 0

    results = json.loads((artifact / "results.json").read_text())
    results["cases"][0]["golden"] = "../results.json"
    (artifact / "results.json").write_text(json.dumps(results))
    assert project("golden", "accept", "--from", artifact).code == 4
    assert not (project.path / "results.json").exists()


def test_native_goldens_are_per_case_and_fall_back_to_their_band_elsewhere(project):
    project.case_file(golden=True, config={"numerics": "native"}, matrix={"dp": [1, 2]})
    assert project("golden", "record").code == 0
    assert len(goldens(project)) == 2
    assert "band only" not in project("run").stdout
    bumped = project("run", env={"TOY_TORCH": "2.12.0"})
    assert bumped.code == 0 and "band only" in bumped.stdout, bumped


def test_prune_removes_only_what_no_case_file_uses(project):
    project.case_file(golden=True, matrix={"seed": [0, 1]})
    project.case_file("other", golden=True, matrix={"seed": [2]})
    project("golden", "record")
    notes = project.write("golden/notes.json", "{}")
    project.case_file(golden=True, matrix={"seed": [0]})
    assert project("golden", "prune", "--dry-run").code == 1
    assert len(goldens(project)) == 4
    assert project("golden", "prune", "cases/toy.yaml").code == 0
    assert len(goldens(project)) == 3 and notes.exists()
    assert project("run").code == 0


def test_prune_keeps_what_was_recorded_with_the_same_set(project):
    project.case_file(golden=True, matrix={"dp": [1]})
    project("golden", "record")
    project("golden", "record", "--set", "steps=2")
    assert project("golden", "prune", "--set", "steps=2").code == 0
    assert len(goldens(project)) == 2
    assert project("golden", "prune").code == 0
    assert len(goldens(project)) == 1


def test_prune_keeps_a_files_goldens_of_the_other_numerics(project):
    project.case_file(golden=True, matrix={"seed": [0, 1]})
    project("golden", "record", "--set", "numerics=native")
    project.case_file(golden=True, matrix={"seed": [0]})
    assert len(goldens(project)) == 2
    assert project("golden", "prune").code == 0
    assert len(goldens(project)) == 1


def test_every_shipped_golden_is_in_use(project, pytestconfig):
    project.drop_sanitizers()  # with them, resolving every shipped case takes minutes
    run = project("golden", "prune", "--dry-run", pytestconfig.rootpath / "cases")
    assert run.code == 0, run
