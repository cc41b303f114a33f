import pytest

from benchmarks import checking, datasets
from benchmarks.suite import BACKWARD, Case, Task
from benchmarks.suites import SUITES

GRAPHS = {"sum": "small", "overhead": "tiny", "layers": "small", "rgcn": "typed", "epoch": "small-graphs"}
GRAPHS |= {"optimized": "small", "optimized-gcn": "small", "aimnet": "molecule", "ggnn": "small"}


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
