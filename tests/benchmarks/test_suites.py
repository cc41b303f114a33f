import json
from itertools import product

import pytest

from benchmarks import checking, datasets
from benchmarks.suite import BACKWARD, FORWARD, Case, Task
from benchmarks.suites import SUITES, commands, minibatch, minibatch_models, sweep
from fanin import cli

GRAPHS = {"sum": "small", "overhead": "tiny", "layers": "small", "rgcn": "typed", "epoch": "small-graphs"}
GRAPHS |= {"optimized": "small", "optimized-gcn": "small", "aimnet": "molecule", "ggnn": "small"}
GRAPHS |= {"programs": "small"}


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")

    def make(suite, group):
        case = Case(group, GRAPHS[suite], 8, mode=BACKWARD)
        dataset = datasets.load(case.graph, folder, folder, folder)
        return Task(case, dataset, SUITES[suite].reference(case, dataset), "Graph")

    return make


@pytest.mark.parametrize(
    ("suite", "group"),
    [(name, group) for name in GRAPHS for group in (*SUITES[name].groups, *SUITES[name].other_groups)],
)
def test_contenders_agree_with_the_reference(task, suite, group):
    task = task(suite, group)
    for name, contender in SUITES[suite].contenders.items():
        if contender.environment is None and not name.endswith("-compiled") and contender.supports(task.case):
            found = contender.prepare(task).probe()
            assert checking.error(found, task.reference) < checking.TOLERANCE["float32"], name


@pytest.mark.parametrize(
    ("suite", "group", "graph"),
    [
        ("minibatch", "GAT", "small"),
        ("minibatch", "RSAGE", "small-citations"),
        ("trimming", "SAGE-2", "small"),
        ("trimming", "GCN-2", "small"),
        ("sampler", "uniform", "small"),
    ],
)
def test_minibatch_contenders_agree_with_the_whole_graph(tmp_path, suite, group, graph):
    case, dataset = Case(group, graph, 8), datasets.load(graph, tmp_path, tmp_path, tmp_path)
    task = Task(case, dataset, SUITES[suite].reference(case, dataset), "Graph")
    for name, contender in SUITES[suite].contenders.items():
        if contender.environment is None:
            trial = contender.prepare(task)
            assert checking.error(trial.probe(), task.reference) < checking.TOLERANCE["float32"], name
            trial.run()


@pytest.mark.parametrize(
    "case",
    [
        Case("weighted", "small", 7, "bfloat16", BACKWARD, "aggregate"),
        Case("std", "small", 7, "float32", BACKWARD, "aggregate"),
        Case("gated", "drug", 1, "float32", FORWARD, "program"),
        Case("APPNP", "drug", 7, "float32", BACKWARD, "fanin.nn"),
        Case("GINE", "small", 7, "float32", FORWARD, "shard"),
        Case("GCN", "drug", 7, "float32", BACKWARD, "traced"),
        Case("GAT-2", "small", 7, "bfloat16", FORWARD, "loader"),
    ],
    ids=lambda case: f"{case.group}, {case.interface}",
)
def test_the_sweep_reaches_each_interface(tmp_path, case):
    dataset = datasets.load(case.graph, tmp_path, tmp_path)
    task = Task(case, dataset, sweep.SUITE.reference(case, dataset), "Graph")
    assert sweep.SUITE.work(case, dataset, task.reference)[0] > 0
    for name in ("fanin", "pyg", "embedding_bag"):
        if (contender := sweep.SUITE.contenders[name]).supports(case):
            assert checking.check(contender.prepare(task), task)["status"] == "ok", name


def test_each_layer_meets_each_width_in_both_dtypes_and_every_case_has_pyg():
    cases = [*sweep.selection(1), *sweep.selection(2)]
    met = {(case.group, case.width, case.dtype) for case in cases}
    assert met == set(product(sweep.SUITE.groups, sweep.WIDTHS, sweep.DTYPES))
    for case in cases:
        assert any(sweep.SUITE.contenders[name].supports(case) for name in ("pyg", "pyg-trimmed")), case


def test_no_timed_batch_is_short(tmp_path, monkeypatch):
    monkeypatch.setattr(minibatch_models, "BATCH_SIZE", 300)
    case, dataset = Case("SAGE-2", "small", 8), datasets.load("small", tmp_path, tmp_path)
    task = Task(case, dataset, minibatch_models.reference(case, dataset), "Graph")
    training = minibatch._with_fanin(minibatch._pruned, task, minibatch_models.settings(case, dataset)[1])
    assert [len(training.step()[0]) for _ in range(3)] == [300] * 3


def test_the_commands_and_the_plain_script_learn_and_predict(tmp_path, monkeypatch, capsys):
    pytest.importorskip("pandas")
    from benchmarks import pyg_script

    def in_this_process(name, *arguments):
        {"fanin": cli.main, "pyg": pyg_script.main}[name]([*map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.setattr(commands, "_command", in_this_process)
    dataset = datasets.load("drugs", tmp_path, tmp_path)
    for name, mode in product(commands.SUITE.contenders, (BACKWARD, FORWARD)):
        case = Case("SAGE", "drugs", 16, mode=mode)
        task = Task(case, dataset, commands.SUITE.reference(case, dataset), "Graph", scratch=tmp_path)
        trial = commands._prepare(name, task)
        assert checking.check(trial, task)["status"] == "ok", (name, mode)
        assert ("epoch_seconds" in trial.figures()) == (mode == BACKWARD)


@pytest.mark.parametrize("array", ["output", "gradient"])
@pytest.mark.parametrize("factor", [1.1, float("nan")])
def test_the_check_catches_one_wrong_row(task, array, factor):
    task = task("sum", "sum")
    found = SUITES["sum"].contenders["embedding_bag"].prepare(task).probe()
    found[array][abs(found[array]).sum(axis=1).argmax()] *= factor
    assert checking.error(found, task.reference) > checking.TOLERANCE["float32"]


@pytest.mark.parametrize(
    ("name", "size"), [("ca-hepph", (12_008, 237_010)), ("ogbg_molbace", (51_577, 111_536))]
)
def test_real_graphs_have_their_published_sizes(shared_data, tmp_path, name, size):
    dataset = datasets.load(name, shared_data, tmp_path, tmp_path)
    assert (dataset.nodes, dataset.edges) == size
    assert (dataset.adjacency() != dataset.adjacency().T).nnz == 0
