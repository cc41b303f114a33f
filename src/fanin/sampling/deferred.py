"""A dictionary whose values are worked out when they are first read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any


class _Pending:
    __slots__ = ("compute",)

    def __init__(self, compute: Callable[[], Any]) -> None:
        self.compute = compute


class Deferred(MutableMapping):
    """Built from a function for each key. A pickle or a deep copy is a plain `dict` of all the values."""

    def __init__(self, recipes: Mapping[Any, Callable[[], Any]]) -> None:
        self._entries: dict[Any, Any] = {key: _Pending(compute) for key, compute in recipes.items()}

    def __getitem__(self, key: Any) -> Any:
        value = self._entries[key]
        if type(value) is _Pending:
            value = self._entries[key] = value.compute()
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __copy__(self) -> Deferred:
        twin = Deferred({})
        twin._entries.update(self._entries)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)

    def __repr__(self) -> str:
        return repr(dict(self))


def pending(mapping: Mapping[Any, Any], key: Any) -> Callable[[], Any] | None:
    """The function for a key whose value has been neither read nor replaced."""
    entry = mapping._entries.get(key) if isinstance(mapping, Deferred) else None
    return entry.compute if isinstance(entry, _Pending) else None
