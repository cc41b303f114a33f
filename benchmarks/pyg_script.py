"""What `fanin train` and `fanin predict` do for node classes, as a plain PyG script with the same arguments.

It imports nothing else of the benchmarks, since its whole process is timed.
"""

import argparse
import copy
import json
import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GAT, GCN, GraphSAGE
from torch_geometric.utils import to_undirected


def read(folder: Path) -> tuple[Tensor, Tensor]:
    x = torch.from_numpy(np.load(folder / "features.npz")["x"])
    edges = torch.tensor(pd.read_csv(folder / "edges.csv").to_numpy().T)
    return x, to_undirected(edges, num_nodes=len(x))


def new_model(name: str, inputs: int, hidden: int, classes: int, dropout: float) -> nn.Module:
    stacks = {
        "gcn": (GCN, {"cached": True}),
        "sage": (GraphSAGE, {}),
        "gat": (GAT, {"heads": math.gcd(hidden, 4)}),
    }
    stack, options = stacks[name]
    return stack(inputs, hidden, 2, classes, dropout, **options)


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    x, edge_index = read(options.folder)
    labels = pd.read_csv(options.folder / "labels.csv")
    y = torch.tensor(labels["label"].to_numpy())
    rows = {split: torch.tensor(part["node"].to_numpy()) for split, part in labels.groupby("split")}
    mean, scale = x[rows["train"]].mean(0), x[rows["train"]].std(0) * x.shape[1] ** 0.5
    x = (x - mean) / scale
    shape = (options.model, x.shape[1], options.hidden, int(y.max()) + 1, options.dropout)
    model = new_model(*shape)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=0.5 / len(rows["train"]), fused=True)

    @torch.no_grad()
    def scores(split: str) -> tuple[Tensor, Tensor]:
        return model.eval()(x, edge_index)[rows[split]], y[rows[split]]

    start, lowest = time.perf_counter(), math.inf
    for _ in range(options.epochs):
        optimizer.zero_grad()
        F.cross_entropy(model.train()(x, edge_index)[rows["train"]], y[rows["train"]]).backward()
        optimizer.step()
        if (loss := F.cross_entropy(*scores("val")).item()) < lowest:
            lowest, best = loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    out, expected = scores("test")
    seconds, accuracy = time.perf_counter() - start, (out.argmax(1) == expected).float().mean().item()
    torch.save((str(options.folder), shape, mean, scale, best), options.out)
    print(json.dumps({"test_accuracy": accuracy, "seconds": seconds, "epochs_run": options.epochs}))


@torch.no_grad()
def predict(options: argparse.Namespace) -> None:
    folder, shape, mean, scale, weights = torch.load(options.folder)
    model = new_model(*shape).eval()
    model.load_state_dict(weights)
    x, edge_index = read(Path(folder))
    scores = model((x - mean) / scale, edge_index).softmax(1).numpy()
    columns = {"id": np.arange(len(x)), "label": scores.argmax(1), "score": scores.max(1)}
    columns |= {f"score_{label}": column for label, column in enumerate(scores.T)}
    pd.DataFrame(columns).to_csv(options.out, index=False)
    print(json.dumps({"rows": len(x)}))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["train", "predict"])
    parser.add_argument("folder", type=Path, help="the data, or the run that predicts")
    for option, kind in {
        "--out": Path,
        "--model": str,
        "--hidden": int,
        "--epochs": int,
        "--dropout": float,
    }.items():
        parser.add_argument(option, type=kind)
    parser.add_argument("--json", action="store_true", help="it always prints JSON")
    options = parser.parse_args(arguments)
    {"train": train, "predict": predict}[options.command](options)


if __name__ == "__main__":
    main()
