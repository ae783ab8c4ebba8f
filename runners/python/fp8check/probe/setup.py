"""Sets the probe and its adapters up in this process, and attaches it to a model."""

from __future__ import annotations

import atexit
import functools
import importlib
import multiprocessing
import os
import sys
from typing import Any

import torch

from fp8check import exact
from fp8check.adapters import LIBRARIES
from fp8check.errors import ProbeError
from fp8check.patching import Function, rebinding_once
from fp8check.probe import compiled, cpu_for_cuda, gloo
from fp8check.probe.adapter import Adapter
from fp8check.probe.layout import LayoutRule
from fp8check.probe.session import Probe
from fp8check.probe.settings import Settings, read_settings
from fp8check.probe.weights import SEEDING_VERSION


def _adapter_class(path: str) -> type[Adapter]:
    module, _, name = f"fp8check.adapters.{path}".rpartition(".")
    found: type[Adapter] = getattr(importlib.import_module(module), name)
    return found


_ADAPTERS = tuple(_adapter_class(library.adapter) for library in LIBRARIES)


@functools.cache
def process_probe() -> Probe:
    """Hooks belong to the process, so there is one. Outside an fp8check run it has none."""
    settings = read_settings(os.environ)
    probe = Probe(settings, _describe_environment)
    if settings is not None:
        with rebinding_once():
            _install(probe, settings)
    return probe


def attach(model: object, optimizer: object, rule: LayoutRule | None) -> Probe:
    probe = process_probe()
    if probe.settings is not None:
        models, optimizers = _as_list(model), _as_list(optimizer)
        if not models or not optimizers:
            raise ProbeError("fp8check.attach needs at least one model and one optimizer")
        probe.is_searching = False
        probe.attach(models, optimizers, rule)
    return probe


def _is_evaluating(probe: Probe) -> bool:
    models = probe.source.modules if probe.source else ()
    return bool(models) and not any(model.training for model in models)


def _install(probe: Probe, settings: Settings) -> None:
    sys.excepthook = functools.partial(_reporting, probe, sys.excepthook)
    probe.adapters += [adapter(probe) for adapter in _ADAPTERS]
    if settings.cpu_for_cuda:
        cpu_for_cuda.install()
    if settings.gloo_on_gpu:
        gloo.replace_nccl()
        gloo.stage_through_host()
    probe.graphs.install(lambda: probe.count("cuda_graphs"), lambda: _is_evaluating(probe))
    for adapter in probe.adapters:
        adapter.prepare()
    if settings.exact:
        for adapter in probe.adapters:
            adapter.widen()
        exact.widen(probe.report)
        compiled.refuse_when_widened(probe.note, probe.refuse)
    compiled.keep_out_of_graphs()
    for adapter in probe.adapters:
        adapter.install()
    if probe.is_searching:
        atexit.register(_explain_empty_record, settings)


def _describe_environment() -> dict[str, object]:
    environment: dict[str, object] = {"seeding": str(SEEDING_VERSION)}
    for library in LIBRARIES:
        if version := getattr(sys.modules.get(library.package), "__version__", None):
            environment[library.name] = str(version)
    if torch.cuda.is_initialized():
        environment |= {
            "gpu": torch.cuda.get_device_name(),
            "cuda": torch.version.cuda,
            "nccl": ".".join(map(str, torch.cuda.nccl.version())),
        }
        # torch.backends.cudnn.version() raises where the cuDNN that is loaded is not torch's own.
        if cudnn := getattr(torch._C, "_cudnn", None):
            environment["cudnn"] = str(cudnn.getVersionInt())
    return environment


def _reporting(
    probe: Probe, original: Function, kind: type, error: BaseException, trace: object
) -> None:
    """A library may have raised an error of its own in the place of the probe's."""
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    if ours := [cause for cause in causes if isinstance(cause, ProbeError)]:
        probe.report(ours[0])
    original(kind, error, trace)


def _explain_empty_record(settings: Settings) -> None:
    is_rank = "RANK" in os.environ and multiprocessing.parent_process() is None
    if is_rank and not hasattr(sys, "last_value") and not any(settings.out.glob("rank-*")):
        print(
            "fp8check: the probe recorded nothing, since no optimizer that it knows took a step "
            "in this process",
            file=sys.stderr,
        )


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
