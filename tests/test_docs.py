"""Every Python example in the README and the docs runs. A page's examples share one namespace."""

import re
import textwrap
from pathlib import Path

import pytest

from tests import api

ROOT = Path(__file__).resolve().parents[1]
FENCE = re.compile(r"^(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```", re.MULTILINE | re.DOTALL)


def examples(text: str) -> list[str]:
    """The code blocks, each padded so that a traceback gives the page's own line numbers."""
    return [
        "\n" * text.count("\n", 0, match.start("code")) + textwrap.dedent(match["code"])
        for match in FENCE.finditer(text)
    ]


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in examples(page.read_text("utf-8")):
        exec(compile(code, str(page), "exec"), namespace)


def test_examples_are_found_with_their_line_numbers():
    text = "Title\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = 2\n  ```\n"
    assert examples(text) == ["\n\na = 1\n", "\n" * 9 + "b = 2\n"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_is_current_and_describes_every_name():
    page = api.page()
    assert api.PAGE.read_text("utf-8") == page, "run: python -m tests.api"
    assert [line for line in page.splitlines() if line.endswith("|  |")] == []
