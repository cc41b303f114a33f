import json
from dataclasses import replace

import pytest
import torch
from torch_geometric.nn import GCN, MessagePassing

import fanin
from fanin import Graph, traffic
from fanin.traffic import H100, UPDOWN, Layout, Machine, Profile, Step, Workload

TOY = Machine("toy", 2, 10.0, 4, 100.0, 1e9, Layout(2, order="id", group=1))


@pytest.fixture(scope="module")
def graph():
    return Graph(torch.randint(300, (2, 2000), generator=torch.Generator().manual_seed(0)), 300)


@pytest.fixture(scope="module")
def analysis(graph):
    profile = Profile((Workload.of_sum(graph, 64), Workload.of_sum(graph, 8)), 0.75, 1.0)
    return traffic.analyze(profile, lanes=64, cpu=TOY)


def test_time_is_the_larger_of_the_busiest_lanes_and_the_memorys():
    work = Workload.of_sum(Graph(torch.tensor([[0, 1, 1], [0, 0, 0]])), 8)
    # Lane 0 has a row (4 + 2 stores) and three edges (4 + 2 loads + 2 adds).
    time = traffic.project(work, TOY)
    assert (time.issue_seconds, time.memory_seconds) == ((6 + 3 * 8) / 10, (3 * 36 + 2 * 36) / 100)
    assert time.seconds == 3
    assert traffic.project(work, replace(TOY, lanes=20)).seconds == 1.8
    assert traffic.project(work, replace(TOY, accumulates_in_memory=True)).issue_seconds == 4.2


def test_updown_has_the_issue_rate_of_the_h100():
    assert UPDOWN.lanes * UPDOWN.lane_rate == pytest.approx(H100.lanes * 32 * H100.lane_rate, rel=1e-3)


def test_a_compiled_sum_is_the_sum_written_by_hand(graph):
    profile = traffic.measure(fanin.aggregate, graph, torch.ones(300, 24))
    assert profile.workloads == (Workload.of_sum(graph, 24),)
    assert 0 < profile.aggregation_seconds < profile.seconds


def test_bytes_are_put_down_to_neighbours_edges_and_vertices(graph):
    @fanin.vertex_program
    def program(v, x, y, weight):
        return v.max((v.neighbors(x) - v.own(y)).abs() * v.edges(weight))

    x = torch.ones(300, 10)
    (work,) = traffic.measure(program, graph, x.half(), x, torch.ones(2000, 1)).workloads
    assert work.feature_bytes == 20
    assert work.edge == Step(4 + 4 + 4, 0, work.edge.operations)
    assert work.vertex == Step(4 + 40, 40, work.vertex.operations)
    assert sorted(work.edge.operations) == [1, 10, 10, 10, 10, 10]


def test_a_gradient_reads_along_the_reversed_edges(graph):
    def step(x):
        with torch.enable_grad():
            fanin.aggregate(graph, x).sum().backward()

    forward, backward = traffic.measure(step, torch.ones(300, 4, requires_grad=True)).workloads
    assert torch.equal(backward.graph.edge_index, forward.graph.edge_index.flip(0))


def test_a_pyg_model_gives_a_pass_for_each_layer_and_is_left_alone(graph):
    model, state = GCN(32, 16, 2, 4, dropout=0.5), torch.get_rng_state()
    profile = traffic.measure(model, torch.ones(300, 32), edge_index=graph.edge_index)
    assert [work.accumulators for work in profile.workloads] == [(16,), (4,)]
    assert profile.unmodelled == ()
    assert torch.equal(state, torch.get_rng_state())


def test_work_on_edges_in_torch_is_named(graph):
    class Ranked(MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def message(self, x_j):
            return x_j.cumsum(0)

    profile = traffic.measure(Ranked(), torch.ones(300, 4), graph.edge_index)
    assert "counts as dense: Ranked." in repr(traffic.analyze(profile, orders=["id"], cpu=TOY))


def test_a_model_sums_its_passes(graph, analysis):
    uncached = analysis.layouts[0]
    assert (uncached.cache, uncached.hit_rate) == ("none", 0)
    assert uncached.read_bytes == 2000 * 4 * (64 + 8) + 2 * 4 * 2300
    assert len({(row.cache, row.order, row.split) for row in analysis.layouts}) == 13
    cpu, h100, plain, cached = analysis.projections
    assert plain.memory_seconds == pytest.approx((uncached.read_bytes + 300 * 4 * 72) / 8.8e12)
    assert cached.memory_seconds < plain.memory_seconds
    assert h100.aggregation_seconds == sum(
        traffic.project(Workload.of_sum(graph, width), H100).seconds for width in (64, 8)
    )
    assert cpu.dense_seconds == 0.25
    assert h100.dense_seconds == plain.dense_seconds == pytest.approx(0.25 * 1e9 / 54.07e12, rel=1e-3)


def test_the_text_tells_measurements_from_projections(analysis):
    text = repr(analysis)
    assert "Measured on this CPU: 1.00 s, of which 750 ms (75%) is aggregation in 2 passes" in text
    assert "at most 4.00 times" in text and "Projected times, not measurements" in text
    assert traffic.wording.describe(json.loads(json.dumps(analysis.as_dict()))) == text


def test_a_hub_stops_the_scaling_unless_it_is_split():
    ends = torch.randint(100_000, (2, 300_000), generator=torch.Generator().manual_seed(0))
    ends[1, :1000] = 0
    profile = Profile((Workload.of_sum(Graph(ends), 128),), 1, 2)
    first, *_, before, last = traffic.analyze(profile, orders=["id"], cpu=TOY).scaling
    assert last.unsplit_seconds > 0.95 * before.unsplit_seconds
    assert last.split_seconds < last.unsplit_seconds / 10
    assert first.limited_seconds == first.split_seconds
    assert last.limited_seconds == pytest.approx((400_000 * 516) / 8.8e12, rel=1e-3)


def test_a_bipartite_pass_stays_in_id_order(graph):
    profile = Profile((Workload.of_sum(Graph(graph.edge_index, (400, 300)), 8),), 1, 2)
    rows = traffic.analyze(profile, lanes=64, cpu=TOY).layouts
    assert [r.read_bytes for r in rows if r.order == "metis"] == [
        r.read_bytes for r in rows if r.order == "id"
    ]


def test_a_model_with_no_pass_is_refused():
    with pytest.raises(ValueError, match="no kernel over edges"):
        traffic.analyze(traffic.measure(torch.nn.Linear(2, 2), torch.ones(3, 2)))


def test_the_plot_draws_the_scaling_rows(analysis, tmp_path):
    (axes,) = traffic.plot_scaling(analysis, tmp_path / "lanes.png").axes
    (line,) = (line for line in axes.lines if line.get_label() == "whole hubs")
    base = analysis.scaling[0].split_seconds
    assert line.get_xydata().tolist() == [[row.lanes, base / row.unsplit_seconds] for row in analysis.scaling]
    assert "projected" in axes.get_title()
    assert (tmp_path / "lanes.png").read_bytes().startswith(b"\x89PNG")
