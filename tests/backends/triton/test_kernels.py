"""The blocks that a GPU is given, which are far smaller than the interpreter's own, against plain torch."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import fanin
from fanin.backends.triton import Schedule, TritonBackend, launch
from tests.backends import examples
from tests.backends.programs import random_case
from tests.backends.triton.layers import LAYERS, step
from tests.reference import assert_same_as_plain, random_edges

EDGES = torch.cat([random_edges(5, 5, 14), random_edges(1, 5, 9), random_edges(5, 1, 9)], 1)


@pytest.fixture
def check(device, bounds_checked):
    def run(schedule, *arguments, **options):
        with fanin.use_backend(TritonBackend(schedule)):
            assert_same_as_plain(*arguments, device=device, **options)

    return run


@pytest.mark.parametrize("seed", range(400 if os.environ.get("FANIN_FULL_SWEEP") else 12))
def test_random_programs_under_any_schedule(check, seed):
    generator = random.Random(seed)
    case = random_case(generator, ["plain"])
    is_wide = any(shape and shape[-1] > 200 for shape in case.shapes)
    choices = ([1, 4], [1024] if is_wide else [8, 128], [8, 32], [3, None])
    schedule = Schedule(*map(generator.choice, choices))
    check(schedule, case.function(), case.edge_index, case.sizes, *case.inputs(), order=1, fused=False)


@pytest.mark.parametrize("function", examples.EXAMPLES)
def test_column_tiles_and_hubs(check, function):
    check(Schedule(columns=16, hub_degree=8), function, EDGES, 6, *examples.inputs(6, 32, (3, 10)), order=1)


VIEWS = {
    "heads as wide as they are many": lambda v, x: v.sum(
        v.softmax((v.own(x) * v.neighbors(x)).view(-1, 6, 6).sum(-1, True)) * v.neighbors(x).view(-1, 6, 6)
    ).mean(1),
    "two shapes that share no axis": lambda v, x: v.sum(
        (v.neighbors(x).view(-1, 4, 9) * v.own(x)[:, :9, None].mT).view(-1, 6, 6) * v.own(x)[:, :6, None]
    ),
    "a fold across a cat": lambda v, x: v.max(
        torch.cat([v.own(x)[:, :5], v.neighbors(x), v.own(x)[:, :1]], 1).view(-1, 6, 7).sin().sum(-1)
    ),
    "slices of one sum": lambda v, x: (total := v.sum(v.neighbors(x)))[:, 1:20] * total[:, 17:],
    "a transposed sum": lambda v, x: (total := v.sum(v.neighbors(x)).view(-1, 6, 6)) * total.mT,
    "an outer product": lambda v, x: v.sum(v.neighbors(x)[:, :12, None] * v.own(x)[:, None, 26:]),
    "a norm after a sum": lambda v, x: F.layer_norm(v.sum(v.neighbors(x)).view(-1, 3, 12), (12,)).flatten(1),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(check, name):
    x = torch.randn(6, 36, generator=torch.Generator().manual_seed(0))
    check(Schedule(warps=4, columns=32, hub_degree=8), VIEWS[name], EDGES, 6, x, order=1)


def test_a_program_takes_many_groups_of_rows(check, monkeypatch):
    monkeypatch.setattr(launch, "_MOST_PROGRAMS", 3)
    monkeypatch.setattr(launch, "_MOST_PROGRAMS_WITH_TOTALS", 2)
    inputs = examples.inputs(11, 60, (1, 130))
    check(Schedule(columns=256), examples.weighted_sum, random_edges(11, 11, 60), 11, *inputs, order=1)


def test_the_bounds_check_notices_a_read_past_the_end(bounds_checked):
    graph = fanin.Graph(torch.tensor([[0], [0]]))
    graph._rows(1).neighbors += 1 << 20
    with fanin.use_backend("triton"), pytest.raises(Exception, match="out of bounds"):
        fanin.aggregate(graph, torch.ones(1, 4))


@pytest.mark.parametrize("hub_degree", [2, None])
def test_online_softmax_of_scores_that_rise_from_minus_infinity(device, hub_degree):
    scores = torch.tensor([-torch.inf] * 40 + [-1e4, 0, 5e3, 1e4, 1e4] + [-torch.inf] * 3, device=device)
    edges = torch.stack([torch.arange(48), (torch.arange(48) >= 45).long()]).to(device)
    x = torch.arange(48.0, device=device)
    program = fanin.vertex_program(lambda v: v.sum(v.softmax(v.edges(scores)) * v.neighbors(x)))
    with fanin.use_backend(TritonBackend(Schedule(hub_degree=hub_degree))):
        assert program(fanin.Graph(edges, (48, 3))).tolist() == [43.5, 0, 0]


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_attention_walks_the_edges_once(sources, name):
    with torch.no_grad():
        LAYERS[name][0](32)(torch.ones(6, 32), fanin.Graph(EDGES, 6))
    assert sum(source.text.count("for done in") for source in sources) == 1


def test_a_sum_that_a_max_compares_is_added_in_pairs(sources):
    x = torch.ones(6, 32)
    fanin.vertex_program(lambda v: v.softmax((v.own(x) * v.neighbors(x)).sum(1)))(fanin.Graph(EDGES, 6))
    fanin.vertex_program(lambda v: v.max((v.own(x) * v.neighbors(x)).sum(1)))(fanin.Graph(EDGES, 6))
    assert [source.text.count("tl.reshape") for source in sources] == [0, 4]


def test_offsets_beyond_32_bits(device):
    rows, width = 1 << 16, (1 << 15) + 16
    x = torch.empty(rows, width, dtype=torch.float16, device=device)[:, :3]  # only one page is touched
    x[-1] = 7
    with fanin.use_backend("triton"):
        graph = fanin.Graph(torch.tensor([[rows - 1], [0]], device=device), (rows, 1))
        assert fanin.aggregate(graph, x).tolist() == [[7, 7, 7]]


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", sorted(set(LAYERS) - {"RGCNConv"}))
def test_a_call_on_a_known_graph_reads_no_value_on_the_host(sources, name):
    run = step(name, 32, fanin.Graph(torch.cat([EDGES, random_edges(1, 1, 200)], 1), 6))
    run()
    with Operations() as seen:
        run()
    assert "empty" in seen.names
    assert not seen.names & {"_local_scalar_dense", "nonzero", "equal", "lift_fresh", "sort", "bincount"}


@pytest.mark.parametrize("options", [{"warps": 3}, {"columns": 0}, {"in_flight": -4}, {"hub_degree": 0}])
def test_a_bad_schedule(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Schedule(**options)
