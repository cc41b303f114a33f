"""Times layers that `accelerate` traces against plain PyG: `python -m benchmarks.traced VERTICES EDGES`.

Forward and backward at width 64 on uniform random edges. Prints the median of the steps, in milliseconds.
"""

import argparse
import copy
import statistics
import time

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn

import fanin
from benchmarks.own_layers import Attention, EdgeNetwork

WIDTH = 64


def step(layer: nn.Module, x: Tensor, edge_index: Tensor) -> float:
    start = time.perf_counter()
    layer(x, edge_index).square().sum().backward()
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vertices", type=int)
    parser.add_argument("edges", type=int)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--fresh", action="store_true", help="draw other edges for every step")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    x = torch.randn(arguments.vertices, WIDTH, requires_grad=True)
    count = arguments.steps + 1
    graphs = [torch.randint(len(x), (2, arguments.edges)) for _ in range(count if arguments.fresh else 1)]
    layers = [
        Attention(WIDTH),
        EdgeNetwork(WIDTH),
        pyg.AGNNConv(),
        pyg.ChebConv(WIDTH, WIDTH, 3),
        pyg.LGConv(),
    ]
    for plain in (*layers, pyg.GENConv(WIDTH, WIDTH), pyg.ResGatedGraphConv(WIDTH, WIDTH)):
        pair = (plain, fanin.accelerate(copy.deepcopy(plain)))
        times = [[step(layer, x, graphs[i % len(graphs)]) for layer in pair] for i in range(count)]
        before, after = (statistics.median(column) for column in zip(*times[1:], strict=True))
        print(f"{type(plain).__name__:18} PyG {before:8.2f}  Fanin {after:8.2f}  {before / after:5.2f}×")


if __name__ == "__main__":
    main()
