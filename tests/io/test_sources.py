import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

from fanin.io import limits
from tests.files import edges_of, labels_of, read_file

EDGES = b"source,target\na,b\n"
FOLDER = {"data/edges.csv.gz": gzip.compress(EDGES), "data/labels.csv": b"id,label\nb,x\n", "README.md": b"."}


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name, contents in files.items():
            file.writestr(name, contents)
    return archive.getvalue()


def tarred(files):
    """A text is the target of a link, and a number is a size that is only claimed."""
    parts = []
    for name, contents in files.items():
        entry, data = tarfile.TarInfo(name), contents if isinstance(contents, bytes) else b""
        entry.size = contents if isinstance(contents, int) else len(data)
        if isinstance(contents, str):
            entry.type, entry.linkname = tarfile.SYMTYPE, contents
        parts += [entry.tobuf(), data, bytes(-len(data) % 512)]
    return gzip.compress(b"".join([*parts, bytes(1024)]))


PACKED = {
    "e.csv.gz": gzip.compress(EDGES),
    "e.csv.xz": lzma.compress(EDGES),
    "e.csv.bz2": bz2.compress(EDGES),
    "e.ZIP": zipped({"e.csv": EDGES, "__MACOSX/._e.csv": b"\0"}),
    "e.tar.gz": tarred({"./e.csv": EDGES}),
}


@pytest.mark.parametrize("name", PACKED)
def test_compressed_files_whole_and_cut_short(tmp_path, name):
    assert edges_of(read_file(tmp_path, PACKED[name], name)) == [("a", "b")]
    with pytest.raises(ValueError, match=f"{name}: the file is truncated"):
        read_file(tmp_path, PACKED[name][:-12], name)


@pytest.mark.parametrize(("pack", "name"), [(zipped, "a.zip"), (tarred, "a.tgz")])
def test_an_archive_is_read_as_a_folder(tmp_path, pack, name):
    dataset = read_file(tmp_path, pack(FOLDER), name)
    assert labels_of(dataset) == {"b": "x"}
    assert dataset.locate_edge(0).endswith(f"{name}/data/edges.csv.gz, line 2")


@pytest.mark.parametrize(("pack", "name"), [(zipped, "a.zip"), (tarred, "a.tar.gz")])
def test_an_archive_writes_nothing(tmp_path, monkeypatch, pack, name):
    (tmp_path / "in").mkdir()
    monkeypatch.chdir(tmp_path / "in")
    for member in ("../edges.csv", f"{tmp_path}/edges.csv"):
        assert read_file(tmp_path / "in", pack({member: EDGES}), name).num_edges == 1
    assert sorted(path.name for path in tmp_path.rglob("*")) == [name, "in"]


def test_links_in_an_archive_are_not_followed(tmp_path):
    (tmp_path / "private.csv").write_text("id,label\nb,x\n")
    archive = tarred({"edges.csv": EDGES, "labels.csv": str(tmp_path / "private.csv")})
    assert read_file(tmp_path, archive, "a.tar.gz").target is None


def test_a_claimed_size_is_refused_before_it_is_read(tmp_path):
    with pytest.raises(ValueError, match=r"a.tar.gz: expands past 512 MiB"):
        read_file(tmp_path, tarred({"edges.csv": 1 << 40}), "a.tar.gz")


def test_expansion_and_the_number_of_files_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_FREE_EXPANSION", 1 << 20)
    monkeypatch.setattr(limits, "MOST_MEMBERS", 2)
    text = b"1,2\n" * (1 << 19)
    for name, data in {
        "a.gz": gzip.compress(text),
        "a.zip": zipped({"a": text}),
        "a.tgz": tarred({"a" * len(text): b""}),
    }.items():
        with pytest.raises(ValueError, match=f"{name}: expands past 1 MiB"):
            read_file(tmp_path, data, name)
    for name, data in {"a.zip": zipped(FOLDER), "a.tgz": tarred(FOLDER)}.items():
        with pytest.raises(ValueError, match="limit of 2 files"):
            read_file(tmp_path, data, name)


@pytest.mark.parametrize(
    ("name", "message"), [("a.pt", "pickle"), ("a.xlsx", "CSV"), ("a.graphml", "edge list")]
)
def test_other_formats_get_advice(tmp_path, name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_file(tmp_path, b"\x80\x04\0", name)


def test_a_nul_character_is_reported_with_its_line(tmp_path):
    with pytest.raises(ValueError, match="line 2: has a NUL character"):
        read_file(tmp_path, "a,b\nb,c\0\n")
