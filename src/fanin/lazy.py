"""An attribute that is computed when it is first read."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    lazy = functools.cached_property
else:

    class lazy(functools.cached_property):
        """`cached_property` without the lock that it has before Python 3.12, which a fork can leave held.

        If two threads compute it, the first to finish wins: a kernel may already hold its address.
        """

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
