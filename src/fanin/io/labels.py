"""Labels: which columns of a table hold them, and whether they are classes, sets of classes or numbers."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from fanin.io import limits, names
from fanin.io.dataset import MISSING, LabelKind, Target
from fanin.io.options import Options
from fanin.io.tables.coded import Coded, stripped
from fanin.io.tables.numbers import MISSING_WORDS, is_missing, is_number, whole_number
from fanin.io.tables.table import Table

_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?")
_NUMBERED_LABEL = re.compile(r"(label|class|target|y)([\W_].+|\d+)", re.IGNORECASE)
# A class such as 007 or +49 keeps its spelling.
_CODE = re.compile(r"[0+][0-9]+")
_TRUTH = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_FEW_CLASSES = 20
_log = logging.getLogger(__name__)


def label_columns(table: Table, free: Sequence[int], options: Options, is_sure: bool) -> list[int]:
    """The columns among `free` that hold labels. `is_sure` says that the table is known to hold some."""
    if options.label_column:
        return [table.require(name) for name in options.label_column]
    ignored = {table.named(name) for name in options.ignore}
    free = [column for column in free if column not in ignored]
    return _usual_columns(table, free) or (_likely_columns(table, free) if is_sure else [])


def _usual_columns(table: Table, free: Sequence[int]) -> list[int]:
    """The columns among `free` whose names say that they hold labels."""
    keys = {names.simplified(table.names[column]): column for column in free}
    # Beside an x, y is a coordinate.
    taken = [c for c in range(table.layout.width) if c not in free or ("x" in keys and c == keys.get("y"))]
    if (column := table.find("label", None, taken)) is not None:
        others = [other for other in free if other != column]
        return _usual_columns(table, others) if _is_a_name(table, column) else [column]
    prefixed = [column for column in free if _NUMBERED_LABEL.fullmatch(table.names[column])]
    return prefixed if len(prefixed) > 1 and all(_is_binary(table, column) for column in prefixed) else []


def _likely_columns(table: Table, free: Sequence[int]) -> list[int]:
    """The labels of a table that is known to hold some, under whatever name."""
    if len(free) <= 1 or all(_is_binary(table, column) for column in free):
        return list(free)
    if not table.has_header:
        worded = [column for column in free if not any(map(is_number, table.sample(column)))]
        return worded if len(worded) == 1 else list(free) if not worded else []
    likely = [column for column in free if not _is_a_name(table, column)]
    return likely if len(likely) == 1 else [column for column in likely if is_namesake(table, column)][:1]


def is_namesake(table: Table, column: int) -> bool:
    """As the column "team" is of teams.csv."""
    stem = names.simplified(table.source.name.partition(".")[0])
    is_named = names.simplified(table.names[column]) in (stem, stem.removesuffix("s"))
    return is_named and len(set(table.sample(column))) < len(table.sample(column))


def _is_a_name(table: Table, column: int) -> bool:
    """Whether it tells rows apart, as a title, a serial number or the Label column of Gephi does."""
    cells = [cell for cell in table.sample(column) if cell]
    if len(cells) < _FEW_CLASSES or len(set(cells)) < 0.9 * len(cells):
        return False
    if all(map(is_number, cells)):
        return bool(re.search(r"(^|[\W_])id$", table.names[column], re.IGNORECASE))
    coded = table.texts(column)
    return len(coded.texts) > len(coded.codes) / 2 and not _list_separator(coded.texts)


def _is_binary(table: Table, column: int) -> bool:
    return all(is_missing(cell) or _truth(cell) is not None for cell in set(table.sample(column)))


def _truth(text: str) -> int | None:
    return _TRUTH.get(text.lower(), _TRUTH.get(str(whole_number(text))))


def read_target(
    table: Table, columns: Sequence[int], kind: LabelKind | None, *, minus_one_is_a_class: bool = False
) -> Target:
    """With a row for each of the table's."""
    own = tuple(table.names[column] for column in columns)
    given = own if table.has_header else ()
    if len(columns) > 1:
        return _of_several(table, columns, kind)
    (column,) = columns
    coded = table.texts(column)
    separator = _list_separator(coded.texts, is_sure=kind == "multilabel")
    if kind == "multilabel" or (kind is None and separator):
        return Target("multilabel", *_label_sets(table, coded, separator or "|"), columns=given)
    if kind == "real" or (kind is None and _are_measurements(table.names[column], coded)):
        return Target("real", _reals(table, columns), list(own), columns=given)
    return Target("classes", *_classes(table, coded, minus_one_is_a_class), columns=given)


def _of_several(table: Table, columns: Sequence[int], kind: LabelKind | None) -> Target:
    own = [table.names[column] for column in columns]
    given = tuple(own) if table.has_header else ()
    if kind == "real" or (kind is None and not all(_is_binary(table, column) for column in columns)):
        return Target("real", _reals(table, columns), own, columns=given)
    flags = []
    for column in columns:
        coded = table.texts(column)
        truths = [np.nan if is_missing(text) else _truth(text) for text in coded.texts]
        if None in truths:
            if kind is None:
                return _of_several(table, columns, "real")
            row, _, text = coded.first([truth is None for truth in truths])
            raise table.error(
                row, f"{table.names[column]} {text!r} is not 0 or 1, as one of several labels must be"
            )
        flags.append(np.array(truths, np.float32)[coded.codes])
    values = np.stack(flags, axis=1)
    counts = (values == 1).sum(axis=1)
    if kind == "classes" and counts.max(initial=0) > 1:
        raise table.error(int(counts.argmax()), "several columns are 1, so they are not one class each")
    if kind == "classes" or (kind is None and (counts == 1).all() and not np.isnan(values).any()):
        return Target("classes", np.where(counts, (values == 1).argmax(axis=1), MISSING), own, columns=given)
    return Target("multilabel", values, own, columns=given)


def _reals(table: Table, columns: Sequence[int]) -> np.ndarray:
    plain = table.plain_numbers(columns)
    values = np.stack([table.numbers(column, plain) for column in columns], axis=1)
    if np.isinf(values).any():
        raise table.error(int(np.isinf(values).any(axis=1).argmax()), "the label is infinite")
    return values


def _are_measurements(name: str, coded: Coded) -> bool:
    counts = dict(zip(coded.texts, coded.counts().tolist(), strict=True))
    numbers = [text for text in counts if is_number(text)]
    rows = sum(counts[text] for text in numbers)
    if rows <= sum(count for text, count in counts.items() if not is_missing(text)) / 2:
        return False
    wholes = {whole_number(text) for text in numbers} - {MISSING}
    if None in wholes:
        return True
    distinct, last = len(wholes), max(filter(None, wholes), default=0)
    if last <= distinct and rows >= 2 * distinct and sum(number < 0 for number in filter(None, wholes)) < 2:
        return False
    if names.simplified(name) in ("label", "labels", "class", "category"):
        return distinct > max(_FEW_CLASSES, rows / 2)
    return distinct > _FEW_CLASSES or (distinct > max(2, rows / 2) and last > distinct)


def _list_separator(texts: list[str], is_sure: bool = False) -> str | None:
    """What divides the labels in a cell. Unless one is known to, the parts must recur in other cells."""
    everything = "".join(texts)
    for separator in filter(everything.__contains__, "|;, " if is_sure else "|;,"):
        lists = [_parts(text, separator) for text in texts if is_sure or not is_number(text)]
        parts = [part for each in lists for part in each]
        if any(len(each) > 1 for each in lists):
            alone = {each[0] for each in lists if len(each) == 1}
            recurs = any(part in alone for each in lists if len(each) > 1 for part in each)
            if is_sure or (
                len(set(parts)) <= 0.8 * len(parts) and (separator != "," or recurs or texts[0][:1] == "[")
            ):
                return separator
    return None


def _parts(text: str, separator: str) -> list[str]:
    inner = text[1:-1] if text[:1] + text[-1:] == "[]" else text
    return [bare for part in inner.split(separator) if (bare := stripped(part).strip("'\""))]


def _label_sets(table: Table, coded: Coded, separator: str) -> tuple[np.ndarray, list[str]]:
    lists = [_parts(text, separator) for text in coded.texts]
    spellings = {
        names.folded(part): part for part in sorted({p for each in lists for p in each}, reverse=True)
    }
    ordered = sorted(spellings, key=lambda key: (whole_number(key) is None, whole_number(key) or 0, key))
    number_of = {key: number for number, key in enumerate(ordered)}
    limits.check_bytes(table.source, f"{len(ordered):,} labels a row", 4 * len(ordered) * len(coded.codes))
    values = np.zeros((len(lists), len(ordered)), np.float32)
    for row, text, parts in zip(values, coded.texts, lists, strict=True):
        row[[number_of[names.folded(part)] for part in parts]] = 1
        row *= 1 if text else np.nan
    return values[coded.codes], [spellings[key] for key in ordered]


def _classes(table: Table, coded: Coded, minus_one_is_a_class: bool) -> tuple[np.ndarray, list[str]]:
    """Each row's class number and the classes' names, which are sorted so that row order does not matter."""
    keys = _class_keys(table, coded)
    distinct = set(keys) - {None}
    if not minus_one_is_a_class and distinct != {-1, 1} and -2 not in distinct:
        keys = [None if key == -1 else key for key in keys]
        if distinct == {-1, 0, 1}:
            _log.warning(
                "%s: -1 counts as unlabelled; if it is a class, give the classes names", table.source
            )
    spellings: dict[int | str, set[str]] = {}
    for key, text in zip(keys, coded.texts, strict=True):
        if key is not None:
            spellings.setdefault(key, set()).add(
                text if isinstance(key, str) or _CODE.fullmatch(text) else str(key)
            )
    for key, spelled in spellings.items():
        if len(spelled) > 1:
            _log.warning("%s: the labels %s count as one class", table.source, sorted(spelled))
        if key in MISSING_WORDS:
            _log.warning("%s: %r counts as a class; leave unknown labels empty", table.source, min(spelled))
    ordered = sorted(spellings, key=lambda key: (isinstance(key, str), key))
    number_of: dict[int | str | None, int] = {key: number for number, key in enumerate(ordered)}
    numbers = np.array([number_of.get(key, MISSING) for key in keys], np.int64)
    return numbers[coded.codes], [min(spellings[key]) for key in ordered]


def _class_keys(table: Table, coded: Coded) -> list[int | str | None]:
    """What identifies each text's class: its number, or its words without their letter case."""
    counts = coded.counts()
    keys: list[int | str | None] = [
        key or None if (number := whole_number(text)) is None else number
        for text, key in zip(coded.texts, names.merging_keys(coded.texts), strict=True)
    ]
    numbers = sum(counts[i] for i, key in enumerate(keys) if isinstance(key, int) and key != -1)
    words = sum(counts[i] for i, key in enumerate(keys) if isinstance(key, str) and key not in MISSING_WORDS)
    numbered = numbers > words

    for code, key in enumerate(keys):
        if not isinstance(key, str):
            continue
        if numbered and key in MISSING_WORDS:
            # Among names, "NA" and "none" may well be classes. Among numbers they are not.
            keys[code] = None
            continue
        # Numbered classes may have an "other" beside them, but a lone word or a stray sign is a slip.
        is_slip = numbered and (counts[code] == 1 or not any(map(str.isalpha, key)))
        if is_slip or _FRACTION.fullmatch(key):
            problem = (
                f"label {coded.texts[code]!r} is not a whole number; labels are class numbers or class names"
            )
            raise table.error(int(np.argmax(coded.codes == code)), problem)
    return keys
