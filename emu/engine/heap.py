"""A binary heap whose entries know their place, so that one can be moved up without a search."""

from typing import Final

from mypy_extensions import i64

from protocols.clock import NEVER


class Entry:
    def __init__(self, rank: i64) -> None:
        self.time: i64 = NEVER
        self.rank = rank  # orders entries of one time, so that the heap's shape never does
        self.index: i64 = -1  # of its slot

    def expire(self) -> None:
        """Called on the first entry of the heap, which must then move or leave."""
        raise NotImplementedError


class Slot:
    """Slots are linked and repeat their entry's time: compiled, that is faster than a list."""

    def __init__(self, index: i64, parent: "Slot | None") -> None:
        self.time: i64 = NEVER
        self.entry: Entry | None = None
        self.index = index
        self.left: Slot | None = None
        self.right: Slot | None = None
        self.parent: Final = parent

    def outranks(self, other: Entry | None) -> bool:
        return self.entry is not None and other is not None and self.entry.rank < other.rank

    def precedes(self, time: i64, other: Entry) -> bool:
        return self.time < time or (self.time == time and self.outranks(other))

    def hold(self, entry: Entry) -> None:
        self.time = entry.time
        self.entry = entry
        entry.index = self.index

    def take_from(self, other: "Slot") -> None:
        self.time = other.time
        self.entry = other.entry
        assert self.entry is not None
        self.entry.index = self.index


class Heap:
    def __init__(self) -> None:
        self.top: Final = Slot(0, None)  # its time is NEVER when the heap is empty
        self._slots: Final = [self.top]
        self._size: i64 = 0

    def move_up(self, entry: Entry, time: i64) -> None:
        """Add an entry, or bring its time forward."""
        entry.time = time
        index = entry.index
        if index < 0:
            index = self._size
            self._size += 1
            if index == len(self._slots):
                self._grow(index)
        slot = self._slots[index]
        parent = slot.parent
        while parent is not None and not parent.precedes(time, entry):
            slot.take_from(parent)
            slot = parent
            parent = slot.parent
        slot.hold(entry)

    def sink_first(self, entry: Entry, time: i64) -> None:
        """Put an entry in the first one's place, and let it sink."""
        entry.time = time
        slot = self.top
        while True:
            child, right = slot.left, slot.right
            if child is None:
                break
            if right is not None and (
                right.time < child.time
                or (right.time == child.time and right.outranks(child.entry))
            ):
                child = right
            if not child.precedes(time, entry):
                break
            slot.take_from(child)
            slot = child
        slot.hold(entry)

    def remove_first(self, first: Entry) -> None:
        self._size -= 1
        vacated = self._slots[self._size]
        last = vacated.entry
        vacated.time, vacated.entry = NEVER, None
        if last is not None and last is not first:
            self.sink_first(last, last.time)
        first.index = -1
        first.time = NEVER

    def clear(self) -> None:
        """The entries keep their times."""
        for slot in self._slots:
            if slot.entry is not None:
                slot.entry.index = -1
            slot.time, slot.entry = NEVER, None
        self._size = 0

    def _grow(self, index: i64) -> None:
        parent = self._slots[(index - 1) >> 1]
        slot = Slot(index, parent)
        self._slots.append(slot)
        if index & 1:
            parent.left = slot
        else:
            parent.right = slot
