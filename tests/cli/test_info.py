import io
import json
from argparse import ArgumentParser
from dataclasses import fields

import numpy as np
import pytest

from fanin.cli import main, reading
from fanin.io import Options
from tests.files import write


def info(capsys, *arguments):
    assert main(["info", *map(str, arguments)]) == 0
    out = capsys.readouterr().out
    return json.loads(out) if "--json" in arguments else out


@pytest.fixture
def folder(tmp_path):
    edges = "source;target;weight\na;b;0,5\nb;a;1\na;b;2\nb;c;1\nd;d;1\n"
    return write(
        tmp_path, {"edges.csv": edges, "nodes.csv": "id,age,label\na,1,x\nb,2,\x1b[2J\nc,3,\nd,4,\ne,5,x\n"}
    )


def test_counts(folder, capsys):
    found = info(capsys, folder, "--json", "--quick")
    expected = {"nodes": 5, "edges": 5, "duplicates": 1, "loops": 1, "isolated": 1, "components": 3}
    expected |= {
        "largest_component": 3,
        "reciprocity": 0.75,
        "weights": {"min": 0.5, "max": 2},
        "optimize": None,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["in_degree"] == {"min": 0, "median": 1, "mean": 1, "max": 2, "max_at": "b"}
    assert (found["labels"]["known"], found["features"]["numeric"]) == (3, ["age"])


def test_the_report(folder, capsys):
    report = info(capsys, folder)
    for part in ("1 duplicates, 1 loops", "semicolons", "nodes.csv, joined by 'id'", "would gain nothing"):
        assert part in report
    assert "\x1b" not in report


def test_edges_of_different_types_are_not_duplicates(tmp_path, capsys):
    write(tmp_path, {"triples.txt": "a r b\na s b\na r b\nb r a\n"})
    found = info(capsys, tmp_path, "--json", "--quick")
    assert (found["duplicates"], found["edge_types"]) == (1, {"r": 3, "s": 1})


def test_what_optimizing_gains(tmp_path, capsys):
    write(tmp_path, {"cliques.npy": np.kron(np.eye(10, dtype=bool), np.ones((60, 60), bool))})
    gain = info(capsys, tmp_path, "--json")["optimize"]
    assert "compression=sums" in gain["layout"] and gain["speedup"] > 0


def test_a_graph_with_no_edges(tmp_path, capsys):
    write(tmp_path, {"a.gr": "p tw 3 0\n"})
    assert info(capsys, tmp_path, "--json")["components"] == 3


def test_flags_reach_the_reader(folder, capsys):
    found = info(capsys, folder, "--json", "--quick", "--weight-column", "none", "--label-column", "age")
    assert (found["weights"], found["labels"]["columns"]) == (None, ["age"])
    parser = ArgumentParser()
    reading.add_arguments(parser)
    flags = {name.removeprefix("read_") for name in vars(parser.parse_args([]))}
    assert flags == {field.name for field in fields(Options)}


def test_an_error_is_one_line(tmp_path, capsys):
    assert main(["info", str(write(tmp_path, {"edges.csv": "1,2\n2,3\n3\n"}))]) == 1
    out, err = capsys.readouterr()
    assert out == "" and "edges.csv, line 3" in err and err.count("\n") == 1


def test_a_terminal_that_lacks_a_character_gets_its_code(tmp_path, monkeypatch):
    write(tmp_path, {"edges.csv": "source,target\n名,b\n"})
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", terminal)
    assert main(["info", str(tmp_path), "--quick"]) == 0
    assert rb"\u540d" in terminal.buffer.getvalue()
