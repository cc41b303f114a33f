import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.io.tables.numbers import whole_number
from tests.files import edges_of, read_file

SAME_TABLE = {
    "clean": "source,target\n0,1\n2,3\n",
    "semicolons": "source;target\n0;1\n2;3\n",
    "tabs": "source\ttarget\n0\t1\n2\t3\n",
    "bars": "source | target\n0 | 1\n2 | 3\n",
    "spaces": "source target\n0 1\n2 3\n",
    "aligned": "  source   target\n  0        1\n  2\t3  \n",
    "tabs and spaces": "0\t1\n2 3\n",
    "bom and crlf": "\ufeffsource,target\r\n0,1\r\n2,3\r\n",
    "bom and no header": "\ufeff0,1\n2,3\n",
    "mixed line ends, none at the end": "source,target\r0,1\r\n\n2,3",
    "quotes and stray spaces": '"source", "target"\n "0" , 1 \n2,\u00a03\n',
    "letter case": "Source,TARGET\n0,1\n2,3\n",
    "other names": "From,To\n0,1\n2,3\n",
    "a pair of names": "cited,citing\n1,0\n3,2\n",
    "column order": "target,source\n1,0\n3,2\n",
    "index column": ",source,target\n7,0,1\n8,2,3\n",
    "row numbers under a #": "#,source,target\n7,0,1\n8,2,3\n",
    "own name beats another": "from,source,target\nx,0,1\ny,2,3\n",
    "title": "Citations, 2024\nSource: our survey\n\nsource,target\n0,1\n2,3\n",
    "padded title": "Citations;\n;\nsource;target\n0;1\n2;3\n",
    "title and no header": "Links from a to b\n0,1\n2,3\n",
    "title that fits, and no header": "Citations, 2024\n\n0,1\n2,3\n",
    "title and unknown header": "Citations, 2024\n\nearlier,later\n0,1\n2,3\n",
    "Excel's note": "sep=:\n0:1\n2:3\n",
    "comment header": "# Nodes: 4 Edges: 2\n# FromNodeId\tToNodeId\n0\t1\n2\t3\n",
    "comment header in another order": "#target source\n1 0\n3 2\n",
    "comments": '#made by hand\n0 1\n# a "remark\n% 5 6\n2 3\n',
    "empty rows": "\nsource,target\n\n0,1\n,\n  \n,,,\n2,3\n\n\n",
    "trailing separators": "source,target,\n0,1,\n2,3,\n",
    "empty margin": ",0,1,\n,2,3,\n",
    "no header": "0,1\n2,3\n",
    "no header, semicolons": "0; 1\n2; 3\n",
    "unknown header": "earlier,later\n0,1\n2,3\n",
    "NetworkX": "0 1 {}\n2 3 {}\n",
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_ways_of_saving_a_table(tmp_path, text):
    dataset = read_file(tmp_path, text)
    assert edges_of(dataset) == [("0", "1"), ("2", "3")]
    assert dataset.edge_weight is None and dataset.edge_type is None


NAMES = [("Zoë", "New York"), ("New York", "Ōsaka"), ("Ōsaka", "Zoë")]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", ", "])
@pytest.mark.parametrize("top", ["", "source{0}target\n", "Who knows whom\n", "Trips\n\nperson{0}friend\n"])
def test_names_with_spaces_and_accents(tmp_path, separator, top):
    text = top.format(separator) + "\n".join(map(separator.join, NAMES))
    assert edges_of(read_file(tmp_path, text)) == NAMES


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("C# Java\na#1 a#2\n", [("C#", "Java"), ("a#1", "a#2")]),
        ("#python #java\n#java #go\n", [("#python", "#java"), ("#java", "#go")]),
        ("1,1.0\n", [("1", "1.0")]),
        ("Zoe\u0308,A B\nA\u00a0B,Zoë\n", [("Zoe\u0308", "A B"), ("A B", "Zoe\u0308")]),
        ("x,1\n2,3\n", [("x", "1"), ("2", "3")]),
        ("0,1\nfrom,to\n2,3\n", [("0", "1"), ("from", "to"), ("2", "3")]),
        ("a,b\nc,d\n", [("a", "b"), ("c", "d")]),
        ("user1,user2\nuser3,user4\n", [("user1", "user2"), ("user3", "user4")]),
        ("gene_a,gene_b\nTP53,MDM2\n", [("TP53", "MDM2")]),
        ('"a, b" "c"\nc "a, b"\n', [("a, b", "c"), ("c", "a, b")]),
        ("Smith, J;Doe, A\nDoe, A;Roe, B\n", [("Smith, J", "Doe, A"), ("Doe, A", "Roe, B")]),
        ("source,target\n#é,'a\n=1,'=1\n", [("#é", "'a"), ("=1", "'=1")]),
    ],
)
def test_rows_that_could_be_taken_for_something_else(tmp_path, text, edges):
    assert edges_of(read_file(tmp_path, text)) == edges


cells = st.text('ab1 ,;"\né', min_size=1, max_size=5).map(str.strip).filter(bool)


@settings(max_examples=100)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_reads_what_the_csv_module_writes(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["source", "target"], *rows])
    assert edges_of(read_file(tmp_path_factory.mktemp("csv"), text.getvalue())) == rows


CHAIN = "".join(f"{node},{node + 1}\n" for node in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "the file is empty"),
        ("# nothing\n", "the file is empty"),
        ("source,target\n0,1\n\n2\n", "line 4: the row does not fit"),
        ("title\nsource,target\n0,1\n2,3,4\n5,6,7\n", "line 4: the row does not fit"),
        ("0\n1,2\n", "line 1: the row does not fit"),
        ("ann\nbob,cy\ncy,ann\n", "line 1: the row does not fit"),
        ("1, 2\n3, 4\n5, 6,7\n", "line 3: the row does not fit"),
        ('source,target\n0,1\n"2,3\n4,5\n', "line 3: .*quote"),
        ('source,target\n0,1\n2,"3\n4,5\n', "line 3: .*quote"),
        ("source,target\n0,1\n2,\n", "line 3: target '' is empty"),
        ("target,other\n0,1\n", "no column named 'source'"),
        ("from,src,to\n0,1,2\n", "'from' and 'src' could each be the source"),
        ("when,who,whom\n5,0,1\n6,1,2\n", "--source-column"),
        ("a;b,c\nd;e,f\n", "either ';' or ',' .* --separator"),
        ("left,right\na,b\nb,c\nc,a\na,d\n", "line 1: .* --header or --no-header"),
        ("source,target\na,b\nsource,target\nb,c\n", "line 3: the header is repeated"),
        ("source,target\n1,2.0\n2,3.0\n3,1.0\n", "line 2: .*'2.0'"),
        (f"{CHAIN}Total,30\n", "line 31: 'Total' stands among"),
        (f"source,target\n[id],[id]\n{CHAIN}", r"line 2: '.id.' stands among"),
        (f"{CHAIN}#4,5\n{CHAIN}", "line 31: '#4' stands among"),
        ("source,target\n0,1\n".encode("utf-16"), "not UTF-8"),
        ("source,target\n0,1\n".encode("utf-16-le"), "not UTF-8"),
        ("source,target\n0,é\n".encode("cp1252"), "line 2: not UTF-8"),
        ("x" * 200_000, "cannot tell the columns apart"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_or_ambiguous_tables_are_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"edges.csv.*{message}"):
        read_file(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        ("a;b,c\nd;e,f\n", {"separator": ";"}, ("a", "b,c")),
        ("left,right\na,b\nb,c\nc,a\na,d\n", {"header": True}, ("a", "b")),
        ("left,right\na,b\nb,c\nc,a\na,d\n", {"header": False}, ("left", "right")),
        ("from,to\nto,be\n", {"header": False}, ("from", "to")),
        ("when,who,whom\n5,0,1\n", {"source_column": "WHO", "target_column": 3}, ("0", "1")),
        ("source,target\n0,1\n", {"source_column": "target", "target_column": "source"}, ("1", "0")),
        ("source,target\n0,é\n".encode("cp1252"), {"encoding": "cp1252"}, ("0", "é")),
        ("source\ttarget\n0\té\n".encode("utf-16"), {"encoding": "utf-16"}, ("0", "é")),
    ],
)
def test_options_settle_what_is_open(tmp_path, text, options, first):
    assert edges_of(read_file(tmp_path, text, **options))[0] == first


@pytest.mark.parametrize(
    ("text", "options", "weights"),
    [
        ("a;b;0,5\nb;c;1,250\n", {}, [0.5, 1.25]),
        ("a b 0,5\nb c 2\n", {}, [0.5, 2]),
        ('a,b,"0,5"\nb,c,2\n', {}, [0.5, 2]),
        ("a;b;1.234,5\nb;c;1.000\n", {}, [1234.5, 1000]),
        ('a,b,"1,234.5"\nb,c,"1,000"\n', {}, [1234.5, 1000]),
        ("a;b;1.250\nb;c;0.5\n", {}, [1.25, 0.5]),
        ("a,b,1.250\nb,c,2\n", {}, [1.25, 2]),
        ("a;b;1\u00a0234,5\nb;c;−2,5E-1\n", {}, [1234.5, -0.25]),
        ("a,b,50%\nb,c,$2.50\n", {}, [0.5, 2.5]),
        ("a;b;1,250\nb;c;2\n", {"decimal": ","}, [1.25, 2]),
        ("a;b;1.250\nb;c;2\n", {"decimal": ","}, [1250, 2]),
    ],
)
def test_ways_of_writing_numbers(tmp_path, text, options, weights):
    assert read_file(tmp_path, text, **options).edge_weight.tolist() == weights


@pytest.mark.parametrize("weight", ["1,250", "1.250"])
def test_a_number_with_two_readings(tmp_path, weight):
    with pytest.raises(ValueError, match=r"line 3: weight .* could be 1.25 or 1250; .*--decimal"):
        read_file(tmp_path, f"source;target;weight\na;b;2\nb;c;{weight}\n")


def test_a_bad_cell_is_reported_at_its_first_line(tmp_path):
    text = 'title\n\nsource,target,weight,note\n0,1,1,"two\nlines"\n\n,,\n \n2,3,y,\n3,4,x,\n4,5,y,\n'
    with pytest.raises(ValueError, match="line 9: weight 'y' is not a number"):
        read_file(tmp_path, text)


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
