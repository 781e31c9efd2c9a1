"""Tables that hold each distinct value once."""

from collections.abc import Callable, Hashable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Interned(dict[Key, int]):
    """`table[value]` is the value's index in `rows`, where it is added if it is new."""

    def __init__(self) -> None:
        self.rows: list[Key] = []

    def __missing__(self, key: Key) -> int:
        self[key] = index = len(self.rows)
        self.rows.append(key)
        return index


class Memo(dict[Key, Value]):
    """Computes each value once.

    In hot loops call the bound `__getitem__`: subscripting a subclass of dict takes twice as long.
    """

    def __init__(self, compute: Callable[[Key], Value]) -> None:
        self._compute = compute

    def __missing__(self, key: Key) -> Value:
        self[key] = value = self._compute(key)
        return value
