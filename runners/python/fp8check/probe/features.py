"""Counts features inside a library's own functions, so that a flag alone proves nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType

from fp8check.patching import Arguments, defines, observe, when_imported
from fp8check.probe.session import Probe

Features = Callable[[Arguments], Mapping[str, object]]


@dataclass(frozen=True)
class Site:
    """Each call of `function` counts for the features that `features` maps to true."""

    module: str
    function: str
    features: Features


def always(feature: str) -> Features:
    return lambda _: {feature: True}


def count_at(probe: Probe, sites: Iterable[Site]) -> None:
    for site in sites:
        when_imported(site.module, functools.partial(_watch, probe, site))


def _watch(probe: Probe, site: Site, module: ModuleType) -> None:
    def count(call: Arguments) -> None:
        for feature, happened in site.features(call).items():
            if happened:
                probe.count(feature)

    if defines(module, site.function):
        observe(module, site.function, count)
    else:  # only a case that asks for the feature fails, and this tells it why
        probe.note(f"the probe counts features in {site.module}.{site.function}, which is missing")
