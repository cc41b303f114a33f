"""Train one GCN twice on a generated graph, in PyG and in Fanin, and compare results and time."""

import argparse
import time
from dataclasses import dataclass

import torch
import torch_geometric.nn
from torch import Tensor, nn

import fanin
from fanin.nn.models import GCN

CLASSES, FEATURES, HIDDEN, MEAN_DEGREE = 8, 64, 64, 20


@dataclass
class Outcome:
    first_epoch_seconds: float
    epoch_seconds: float
    losses: Tensor
    accuracy: float


def communities(num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Features, edges and classes. A node's own features say little; half its edges lead to its class."""
    y = torch.arange(num_nodes) % CLASSES
    x = 0.15 * torch.randn(CLASSES, FEATURES)[y] + torch.randn(num_nodes, FEATURES)
    source = torch.randint(num_nodes, (num_nodes * MEAN_DEGREE // 2,))
    classmate = torch.randint(num_nodes // CLASSES, source.shape) * CLASSES + y[source]
    target = torch.where(torch.rand(source.shape) < 0.5, classmate, torch.randint(num_nodes, source.shape))
    edges = torch.stack([source, target])
    return x, torch.cat([edges, edges.flip(0)], dim=1), y


def train(model: nn.Module, x: Tensor, graph: Tensor | fanin.Graph, y: Tensor, epochs: int) -> Outcome:
    """Learn from the first tenth of the nodes and test on the rest."""
    known = len(y) // 10
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses, seconds = [], []
    for _ in range(epochs):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x, graph)[:known], y[:known])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    with torch.no_grad():
        accuracy = (model(x, graph).argmax(dim=1) == y)[known:].float().mean().item()
    return Outcome(seconds[0], sum(seconds[1:]) / (epochs - 1), torch.tensor(losses), accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000)
    parser.add_argument("--epochs", type=int, default=30)
    arguments = parser.parse_args()
    if arguments.nodes < 100 or arguments.epochs < 2:
        parser.error("the demo needs at least 100 nodes and 2 epochs")

    torch.manual_seed(0)
    x, edge_index, y = communities(arguments.nodes)
    # cached=True spares PyG from normalising the graph again in every epoch.
    pyg_model = torch_geometric.nn.GCN(FEATURES, HIDDEN, 2, CLASSES, cached=True)
    fanin_model = GCN(FEATURES, HIDDEN, 2, CLASSES)
    fanin_model.load_state_dict(pyg_model.state_dict())

    print(f"A 2-layer GCN on {len(x):,} nodes and {edge_index.shape[1]:,} edges,", end=" ")
    print(f"{arguments.epochs} epochs from the same weights (threads: {torch.get_num_threads()})\n")
    print(f"{'':8}{'first epoch':>14}{'later epochs':>14}{'last loss':>12}{'test accuracy':>16}", flush=True)
    outcomes = []
    for name, model, graph in (
        ("PyG", pyg_model, edge_index),
        ("Fanin", fanin_model, fanin.Graph(edge_index, len(x))),
    ):
        outcome = train(model, x, graph, y, arguments.epochs)
        times = f"{outcome.first_epoch_seconds * 1e3:11.0f} ms{outcome.epoch_seconds * 1e3:11.1f} ms"
        print(f"{name:8}{times}{outcome.losses[-1]:12.4f}{outcome.accuracy:16.1%}", flush=True)
        outcomes.append(outcome)

    theirs, ours = outcomes
    torch.testing.assert_close(ours.losses, theirs.losses, rtol=1e-3, atol=1e-4)
    print(f"\nThe losses agree in every epoch, to {(ours.losses - theirs.losses).abs().max():.0e}.")
    ratio = theirs.epoch_seconds / ours.epoch_seconds
    print(f"After the first epoch, in which it compiles, Fanin runs at {ratio:.1f}x PyG's speed.")


if __name__ == "__main__":
    main()
