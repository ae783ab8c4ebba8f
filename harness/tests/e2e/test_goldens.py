"""`golden record`, `accept`, `prune` and `upgrade`."""

import json
import shutil

import pytest
import yaml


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


def test_native_goldens_are_per_case_and_a_new_torch_hides_no_change(project):
    project.case_file(golden=True, config={"numerics": "native"}, matrix={"dp": [1, 2]})
    assert project("golden", "record").code == 0
    assert len(goldens(project)) == 2
    assert project("run", env={"TOY_TORCH": "2.12.0"}).code == 0
    for path in (project.path / "golden").rglob("*.json"):
        golden = json.loads(path.read_text())
        golden["metrics"]["loss"]["values"][-1] *= 1 + 1e-7
        path.write_text(json.dumps(golden))
    bumped = project("run", env={"TOY_TORCH": "2.12.0"})
    assert bumped.code == 1 and "golden accept cases/toy.yaml" in bumped.stdout, bumped
    assert project("golden", "accept", env={"TOY_TORCH": "2.12.0"}).code == 0
    assert project("run", env={"TOY_TORCH": "2.12.0"}).code == 0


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


@pytest.mark.parametrize(
    "extra", [("--set", "steps=2"), ("--set", "numerics=native"), ("toy/dp=1,seed=5",)]
)
def test_prune_keeps_what_was_recorded_outside_the_matrix_until_the_file_changes(project, extra):
    project.case_file(golden=True, matrix={"dp": [1]}, config={"lr": 1})
    project("golden", "record")
    project("golden", "record", *extra)
    assert project("golden", "prune").code == 0
    assert len(goldens(project)) == 2
    project.case_file(golden=True, matrix={"dp": [1]}, config={"lr": 2})
    assert project("golden", "prune").code == 0
    assert not goldens(project)


def suite(project, name, seeds, trainer=None):
    written = project.case_file(golden=True, matrix={"seed": seeds}, trainer=trainer)
    project.write(f"{name}/cases/{name}.yaml", written.read_text())
    written.unlink()
    return f"{name}/cases"


def test_prune_keeps_other_suites_goldens_in_a_shared_folder(project):
    shared = ("--golden", "golden")
    project("golden", "record", suite(project, "gpt", [0, 1, 2]), *shared)
    project("golden", "record", suite(project, "bert", [1, 3]), *shared)
    assert len(goldens(project)) == 4
    assert project("golden", "prune", suite(project, "gpt", [0]), *shared).code == 0
    assert len(goldens(project)) == 3
    assert project("run", "gpt/cases", "bert/cases", *shared).code == 0


def test_prune_removes_the_goldens_of_a_case_file_that_is_gone(project):
    project.case_file(golden=True, matrix={"seed": [0]})
    gone = project.case_file("other", golden=True, matrix={"seed": [1]})
    project("golden", "record")
    gone.unlink()
    assert project("golden", "prune").code == 0
    assert len(goldens(project)) == 1


def test_two_manifests_with_one_file_name_do_not_share_goldens(project):
    content = yaml.safe_load(project.case_file(golden=True, matrix={"dp": [2]}).read_text())
    manifest = content.pop("trainer")
    del manifest["name"]
    for name in ("gpt", "bert"):
        project.write(f"{name}/trainer.yaml", yaml.safe_dump(manifest))
        content["trainer"] = f"../{name}/trainer.yaml"
        project.write(f"cases/{name}.yaml", yaml.safe_dump(content))
    together = project("golden", "record", "cases/gpt.yaml", "cases/bert.yaml")
    assert together.code == 4 and "another `name`" in together.stderr, together
    assert project("golden", "record", "cases/gpt.yaml").code == 0
    before = goldens(project)
    assert project("golden", "accept", "cases/bert.yaml").code == 4
    assert project("run", "cases/bert.yaml").code == 4
    assert goldens(project) == before
    shutil.rmtree(project.path / "gpt")  # the manifest has only moved
    assert project("run", "cases/bert.yaml").code == 0


def test_every_shipped_golden_is_in_use(project, pytestconfig):
    project.drop_sanitizers()  # with them, resolving every shipped case takes minutes
    run = project("golden", "prune", "--dry-run", pytestconfig.rootpath / "cases")
    assert run.code == 0, run


def test_version_1_goldens_change_only_by_upgrade_and_keep_their_values(project, pytestconfig):
    sample = pytestconfig.rootpath / "harness/tests/samples/version-1"
    shutil.copytree(sample, project.path, dirs_exist_ok=True)
    unused = project.path / "golden/sample/unused-000000000000.json"
    shutil.copy(min((sample / "golden").rglob("*.json")), unused)
    before = goldens(project)
    assert project("golden", "record").code == 0
    assert "kept" in project("golden", "prune").stdout
    assert goldens(project) == before

    unused.unlink()
    assert "2 goldens rewritten" in project("golden", "upgrade").stdout
    for old in (sample / "golden").rglob("*.json"):
        (new,) = (project.path / "golden").rglob("*-" + old.name.split("-")[-1])
        was, now = json.loads(old.read_text()), json.loads(new.read_text())
        assert (now["version"], now["used_by"]) == (2, {"cases/sample.yaml": ""})
        assert all(now[field] == was[field] for field in was.keys() - {"version", "tensors"})
        for step, tensors in was["tensors"].items():
            index = now["tensor_steps"].index(int(step))
            for name, roles in tensors.items():
                assert {role: now["tensors"][name][role][index] for role in roles} == roles
    assert project("run").code == 0
