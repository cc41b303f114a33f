import json
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the benchmarks need Linux", allow_module_level=True)

from benchmarks.__main__ import main


@pytest.fixture
def quick(tmp_path):
    return [
        "--widths",
        "8",
        "--seconds",
        "0",
        "--threads",
        "1",
        "--cache",
        str(tmp_path),
        "--data",
        str(tmp_path),
    ]


def test_a_run_its_table_and_a_rerun_against_it(tmp_path, quick, capsys):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    command = ["sum", "--graphs", "Small", "--backward", *quick]
    assert main([*command, "--only", "fanin", "embedding_bag", "dgl", "--output", str(first)]) == 0
    assert "Geometric mean" in capsys.readouterr().out
    assert "/" not in first.read_text()
    (row,) = json.loads(first.read_text())["rows"]
    statuses = {name: result["status"] for name, result in row["results"].items()}
    assert statuses == {"fanin": "ok", "embedding_bag": "ok", "dgl": "missing"}

    assert main(["table", str(first)]) == 0
    assert "missing" in capsys.readouterr().out

    assert main([*command, "--against", str(first), "--output", str(second)]) == 0
    (again,) = json.loads(second.read_text())["rows"]
    assert again["results"]["embedding_bag"] == row["results"]["embedding_bag"]
    assert again["results"]["fanin"] != row["results"]["fanin"]

    with pytest.raises(SystemExit, match="huge_pages = False"):
        main([*command, "--against", str(first), "--huge-pages"])


def test_a_named_graph_that_is_absent_is_an_error(quick):
    with pytest.raises(SystemExit, match=r"has no pubmed/edges\.csv"):
        main(["sum", "--graphs", "pubmed", *quick])


def test_an_unknown_name_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit):
        main(["layers", "--layers", "GCM"])
    assert "GCN, SAGE" in capsys.readouterr().err


def test_a_file_that_holds_no_results(tmp_path):
    (tmp_path / "other.json").write_text("[]")
    with pytest.raises(SystemExit, match="was not written by"):
        main(["table", str(tmp_path / "other.json")])
