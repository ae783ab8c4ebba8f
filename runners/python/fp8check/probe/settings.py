"""What the harness asks of the probe: the case's config, and the manifest's `probe:` value."""

from __future__ import annotations

import difflib
import fnmatch
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fp8check.errors import ProbeError

_YES, _NO = ("on", "true", "yes"), ("off", "false", "no")  # as the harness reads a switch


@dataclass(frozen=True)
class Settings:
    out: Path
    capture: frozenset[int]
    perturb: int
    phase_start: int = 0  # the first and the last step of this launch; 0 where they are not known
    phase_end: int = 0
    traced_step: int = 0  # after a failure: the step whose modules are traced, and the last to run
    routes: Path | None = None  # the record of a run whose routing this one takes over
    gloo_on_gpu: bool = False
    scratch: Path | None = None  # a folder that the phases share
    measures_loss_scale: bool = True  # unless `loss_factor` states it
    # The rest can be set under `probe:`; docs/probe.md describes each.
    numerics: str = "native"
    attach: str = "explicit"
    weights: str = "seeded"
    dropout: str = "seeded"
    data: str = "seeded"
    seed: int = 0
    weight_std: float = 0.02
    loss_factor: float = 1.0
    first_step: int | None = None
    cpu_for_cuda: bool = False
    hide: tuple[str, ...] = ()
    local_buffers: tuple[str, ...] = ()
    samples: str = "unknown"
    whole_up_to: float = 2**21

    @property
    def exact(self) -> bool:
        return self.numerics == "exact"

    @property
    def largest_whole(self) -> float:
        """The most elements of a matrix that is recorded whole. `exact` misses no byte."""
        return math.inf if self.exact else self.whole_up_to

    def is_local(self, buffer: str) -> bool:
        return any(fnmatch.fnmatchcase(buffer, pattern) for pattern in self.local_buffers)


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if str(value).lower() not in choices:
            raise ValueError(" or ".join(choices))
        return str(value).lower()

    return parse


def _number(kind: Callable[[str], float], description: str) -> Callable[[object], float]:
    def parse(value: object) -> float:
        try:
            return kind(str(value))
        except ValueError:
            raise ValueError(description) from None

    return parse


def _flag(value: object) -> bool:
    return _one_of(*_YES, *_NO)(value) in _YES


def _words(value: object) -> tuple[str, ...]:
    return tuple(map(str, value if isinstance(value, list) else [value]))


def _names(value: object) -> tuple[str, ...]:
    names = _words(value)
    if not all(name.isidentifier() for name in names):
        raise ValueError("a list of packages, as they are imported")
    return names


# Values may be strings, since a manifest's templates are filled in as text.
_OPTIONS: Mapping[str, Callable[[object], Any]] = {
    "numerics": _one_of("exact", "native"),
    "attach": _one_of("auto", "explicit"),
    "weights": _one_of("seeded", "keep"),
    "dropout": _one_of("seeded", "keep"),
    "data": _one_of("seeded", "keep"),
    "seed": _number(int, "a whole number"),
    "weight_std": _number(float, "a number"),
    "loss_factor": _number(float, "a number"),
    "first_step": _number(int, "a whole number"),
    "cpu_for_cuda": _flag,
    "hide": _names,
    "local_buffers": _words,
    "samples": _one_of("unknown", "interleaved"),
    "whole_up_to": _number(float, "a number of elements"),
}


def read_config(environ: Mapping[str, str]) -> dict[str, Any]:
    """The resolved case, as one flat object."""
    path = environ.get("FP8CHECK_CONFIG")
    if not path:
        raise ProbeError("FP8CHECK_CONFIG is not set: start this trainer with `fp8check run`")
    try:
        return dict(json.loads(Path(path).read_text(encoding="utf-8-sig")))
    except (OSError, TypeError, ValueError) as error:
        raise ProbeError(f"cannot read FP8CHECK_CONFIG, {path}: {error}") from error


def read_settings(environ: Mapping[str, str]) -> Settings | None:
    """None outside an fp8check run."""
    if not environ.get("FP8CHECK_OUT"):
        return None
    # The probe has a copy of its own, so that the harness can tell whether the trainer read its.
    copy = environ.get("FP8CHECK_PROBE_CONFIG")
    config = read_config({"FP8CHECK_CONFIG": copy} if copy else environ)
    options: dict[str, object] = {k: config[k] for k in ("numerics", "seed") if k in config}
    if "FP8CHECK_PROBE" in environ:
        options |= {"attach": "auto", **_manifest_options(environ["FP8CHECK_PROBE"])}
    parsed = {key: _parse_option(key, value) for key, value in options.items()}
    if config.get("device") != "cpu":
        parsed.pop("cpu_for_cuda", None)
    return Settings(
        out=Path(environ["FP8CHECK_OUT"]),
        capture=frozenset(config.get("capture", ())),
        perturb=int(config.get("perturb", 0)),
        phase_start=int(environ.get("FP8CHECK_FIRST_STEP", 0)),
        phase_end=int(environ.get("FP8CHECK_LAST_STEP", 0)),
        traced_step=int(environ.get("FP8CHECK_TRACE_STEP", 0)),
        routes=Path(environ["FP8CHECK_ROUTES"]) if "FP8CHECK_ROUTES" in environ else None,
        gloo_on_gpu=(config.get("device"), config.get("transport")) == ("cuda", "gloo"),
        scratch=Path(config["scratch"]) if "scratch" in config else None,
        measures_loss_scale="loss_factor" not in parsed,
        **parsed,
    )


def _manifest_options(text: str) -> Mapping[str, object]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if isinstance(value, dict):
        return value
    if str(value).lower() in _YES:
        return {}
    raise ProbeError(f"`probe:` must be true or a mapping of options, not {text}")


def _parse_option(key: str, value: object) -> Any:
    if key not in _OPTIONS:
        nearest = difflib.get_close_matches(key, list(_OPTIONS), n=1)
        remedy = f"did you mean `{nearest[0]}`?" if nearest else f"use {', '.join(_OPTIONS)}"
        raise ProbeError(f"`probe:` has no option `{key}`: {remedy}")
    try:
        return _OPTIONS[key](value)
    except ValueError as error:
        raise ProbeError(f"the probe's `{key}` must be {error}, not {value!r}") from None
