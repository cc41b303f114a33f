import duckdb
import numpy as np
import pytest

from fanin.io import read_dataset
from tests.files import columns_of, edges_of, read_file, read_files


@pytest.mark.parametrize("header", ["", "source,target\n"])
def test_ids_are_text(tmp_path, header):
    rows = [("NA", "nan"), ("007", "7"), ("9007199254740992", "9007199254740993")]
    dataset = read_file(tmp_path, header + "\n".join(map(",".join, rows)))
    assert (dataset.num_nodes, edges_of(dataset)) == (6, rows)


def test_integer_ids_are_sorted_and_others_come_as_they_appear(tmp_path):
    assert read_file(tmp_path, f"10,-3\n{2**63 + 1},9\n").node_ids.tolist() == [
        "-3",
        "9",
        "10",
        str(2**63 + 1),
    ]
    assert read_file(tmp_path, "c,a\nb,c\n").node_ids.tolist() == ["c", "a", "b"]


def test_edges_count_as_listed(tmp_path):
    dataset = read_file(tmp_path, "# Undirected graph\n1 2\n1 2\n2 2\n")
    assert (edges_of(dataset), dataset.is_undirected) == ([("1", "2"), ("1", "2"), ("2", "2")], False)


def test_columns_by_their_names(tmp_path):
    text = "Since,WEIGHT (kg),Dst,relation,kind,SRC,split\n2020,0.5,b,knows,X,a,train\n,2,a,likes,y,b,test\n"
    dataset = read_file(tmp_path, text)
    assert (edges_of(dataset), dataset.edge_weight.tolist()) == ([("a", "b"), ("b", "a")], [0.5, 2])
    assert (dataset.edge_type.categories, dataset.edge_type.values.tolist()) == (["knows", "likes"], [0, 1])
    assert columns_of(dataset.edge_features) == {"Since": [2020, None], "kind": ["x", "y"]}
    assert {name: rows.tolist() for name, rows in dataset.edge_splits.items()} == {"train": [0], "test": [1]}
    other = read_file(
        tmp_path, text, weight_column="none", type_column="kind", ignore=["since", "relation", 2]
    )
    assert (other.edge_weight, other.edge_type.categories, other.edge_features.columns) == (
        None,
        ["X", "y"],
        (),
    )


@pytest.mark.parametrize(
    ("text", "options", "edges", "types"),
    [
        ("a likes b\nb knows c\n", {}, [("a", "b"), ("b", "c")], ["knows", "likes"]),
        ("a b likes\nb c knows\n", {}, [("a", "b"), ("b", "c")], ["knows", "likes"]),
        ("01\t_part\t02\n02\t_kind\t03\n", {}, [("01", "02"), ("02", "03")], ["_kind", "_part"]),
        ("tail,head,relation\nb,a,r\n", {}, [("a", "b")], ["r"]),
        ("0 10 1\n1 2 2\n", {"format": "triples"}, [("0", "1"), ("1", "2")], ["2", "10"]),
    ],
)
def test_triples(tmp_path, text, options, edges, types):
    dataset = read_file(tmp_path, text, **options)
    assert (edges_of(dataset), dataset.edge_type.categories) == (edges, types)


def test_a_file_for_each_split(tmp_path):
    files = {"test.txt": "c\ts\td\nd\ts\ta\n", "train.txt": "a\tr\tb\nb\ts\tc\n", "valid.txt": "\nb\tr\ta\n"}
    dataset = read_files(tmp_path, files)
    assert edges_of(dataset) == [("a", "b"), ("b", "c"), ("b", "a"), ("c", "d"), ("d", "a")]
    assert dataset.edge_type.values.tolist() == [0, 1, 0, 1, 1]
    assert [rows.tolist() for rows in dataset.edge_splits.values()] == [[0, 1], [2], [3, 4]]
    assert dataset.locate_edge(2).endswith("valid.txt, line 2")


def test_a_third_column_of_times_is_no_weight(tmp_path):
    dataset = read_file(tmp_path, "1 2 1082040961\n2 3 1082155839\n")
    assert (dataset.edge_weight, columns_of(dataset.edge_features)) == (
        None,
        {"column 3": [1082040961, 1082155839]},
    )


def test_gephi_says_each_edges_direction(tmp_path):
    text = "Source,Target,Type,Id,Label,Weight\na,b,Undirected,0,,1\nb,c,{},1,,2\nc,c,Undirected,2,,3\n"
    mixed, undirected = (read_file(tmp_path, text.format(kind)) for kind in ("Directed", "UNDIRECTED"))
    assert edges_of(mixed) == [("a", "b"), ("b", "c"), ("c", "c"), ("b", "a")]
    assert (mixed.is_undirected, mixed.edge_type, bool(mixed.edge_features)) == (False, None, False)
    assert (undirected.is_undirected, undirected.edge_weight.tolist()) == (True, [1, 2, 3, 1, 2])
    assert undirected.locate_edge(4).endswith("edges.csv, line 3")
    with pytest.raises(ValueError, match="line 3: the type 'Both'"):
        read_file(tmp_path, text.format("Both"))


def test_konect(tmp_path):
    dataset = read_file(tmp_path, "% sym posweighted\n% 2 4 4\n1 2\t0.5 99\n2 4\t2 98\n", "out.x")
    assert edges_of(dataset) == [("1", "2"), ("2", "4"), ("2", "1"), ("4", "2")]
    assert (dataset.num_nodes, dataset.edge_weight.tolist()) == (4, [0.5, 2, 0.5, 2])
    two_sided = read_file(tmp_path, "% bip unweighted\n1 1\n2 1\n", "out.y")
    assert (two_sided.node_ids.tolist(), two_sided.edge_index.tolist()) == (["1", "2", "1"], [[0, 1], [2, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target,weight\na,b,1\nb,c,NaN\n", "line 3: the weight is NaN"),
        ("a,b,nan\nb,c,1\n", "line 1: the weight is nan"),
        ("a,b,1\nb,c,\n", "line 2: the weight is empty"),
        ("a b 1\nb c -inf\n", "line 2: the weight is -inf"),
        ("a b 1\nb c 1e39\n", "line 2: the weight is 1e39"),
        ("a,b,heavy\nb,c,1\nc,a,2\n", "line 1: column 3 'heavy' is not a number"),
        ("source,target,type\na,b,r\nb,c,\n", "line 3: the edge has no type"),
        ("% asym unweighted\n% 1 9999999999 9999999999\n1 2\n", "the limit is"),
        ("source,target\n", "no edges"),
    ],
)
def test_bad_edges_are_located(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"edges.csv.*{message}"):
        read_file(tmp_path, text)


def test_parquet(tmp_path):
    folder = tmp_path / "year=1"
    folder.mkdir()
    tables = {
        "it's [a].parquet": """SELECT * FROM (VALUES (9007199254740993, 7, 0.5, true), (7, 3, 2, NULL))
            AS t("Source", target, weight, "a"" FROM x; --")""",
        "it's a.parquet": "SELECT 1 AS source, 2 AS target",
        "text.parquet": "SELECT '007' AS source, 7.0::DOUBLE AS target, [0.5, 1]::FLOAT[] AS v",
        "gap.parquet": "SELECT * FROM (VALUES (1, 2), (NULL, 3)) AS t(source, target)",
    }
    for name, query in tables.items():
        duckdb.sql(query).write_parquet(str(folder / name))
    dataset = read_dataset(folder / "it's [a].parquet")
    assert (edges_of(dataset), dataset.edge_weight.tolist()) == (
        [("9007199254740993", "7"), ("7", "3")],
        [0.5, 2],
    )
    assert columns_of(dataset.edge_features) == {'a" FROM x; --': ["true", None]}
    dataset = read_dataset(folder / "text.parquet")
    assert (edges_of(dataset), columns_of(dataset.edge_features)) == (
        [("007", "7")],
        {"v 0": [0.5], "v 1": [1]},
    )
    assert dataset.edge_index.dtype == np.int64
    with pytest.raises(ValueError, match=r"gap.parquet, row 2: source '' is empty"):
        read_dataset(folder / "gap.parquet")
    with pytest.raises(ValueError, match=r"cut.parquet: not a complete"):
        read_file(tmp_path, (folder / "gap.parquet").read_bytes()[:-9], "cut.parquet")


def test_types_ignore_letter_case_and_a_full_stop(tmp_path, caplog):
    files = {
        "train.txt": "a\tKnows\tb\nb\tlikes\tc\nc\tknows\ta\n",
        "test.txt": "a\tKNOWS\tc\nc\tlikes.\tb\n",
    }
    types = read_files(tmp_path, files).edge_type
    assert [types.categories[code].lower() for code in types.values[:2]] == ["knows", "likes"]
    assert types.values.tolist() == [0, 1, 0, 0, 1] and "count as one" in caplog.text


@pytest.mark.parametrize("text", ["# Nodes: 3 Edges: 3\n1 2\n2 3\n", "% asym unweighted\n% 3 3 3\n1 2\n"])
def test_fewer_edges_than_promised_pass_only_in_an_extract(tmp_path, caplog, text):
    assert edges_of(read_file(tmp_path, text))[0] == ("1", "2") and "promises more" in caplog.text
    for name, contents in (("edges.txt", text), ("edges.csv", text[:-1])):
        with pytest.raises(ValueError, match=r"line 3: .*truncated.*delete that comment"):
            read_file(tmp_path, contents, name)


def test_users_and_items_that_share_ids_have_two_readings(tmp_path):
    text = "userId,movieId\n1,1\n2,1\n"
    with pytest.raises(ValueError, match=r"--relation 'userId:to:movieId=edges\.csv'"):
        read_file(tmp_path, text)
    assert read_file(tmp_path, text, relations="userId:to:movieId=edges.csv").num_nodes == 3
    assert read_file(tmp_path, text, source_column="userId", target_column="movieId").num_nodes == 2


@pytest.mark.parametrize("text", ["source,target\na,# 1\n# 1,b\n", "source target\na %\n% b\n"])
def test_a_row_is_not_lost_as_a_comment(tmp_path, text):
    with pytest.raises(ValueError, match="line 3: could be a comment"):
        read_file(tmp_path, text)


@pytest.mark.parametrize(("column", "option"), [("weight", "weight_column"), ("type", "type_column")])
def test_a_bad_column_can_be_left_out_as_its_error_says(tmp_path, column, option):
    text = f"source,target,{column}\na,b,1\nb,c,\n"
    with pytest.raises(ValueError, match=f"line 3: .*--{column}-column none"):
        read_file(tmp_path, text)
    assert read_file(tmp_path, text, **{option: "none"}).num_edges == 2


def test_a_table_of_labels_is_a_graph_only_on_request(tmp_path):
    text = "node,label,split\n0,1,train\n1,0,test\n"
    with pytest.raises(ValueError, match="looks like labels, not edges"):
        read_file(tmp_path, text, "labels.csv")
    assert read_file(tmp_path, text, "labels.csv", source_column=1, target_column=2).num_edges == 2
