"""In a results folder, fp8check deletes and overwrites only what it wrote."""

import pytest


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_a_users_files_outlive_the_next_run_and_ours_do_not(project):
    project.case_file(golden=True, matrix={"tp": [1, 2]})
    first = project("run", "--out", "out")
    run_folder = first.cases["toy/tp=2"]["folder"]
    before = files_in(first.out)
    mine = [
        "notes.txt",
        "runs/events",
        "runs/experiment/scratch/events",
        "runs/1/junit.xml",
        "runs/my-week/phase-1/train.log",
        f"{run_folder}/notes.txt",
        f"{run_folder}/phase-1/notes.txt",
        "candidates/toy/notes.json",
    ]
    for name in mine:
        project.write(f"out/{name}", "mine")
    assert project("run", "--out", "out").code == 1
    project.case_file(matrix={"dp": [2]})
    assert project("run", "--out", "out").code == 0
    assert all((first.out / name).read_text() == "mine" for name in mine)
    assert not {name for name in files_in(first.out) & before if name.startswith(run_folder)}
    assert files_in(first.out / "candidates") == {"toy/notes.json"}


@pytest.mark.parametrize(
    "name", ["junit.xml", "summary.md", "report.html", "results.json", "shrink.json", "runs"]
)
def test_a_users_file_with_one_of_our_names_is_refused(project, name):
    project.case_file(matrix={"tp": [2]})
    mine = project.write(f"new/{name}", "mine")
    refused = project("run", "--out", "new")
    assert refused.code == 4 and f"new/{name}" in refused.stderr, refused
    assert mine.read_text() == "mine"


def test_a_report_that_another_program_replaced_is_kept(project):
    project.case_file(matrix={"tp": [2]})
    assert project("run", "--out", "out").code == 0
    theirs = project.write("out/junit.xml", '<testsuites name="pytest tests"/>')
    assert project("run", "--out", "out").code == 4
    assert project("report", "out").code == 4
    assert "pytest" in theirs.read_text()
    assert (project.path / "out/results.json").exists()


def test_old_default_folders_go_but_not_what_a_user_put_there(project):
    project.case_file(matrix={"tp": [2]})
    first, second = project("run").out, project("run").out
    (first / "notes.txt").write_text("mine")
    ignored = project.write("fp8check-out/.gitignore", "mine\n")
    for _ in range(5):
        project("run")
    assert files_in(first) == {"notes.txt"}
    assert not second.exists()
    assert ignored.read_text() == "mine\n"
