"""pytest's entry point: options, the finding of case files, and the end of the session."""

from __future__ import annotations

import codecs
import re
import shlex
from pathlib import Path

import pytest

from fp8check.harness import HarnessError, merge
from fp8check.pytest_items import RESULTS, RUNS, UNSUPPORTED, CaseFile, CaseItem, Runs, excluded_by

_TOP_LEVEL_KEY = re.compile(r"""^["']?(trainer|tier|matrix)["']?\s*:""", re.MULTILINE)
_KEY_ANYWHERE = re.compile(r"""["']?\b(trainer|tier|matrix)["']?\s*:""")
_DOCUMENT_START = re.compile(r"\A(%.*\n)*---[ \t]*(#.*)?\n?")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fp8check", "fp8check case files")
    group.addoption("--fp8check-filter", metavar="EXPR", help="select the cases where EXPR holds")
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
        type=shlex.split,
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
    config.pluginmanager.register(_SessionEnd())
    config.addinivalue_line("markers", "fp8check(**config): a case of fp8check, with its config")
    for tier, meaning in (("L0", "every PR"), ("L1", "on the label"), ("L2", "nightly")):
        config.addinivalue_line("markers", f"{tier}: an fp8check case of tier {tier} ({meaning})")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> CaseFile | None:
    if file_path.suffix.lower() not in (".yaml", ".yml") or file_path.name.startswith(("_", ".")):
        return None
    keys = _case_keys(file_path)
    # One key alone is common elsewhere: Hydra's configs have a `trainer`.
    folders = set(file_path.parents) - set(parent.config.rootpath.parents)
    is_expected = parent.session.isinitpath(file_path) or "cases" in {f.name for f in folders}
    if len(keys) >= 2 or (is_expected and keys - {"matrix"}):
        return CaseFile.from_parent(parent, path=file_path)
    return None


@pytest.hookimpl(tryfirst=True)  # while the cases of every file are still there
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if expression := config.getoption("fp8check_filter"):
        try:
            excluded = excluded_by(expression, [i for i in items if isinstance(i, CaseItem)])
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from None
        config.hook.pytest_deselected(items=excluded)
        gone = set(excluded)
        items[:] = [item for item in items if item not in gone]


class _SessionEnd:
    """Goes by reports, since under xdist the tests run in other processes."""

    def __init__(self) -> None:
        self._has_tested = False
        self._has_unsupported = False
        self._folders: dict[str, dict[str, str]] = {}  # of xdist's runs, by case file and test

    @property
    def _ran_nothing(self) -> bool:
        return self._has_unsupported and not self._has_tested

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            self._has_tested |= not report.skipped or hasattr(report, "wasxfail")
            self._has_unsupported |= any(name == UNSUPPORTED for name, _ in report.user_properties)
            if folder := dict(report.user_properties).get(RESULTS):
                self._folders.setdefault(report.fspath, {})[report.nodeid] = str(folder)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        runs = session.config.stash[RUNS]
        runs.finish()
        if not runs.worker:
            self._merge_runs_of_workers(session.config)
        if session.exitstatus == pytest.ExitCode.OK and runs.has_broken:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == pytest.ExitCode.OK and self._ran_nothing:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def _merge_runs_of_workers(self, config: pytest.Config) -> None:
        runs = config.stash[RUNS]
        out = config.invocation_params.dir / config.getoption("fp8check_out")
        for number, (file, folders) in enumerate(sorted(self._folders.items()), start=1):
            merged = out.with_name(f"{out.name}-merged-{number}")
            report, is_unproved = merge(list(folders.values()), merged)
            runs.summaries.append((f"fp8check: {file}", report))
            runs.has_broken |= is_unproved

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """The harness's own summary has the causes, and what was compared: no single test knows."""
        for title, text in terminalreporter.config.stash[RUNS].summaries:
            terminalreporter.section(title)
            terminalreporter.write_line(text)
        if self._ran_nothing:
            terminalreporter.write_line("Nothing ran: every case is unsupported; -rs says why.")


def _case_keys(file: Path) -> set[str]:
    """Only sniffs: the harness parses the file."""
    data = file.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    text = "\n".join(line for line in text.splitlines() if line.strip()[:1] not in ("", "#"))
    text = _DOCUMENT_START.sub("", text)
    indent = text[: len(text) - len(text.lstrip(" \t"))]
    text = re.sub(f"(?m)^{indent}", "", text)
    is_flow_or_merged = text.startswith("{") or re.search(r"(?m)^<<\s*:", text)
    return set((_KEY_ANYWHERE if is_flow_or_merged else _TOP_LEVEL_KEY).findall(text))
