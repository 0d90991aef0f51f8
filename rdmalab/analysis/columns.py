"""Tables of numpy columns, and the few grouping steps that everything else is built from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
SmallInts = NDArray[np.int32]  # for columns that only a few rules read
Codes = NDArray[np.int8]  # members of an enum
Mask = NDArray[np.bool_]
Quanta = NDArray[np.uint16]  # a pause time for each of eight priorities

_DTYPES: dict[object, np.dtype[Any]] = {
    Ints: np.dtype(np.int64),
    SmallInts: np.dtype(np.int32),
    Codes: np.dtype(np.int8),
    Mask: np.dtype(np.bool_),
    Quanta: np.dtype((np.uint16, (8,))),
}

NO_ROWS: Ints = np.empty(0, np.int64)
_FEW_ROWS = 2000
_HASH_MULTIPLIER = np.int64(-0x61C8864680B583EB)


@dataclass
class Table:
    """Base for a dataclass whose fields are columns of one length. Tables may share columns."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Ints | Mask) -> Self:
        chosen = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        if len(chosen) == len(self) and (chosen[1:] > chosen[:-1]).all():
            return type(self)(**vars(self))
        return type(self)(**{name: column[chosen] for name, column in vars(self).items()})

    @classmethod
    def dtypes(cls) -> dict[str, np.dtype[Any]]:
        return {each.name: _DTYPES[each.type] for each in fields(cls)}

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        tables = [table for table in tables if len(table)] or tables[:1]
        if len(tables) == 1:
            return tables[0]
        names = vars(tables[0])
        return cls(**{name: np.concatenate([vars(t)[name] for t in tables]) for name in names})


_T = TypeVar("_T", bound=Table)


class _Reordered:
    def __init__(self, table: Table, order: Ints) -> None:
        self._table, self._order = table, order

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, rows: Ints | Mask) -> Table:
        return self._table[self._order[rows]]

    def __getattr__(self, name: str) -> Any:
        column = vars(self)[name] = getattr(self._table, name)[self._order]
        return column


def reordered(table: _T, order: Ints) -> _T:
    """All of its rows in that order, for reading. Only the columns that are read are copied."""
    return table if (order[1:] > order[:-1]).all() else cast(_T, _Reordered(table, order))


class Pile(Generic[_T]):
    """A table that grows a column at a time, so that memory never holds it twice.

    Many columns are all zero in any one capture. Those are never written, and so take no memory.
    """

    def __init__(self, table_type: type[_T]) -> None:
        self.rows = 0
        self._type, self._dtypes = table_type, table_type.dtypes()
        self._columns: dict[str, NDArray[Any]] = {}

    def add(self, table: _T) -> None:
        start, self.rows = self.rows, self.rows + len(table)
        for name, values in vars(table).items():
            if name in self._columns or values.any():
                self._with_room(name)[start : self.rows] = values

    def _with_room(self, name: str) -> NDArray[Any]:
        old = self._columns.get(name, np.zeros(0, self._dtypes[name]))
        if len(old) >= self.rows:
            return old
        self._columns[name] = new = np.zeros(max(self.rows, 2 * len(old)), self._dtypes[name])
        new[: len(old)] = old
        return new

    def table(self) -> _T:
        return self._type(**{name: self._with_room(name)[: self.rows] for name in self._dtypes})


class FileBytes:
    """Reads one integer at each of many offsets in a piece of a file.

    An offset beyond it gives an arbitrary value, which the caller masks by length.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data.ljust(8, b"\0")

    def read(self, offsets: Ints, width: int, byte_order: str = ">") -> Ints:
        count = len(self.data) - width + 1
        at_every_byte = np.ndarray(count, f"{byte_order}u{width}", self.data, strides=(1,))
        values: Ints = at_every_byte[np.minimum(offsets, count - 1)].astype(np.int64)
        return values


def fingerprint(first: Ints, *others: Ints) -> Ints:
    """A 64-bit hash of each row, so that rows compare and sort as one integer."""
    mixed = first
    for column in others:
        mixed = mixed * _HASH_MULTIPLIER
        mixed ^= mixed >> 32 & 0xFFFFFFFF
        mixed *= _HASH_MULTIPLIER
        mixed += column
    return mixed


def run_starts(values: Ints) -> Mask:
    """True where a value differs from the one before it."""
    starts = np.ones(len(values), np.bool_)
    starts[1:] = values[1:] != values[:-1]
    return starts


def stable_order(values: Ints) -> Ints:
    """A stable argsort. Sorting numbers that end in their rows takes a fifth of the time."""
    if len(values) < _FEW_ROWS or (values[1:] >= values[:-1]).all():
        return np.argsort(values, kind="stable")
    least, row_bits = int(values.min()), len(values).bit_length()
    dropped = max((int(values.max()) - least).bit_length() + row_bits - 62, 0)
    order = values.astype(np.int64, copy=False) >> dropped
    order -= least >> dropped
    order <<= row_bits
    order |= np.arange(len(values))
    order.sort()
    order &= (1 << row_bits) - 1
    if dropped:  # a few values may differ only in those bits
        ordered = values[order]
        if (ordered[1:] < ordered[:-1]).any():
            return order[np.argsort(ordered, kind="stable")]
    return order


def paired(major: Ints, minor: Ints) -> Ints:
    """One small number for each pair of numbers from 0 up, in the pairs' order."""
    return major * (int(minor.max(initial=0)) + 1) + minor


class Groups:
    """Rows grouped by equal value. Groups are in order of value, their rows in table order."""

    def __init__(self, values: Ints) -> None:
        self.order: Ints = stable_order(values)
        is_start = run_starts(values[self.order])
        self.starts: Ints = np.flatnonzero(is_start)
        self.sizes: Ints = np.diff(self.starts, append=len(values))
        self.first: Ints = self.order[self.starts]
        self.of_row: Ints = np.empty(len(values), np.int64)
        self.of_row[self.order] = np.repeat(np.arange(len(self.starts)), self.sizes)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Ints]:
        return map(self.rows, range(len(self)))

    def rows(self, group: int) -> Ints:
        start = self.starts[group]
        return self.order[start : start + self.sizes[group]]

    def split(self, values: Ints) -> list[Ints]:
        """The values of each group's rows."""
        ordered, ends = values[self.order], (self.starts + self.sizes).tolist()
        return [ordered[start:end] for start, end in zip(self.starts.tolist(), ends, strict=True)]

    def rank(self) -> Ints:
        """Each row's place in its group, from 0."""
        rank = np.empty_like(self.order)
        rank[self.order] = np.arange(len(rank)) - np.repeat(self.starts, self.sizes)
        return rank

    def minimum(self, values: Ints) -> Ints:
        return self._reduce(np.minimum, values)

    def maximum(self, values: Ints) -> Ints:
        return self._reduce(np.maximum, values)

    def _reduce(self, choose: np.ufunc, values: Ints) -> Ints:
        """Most groups have a row or two, on which `reduceat` is slow."""
        chosen = values[self.first]
        choose.at(chosen, self.of_row, values)
        return chosen

    def any(self, flags: Mask) -> Mask:
        found = np.zeros(len(self), np.bool_)
        found[self.of_row[flags]] = True
        return found

    def best(self, scores: Ints) -> Ints:
        """The row with the highest score in each group; the first, if several tie."""
        rows = np.flatnonzero(scores == self.maximum(scores)[self.of_row])
        best = np.full(len(self), len(scores))
        np.minimum.at(best, self.of_row[rows], rows)
        return best


def look_up(keys: Ints, wanted: Ints) -> tuple[Ints, Mask]:
    """Where each wanted value first occurs in sorted `keys`, and whether it occurs at all."""
    if not len(keys):
        return np.zeros(len(wanted), np.int64), np.zeros(len(wanted), np.bool_)
    index = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return index, keys[index] == wanted


def occurrences(values: Ints, wanted: Ints) -> Ints:
    values = np.sort(values)
    return np.searchsorted(values, wanted, "right") - np.searchsorted(values, wanted)


def count(flags: Mask) -> int:
    return int(np.count_nonzero(flags))


def join(parts: Sequence[Ints]) -> Ints:
    return np.concatenate([NO_ROWS, *parts])


def flatten(parts: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The parts joined, and for each value the index of its part."""
    sizes = np.fromiter(map(len, parts), np.int64, len(parts))
    return join(parts), np.repeat(np.arange(len(parts)), sizes)
