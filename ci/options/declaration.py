"""Reads reference/config/options.toml, whose first lines describe it."""

from __future__ import annotations

from dataclasses import dataclass, field
from string import Template
from typing import Any

import tomllib

PLAIN_TYPES = ("bool", "int", "float", "path", "text", "steps", "layer", "layers")
_TYPE_OF_DEFAULT = {bool: "bool", int: "int", float: "float"}


class BadDeclaration(Exception):
    """The message names the option, and what is wrong with it."""


@dataclass(frozen=True)
class Rule:
    when: str
    reason: str
    remedy: str
    at_launch: bool = False


@dataclass(frozen=True)
class Reset:
    """Where a baseline or a twin puts an option back to its default."""

    when: str = ""
    reason: str = ""  # why it cannot elsewhere


@dataclass(frozen=True)
class Option:
    name: str
    section: str
    type: str
    default: Any
    help: str
    values: list[str] = field(default_factory=list)
    flags: bool = False
    min: float | None = None
    max: float | None = None
    aliases: list[str] = field(default_factory=list)
    size: bool = False
    idle: str = ""
    invalid: list[Rule] = field(default_factory=list)
    baseline: Reset | None = None
    twin: Reset | None = None
    features: dict[str, str | dict[str, str]] = field(default_factory=dict)
    given: bool = False

    @property
    def names_layers(self) -> bool:
        return self.type in ("layer", "layers")


@dataclass(frozen=True)
class Declaration:
    options: dict[str, Option]
    linear_layers: list[str]

    @property
    def keys(self) -> list[Option]:
        """The options that a case may set."""
        return [option for option in self.options.values() if not option.given]

    @property
    def enums(self) -> dict[str, list[str]]:
        return {option.type: option.values for option in self.options.values() if option.values}

    def layer_pattern(self, option: Option) -> str:
        """A run of the dotted parts of a linear layer's name, or several joined by +."""
        parts = "|".join(self.linear_layers)
        name = rf"layers|(layers\.)?(0|[1-9][0-9]*)(\.({parts}))?|{parts}"
        return rf"on|off|({name})(\+({name}))*" if option.type == "layers" else f"on|off|{name}"


def _expanded(value: Any, conditions: dict[str, str]) -> Any:
    """With each text on one line, and its $names replaced."""
    if isinstance(value, dict):
        return {key: _expanded(item, conditions) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, conditions) for item in value]
    if isinstance(value, str):
        return " ".join(Template(value).substitute(conditions).split())
    return value


def _option(fields: dict[str, Any], resets: dict[str, Any], enums: dict[str, list[str]]) -> Option:
    kind = fields.get("type") or _TYPE_OF_DEFAULT.get(type(fields["default"]))
    if kind is None:
        raise TypeError("give its `type`")
    typed = {"type": kind, "invalid": [Rule(**rule) for rule in fields.get("invalid", [])]}
    if kind not in PLAIN_TYPES:
        if ("values" in fields) == (kind in enums):
            raise TypeError(f"give the `values` of {kind} where it is first used, and only there")
        typed["values"] = enums.setdefault(kind, fields.get("values", []))
        allowed = ["off", "on"] if fields.get("flags") else enums[kind]
        if fields["default"] not in allowed:
            raise TypeError(f"its default must be one of {', '.join(allowed)}")
    for role in ("baseline", "twin"):
        if reset := fields.get(role):
            stated = resets[reset] if isinstance(reset, str) else reset
            typed[role] = Reset() if reset is True else Reset(**stated)
    arguments: dict[str, Any] = fields | typed
    return Option(**arguments)


def read_declaration(text: str) -> Declaration:
    try:
        sections = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadDeclaration(str(error)) from error
    linear_layers = sections.pop("linear_layers")
    conditions = sections.pop("conditions")
    resets = _expanded(sections.pop("resets"), conditions)
    options: dict[str, Option] = {}
    enums: dict[str, list[str]] = {}
    for section, entries in sections.items():
        for name, fields in entries.items():
            if name in options:
                raise BadDeclaration(f"`{name}` is declared twice")
            try:
                place = {"name": name, "section": section}
                options[name] = _option(_expanded(fields, conditions) | place, resets, enums)
            except KeyError as error:
                raise BadDeclaration(f"`{name}`: {error} is missing") from error
            except TypeError as error:
                raise BadDeclaration(f"`{name}`: {error}") from error
    return Declaration(options, linear_layers)
