"""Ranks as threads of this process, over Gloo on loopback: a new process would cost seconds."""

import contextvars
import datetime
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist

from fanin.graph.shard import Shard
from fanin.graph.shard_part import cut

_groups = {}


def _connect(store, rank, ranks):
    options = dist.ProcessGroupGloo._Options()
    options._devices = [dist.ProcessGroupGloo.create_device(hostname="127.0.0.1")]
    options._timeout = datetime.timedelta(seconds=60)
    group = dist.ProcessGroup(store, rank, ranks)
    kind = dist.ProcessGroup.BackendType.GLOO
    group._set_default_backend(kind)
    group._register_backend(torch.device("cpu"), kind, dist.ProcessGroupGloo(store, rank, ranks, options))
    return group


def on_ranks(ranks, function):
    """`function(group)` on each rank, and the list of its results."""
    with ThreadPoolExecutor(ranks) as pool:
        if (groups := _groups.pop(ranks, None)) is None:
            store = dist.HashStore()
            groups = list(pool.map(lambda rank: _connect(store, rank, ranks), range(ranks)))
        calls = [pool.submit(contextvars.copy_context().run, function, group) for group in groups]
    errors = [call.exception() for call in calls if call.exception()]
    if errors:
        raise min(errors, key=lambda error: "Timed out" in str(error))
    _groups[ranks] = groups
    return [call.result() for call in calls]


def on_shards(graph, owners, ranks, function):
    """`function(shard, group)` on each rank."""
    parts = list(cut(graph, torch.as_tensor(owners), ranks))
    return on_ranks(ranks, lambda group: function(Shard.from_part(parts[group.rank()], group), group))
