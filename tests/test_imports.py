import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fanin

SOURCE = Path(fanin.__file__).parent
# Each may import only from those before it.
LAYERS = [
    *("extras", "lazy", "machine", "atomic", "native", "graph", "caches", "program", "backends"),
    *(
        "compiler",
        "replay",
        "aggregation",
        "nn",
        "sampling",
        "distributed",
        "traffic",
        "io",
        "training",
        "cli",
    ),
]


def _imported(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("fanin."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    files = [*SOURCE.glob(f"{layer}.py"), *SOURCE.glob(f"{layer}/**/*.py")]
    assert files
    assert {name for file in files for name in _imported(file)} <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_a_program_loads_no_heavy_library():
    code = (
        "import sys, torch, fanin; fanin.aggregate(torch.tensor([[0], [1]]), torch.ones(2));"
        "print(*sorted({'torch_geometric', 'numba', 'scipy', 'duckdb'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


def test_every_package_has_a_place_in_the_order():
    found = {
        path.stem for path in SOURCE.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()
    }
    assert found - {"__init__", "__main__"} == set(LAYERS)
