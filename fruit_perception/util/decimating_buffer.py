"""A bounded, evenly spaced sample of a sequence of unknown length."""

from typing import Generic, TypeVar

T = TypeVar("T")


class DecimatingBuffer(Generic[T]):
    """Keeps at most `max_length` items. When full, it discards every second item and doubles its stride."""

    def __init__(self, max_length: int) -> None:
        self.items: list[T] = []
        self._max_length, self._added_count, self._stride = max_length, 0, 1

    def add(self, item: T) -> None:
        """Add the next item of the sequence."""
        if self._added_count % self._stride == 0:
            self.items.append(item)
            if len(self.items) > self._max_length:
                self.items, self._stride = self.items[::2], 2 * self._stride
        self._added_count += 1
