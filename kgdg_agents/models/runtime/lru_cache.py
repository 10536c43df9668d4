"""A least-recently-used cache, for work that a conversation would repeat at every turn."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class LruCache(Generic[Value]):
    """The last few results. Its owner clears it when the weights behind them may change."""

    def __init__(self, size: int = 4) -> None:
        self._size = size
        self._results: OrderedDict[Hashable, tuple[object, Value]] = OrderedDict()

    def by_value(self, key: Hashable, make: Callable[[], Value], keep: object = None) -> Value:
        entry = self._results.pop(key, None) or (keep, make())
        self._results[key] = entry
        if len(self._results) > self._size:
            self._results.popitem(last=False)
        return entry[1]

    def by_identity(self, key: object, make: Callable[[], Value]) -> Value:
        """For keys too large to hash at every turn. Each is kept, so that its id is not reused."""
        return self.by_value(id(key), make, keep=key)

    def clear(self) -> None:
        self._results.clear()
