"""Minibatch training in DGL and in PyG with pyg-lib, each trimmed to what the next layer needs.

Their graphs have the self-loops already, and GCN's input is scaled beforehand by the whole graph's degrees.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import checking, formats
from benchmarks.suite import Task
from benchmarks.suites import dgl_layers
from benchmarks.suites import minibatch_models as shared
from benchmarks.suites.minibatch_models import Setting, Training
from benchmarks.suites.pyg_layers import WITH_SELF_LOOPS, gcn_scale

Weights = dict[str, Tensor]
Layer = Callable[[Any, Any], Any]


def _under(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def _scale(task: Task, setting: Setting) -> Tensor:
    return gcn_scale(setting.dataset).to(task.case.torch_dtype)[:, None]


def _dgl_sage(weights: Weights) -> nn.Module:
    import dgl.nn

    layer = dgl.nn.SAGEConv(*weights["lin_l.weight"].shape[::-1], "mean")
    return dgl_layers.adopt(layer, weights, dgl_layers.SAGE_NAMES)


def _dgl_layer(setting: Setting, weights: Weights, task: Task, depth: int) -> Layer:
    import dgl
    import dgl.nn

    is_first, is_last = depth == 0, depth == setting.depth - 1
    if setting.model == "SAGE":
        return _dgl_sage(weights)
    if setting.model == "RSAGE":
        names = {name.split(".")[0] for name in weights}
        return dgl.nn.HeteroGraphConv(
            {name.split("__")[1]: _dgl_sage(_under(weights, f"{name}.")) for name in names}
        )
    if setting.model == "PNA":
        return lambda block, x: dgl_layers.pna(dgl, block, weights, task)(x)
    if setting.model == "GAT":
        sizes = (weights["lin.weight"].shape[1], *weights["att_src"].shape[:0:-1])
        gat = dgl.nn.GATConv(*sizes, allow_zero_in_degree=True, bias=False)
        dgl_layers.adopt(gat, weights, {"fc.weight": "lin.weight", "attn_l": "att_src", "attn_r": "att_dst"})
        return lambda block, x: (
            (gat(block, x).mean(1) if is_last else gat(block, x).flatten(1)) + weights["bias"]
        )
    scale = _scale(task, setting)

    def gcn(block: Any, x: Tensor) -> Tensor:
        x = x if is_first else x * scale[block.srcdata[dgl.NID]]
        total = dgl.ops.copy_u_sum(block, x) * scale[block.dstdata[dgl.NID]]
        return nn.functional.linear(total, weights["lin.weight"], weights["bias"])

    return gcn


def dgl_graph(setting: Setting) -> Any:
    import dgl

    dataset = setting.dataset
    if "type_sizes" in dataset.arrays:
        sizes = dict(zip(shared.VERTEX_TYPES, dataset.arrays["type_sizes"].tolist(), strict=True))
        graph = dgl.heterograph(
            {key: tuple(pairs) for key, pairs in shared.relations(dataset).items()}, sizes
        )
    else:
        pairs = formats.edge_index(dataset, setting.model in WITH_SELF_LOOPS)
        graph = dgl.graph(tuple(pairs), num_nodes=dataset.nodes)
    return graph.formats("csc")


def with_dgl(task: Task, setting: Setting) -> Training:
    import dgl

    weights: Weights = {name: nn.Parameter(value) for name, value in checking.stored_weights(task).items()}
    layers = [_dgl_layer(setting, _under(weights, f"convs.{i}."), task, i) for i in range(setting.depth)]
    graph, (x, y) = dgl_graph(setting), shared.features_and_labels(setting.dataset, task.case.torch_dtype)
    x = x * _scale(task, setting) if setting.model == "GCN" else x
    sampler, batches = dgl.dataloading.NeighborSampler(setting.fanouts), setting.seed_batches()

    def step() -> tuple[Tensor, Tensor]:
        inputs, seeds, blocks = sampler.sample_blocks(graph, next(batches))
        h = x.index_select(0, inputs)
        for depth, (layer, block) in enumerate(zip(layers, blocks, strict=True)):
            h = layer(block, h.relu() if depth else h)
        return h, y[seeds]

    def typed_step() -> tuple[Tensor, Tensor]:
        inputs, seeds, blocks = sampler.sample_blocks(graph, {"paper": next(batches)})
        h = {
            name: rows.index_select(0, inputs[name])
            for name, rows in shared.by_type(setting.dataset, x).items()
        }
        for depth, (layer, block) in enumerate(zip(layers, blocks, strict=True)):
            h = layer(block, {name: rows.relu() for name, rows in h.items()} if depth else h)
        return h["paper"], y[seeds["paper"]]

    return Training(typed_step if setting.model == "RSAGE" else step, weights)


def with_pyg(task: Task, setting: Setting) -> Training:
    """HGAM as PyG has it: `trim_to_layer`, on CSR matrices for the layers that multiply by them."""
    from torch_geometric.loader import NeighborLoader
    from torch_geometric.transforms import ToSparseTensor
    from torch_geometric.utils import trim_to_layer

    name, is_typed = setting.model, setting.model == "RSAGE"
    options = {"GCN": {"normalize": False}, "GAT": {"add_self_loops": False}}.get(name, {})
    model = checking.with_weights(shared.pyg_model(setting, task.case.width, **options), task)
    data, key = (
        shared.pyg_data(setting.dataset, task.case.torch_dtype),
        "edge_index" if name in ("GAT", "PNA") else "adj_t",
    )
    if name in WITH_SELF_LOOPS:
        data.edge_index = formats.with_self_loops(data.edge_index, data.num_nodes)
    if name == "GCN":
        data.scale = _scale(task, setting)
        data.x *= data.scale
    data = ToSparseTensor()(data) if key == "adj_t" else data
    arguments = {
        "batch_size": setting.batch_size,
        "shuffle": setting.shuffle,
        "drop_last": setting.drops_last,
    }
    loader = NeighborLoader(data, setting.fanouts, "paper" if is_typed else None, is_sorted=True, **arguments)
    batches = shared.forever(loader)

    def step() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        h, edges = batch.x, batch[key]
        for depth, conv in enumerate(model.convs):
            h, edges, _ = trim_to_layer(depth, batch.num_sampled_nodes, batch.num_sampled_edges, h, edges)
            h = h.relu() if depth else h
            if name == "GCN":
                scale = batch.scale[: len(h)]
                h = torch.addcmul(conv.bias, scale, edges @ conv.lin(h * scale if depth else h))
            else:
                h = conv(h, edges)
        return h[: batch.batch_size], batch.y[: batch.batch_size]

    def typed_step() -> tuple[Tensor, Tensor]:
        batch = next(batches)
        h, edges, counts = (
            batch.x_dict,
            batch.adj_t_dict,
            (batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict),
        )
        for depth, convs in enumerate(model.convs):
            h, edges, _ = trim_to_layer(depth, *counts, h, edges)
            inputs, h = {name: rows.relu() if depth else rows for name, rows in h.items()}, {}
            for (source, relation, destination), matrix in edges.items():
                out = convs[f"{source}__{relation}__{destination}"](
                    (inputs[source], inputs[destination]), matrix
                )
                h[destination] = h[destination] + out if destination in h else out
        size = batch["paper"].batch_size
        return h["paper"][:size], batch["paper"].y[:size]

    return Training(typed_step if is_typed else step, dict(model.named_parameters()))
