"""The options as a C++ struct, and their rules as C++ functions."""

from __future__ import annotations

import ast
import json
import re
import textwrap
from collections.abc import Iterator

from options.declaration import BadDeclaration, Declaration, Option, Rule

_BANNER = "// Generated from options.toml by ci/generate-options. Do not edit.\n// clang-format off"
_TYPES = {
    "bool": "bool",
    "int": "int64_t",
    "float": "double",
    "path": "std::string",
    "text": "std::string",
    "steps": "std::vector<int64_t>",
    "layer": "LayerNames",
    "layers": "LayerNames",
}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.And: "&&",
    ast.Or: "||",
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "/",  # no option is negative
    ast.Mod: "%",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


def _enumerator(word: str) -> str:
    return "k" + "".join(part.capitalize() for part in word.split("_"))


def _type(option: Option) -> str:
    return f"Flags<{option.type}>" if option.flags else _TYPES.get(option.type, option.type)


def _value(option: Option, value: object) -> str:
    if option.flags and value in ("off", "on"):
        return _type(option) + ("::all()" if value == "on" else "()")
    if not option.values:
        return f"{_type(option)}({json.dumps(value)})" if option.names_layers else json.dumps(value)
    if option.flags or value not in option.values:
        raise BadDeclaration(f"`{option.name}` cannot be compared with `{value}`")
    return f"{option.type}::{_enumerator(str(value))}"


class _Translator:
    """The harness's expressions are Python's but for `has`, which is read here as `is`."""

    def __init__(self, options: dict[str, Option]) -> None:
        self._options = options

    def expression(self, text: str) -> str:
        try:
            return self._term(ast.parse(re.sub(r"\bhas\b", "is", text), mode="eval").body)
        except (SyntaxError, BadDeclaration) as error:
            raise BadDeclaration(f"in `{text}`: {error}") from error

    def message(self, rule: Rule) -> str:
        """Arguments for fail(). The odd parts are placeholders."""
        parts = re.split(r"\{(.+?)\}", f"{rule.reason}; {rule.remedy}")
        return ", ".join(
            self.expression(part) if index % 2 else json.dumps(part)
            for index, part in enumerate(parts)
            if part
        )

    def _operand(self, node: ast.expr) -> str:
        is_plain = isinstance(node, ast.Name | ast.Constant | ast.UnaryOp)
        return self._term(node) if is_plain else f"({self._term(node)})"

    def _joined(self, operator: ast.AST, *nodes: ast.expr) -> str:
        return f" {_OPERATORS[type(operator)]} ".join(map(self._operand, nodes))

    def _term(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name) if name in self._options:
                return f"o.{name}"
            case ast.Constant(int() | float() as number):
                return repr(number)
            case ast.UnaryOp(ast.Not(), operand):
                return f"!{self._operand(operand)}"
            case ast.BoolOp(operator, operands):
                return self._joined(operator, *operands)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._joined(operator, left, right)
            case ast.Compare(ast.Name(name), [comparison], [right]) if self._takes_words(name):
                return self._word_comparison(self._options[name], comparison, right)
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
                return self._joined(comparison, left, right)
        raise BadDeclaration(f"`{ast.unparse(node)}` is no option, or has no form in C++")

    def _takes_words(self, name: str) -> bool:
        return name in self._options and self._options[name].type not in ("bool", "int", "float")

    def _word_comparison(self, option: Option, comparison: ast.cmpop, right: ast.expr) -> str:
        nodes = right.elts if isinstance(right, ast.List) else [right]
        words = [ast.unparse(node).strip("'") for node in nodes]
        if isinstance(comparison, ast.Is) and option.flags and words[0] in option.values:
            return f"o.{option.name}.has({option.type}::{_enumerator(words[0])})"
        if not isinstance(comparison, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            raise BadDeclaration(f"`{option.name}` has no flag or order `{words[0]}`")
        is_equal = isinstance(comparison, ast.Eq | ast.In)
        if words == [""]:
            return f"{'' if is_equal else '!'}o.{option.name}.empty()"
        sign, joint = ("==", " || ") if is_equal else ("!=", " && ")
        return joint.join(f"o.{option.name} {sign} {_value(option, word)}" for word in words)


def _enums(declaration: Declaration) -> Iterator[str]:
    for name, words in declaration.enums.items():
        yield f"enum class {name} {{ {', '.join(map(_enumerator, words))} }};"
        spelled = ", ".join(map(json.dumps, words))
        yield f"constexpr auto spellings({name}) {{ return std::array{{{spelled}}}; }}\n"


def _members(declaration: Declaration) -> Iterator[str]:
    for option in declaration.options.values():
        yield textwrap.fill(option.help, 100, initial_indent="  // ", subsequent_indent="  // ")
        is_empty = option.default in ("", [])
        initial = "" if is_empty else f" = {_value(option, option.default)}"
        yield f"  {_type(option)} {option.name}{initial};"


def _visits(declaration: Declaration) -> Iterator[str]:
    for name, option in declaration.options.items():
        limits = {"min": option.min, "max": option.max, "one_name": option.type == "layer" or None}
        stated = (f".{key} = {json.dumps(it)}" for key, it in limits.items() if it is not None)
        yield f'  visit("{name}", o.{name}, Limits{{{", ".join(stated)}}});'


def header(declaration: Declaration) -> str:
    linear_layers = ", ".join(map(json.dumps, declaration.linear_layers))
    lines = [
        _BANNER,
        '#pragma once\n\n#include "config/values.h"\n\nnamespace reference {\n',
        f"inline constexpr std::array kLinearLayers{{{linear_layers}}};\n",
        *_enums(declaration),
        "struct Options {",
        *_members(declaration),
        "};\n\ntemplate <typename AnyOptions, typename Visitor>",
        "void for_each_option(AnyOptions& o, const Visitor& visit) {",
        *_visits(declaration),
        "}\n\n// Throws, with the reason and the remedy. Each value must be within its limits.",
        "void refuse_invalid(const Options& o);\n",
        "// With each option that the others leave idle at its default.",
        "Options without_idle(const Options& o);\n\n}  // namespace reference\n",
    ]
    return "\n".join(lines)


def rules(declaration: Declaration) -> str:
    translate = _Translator(declaration.options)
    options = declaration.options.values()
    lines = [
        _BANNER,
        '#include "base/error.h"\n#include "config/options.h"\n\nnamespace reference {\n',
        "void refuse_invalid(const Options& o) {",
        *(
            f"  if ({translate.expression(rule.when)})\n    fail({translate.message(rule)});"
            for option in options
            for rule in option.invalid
        ),
        "}\n\nOptions without_idle(const Options& o) {",
        "  const Options defaults;\n  Options result = o;",
        *(
            f"  if ({translate.expression(each.idle)}) result.{each.name} = defaults.{each.name};"
            for each in options
            if each.idle
        ),
        "  return result;\n}\n\n}  // namespace reference\n",
    ]
    return "\n".join(lines)
