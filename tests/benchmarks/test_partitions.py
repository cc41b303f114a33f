import json

from benchmarks import partitions


def test_halos_keep_the_rows_of_other_methods(tmp_path):
    output = tmp_path / "halos.json"
    options = ["halos", "--graphs", "small", "--cache", str(tmp_path), "--output", str(output)]
    for method in ("block", "metis"):
        partitions.main([*options, "--methods", method])
    block, metis = json.loads(output.read_text())["rows"]
    assert 0 < metis["total halo"] <= block["total halo"]
