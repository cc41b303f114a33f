import pytest

from tests.files import columns_of, read_files

EDGES = "source,target\n" + "".join(f"n{i},n{(i + 1) % 40}\n" for i in range(40))


def read(folder, columns, **options):
    rows = [["id", *columns], *([f"n{i}", *(str(cell(i)) for cell in columns.values())] for i in range(40))]
    files = {"edges.csv": EDGES, "nodes.csv": "\n".join(map(",".join, rows))}
    return read_files(folder, files, **options)


def team(i):
    return ("red", "blue", "green")[i % 3] if i % 7 else ""


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("teamCode", lambda i: i % 3),
        ("class", lambda i: "abc"[i % 3]),
        ("is_red", lambda i: i % 3 == 0),
        ("team_detail", lambda i: i % 6),
        ("outcome", lambda i: team(i)[:1]),
    ],
)
def test_a_column_that_restates_the_classes_is_no_feature(tmp_path, name, cell):
    dataset = read(tmp_path, {"team": team, name: cell, "team_size": lambda i: i % 4}, label_column="team")
    assert list(columns_of(dataset.node_features)) == ["team_size"]
    assert repr(name) in dataset.detected["left out"]


def test_a_column_that_restates_real_values_is_no_feature(tmp_path):
    columns = {
        "price": lambda i: i * 7 % 40 + 0.5,
        "price_squared": lambda i: (i * 7 % 40) ** 2,
        "price_band": lambda i: "cab"[i * 7 % 40 // 14],
        "last_price": lambda i: i * 7 % 40 + i % 5,
    }
    assert list(columns_of(read(tmp_path, columns, label_column="price").node_features)) == ["last_price"]


def test_a_measurement_that_settles_the_classes_stays(tmp_path, caplog):
    dataset = read(tmp_path, {"label": team, "legs": lambda i: i % 3, "age": lambda i: i})
    assert list(columns_of(dataset.node_features)) == ["legs", "age"]
    assert "--ignore 'legs'" in caplog.text and "'age'" not in caplog.text


@pytest.mark.parametrize("flag", ["ignore", "categorical"])
def test_a_mistyped_column_is_an_error(tmp_path, flag):
    with pytest.raises(ValueError, match=f"--{flag}: no table has a column named 'leg'"):
        read(tmp_path, {"label": team, "legs": lambda i: i % 3}, **{flag: "leg"})


def test_a_column_of_a_type_with_no_labels_can_be_ignored(tmp_path):
    files = {
        "b.csv": "a,b\nann,x\nbob,y\n",
        "l.csv": "id,label\nann,p\nbob,q\n",
        "f.csv": "id,size,cost\nx,1,2\ny,3,4\n",
    }
    options = {"relations": "user:buys:item=b.csv", "labels": "user=l.csv", "features": "item=f.csv"}
    dataset = read_files(tmp_path, files, ignore="cost", **options)
    assert list(columns_of(dataset.node_features)) == ["item: size"]
