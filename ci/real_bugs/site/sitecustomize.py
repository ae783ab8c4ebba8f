"""Puts a bug back into a library as it is imported. The installed files stay as they are.

The benchmark puts this folder on PYTHONPATH, and the edits in REAL_BUG_EDITS.
"""

from __future__ import annotations

import json
import os
import sys
import typing
import warnings
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any


def put_back(edits: list[dict[str, str]], problems: Path) -> None:
    """A trainer may swallow an error of an import, so an edit that fails is told in `problems`."""
    get_code = SourceFileLoader.get_code

    def edited_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        own = [edit for edit in edits if loader.path.endswith("/" + edit["file"])]
        if not own:
            return get_code(loader, name)
        text = Path(loader.path).read_text(encoding="utf-8")
        for edit in own:
            if (count := text.count(edit["replace"])) != 1:
                problems.write_text(f"{loader.path} has `{edit['replace']}` {count} times")
            text = text.replace(edit["replace"], edit["code"])
        return compile(text, loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = edited_code  # type: ignore[method-assign,assignment]


def stand_in_for_python_312() -> None:
    """All that megatron-core 0.17 and later use of the Python that they ask for."""
    warn = warnings.warn

    def warn_as_312(*args: Any, skip_file_prefixes: object = (), **kwargs: Any) -> None:
        warn(*args, **kwargs)

    vars(warnings)["warn"] = warn_as_312
    vars(typing)["override"] = lambda method: method


if sys.version_info < (3, 12):
    stand_in_for_python_312()
if "REAL_BUG_EDITS" in os.environ:
    put_back(json.loads(os.environ["REAL_BUG_EDITS"]), Path(os.environ["REAL_BUG_PROBLEMS"]))
