"""The options as the harness reads them: sections of the manifest, and a schema for case files."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from options.declaration import Declaration, Option, Reset, Rule

_TYPES = {"text": "string", "layer": "string", "layers": "string"}
_SWITCH = [True, False, "on", "off"]


def flow(value: object) -> str:
    """YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, bool):
        return "on" if value else "off"
    return value if isinstance(value, str) and re.fullmatch(r"\w+", value) else json.dumps(value)


def listed_rules(declaration: Declaration) -> Iterator[Rule]:
    """Those that the harness applies, to a case and to each of its phases."""
    for option in declaration.keys:
        yield from (rule for rule in option.invalid if not rule.at_launch)
        if option.names_layers:
            yield Rule(
                f"largest_number({option.name}) >= layers",
                f"{option.name} is {{{option.name}}}, and the last layer is layers.{{layers - 1}}",
                "name a layer that the model has",
            )


def _key(declaration: Declaration, option: Option) -> dict[str, object]:
    kind = "flags" if option.flags else "enum" if option.values else option.type
    fields: dict[str, object] = {
        "type": _TYPES.get(kind, kind),
        "values": option.values or None,
        "default": option.default,
        "min": option.min,
        "max": option.max,
        "size": option.size or None,
        "aliases": option.aliases or None,
        "help": option.help,
    }
    if option.names_layers:
        several = ", or several joined by +" if option.type == "layers" else ""
        parts = ", ".join(declaration.linear_layers)
        fields["help"] = (
            f"use on, off, or layers.N, PART or layers.N.PART{several}; PART is {parts}"
        )
        fields["pattern"] = declaration.layer_pattern(option)
    return {name: value for name, value in fields.items() if value is not None}


def _entry(fields: dict[str, Any], first: str) -> Iterator[str]:
    """A block mapping, whose long values are folded."""
    for name, value in fields.items():
        if value:
            start = f"{first}{name}: "
            yield textwrap.fill(
                flow(value),
                120,
                initial_indent=start,
                subsequent_indent=" " * 6,
                break_long_words=False,
                break_on_hyphens=False,
            )
            first = " " * 4


def _resets(resets: list[tuple[Option, Reset | None]], only: str = "") -> Iterator[str]:
    """One rule for each condition."""
    settings: dict[Reset, dict[str, object]] = {}
    for option, reset in resets:
        if reset:
            settings.setdefault(reset, {})[option.name] = option.default
    for reset, defaults in settings.items():
        when = f"{only} and ({reset.when})" if only and reset.when else only or reset.when
        yield from _entry({"set": defaults, "when": when, "reason": reset.reason}, "  - ")


def sections(declaration: Declaration) -> str:
    keys = declaration.keys
    lines = ["keys:", *(f"  {each.name}: {flow(_key(declaration, each))}" for each in keys)]
    lines.append("\ninvalid:")
    for rule in listed_rules(declaration):
        lines += _entry({"when": rule.when, "reason": rule.reason, "remedy": rule.remedy}, "  - ")
    lines += ["\nbaseline:", *_resets([(each, each.baseline) for each in keys])]
    lines.append("\n# In exact numerics the baseline already holds these options to the byte.")
    lines += ["twin:", *_resets([(each, each.twin) for each in keys], "numerics == native")]
    lines.append("\nfeatures:")
    for option in keys:
        for name, feature in option.features.items():
            if isinstance(feature, dict):
                lines += [f"  {name}:", *_entry(feature, " " * 4)]
            else:
                lines += _entry({name: feature}, "  ")
    return "\n".join(lines) + "\n"


def _value_schema(declaration: Declaration, option: Option) -> dict[str, object]:
    """YAML 1.1 reads `on` and `off` as booleans, and 1.2 as words."""
    if option.flags or option.names_layers:
        word = "|".join(option.values)
        pattern = rf"on|off|({word})(\+({word}))*" if word else declaration.layer_pattern(option)
        return {"type": ["string", "boolean", "array", "integer"], "pattern": f"^({pattern})$"}
    if option.values or option.type == "bool":
        is_off = [False] if "off" in option.values else []
        return {"enum": [*option.values, *is_off] or _SWITCH}
    if option.type in ("int", "float"):
        limits = {"minimum": option.min, "maximum": option.max}
        number = {"type": "integer" if option.type == "int" else "number"}
        return number | {name: limit for name, limit in limits.items() if limit is not None}
    return {"type": "string"}


def schema(declaration: Declaration) -> str:
    """One line for each option, so that a change shows as one."""
    values = {
        each.name: {"description": each.help, "default": each.default}
        | _value_schema(declaration, each)
        for each in declaration.keys
    }
    references = {name: {"$ref": f"#/$defs/{name}"} for name in values}
    axes = {
        name: {"anyOf": [one, {"type": "array", "items": one}]} for name, one in references.items()
    }

    def block(entries: dict[str, Any]) -> str:
        return ",\n".join(f"    {json.dumps(key)}: {json.dumps(it)}" for key, it in entries.items())

    return f"""{{
"$schema": "https://json-schema.org/draft/2020-12/schema",
"$comment": "Generated from reference/config/options.toml by ci/generate-options. Do not edit.",
"title": "fp8check case file for the reference trainer",
"$ref": "case.schema.json",
"properties": {{
  "config": {{"type": "object", "additionalProperties": false, "properties": {{
{block(references | {"capture": {}})}
  }}}},
  "matrix": {{"type": "object", "properties": {{
{block(axes)}
  }}}}
}},
"$defs": {{
{block(values)}
}}
}}
"""
