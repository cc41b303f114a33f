"""Train a node classifier, keep the epoch that does best on validation, and report its test accuracy.

The folder holds three files:
  edges.csv      the columns source and target
  features.npz   one row per node, from scipy.sparse.save_npz or numpy.savez
  labels.csv     the columns node, label and split (train, val, test or none)

A node's id is the number of its row of features, from 0.
"""

import argparse
import re
from dataclasses import asdict, fields
from typing import Any

from fanin.training.settings import MODELS, Settings

SUMMARY = "train a node classifier on a folder of edges, features and labels"
EXAMPLE = "fanin train data/cora --model gat --seed 1"

_COUNTS = {
    "layers": "number of layers",
    "hidden": "width of the hidden layers",
    "epochs": "passes over the training nodes",
    "seed": "fixes the initial weights, dropout and sampling",
    "batch_size": "training nodes in a minibatch, with --fanout",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the folder with the three files")
    parser.add_argument(
        "--model",
        type=str.lower,
        choices=MODELS,
        default=Settings.model,
        help="kind of layer (default: %(default)s)",
    )
    for name, meaning in _COUNTS.items():
        flag, default = f"--{name.replace('_', '-')}", getattr(Settings, name)
        parser.add_argument(flag, type=int, metavar="N", help=f"{meaning} (default: {default})")
    parser.add_argument(
        "--fanout",
        type=_fanout,
        metavar="N,N",
        help="train on minibatches, drawing this many neighbours (or 'all') at each hop; one for each layer",
    )
    parser.add_argument(
        "--device", default=Settings.device, help="cpu, cuda or cuda:N (default: the GPU if there is one)"
    )
    parser.add_argument("--directed", action="store_true", help="send messages from source to target only")


def _fanout(text: str) -> tuple[int, ...]:
    words = re.findall(r"[^\s,;/\[\]()]+", text.lower().replace("all", "-1"))
    if not words or not all(re.fullmatch(r"-?\d+", word) for word in words):
        raise argparse.ArgumentTypeError(f"expected a whole number for each layer, as in 10,10, got {text!r}")
    return tuple(map(int, words))


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    if "fanout" in given:
        given.setdefault("layers", len(given["fanout"]))
    elif "batch_size" in given:
        raise ValueError("--batch-size needs --fanout; without it, each step takes the whole graph")
    settings = Settings(
        **{field.name: given[field.name] for field in fields(Settings) if field.name in given}
    )

    # The files are read before torch is loaded, so that a mistake in them is reported at once.
    from fanin.io import read_folder

    data = read_folder(arguments.folder, directed=arguments.directed)

    from tqdm import tqdm

    from fanin.training.loop import Epoch
    from fanin.training.nodes import classify_nodes

    # disable=None shows the bar only when standard error is a terminal.
    with tqdm(total=settings.epochs, unit="epoch", leave=False, disable=None) as bar:

        def show(epoch: Epoch) -> None:
            status = f"loss {epoch.training_loss:.3f}, validation {epoch.validation.metric:.1%}"
            bar.set_postfix_str(status, refresh=False)
            bar.update()

        finished = classify_nodes(data, settings, show)

    return {
        "test_accuracy": finished.test.metric,
        "validation_accuracy": finished.best.validation.metric,
        "best_epoch": finished.best.number,
        "seconds": finished.seconds,
        "device": str(next(finished.model.parameters()).device),
        "storage": finished.storage,
        "nodes": data.num_nodes,
        "edges": data.edge_index.shape[1],
        "features": data.x.shape[1],
        "classes": len(data.classes),
        "splits": {split: len(nodes) for split, nodes in data.splits.items()},
        "directed": arguments.directed,
        "settings": asdict(settings),
    }


def describe(result: dict[str, Any]) -> str:
    direction = "directed" if result["directed"] else "counting both directions"
    settings, batches = result["settings"], ""
    if settings["fanout"]:
        hops = ",".join("all" if count == -1 else str(count) for count in settings["fanout"])
        batches = f"; batches of {settings['batch_size']:,}, fan-out {hops}"
    stored = f"\nStorage     {result['storage']}" if result["storage"] else ""
    return _REPORT.format(**result, stored=stored, direction=direction, batches=batches)


_REPORT = """\
Graph       {nodes:,} nodes, {edges:,} edges ({direction}), {features:,} features{stored}
Labels      {classes:,} classes; {splits[train]:,} train, {splits[val]:,} val, {splits[test]:,} test
Model       {settings[model]}, depth {settings[layers]}, width {settings[hidden]}{batches}
Training    {seconds:.1f} s on {device}, kept epoch {best_epoch} of {settings[epochs]}
Validation  {validation_accuracy:.1%}
Test        {test_accuracy:.1%}"""
