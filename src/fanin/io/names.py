"""The names that people give to columns, and how a header is searched for them."""

import re
import unicodedata
from collections.abc import Sequence


def _ends(*words: str) -> list[str]:
    forms = ("{}", "{}id", "{}node", "{}nodeid", "{}vertex", "{}name", "{}idx", "{}index", "node{}", "id{}")
    return [form.format(word) for word in words for form in forms]


def _numbered(*marks: str) -> list[str]:
    return [f"{stem}{mark}" for stem in ("node", "id", "vertex", "nodeid") for mark in marks]


# Each role's own name comes first, and wins over its other names.
USUAL: dict[str, tuple[str, ...]] = {
    "source": (*_ends("source", "src", "from"), *_numbered("1"), "nodea", "startid", "startnode"),
    "target": (
        *_ends("target", "dst", "dest", "destination", "tgt", "to"),
        *_numbered("2"),
        *("nodeb", "endid", "endnode"),
    ),
    "weight": ("weight", "weights", "edgeweight", "wt"),
    "type": ("type", "relation", "edgetype", "etype", "rel", "relationtype", "relationship", "predicate"),
    "id": ("node", "id", "nodeid", "vertex", "vertexid", "nodeidx", "nodeindex"),
    "label": ("label", "labels", "class", "category", "target", "y"),
    "split": ("split", "set", "subset"),
}
# Names that mean source and target only as a pair, and only if the usual ones are absent.
PAIRS = (
    *(("head", "tail"), ("subject", "object"), ("u", "v"), ("i", "j"), ("row", "col"), ("start", "end")),
    *(("origin", "destination"), ("origin", "dest"), ("sender", "receiver"), ("sender", "recipient")),
    *(("parent", "child"), ("follower", "followee"), ("follower", "followed"), ("citing", "cited")),
    *(("user", "item"), ("userid", "itemid"), ("caller", "callee")),
)
# Names that mean a weight only if no column is called one.
WEIGHT_LIKE = ("w", "value", "strength")
# Words that head a column far more often than they name a vertex.
COMMON = frozenset(
    {name for pair in PAIRS for name in pair if len(name) > 1}
    | {"name", "person", "friend", "author", "coauthor", "paper", "page", "link", "product", "customer"}
    | {"account", "employee", "manager", "member", "group", "team", "gene", "protein", "drug", "disease"}
    | {"neighbor", "neighbour", "follows", "following", "contact", "movie", "actor", "city", "entity"}
)


def simplified(name: str) -> str:
    """A name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]", "", folded(name))


def folded(text: str) -> str:
    """A text without its letter case, however its accents are encoded."""
    return unicodedata.normalize("NFKC", text).casefold()


def merging_keys(texts: Sequence[str]) -> list[str]:
    """Equal for names of classes or types that differ only in letter case or a final full stop."""
    keys = [*map(folded, texts)]
    distinct = set(keys) - {""}
    return [key[:-1] if key.endswith(".") and key[:-1] in distinct else key for key in keys]


def count_usual(cells: Sequence[str]) -> int:
    """How many distinct cells of a row are usual names of columns."""
    keys = set(map(simplified, cells))
    usual = {key for key in keys if len(key) > 1 and any(key in names for names in USUAL.values())}
    return len(usual.union(*(pair for pair in PAIRS if len(pair[0]) > 1 and keys.issuperset(pair))))


def matches(names: Sequence[str], role: str) -> list[int]:
    """The positions of the columns that go by the role's own name, or else by one of its others."""
    # A unit or a remark may follow, as in "Weight (kg)".
    keys = [simplified(re.sub(r"\s*[(\[].*[)\]]$", "", name)) for name in names]
    accepted = USUAL[role][:1] if USUAL[role][0] in keys else USUAL[role]
    return [position for position, key in enumerate(keys) if key in accepted]
