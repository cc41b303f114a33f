import pytest
import torch

from fanin.training.devices import find_device


@pytest.mark.parametrize(
    ("gpus", "name", "found"),
    [
        (0, "auto", "cpu"),
        (2, "auto", "cuda:0"),
        (2, "CPU", "cpu"),
        (2, "cuda:1", "cuda:1"),
        (1, "GPU", "cuda:0"),
    ],
)
def test_the_gpu_if_there_is_one(monkeypatch, gpus, name, found):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert find_device(name) == torch.device(found)


@pytest.mark.parametrize(
    ("name", "message"), [("cuda:99", "no device cuda:99"), ("tpu", "must be auto, cpu")]
)
def test_a_device_that_is_not_there(name, message):
    with pytest.raises(ValueError, match=message):
        find_device(name)
