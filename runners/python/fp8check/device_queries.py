"""Lets a module ask what the GPU is while it is imported, without starting CUDA in this process.

megatron-core, for one, chooses its Triton settings by the GPU's name and capability.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from fp8check.patching import rebind

_Query = Callable[[Any], Any]


@contextlib.contextmanager
def answered_by_a_child() -> Iterator[None]:
    """Covers `get_device_properties`, and so `get_device_name` and `get_device_capability`.

    What the child cannot answer goes to torch itself, which starts CUDA or raises as it would have.
    """
    real = torch.cuda.get_device_properties
    devices = functools.cache(functools.partial(_describe_devices, real))
    is_answering = True

    @functools.wraps(real)
    def stand_in(device: Any = None) -> Any:
        index = _index_of(device) if is_answering and not torch.cuda.is_initialized() else None
        if index is None or not 0 <= index < len(devices()):
            return real(device)
        return _Properties(devices()[index], functools.partial(real, index))

    torch.cuda.get_device_properties = stand_in
    try:
        yield
    finally:
        is_answering = False  # for references that are kept outside a module's namespace
        rebind({id(stand_in): real})


class _Properties:
    def __init__(self, values: dict[str, object], read_real: Callable[[], Any]) -> None:
        vars(self).update(values)
        self._read_real = read_real

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._read_real(), name)


def _index_of(device: Any) -> int | None:
    """Until CUDA starts, the current device is the first."""
    if isinstance(device, int):
        return device
    named = torch.device("cuda" if device is None else device)
    return (named.index or 0) if named.type == "cuda" else None


def _describe_devices(query: _Query) -> list[dict[str, object]]:
    """Empty if the child fails."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            devices = [_plain_values(query(index)) for index in range(torch.cuda.device_count())]
            with os.fdopen(writing, "w") as pipe:
                json.dump(devices, pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        answer = pipe.read()
    return list(json.loads(answer)) if os.waitpid(child, 0)[1] == 0 else []


def _plain_values(properties: object) -> dict[str, object]:
    values = {name: getattr(properties, name) for name in dir(properties) if name[0] != "_"}
    return {name: value for name, value in values.items() if isinstance(value, int | float | str)}
