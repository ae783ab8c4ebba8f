"""Case files and cases as pytest nodes, and the harness run that serves them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from fp8check.harness import Case, HarnessError, Run, list_cases

_FAILURES_SHOWN = 5


class CaseFile(pytest.File):
    def collect(self) -> Iterator[CaseItem]:
        options = [f"--set={setting}" for setting in self.config.getoption("fp8check_set")]
        if expression := self.config.getoption("fp8check_filter"):
            options.append(f"--filter={expression}")
        try:
            cases = list_cases(self.path, options)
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

    @property
    def argument(self) -> str:
        """The id, with the folder in which the harness finds its file."""
        return f"{self.path.parent}/{self.name}"

    def runtest(self) -> None:
        try:
            run = self.config.stash[RUNS].run_of(self)
            result = run.result(self.name)
        except (HarnessError, OSError) as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self.user_properties += [(key, result.get(key)) for key in ("device", "transport")]
        outcome, reason = result["outcome"], result.get("reason", "")
        if outcome == "xfail":
            pytest.xfail(reason)
        if outcome == "unsupported" and not run.is_strict:
            raise pytest.skip.Exception(reason, _use_item_location=True)
        if outcome != "pass":
            pytest.fail(_describe(result), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, max(self._line - 1, 0), self.name


class Runs:
    """One run serves the whole selection, so the harness packs it and shares its baselines."""

    def __init__(self, config: pytest.Config) -> None:
        self.summaries: list[tuple[str, str]] = []
        self._config = config
        self._run: Run | None = None
        self._started = 0
        self._waiting: set[CaseItem] = set()
        self._has_failed = False

    def run_of(self, item: CaseItem) -> Run:
        if self._run is None or item not in self._waiting:
            self.finish()
            self._run = self._start(item)
        self._waiting.discard(item)
        return self._run

    def finish(self) -> bool:
        """Ends the run. True if the harness failed, also for a reason that no case shows."""
        run, self._run = self._run, None
        if run is not None:
            if self._waiting:  # -x, or Ctrl-C
                run.stop()
            elif run.wait() not in (0, 5):
                self._has_failed = True
                self.summaries.append(("fp8check", run.output()))
            self.summaries.append(("fp8check results", str(run.out)))
        return self._has_failed

    def _start(self, item: CaseItem) -> Run:
        # An xdist worker cannot know which items it will get, so it runs one at a time.
        worker = getattr(self._config, "workerinput", {}).get("workerid")
        later = [item] if worker else item.session.items[item.session.items.index(item) :]
        batch: dict[str, CaseItem] = {}  # files of one name in two folders repeat their ids
        for other in later:
            if isinstance(other, CaseItem) and not other.get_closest_marker("skip"):
                batch.setdefault(other.name, other)
        self._waiting = set(batch.values())
        self._started += 1
        out = self._config.invocation_params.dir / self._config.getoption("fp8check_out")
        if worker or self._started > 1:
            out = out.with_name(f"{out.name}-{worker or 'run'}-{self._started}")
        arguments = shlex.split(self._config.getoption("fp8check_args"))
        return Run([*(case.argument for case in batch.values()), *arguments], out)


RUNS = pytest.StashKey[Runs]()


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
