import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.io.table import Table, whole_number

COLUMNS = {"source": ("from", "src", "fromnodeid"), "target": ("to", "tonodeid")}


def table_of(folder, text):
    path = folder / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Table(path, COLUMNS)


def rows_of(table):
    columns = [[texts[code] for code in codes] for texts, codes in map(table.texts, COLUMNS)]
    return list(zip(*columns, strict=True))


SAME_TABLE = {
    "clean": "source,target\n0,1\n2,3\n",
    "semicolons": "source;target\n0;1\n2;3\n",
    "tabs": "source\ttarget\n0\t1\n2\t3\n",
    "spaces": "source target\n0 1\n2 3\n",
    "bom and crlf": "\ufeffsource,target\r\n0,1\r\n2,3\r\n",
    "mixed line ends, none at the end": "source,target\r0,1\r\n\n2,3",
    "quotes and stray spaces": '"source", "target"\n "0" , 1 \n2,\u00a03\n',
    "letter case": "Source,TARGET\n0,1\n2,3\n",
    "other names": "From,To\n0,1\n2,3\n",
    "column order": "target,source\n1,0\n3,2\n",
    "index column": ",source,target\n7,0,1\n8,2,3\n",
    "own name beats another": "from,source,target\nx,0,1\ny,2,3\n",
    "title": "Citations, 2024\nSource: our survey\n\nsource,target\n0,1\n2,3\n",
    "comment header": "# Nodes: 4 Edges: 2\n# FromNodeId\tToNodeId\n0\t1\n2\t3\n",
    "empty rows": "\nsource,target\n\n0,1\n,\n  \n,,,\n2,3\n\n\n",
    "trailing separators": "source,target,\n0,1,\n2,3,\n",
    "no header": "0,1\n2,3\n",
    "no header, semicolons": "0; 1\n2; 3\n",
    "unknown header": "citing,cited\n0,1\n2,3\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ways_of_saving_a_table(tmp_path, text):
    assert rows_of(table_of(tmp_path, text)) == [("0", "1"), ("2", "3")]


def test_cells_stay_text(tmp_path):
    rows = [("NA", "nan"), ("007", "7"), ("9007199254740992", "9007199254740993"), ("C#", "a#1"), ("#é", "")]
    assert rows_of(table_of(tmp_path, "source,target\n" + "\n".join(map(",".join, rows)))) == rows


cells = st.text('ab1 ,;"\né', min_size=1, max_size=5).map(str.strip).filter(bool)


@settings(max_examples=25)
@given(st.lists(st.tuples(cells, cells), max_size=6), st.sampled_from(",;\t|"))
def test_reads_what_the_csv_module_writes(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([list(COLUMNS), *rows])
    assert rows_of(table_of(tmp_path_factory.mktemp("csv"), text.getvalue())) == rows


def test_row_order_survives_a_parallel_read(tmp_path):
    count = 300_000
    table = table_of(tmp_path, "source,target\n" + "".join(f"{row % 1009},0\n" for row in range(count)))
    assert table.integers("source", int).tolist() == [row % 1009 for row in range(count)]


def test_a_path_is_not_a_pattern(tmp_path):
    for name, row in (("a", "8,9"), ("[a]", "0,1")):
        (tmp_path / name).mkdir()
        table = table_of(tmp_path / name, f"source,target\n{row}\n")
    assert rows_of(table) == [("0", "1")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "the file is empty"),
        ("source,target\n0,1\n\n2\n", "line 4: the row does not fit"),
        ("title\nsource,target\n0,1\n2,3,4\n5,6,7\n", "line 4: the row does not fit"),
        ('source,target\n0,1\n"2,3\n4,5\n', "line 3: .*quote"),
        ("0,1,5\n2,3,5\n", "start with the header source,target"),
        ("0\n1,2\n", "start with the header source,target"),
        ("target,origin\n0,1\n", "no column named 'source'"),
        ("from,src,to\n0,1,2\n", "'from' and 'src' could each be the source"),
        ("source,target\n0,1\n".encode("utf-16"), "not UTF-8"),
        ("x" * 200_000, "cannot tell the columns apart"),
    ],
    ids=range(10),
)
def test_bad_tables_are_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"table.csv.*{message}"):
        table_of(tmp_path, text)


def test_a_damaged_first_row_is_not_taken_for_a_header(tmp_path):
    assert rows_of(table_of(tmp_path, "x,1\n2,3\n")) == [("x", "1"), ("2", "3")]


def test_rows_above_a_late_header_are_not_dropped(tmp_path):
    assert rows_of(table_of(tmp_path, "0,1\nfrom,to\n2,3\n")) == [("0", "1"), ("from", "to"), ("2", "3")]


def test_a_bad_cell_is_reported_at_its_first_line(tmp_path):
    table = table_of(tmp_path, 'title\n\nsource,target,note\n0,1,"two\nlines"\n\n,,\n \n2,y,\n3,x,\n4,y,\n')
    with pytest.raises(ValueError, match=r"line 9: target .*'y'"):
        table.integers("target", int)
    assert table.other_columns == ["note"]


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[(text, 3) for text in ("3", "+3", "003", "3.0", "3,00", "３", "3.000000000000000000e+00")],
        ("1e+05", 100_000),
        ("−1", -1),
        ("9007199254740993", 9007199254740993),
        *[(text, None) for text in ("", "3.5", "1.000", "1,000", "1_000", "nan", "inf", "1e999", "0x10")],
    ],
)
def test_whole_number(text, number):
    assert whole_number(text) == number
