"""pytest's entry point: options, the finding of case files, and the end of the session."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

import pytest

from fp8check.pytest_items import RUNS, CaseFile, Runs

_TOP_LEVEL_KEY = re.compile(r"""^["']?(trainer|tier|matrix)["']?\s*:""", re.MULTILINE)
_FLOW_KEY = re.compile(r"""["']?\b(trainer|tier|matrix)["']?\s*:""")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fp8check", "fp8check case files")
    group.addoption("--fp8check-filter", metavar="EXPR", help="collect the cases where EXPR holds")
    group.addoption(
        "--fp8check-set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="override a key in every case",
    )
    group.addoption(
        "--fp8check-args",
        metavar="ARGS",
        default="",
        help="more arguments for `fp8check run`, as in --fp8check-args='--device cpu --jobs 2'",
    )
    group.addoption(
        "--fp8check-out",
        metavar="DIR",
        default="fp8check-out/pytest",
        help="where results, logs and reports go (default: %(default)s)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.stash[RUNS] = Runs(config)
    config.addinivalue_line("markers", "fp8check(**config): a case of fp8check, with its config")
    for tier, meaning in (("L0", "every PR"), ("L1", "on the label"), ("L2", "nightly")):
        config.addinivalue_line("markers", f"{tier}: an fp8check case of tier {tier} ({meaning})")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> CaseFile | None:
    if file_path.suffix.lower() not in (".yaml", ".yml") or file_path.name.startswith(("_", ".")):
        return None
    keys = _case_keys(file_path)
    # One key alone is common elsewhere: Hydra's configs have a `trainer`.
    is_expected = parent.session.isinitpath(file_path) or "cases" in file_path.parent.parts
    if len(keys) >= 2 or (is_expected and keys - {"matrix"}):
        return CaseFile.from_parent(parent, path=file_path)
    return None


def pytest_sessionfinish(session: pytest.Session) -> None:
    runs = session.config.stash[RUNS]
    if runs.finish() and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """The harness's own summary has the causes, which no single test knows."""
    for title, text in terminalreporter.config.stash[RUNS].summaries:
        terminalreporter.section(title)
        terminalreporter.write_line(text)


def _case_keys(file: Path) -> set[str]:
    """Only sniffs: the harness parses the file."""
    data = file.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    text = "\n".join(line for line in text.splitlines() if line.strip()[:1] not in ("", "#"))
    if text.startswith("{"):
        return set(_FLOW_KEY.findall(text))
    indent = text[: len(text) - len(text.lstrip(" "))]
    return set(_TOP_LEVEL_KEY.findall(re.sub(f"(?m)^{indent}", "", text)))
