"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none")
# Among numbers, these too say that there is none.
_NO_NUMBER = frozenset((*MISSING_WORDS, "?", "-", "--", "–", "—", ".", "\\n", "n.a.", "unknown", "missing"))
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NOT_PLAIN = re.compile(r"[^-+.\deE\n]")
_WORD = re.compile("(?!inf)[a-z]", re.IGNORECASE)
_SCIENTIFIC = re.compile(r"[1-9][.,](\d+)e\+(\d\d)", re.IGNORECASE)
_CURRENCY = re.compile(r"^([-+]?)[$€£¥₹] ?| ?[$€£¥₹]$")


def _notation(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{grouping} '’]\d{{3}})+|[1-9]\d?(?:[{grouping}]\d\d)+[{grouping}]\d{{3}}|\d*"
    return re.compile(rf"([-+]?)({whole})(?:[{mark}](\d*))?(e[-+]?\d+)?")


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}


def is_missing(text: str) -> bool:
    return text.lower() in _NO_NUMBER


def is_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text) or (not _WORD.match(text) and readings(text)))


def readings(text: str) -> dict[str, float]:
    """A cell's value under each decimal mark that makes a number of it."""
    text = _CURRENCY.sub(r"\1", unicodedata.normalize("NFKC", text).lower().replace("−", "-"))
    if text.lstrip("+-") in ("inf", "infinity"):
        return dict.fromkeys(_NOTATIONS, -math.inf if text[0] == "-" else math.inf)
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    found = {}
    for mark, notation in _NOTATIONS.items():
        if (match := notation.fullmatch(text)) and (match[2] or match[3]):
            found[mark] = float(_in_program_notation(match)) / divisor
    return found


def marks_shown(texts: Iterable[str]) -> set[str]:
    """The decimal marks of those cells that can be read in only one way."""
    each = (readings(text) for text in texts if "." in text or "," in text)
    return {mark for found in each if len(found) == 1 for mark in found}


def parse_plain(texts: Sequence[str]) -> np.ndarray | None:
    """All at once, if every text is empty or a number as a program writes it."""
    if _NOT_PLAIN.search("\n".join(texts)):
        return None
    try:
        return np.array([text or "nan" for text in texts], np.float64)
    except ValueError:
        return None


def whole_number(text: str) -> int | None:
    """The integer that a cell holds, also as programs write one that passed through a float (3.0, 1e+05)."""
    if text.isascii() and text.isdigit() and len(text) <= 100:
        return int(text)
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if re.fullmatch(r"[-+]?\d{1,100}([.,]00?)?", text):
        return int(re.split("[.,]", text)[0])
    # 1.000 is one to some and a thousand to others.
    if not _PLAIN.fullmatch(text) or re.fullmatch(r"[-+]?[1-9]\d{0,2}\.\d{3}", text):
        return None
    return int(float(text)) if float(text).is_integer() else None


def integer_readings(text: str) -> dict[str, str]:
    """An id in plain digits, under each decimal mark that makes a whole number of it.

    Codes such as 007, +49 and 1e5 have none, since no number format writes those.
    """
    text, found = unicodedata.normalize("NFKC", text).lower(), {}
    if not re.fullmatch(r"-?(?!0\d)\d[^e]{0,40}(e\+\d\d)?", text) or is_rounded(text):
        return {}
    for mark, notation in _NOTATIONS.items():
        if (match := notation.fullmatch(text)) and match[3] != "":
            value = Decimal(_in_program_notation(match))
            if value == int(value):
                found[mark] = str(int(value))
    return found


def is_rounded(text: str) -> bool:
    """Whether digits were cut off, as spreadsheets do from 12 and awk from 7. R's 1.5e+07 is exact."""
    match = _SCIENTIFIC.fullmatch(text)
    return match is not None and len(match[1]) < int(match[2]) and (len(match[1]) >= 4 or int(match[2]) >= 11)


def _in_program_notation(match: re.Match[str]) -> str:
    sign, whole, fraction, exponent = match.groups("")
    return f"{sign}{re.sub('[^0-9]', '', whole)}.{fraction}0{exponent}"
