import psutil
import pytest
import torch

from fanin import machine
from fanin.io import limits
from fanin.training.defaults import memory_usable
from tests.files import write

V1 = "memory.limit_in_bytes"


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        (None, {}, None),
        ("0::/", {"memory.max": "max\n"}, None),
        ("0::/", {"memory.max": "1000\n"}, 1000),
        ("0::/job/step", {"job/memory.max": "1000\n", "job/step/memory.max": "max\n"}, 1000),
        ("0::/job", {"other/memory.max": "1000\n"}, None),
        ("4:memory:/docker/abc\n1:cpu:/\n0::/", {f"memory/{V1}": "1000\n"}, 1000),
        ("4:memory:/job", {f"memory/{V1}": f"{2**63 - 4096}\n", f"memory/job/{V1}": "1000\n"}, 1000),
    ],
)
def test_a_limit_on_memory_counts(tmp_path, monkeypatch, groups, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": groups} if groups else {}
    monkeypatch.setattr(machine, "_ROOT", write(tmp_path, files))
    expected = limit or psutil.virtual_memory().total
    assert machine.total_memory() == expected
    assert (limits.most_bytes(), memory_usable(torch.device("cpu"))) == (expected // 2, int(0.6 * expected))
