"""The start of the probe in a fresh interpreter, and its settings."""

import json
import os
import subprocess
import sys

import pytest
from runner_support.harness import PACKAGE

from fp8check import ProbeError
from fp8check.probe.settings import read_settings


@pytest.fixture
def environ(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"numerics": "exact", "device": "cuda"}))
    return {"FP8CHECK_OUT": str(tmp_path), "FP8CHECK_CONFIG": str(tmp_path / "config.json")}


def python(code, environ, probe="true"):
    folder = environ["FP8CHECK_OUT"]
    path = os.pathsep.join([str(PACKAGE / "boot"), folder])
    env = {**os.environ, **environ, "PYTHONPATH": path, "FP8CHECK_PROBE": probe, "RANK": "0"}
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)


def test_the_package_is_importable_and_torch_is_left_to_the_trainer(environ):
    done = python(
        "import sys, fp8check; print(fp8check.__path__[0], 'torch' in sys.modules)", environ
    )
    assert done.stdout == f"{PACKAGE} False\n"


def test_the_environments_own_sitecustomize_still_runs(environ, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'mine'\nprint('ran')")
    assert (
        python("import sitecustomize; print(sitecustomize.MARK)", environ).stdout == "ran\nmine\n"
    )


def test_the_trainer_does_not_run_if_the_probe_cannot_start(environ):
    done = python("print('trained')", environ, probe='{"wieghts": "keep"}')
    assert (done.returncode, done.stdout) == (1, "")
    assert "did you mean `weights`?" in done.stderr


def test_a_hidden_package_cannot_be_imported(environ):
    assert "ModuleNotFoundError" in python("import csv", environ, probe='{"hide": "csv"}').stderr


def test_a_package_that_the_probe_lacks_is_named_with_its_remedy(environ, tmp_path):
    (tmp_path / "torch.py").touch()
    done = python("import torch", environ, probe='{"hide": "safetensors"}')
    assert done.returncode == 1 and "-m pip install safetensors" in done.stderr


def test_a_script_that_never_steps_is_told_so(environ):
    done = python("import torch; print(torch.ones(1).dtype)", environ)
    assert done.stdout == "torch.float64\n"
    assert "the probe recorded nothing" in done.stderr


def test_options_may_be_text_and_override_the_config(environ):
    options = {"numerics": "Native", "seed": "7", "weight_std": "1e-1", "cpu_for_cuda": "on"}
    settings = read_settings({**environ, "FP8CHECK_PROBE": json.dumps(options)})
    assert (settings.exact, settings.seed, settings.weight_std) == (False, 7, 0.1)
    assert not settings.cpu_for_cuda, "it applies only where the device is the CPU"


@pytest.mark.parametrize("probe", ['"Yes"', '"on"', '{"cpu_for_cuda": "no"}'])
def test_a_switch_is_spelt_as_anywhere_in_a_manifest(environ, probe):
    assert read_settings({**environ, "FP8CHECK_PROBE": probe}).attach == "auto"


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        ('{"weights": "zero"}', "`weights` must be seeded or keep, not 'zero'"),
        ('{"seed": 1.5}', "`seed` must be a whole number"),
        ("[1]", "must be true or a mapping"),
        ("{", "must be true or a mapping"),
    ],
)
def test_bad_options_name_the_cause(environ, probe, message):
    with pytest.raises(ProbeError, match=message):
        read_settings({**environ, "FP8CHECK_PROBE": probe})


def test_adapters_come_before_a_library_that_is_imported_ahead_of_torch(environ, tmp_path):
    (tmp_path / "apex.py").write_text("import sys\nprint('fp8check.adapters.apex' in sys.modules)")
    assert python("import apex", environ).stdout == "True\n"
