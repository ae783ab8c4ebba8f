"""Hooks into libraries that the trainer imports, without importing them on its behalf."""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import importlib.util
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fp8check.errors import UnsupportedError

Function = Callable[..., Any]
Arguments = Mapping[str, Any]

_Place = tuple[str, dict[str, Any], str]  # a module's name, its namespace, and a name in that


@dataclass(frozen=True)
class _Index:
    modules: frozenset[str]
    places: dict[int, list[_Place]]  # by the id of the function that they held


_INDEX: ContextVar[_Index | None] = ContextVar("index", default=None)
# Inside `rebinding_once`: the newest wrapper of each function so far, by the function's id.
_TO_REBIND: ContextVar[dict[int, object] | None] = ContextVar("to_rebind", default=None)


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Calls `callback` once the module `name` has been executed: at once if it already was."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _ImportWatcher(name, callback))


def before_import(names: Collection[str], callback: Callable[[], object]) -> None:
    """Calls `callback` once, when Python first looks for one of the modules `names`."""
    sys.meta_path.insert(0, _SearchWatcher(names, callback))


def wrap(module: ModuleType, path: str, wrapper: Function) -> None:
    """Routes calls of `path` (`function` or `Class.method`) to `wrapper(original, *arguments)`."""
    owner, name = _resolve(module, path)
    original, to_rebind = getattr(owner, name), _TO_REBIND.get()
    if owner is module and to_rebind:
        original = to_rebind.get(id(original), original)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    if owner is module and to_rebind is None:
        rebind({id(original): wrapped})
    elif owner is module and to_rebind is not None:
        older = [key for key, newest in to_rebind.items() if newest is original]
        to_rebind.update(dict.fromkeys([*older, id(original)], wrapped))
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(wrapped) if is_static else wrapped)


def wrap_when_imported(name: str, path: str, wrapper: Function) -> None:
    when_imported(name, lambda module: wrap(module, path, wrapper))


def observe(module: ModuleType, path: str, observer: Callable[[Arguments], None]) -> None:
    """Shows `observer` the arguments, by name, before each call of `path`."""
    signature = inspect.signature(getattr(*_resolve(module, path)))

    def wrapper(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        observer(bound.arguments)
        return original(*args, **kwargs)

    wrap(module, path, wrapper)


def rebind(replacements: Mapping[int, object], *, except_in: str = "") -> None:
    """Follows the `from module import name` statements that have already run.

    `replacements` is keyed by the id of each original. `except_in` names a package to leave alone.
    """
    index = _INDEX.get() or _Index(frozenset(), {})
    places = [place for key in replacements for place in index.places.get(key, ())]
    for name, namespace in _namespaces(but=index.modules):
        if not replacements.keys().isdisjoint(map(id, namespace.values())):
            places += [(name, namespace, key) for key in namespace]
    for name, namespace, key in places:
        if id(namespace.get(key)) in replacements and name.partition(".")[0] != except_in:
            namespace[key] = replacements[id(namespace[key])]
            if name in index.modules:
                index.places.setdefault(id(namespace[key]), []).append((name, namespace, key))


def index_modules() -> None:
    """Call before forking: `rebind` then need not read these modules, and so copy their pages."""
    places: dict[int, list[_Place]] = {}
    namespaces = dict(_namespaces(but=("__main__",)))
    for name, namespace in namespaces.items():
        for key, value in namespace.items():
            if callable(value):
                places.setdefault(id(value), []).append((name, namespace, key))
    _INDEX.set(_Index(frozenset(namespaces), places))


def _namespaces(*, but: Collection[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in sys.modules.keys() - but:
        if issubclass(type(module := sys.modules.get(name)), ModuleType):
            yield name, object.__getattribute__(module, "__dict__")  # wakes no lazy module


@contextlib.contextmanager
def rebinding_once() -> Iterator[None]:
    """Searches the modules once for many `wrap`s."""
    to_rebind: dict[int, object] = {}
    token = _TO_REBIND.set(to_rebind)
    try:
        yield
    finally:
        _TO_REBIND.reset(token)
        rebind(to_rebind)


def defines(module: ModuleType, path: str) -> bool:
    try:
        _resolve(module, path)
    except UnsupportedError:
        return False
    return True


def _resolve(module: ModuleType, path: str) -> tuple[object, str]:
    *parents, name = path.split(".")
    owner: object = module
    for parent in parents:
        owner = getattr(owner, parent, None)
    if not hasattr(owner, name):
        raise UnsupportedError(
            f"the probe needs {module.__name__}.{path}, which this version of the library lacks: "
            "use a version that docs/probe.md lists, or read the trainer's log instead"
        )
    return owner, name


class _SearchWatcher(importlib.abc.MetaPathFinder):
    def __init__(self, names: Collection[str], callback: Callable[[], object]) -> None:
        self._names = names
        self._callback = callback

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in self._names:
            return None
        self._names = ()
        self._callback()
        return importlib.util.find_spec(fullname)  # the callback may have added finders


class _ImportWatcher(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._callback = callback
        self._searching = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader, self._callback)
        return spec


class _NotifyingLoader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader, callback: Callable[[ModuleType], None]):
        self._loader = loader
        self._callback = callback

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._callback(module)
