"""A manifest's `install` and `install_missing`, from wheels that the test makes."""

import zipfile

import pytest

SHOW = "import sample_library as it; print('step 1 loss 2.0'); print('using', it.VERSION)"


def files_of(version):
    info = f"sample_library-{version}.dist-info"
    return {
        "sample_library.py": f"VERSION = '{version}'\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: sample-library\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


@pytest.fixture
def run(project, tmp_path):
    """Runs one case where the user has version 1.0.0 or none, and the index has 2.0.0."""
    with zipfile.ZipFile(tmp_path / "sample_library-2.0.0-py3-none-any.whl", "w") as wheel:
        for name, text in files_of("2.0.0").items():
            wheel.writestr(name, text)
    for name, text in files_of("1.0.0").items():
        project.write(f"own/{name}", text)
    project.env |= {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(tmp_path),
        "FP8CHECK_CACHE": str(project.path / "cache"),
    }

    def run(has_own, **manifest):
        manifest |= {
            "command": ["{python}", "-c", SHOW],
            "metrics": {"pattern": r"step (?<step>\d+) loss (?<loss>\S+)"},
            "baseline": [],
        }
        project.case_file(trainer=manifest, matrix={}, config={"steps": 1}, golden=True)
        own = {"PYTHONPATH": str(project.path / "own")} if has_own else {}
        return project("golden", "accept", "cases/toy.yaml", env=own)

    return run


def test_a_stated_version_replaces_the_users_and_meets_requires(run, project):
    needs = [{"packages": {"sample-library": ">=2"}}]
    first = run(True, install=["sample-library==2.0.0"], requires=needs)
    assert first.code == 0, first
    assert "using 2.0.0" in first.log("toy")
    assert "installing sample-library==2.0.0" in first.stderr
    assert "fp8check installed sample-library 2.0.0" in str(first.results)
    assert "1.0.0" in (project.path / "own/sample_library.py").read_text()

    again = run(False, install_missing=["sample-library==2.0.0"])
    assert "using 2.0.0" in again.log("toy")
    assert "installing" not in again.stderr


def test_the_users_own_package_is_never_hidden_unasked(run, project):
    assert "using 1.0.0" in run(True, install_missing=["sample-library==2.0.0"]).log("toy")
    assert "using 1.0.0" in run(True, install=["sample-library==1.0.0"]).log("toy")
    assert not (project.path / "cache").exists()


def test_a_release_that_cannot_be_had_is_unsupported(run):
    done = run(True, install=["sample-library==3.0.0"])
    assert done.code != 0
    assert done.outcomes == {"toy": "unsupported"}
    assert "pip could not install sample-library==3.0.0" in done.cases["toy"]["reason"]


@pytest.mark.parametrize("entry", ["sample-library", "sample-library>=2", "--pre==1", "../x==1"])
def test_only_one_release_can_be_named(run, entry):
    done = run(False, install=[entry])
    assert done.code == 4
    assert "write NAME==VERSION" in done.stderr
