import csv
import json
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pytest

from fanin.cli import main

pytestmark = pytest.mark.usefixtures("elsewhere")
NAMES = ["007", "7", "NA", "=1+1", "Zoë, jr", *(f"p{number}" for number in range(5, 60))]
TEAMS = ["red", "@blue"]
FRIENDS = [(one, (one + step) % 60) for one in range(60) for step in (2, 4, 6)]
STORED = Path(__file__).parents[1] / "training" / "version-1-run"


def write(path, rows):
    Path(path).parent.mkdir(exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_people(folder, features=True, edges=(), people=()):
    """Even and odd people form two teams. Every seventh has no label, and some cells are empty."""
    write(f"{folder}/edges.csv", [("from", "to"), *((NAMES[a], NAMES[b]) for a, b in FRIENDS), *edges])
    rows = [
        (
            name,
            TEAMS[i % 2] if i % 7 else "",
            20 + 30 * (i % 2) + i % 9 if i % 5 else "",
            ("Oslo", "Rome", "")[i % 3],
        )
        for i, name in enumerate(NAMES)
    ]
    table = [("id", "label", "age", "city"), *rows[::-1], *people]
    write(f"{folder}/people.csv", [row[: 4 if features else 2] for row in table])


def command(capsys, line):
    assert main([*line.split(), "--json"]) == 0, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def error_of(capsys, line):
    assert main(line.split()) == 1
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1
    return err


def labels_in(path):
    return dict(duckdb.sql(f"SELECT id, label FROM '{path}'").fetchall())


@pytest.mark.parametrize("features", [True, False], ids=["features", "embeddings"])
def test_from_a_spreadsheet_to_predictions_for_old_and_new_people(capsys, features):
    write_people("data", features)
    trained = command(capsys, "train data --epochs 60 --hidden 16 --out run")
    assert (trained["embedded"], trained["drawn_splits"]) == (0 if features else 60, ["train", "val", "test"])
    command(capsys, "predict run --out all.parquet")
    assert labels_in("all.parquet") == {name: TEAMS[i % 2] for i, name in enumerate(NAMES)}

    write_people("more", features, [("new", "p11"), ("p13", "new")], [("new", "", 55, "Lima")])
    result = command(capsys, "predict run more --out more.parquet")
    assert labels_in("more.parquet") == labels_in("all.parquet") | {"new": "@blue"}
    assert result["new_nodes"] == (0 if features else 1)

    command(capsys, "predict run --out some.csv --id =1+1 --id 007")
    first, second = read("some.csv")
    assert (first["id"], first["label"], second["id"], second["label"]) == ("'=1+1", "'@blue", "007", "red")
    assert (
        float(first["score"]) == float(first["score_@blue"]) == pytest.approx(1 - float(first["score_red"]))
    )

    command(capsys, "predict run --embeddings --out vectors.csv")
    vectors = {row.pop("id"): np.array([*row.values()], float) for row in read("vectors.csv")}
    assert (len(vectors), len(vectors["p10"])) == (60, 16)
    assert np.linalg.norm(vectors["p10"] - vectors["p40"]) < np.linalg.norm(vectors["p10"] - vectors["p11"])


def test_links_are_proposed_and_scored(capsys):
    write_people("data")
    trained = command(capsys, "train data/edges.csv --epochs 60 --hidden 16 --out run")
    assert (trained["task"], trained["unlabelled"]) == ("link prediction", True)
    assert command(capsys, "predict run --top 3 --out new.csv")["rows"] == 180

    others = [NAMES[i] for i in range(60) if i != 30 and {(30, i), (i, 30)}.isdisjoint(FRIENDS)]
    write("pairs.csv", [("source", "target"), *(("p30", other) for other in others)])
    command(capsys, "predict run --pairs pairs.csv --out scores.csv")
    scored = read("scores.csv")
    assert [row["target"].lstrip("'") for row in scored] == others
    best = sorted(scored, key=lambda row: -float(row["score"]))[:3]
    proposed = [row for row in read("new.csv") if row["source"] == "p30"]
    assert [row["target"] for row in proposed] == [row["target"] for row in best]
    assert [float(row["score"]) for row in proposed] == pytest.approx(
        [float(row["score"]) for row in best], 1e-4
    )

    write("pairs.csv", [("source", "target"), ("p30", "p9"), ("p30", "nobody")])
    assert "pairs.csv, line 3: 'nobody'" in error_of(capsys, "predict run --pairs pairs.csv --out scores.csv")


def test_numbers_come_back_in_their_own_units(capsys):
    write_people("data")
    line = "train data --task regression --label-column age --ignore label --epochs 60 --out run"
    assert command(capsys, line)["task"] == "node regression"
    command(capsys, "predict run --out ages.csv")
    ages = [float(row["prediction"]) for row in read("ages.csv")]
    assert len(ages) == 60 and np.mean(ages) == pytest.approx(39, abs=8)


def test_each_graph_of_a_collection_gets_a_row(capsys):
    Path("TOY").mkdir()
    edges = [f"{3 * g + a}, {3 * g + b}" for g in range(20) for a, b in [(1, 2), (2, 3), (3, 1)][: 2 + g % 2]]
    parts = {"A": edges, "graph_indicator": np.arange(60) // 3 + 1, "graph_labels": np.arange(20) % 2}
    for name, lines in parts.items():
        Path(f"TOY/TOY_{name}.txt").write_text("".join(f"{line}\n" for line in lines))
    assert command(capsys, "train TOY --epochs 20 --lr 0.01 --batch-size 6 --out run")["test_accuracy"] == 1
    command(capsys, "predict run --out graphs.csv")
    assert [(row["id"], row["label"]) for row in read("graphs.csv")] == [
        (f"{g + 1}", f"{g % 2}") for g in range(20)
    ]
    assert len(command(capsys, "predict run --embeddings --out graphs.csv")["columns"]) == 1 + 64


def test_mistakes(capsys):
    write_people("data")
    command(capsys, "train data --epochs 1 --out run")
    before = Path("data/people.csv").read_bytes()
    for line, message in {
        "run --out x.xlsx": "must end in one of .csv",
        "run --out absent/x.csv": "there is no folder absent",
        "run --out data/people.csv": "is one of the files that are read",
        "data --out x.csv": "data is not a run's folder",
        "run data/edges.csv --out x.csv": "needs the feature 'age'",
        "run --id nobody --out x.csv": "no id 'nobody'",
        "run --top 3 --out x.csv": "train with --task link",
    }.items():
        assert message in error_of(capsys, f"predict {line}")
    assert Path("data/people.csv").read_bytes() == before
    Path("data").rename("moved")
    assert "name the DATA" in error_of(capsys, "predict run --out x.csv")
    assert command(capsys, "predict run moved --out x.csv")["rows"] == 60


def test_a_run_of_format_version_1_still_predicts_and_resumes(capsys):
    write_people("data")
    shutil.copytree(STORED, "run")
    command(capsys, "predict run data --id p10 --id p11 --out x.csv")
    assert [float(row["score_red"]) for row in read("x.csv")] == pytest.approx([0.7153, 0.3858], abs=1e-4)
    assert command(capsys, "train data --resume run --epochs 11")["resumed_after"] == 10


@pytest.mark.parametrize(
    ("task", "outs"),
    [("classification", ["labels.csv", "embeddings.csv --embeddings"]), ("link", ["new_links.parquet"])],
)
def test_results_beside_the_data_do_not_become_data(capsys, task, outs):
    write_people("data")
    Path("data/edges.csv").rename("data/friends.csv")
    before = command(capsys, f"train data --task {task} --epochs 1 --out run")["detected"]
    for out in outs:
        command(capsys, f"predict run --out data/{out}")
    after = command(capsys, "info data --quick")["detected"]
    assert after.pop("unused files").split(", ") == sorted(out.split()[0] for out in outs)
    assert after == before


def test_labels_never_get_in_the_way_of_predicting(capsys, caplog):
    write_people("data", features=False)
    write("data/people.csv", [("id", "label"), *zip(NAMES, [*range(12)] * 4 + ["other"] * 2, strict=False)])
    command(capsys, "train data --epochs 1 --out run")
    assert command(capsys, "predict run --out out.csv")["rows"] == 60 and not caplog.text


def test_edge_types_in_another_letter_case(capsys):
    write_people("data", features=False)
    for name, spell in (("edges", str.lower), ("loud", str.upper)):
        edges = [(NAMES[a], NAMES[b], spell(("knows", "likes")[a % 2])) for a, b in FRIENDS]
        write(f"{name}.csv", [("from", "to", "type"), *edges])
    command(capsys, "train edges.csv --labels data/people.csv --model ggnn --hidden 4 --epochs 1 --out run")
    command(capsys, "predict run --out own.csv")
    command(capsys, "predict run loud.csv --out other.csv")
    assert read("own.csv") == read("other.csv")


def test_pairs_with_no_header_in_a_graph_of_two_types(capsys):
    words = [a + b for a in "abcde" for b in "vwxyz"]
    write(
        "likes.csv", [("user", "item"), *((words[i], words[(i * k) % 20]) for i in range(25) for k in (1, 3))]
    )
    command(capsys, "train likes.csv --relation user:likes:item=likes.csv --epochs 1 --out run")
    pairs = [("ez", "dv"), *(("av", word) for word in words[:6])]
    write("pairs.csv", pairs)
    command(capsys, "predict run --pairs pairs.csv --out out.csv")
    found = [(row["source"], row["target"], row["target_type"]) for row in read("out.csv")]
    assert found == [(*pair, "item") for pair in pairs]
    write("pairs.csv", [("nobody", "dv"), *pairs])
    assert main(["predict", "run", "--pairs", "pairs.csv", "--out", "out.csv"]) == 1
    assert "pairs.csv, line 1" in capsys.readouterr().err
