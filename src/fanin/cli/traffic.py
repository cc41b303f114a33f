"""The options of `fanin explain` that model memory traffic."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

_OPTIONS = ("lanes", "orders", "split_above")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("memory traffic (each of these implies --traffic)").add_argument
    add("--traffic", action="store_true", help="time the model, replay its reads and project its time")
    add("--lanes", type=int, metavar="N", help="UpDown lanes to replay, a multiple of 64 (default: 256)")
    add("--orders", type=str.lower, metavar="LIST", help="orders of the vertices (default: random,id,metis)")
    add("--split-above", type=int, metavar="N", help="split a vertex with more edges (default: 256)")
    add("--plot", type=Path, metavar="FILE", help="draw projected speed over lane counts (.png, .svg, .pdf)")


def prepare(arguments: argparse.Namespace) -> Callable[[tuple[Any, ...]], dict[str, Any]]:
    """Checks the options at once. The result turns (model, input, ...) into further keys of the report."""
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    if not (arguments.traffic or arguments.plot or options):
        return lambda call: {}
    if arguments.plot:
        _check_plot(arguments.plot)
    if "orders" in options:
        options["orders"] = options["orders"].replace(",", " ").split()

    from fanin import traffic
    from fanin.traffic.analysis import layouts_to_compare

    layouts_to_compare(**options)

    def analyze(call: tuple[Any, ...]) -> dict[str, Any]:
        analysis = traffic.analyze(traffic.measure(*call), **options)
        if arguments.plot:
            traffic.plot_scaling(analysis, arguments.plot)
        return {"traffic": analysis.as_dict()}

    return analyze


def describe(result: dict[str, Any]) -> str:
    if "traffic" not in result:
        return ""
    from fanin.traffic import wording

    return f"\n\n{wording.describe(result['traffic'])}"


def _check_plot(file: Path) -> None:
    from matplotlib.backend_bases import FigureCanvasBase

    formats = FigureCanvasBase.get_supported_filetypes()
    if file.suffix[1:].lower() not in formats:
        raise ValueError(f"--plot {file} must end in the name of a format, such as .png, .svg or .pdf")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"--plot: there is no folder {file.parent}")
