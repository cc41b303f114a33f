"""Run a model once, and report for each layer what is fused, what is not and why, and the bytes involved.

TARGET is one of:
  FILE.py:NAME   your own model. NAME is a function in the file that returns (model, input, input, ...).
                 The file is imported, so its code runs, except under `if __name__ == "__main__"`.
  DIR            data for `fanin train`. The model is the one that it would train with the same options.
"""

import argparse
import contextlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from fanin.cli import traffic
from fanin.training.settings import MODELS, Settings

SUMMARY = "show what is fused in a model, what is not and why"
EXAMPLE = "fanin explain model.py:build"

_MODULE_NAME = "fanin_explained"
_OPTIONS = ("model", "layers", "hidden", "directed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="FILE.py:NAME or DIR")
    group = parser.add_argument_group("with DIR")
    group.add_argument("--model", type=str.lower, choices=MODELS, help="kind of layer")
    group.add_argument("--layers", type=int, metavar="N", help="number of layers")
    group.add_argument("--hidden", type=int, metavar="N", help="width of the hidden layers")
    group.add_argument("--directed", action="store_true", default=None, help="as in `fanin train`")
    traffic.add_arguments(parser)


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    stem, is_code, name = arguments.target.rpartition(".py:")
    if not is_code and arguments.target.endswith(".py"):
        raise ValueError(
            f"name the function that returns (model, input, ...), as in {arguments.target}:build"
        )
    if is_code and options:
        raise ValueError(f"--{next(iter(options))} applies to a data folder, not to a Python file")
    add_traffic = traffic.prepare(arguments)
    # Standard output is for the report alone.
    with contextlib.redirect_stdout(sys.stderr):
        call = _from_code(Path(f"{stem}.py"), name) if is_code else _from_folder(arguments.target, options)

        from fanin.nn.explanation import explain

        return explain(*call).as_dict() | add_traffic(call)


def describe(result: dict[str, Any]) -> str:
    from fanin.nn import report

    return report.describe(result) + traffic.describe(result)


def _from_code(path: Path, name: str) -> tuple[Any, ...]:
    spec = importlib.util.spec_from_file_location(_MODULE_NAME, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise FileNotFoundError(f"there is no file {path}")
    # As `python FILE` would find its neighbours. PyG looks a layer's source up in `sys.modules`.
    sys.path.insert(0, str(path.resolve().parent))
    module = sys.modules[_MODULE_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(build := getattr(module, name, None)):
        raise ValueError(f"{path} has no function named {name!r}")
    call = build()
    if not isinstance(call, tuple) or not call or not callable(call[0]):
        raise ValueError(f"{name}() must return a tuple (model, input, ...), not {type(call).__name__}")
    return call


def _from_folder(folder: str, options: dict[str, Any]) -> tuple[Any, ...]:
    from fanin.io import read_dataset

    directed = options.pop("directed", False)
    Settings(**options)
    dataset = read_dataset(folder)

    import torch

    from fanin.training.defaults import choose_settings
    from fanin.training.networks import new_model
    from fanin.training.preparing import prepare
    from fanin.training.runs import new_task

    data = prepare(dataset, directed=directed, model=options.get("model"))
    settings = choose_settings(data.problem, whole_graph=True, **options)
    return new_task(data, settings, torch.device("cpu")).example(new_model(data.problem, settings))
