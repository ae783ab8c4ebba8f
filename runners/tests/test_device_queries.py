"""What the short-lived child cannot answer must fail as it does in a cold run."""

from types import SimpleNamespace

import pytest
import torch

from fp8check.device_queries import answered_by_a_child


@pytest.fixture
def two_gpus(monkeypatch):
    """Returns the devices that were asked about in this process."""
    asked = []

    def properties(device=None):
        asked.append(device)
        if device not in (0, 1):
            raise AssertionError("Invalid device id")
        return SimpleNamespace(name=f"GPU {device}")

    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    return asked


def test_each_way_to_name_a_device_gets_that_device(two_gpus):
    devices = [None, 0, "cuda", 1, "cuda:1", torch.device("cuda", 1)]
    with answered_by_a_child():
        names = [torch.cuda.get_device_name(device) for device in devices]
    assert names == ["GPU 0"] * 3 + ["GPU 1"] * 3
    assert two_gpus == []


@pytest.mark.parametrize("device", [2, -1, "cpu"])
def test_a_device_that_is_not_there_gets_the_error_of_torch(two_gpus, device):
    with answered_by_a_child(), pytest.raises(AssertionError, match="Invalid device id"):
        torch.cuda.get_device_name(device)
    assert two_gpus == [device]


def test_torch_is_asked_when_the_child_fails(two_gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    with answered_by_a_child():
        assert torch.cuda.get_device_name(1) == "GPU 1"
    assert two_gpus == [1]
