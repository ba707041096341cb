"""Per-instance memoization of values that are derived from an immutable object."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, fields
from typing import Any, Self


@dataclass(frozen=True, eq=False, repr=False)
class Memoizing:
    """A base class for frozen dataclasses. A copy or an unpickled instance starts with an empty cache."""

    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)
    _locks: dict[Hashable, threading.Lock] = field(default_factory=dict, init=False, repr=False)

    def derived[T](self, build: Callable[[Self], T]) -> T:
        """Return `build(self)`, computed once per instance even if several threads call this together."""
        if build not in self._derived:
            with self._locks.setdefault(build, threading.Lock()):
                if build not in self._derived:
                    self._derived[build] = build(self)
        return self._derived[build]

    def get_derived[T](self, build: Callable[[Self], T]) -> T | None:
        """Return the cached value of `derived(build)`, or None if it has not been computed."""
        return self._derived.get(build)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, member.name) for member in fields(self) if member.init)
