import runpy
import sys
from pathlib import Path

DEMO = Path(__file__).resolve().parents[1] / "examples" / "demo.py"


def test_the_demo_learns_what_pyg_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo.py", "--nodes", "2000", "--epochs", "20"])
    runpy.run_path(str(DEMO), run_name="__main__")
    rows = {words[0]: words for words in map(str.split, capsys.readouterr().out.splitlines()) if words}
    theirs, ours = (float(rows[name][-1].rstrip("%")) for name in ("PyG", "Fanin"))
    assert ours > 80 and abs(ours - theirs) < 0.5
