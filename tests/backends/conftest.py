"""Every test that takes `backend`, `device` or `check` runs once on each back end."""

import functools
import importlib.util

import pytest
import torch

import fanin
from tests.reference import assert_same_as_plain

# Each back end, and the device of the tensors that it is tested on.
DEVICES = {"llvm": "cpu", "torch": "cpu"}
if importlib.util.find_spec("triton"):
    DEVICES["triton"] = "cuda" if torch.cuda.is_available() else "cpu"  # the latter through its interpreter


@pytest.fixture(params=list(DEVICES))
def backend(request):
    with fanin.use_backend(request.param):
        yield request.param


@pytest.fixture
def device(backend):
    return torch.device(DEVICES[backend])


@pytest.fixture
def check(device):
    """`assert_same_as_plain` on this back end. It takes CPU tensors."""
    return functools.partial(assert_same_as_plain, device=device)
