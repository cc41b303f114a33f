import json

import pytest

from fanin.cli import main
from tests.folders import write_communities


def test_explain_adds_the_analysis_and_the_plot(tmp_path, capsys):
    command = ["explain", str(write_communities(tmp_path)), "--lanes", "64", "--orders", "ID, metis"]
    assert main([*command, "--plot", str(tmp_path / "lanes.SVG"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert len(result["layers"]) == 2 and result["traffic"]["lanes"] == 64
    assert [row["order"] for row in result["traffic"]["layouts"][1:5]] == ["id", "id", "metis", "metis"]
    assert "<svg" in (tmp_path / "lanes.SVG").read_text()
    assert main(command) == 0
    assert "Projected times, not measurements" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lanes", "100"], "multiple of the 64"),
        (["--orders", "degree"], "order must be one of random, id, metis"),
        (["--plot", "lanes"], "must end in the name of a format"),
        (["--plot", "nowhere/lanes.png"], "there is no folder nowhere"),
    ],
)
def test_mistakes_are_named_before_any_file_is_read(capsys, options, message):
    assert main(["explain", "missing", *options]) == 1
    assert message in capsys.readouterr().err
