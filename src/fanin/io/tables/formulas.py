"""Keeping text from running as a spreadsheet formula: a leading apostrophe, which reading takes off again."""

import re

_FORMULA = re.compile(r"'*(\s*[-=+@＝＋－＠]|[\t\r])")
_NEGATIVE_NUMBER = re.compile(r"-([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def escaped(text: str) -> str:
    return f"'{text}" if _needs_escape(text) else text


def unescaped(texts: list[str]) -> list[str]:
    """The texts before `escaped`. If a bare formula shows that they never were, they stay as they are."""
    if "\n'" not in "\n".join(["", *texts]) or any(text[:1] != "'" and _needs_escape(text) for text in texts):
        return texts
    return [text[1:] if text[:1] == "'" and _needs_escape(text[1:]) else text for text in texts]


def _needs_escape(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NEGATIVE_NUMBER.fullmatch(text)
