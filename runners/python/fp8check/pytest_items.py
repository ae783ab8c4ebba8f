"""Case files and cases as pytest nodes, and the harness run that serves them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from fp8check import harness
from fp8check.harness import Case, HarnessError, Run

UNSUPPORTED = "fp8check_unsupported"  # a property of the report of a case that was skipped
RESULTS = "fp8check_results"  # of one that an xdist worker ran: the folder of its run

_FAILURES_SHOWN = 5


class CaseFile(pytest.File):
    def collect(self) -> Iterator[CaseItem]:
        try:
            cases = harness.list_cases(self.path, _overrides(self.config))
        except (HarnessError, OSError) as error:
            raise self.CollectError(str(error)) from error
        for case in cases:
            yield CaseItem.from_parent(self, name=case["id"], case=case)


class CaseItem(pytest.Item):
    def __init__(self, *, case: Case, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._line = int(case.get("line", 1))
        self.add_marker(pytest.mark.fp8check(**{**case["config"], "ranks": case["ranks"]}))
        for tier in case["tiers"]:
            self.add_marker(tier)
        # -k cannot parse "=", so tp=2 is also known as /tp:2/.
        settings = self.name.partition("/")[2].split(",")
        self.extra_keyword_matches.update(f"/{item.replace('=', ':')}/" for item in settings)

    def runtest(self) -> None:
        runs = self.config.stash[RUNS]
        try:
            result = runs.result_of(self)
        except (HarnessError, OSError) as error:
            raise runs.failure(str(error)) from None
        self.user_properties += [(key, result.get(key)) for key in ("device", "transport")]
        if runs.worker:
            self.user_properties.append((RESULTS, str(runs.folder)))
        outcome, reason = result["outcome"], result.get("reason", "")
        if outcome == "xfail":
            pytest.xfail(reason)
        if outcome == "unsupported" and not runs.is_strict:
            self.user_properties.append((UNSUPPORTED, reason))
            raise pytest.skip.Exception(reason, _use_item_location=True)
        if outcome != "pass":
            raise runs.failure(_describe(result))

    def teardown(self) -> None:
        """Only a report reaches JUnit and xdist's controller, so the last test bears the run's."""
        if problem := self.config.stash[RUNS].finish_if_served():
            pytest.fail(problem, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, max(self._line - 1, 0), self.name


class Runs:
    """One run serves the whole selection, so the harness packs it and shares its baselines."""

    def __init__(self, config: pytest.Config) -> None:
        self.summaries: list[tuple[str, str]] = []
        self.has_broken = False  # a run ended with no verdict on the whole
        self.worker: str | None = getattr(config, "workerinput", {}).get("workerid")
        self.folder = Path()  # of the last run
        self._config = config
        self._run: Run | None = None
        self._started = 0
        self._waiting: set[CaseItem] = set()
        self._has_failed_a_test = False  # of the run in progress

    @property
    def is_strict(self) -> bool:
        return self._run is not None and self._run.is_strict

    def result_of(self, item: CaseItem) -> Case:
        if self._run is None or item not in self._waiting:
            self.finish()
            self._run = self._start(item)
            self.folder = self._run.out
        try:
            result = self._run.result(item.name)
        except HarnessError:
            self._waiting.discard(item)
            raise
        self._waiting.discard(item)  # not after an interruption, which must stop the run
        return result

    def failure(self, message: str) -> BaseException:
        self._has_failed_a_test = True
        return pytest.fail.Exception(message, pytrace=False)

    def finish_if_served(self) -> str:
        return "" if self._waiting else self.finish()

    def finish(self) -> str:
        """Ends the run. If it failed though none of its tests did, says how."""
        run, self._run = self._run, None
        if run is None:
            return ""
        problem = ""
        if self._waiting:  # -x, or Ctrl-C
            run.stop()
        else:
            status = run.wait()
            # A worker's one case may be a baseline; the controller judges the file as a whole.
            is_unproved = bool(run.files_not_compared) and not self.worker
            if status not in (harness.PASSED, harness.NOTHING_RAN) or is_unproved:
                problem = "" if self._has_failed_a_test else run.describe_ending()
            self.has_broken |= status not in (harness.PASSED, harness.FAILED, harness.NOTHING_RAN)
            self.summaries.append(("fp8check", run.output()))
        self.summaries.append(("fp8check results", str(run.out)))
        run.release_folder()
        return problem

    def _start(self, item: CaseItem) -> Run:
        # An xdist worker cannot know which items it will get, so it runs one at a time.
        worker = self.worker
        later = [item] if worker else item.session.items[item.session.items.index(item) :]
        targets = _first_batch(later)
        self._waiting, self._has_failed_a_test = set(targets), False
        self._started += 1
        out = self._config.invocation_params.dir / self._config.getoption("fp8check_out")
        if worker or self._started > 1:
            out = out.with_name(f"{out.name}-{worker or 'run'}-{self._started}")
        return Run([*targets.values(), *self._config.getoption("fp8check_args")], out)


RUNS = pytest.StashKey[Runs]()


def excluded_by(expression: str, items: Sequence[CaseItem]) -> list[CaseItem]:
    """The files are listed together, since a key need be known to only one of them."""
    files, chosen = {item.path for item in items}, set()
    while files:
        by_stem = {file.stem: file for file in sorted(files)}
        options = [*_overrides(items[0].config), f"--filter={expression}"]
        cases = harness.list_cases(list(by_stem.values()), options)
        chosen |= {(by_stem[Path(case["file"]).stem], case["id"]) for case in cases}
        files -= set(by_stem.values())
    return [item for item in items if (item.path, item.name) not in chosen]


def _overrides(config: pytest.Config) -> list[str]:
    return [f"--set={setting}" for setting in config.getoption("fp8check_set")]


def _first_batch(items: Iterable[pytest.Item]) -> dict[CaseItem, str]:
    """The cases that one run can take: it refuses two files of one name, whose ids would clash."""
    targets: dict[CaseItem, str] = {}
    by_stem: dict[str, Path] = {}
    room = os.sysconf("SC_ARG_MAX") // 2
    for item in items:
        if isinstance(item, CaseItem) and not item.get_closest_marker("skip"):
            target = harness.target(item.path, item.name)
            room -= len(target)
            if room < 0 or by_stem.setdefault(item.path.stem, item.path) != item.path:
                break
            targets[item] = target
    return targets


def _describe(result: Case) -> str:
    failures = result.get("failures", [])
    lines = [_describe_failure(failure) for failure in failures[:_FAILURES_SHOWN]]
    if len(failures) > _FAILURES_SHOWN:
        lines.append(f"and {len(failures) - _FAILURES_SHOWN} more")
    if result["outcome"] != "fail" or not lines:
        lines.insert(0, f"{result['outcome']}: {result.get('reason', '')}")
    if result.get("reproduce"):
        lines.append(f"reproduce: {result['reproduce']}")
    return "\n".join(lines)


def _describe_failure(failure: dict[str, Any]) -> str:
    labels = (("step", "step {}"), ("tensor", "{}"), ("rank", "rank {}"))
    where = [
        label.format(failure[key]) for key, label in labels if failure.get(key) not in (None, "")
    ]
    return f"{', '.join([failure['check'], *where])}: {failure['message']}"
