"""Brings captures from different machines onto one clock, and refuses those of different runs.

Clocks are trusted until they have a packet arrive before it left. Between two captures, packets
one way bound the offset from above and packets the other way from below.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rdmalab.analysis.capture.frames import Direction
from rdmalab.analysis.columns import (
    Groups,
    Ints,
    Mask,
    Table,
    fingerprint,
    join,
    paired,
    run_starts,
)
from rdmalab.analysis.decode.load import Traffic
from rdmalab.analysis.decode.traffic import Catalogue, Packets, Sightings
from rdmalab.analysis.result import CaptureError
from rdmalab.wording import duration

_DRIFT_SEGMENTS = 8
_DRIFT_PASSES = 3
_TIMESTAMP_NOISE_NS = 5000
_MAX_DRIFT = 1e-3  # ten times that of a poor crystal


@dataclass
class _Crossings(Table):
    """Frames that two captures hold. `near` is the capture with the lower number."""

    near: Ints
    far: Ints
    near_ns: Ints
    far_ns: Ints
    outward: Mask  # from near to far


@dataclass(frozen=True)
class _Clock:
    """How far a capture's clock is ahead, and how fast that grows."""

    ahead_ns: int = 0
    since_ns: int = 0
    drift: float = 0
    doubt_ns: int = 0
    misfit_ns: int = 0  # by which packets still arrive before they left

    def correct(self, time_ns: Ints) -> Ints:
        drifted: Ints = np.rint((time_ns - self.since_ns) * self.drift).astype(np.int64)
        return time_ns - self.ahead_ns - drifted


@dataclass(frozen=True)
class _Bridge:
    crossings: _Crossings  # of one pair of captures, both ways
    is_cable: bool  # as long one way as the other

    @property
    def ends(self) -> tuple[int, int]:
        return int(self.crossings.near[0]), int(self.crossings.far[0])

    @property
    def bounds_ns(self) -> tuple[int, int]:
        return _bounds(self.crossings.far_ns - self.crossings.near_ns, self.crossings.outward)


def align_clocks(traffic: Traffic) -> None:
    catalogue = traffic.catalogue
    if len(catalogue.captures) == 1:
        return
    capture = catalogue.capture_of_port()
    bridges = list(_bridges(_on_cables(traffic, capture), is_cable=True))
    if len(list(_spanning_tree(bridges))) < len(catalogue.captures) - 1:
        bridges += _bridges(_on_paths(traffic.packets, capture), is_cable=False)
    if all(low <= 0 <= high for low, high in (bridge.bounds_ns for bridge in bridges)):
        return
    clocks: dict[int, _Clock] = {}
    for known, other, bridge in _spanning_tree(bridges):
        clocks[other] = _set_clock(bridge, known, clocks.get(known, _Clock()))
    for table in (traffic.packets, traffic.others):
        _correct(table, capture, clocks)
    for index, clock in sorted(clocks.items()):
        _report(catalogue, index, clock)


def _on_cables(traffic: Traffic, capture: Ints) -> _Crossings:
    """Frames of any kind that left a named port once, and reached its peer once."""
    ports = traffic.catalogue.ports
    numbers = {port.label: number for number, port in enumerate(ports)}
    peer = np.array([numbers.get(port.peer or "", -1) for port in ports], np.int64)
    port, direction, time_ns, identity = (
        join(
            [
                vars(table)[name][peer[table.port] >= 0]
                for table in (traffic.packets, traffic.others)
            ]
        )
        for name in ("port", "direction", "time_ns", "identity")
    )
    alike = Groups(fingerprint(identity, np.where(direction == Direction.OUT, port, peer[port])))
    twice = alike.starts[alike.sizes == 2]
    one, other = alike.order[twice], alike.order[twice + 1]
    near, far = capture[port[one]], capture[port[other]]
    crossings = _Crossings(near, far, time_ns[one], time_ns[other], direction[one] == Direction.OUT)
    return crossings[(near < far) & (direction[one] != direction[other])]


def _on_paths(packets: Packets, capture: Ints) -> _Crossings:
    """Packets that no resend can be mistaken for, between hosts that are heard both ways."""
    alike = Groups(packets.identity)
    visits = np.sort(paired(alike.of_row, packets.point))  # group by group, as `alike.order` is
    is_resent = np.zeros(len(alike), np.bool_)
    is_resent[alike.of_row[alike.order[~run_starts(visits)]]] = True
    rows = alike.order[~np.repeat(is_resent, alike.sizes)]
    at = capture[packets.port[rows]]
    steps = np.flatnonzero((np.diff(alike.of_row[rows]) == 0) & (np.diff(at) > 0))
    steps = steps[np.argsort(rows[steps])]
    one, other = rows[steps], rows[steps + 1]
    near, far = at[steps], at[steps + 1]
    source, destination = packets.source[one], packets.destination[one]
    ends = np.minimum(source, destination), np.maximum(source, destination)
    hosts = Groups(fingerprint(near, far, *ends))
    later_ns = packets.time_ns[other] - packets.time_ns[one]
    outward, usable = np.zeros((2, len(one)), np.bool_)
    for group in hosts:
        ascending = source[group] < destination[group]
        if ascending.any() and not ascending.all():
            usable[group] = True
            outward[group] = ascending == _is_later(later_ns[group], ascending)
    crossings = _Crossings(near, far, packets.time_ns[one], packets.time_ns[other], outward)
    return crossings[usable]


def _is_later(later_ns: Ints, way: Mask) -> bool:
    """Whether the far capture sees one way later. Neighbours in time share the clocks' drift."""
    turns = np.flatnonzero(way[1:] != way[:-1])
    rise = (later_ns[turns + 1] - later_ns[turns]) * np.where(way[turns + 1], 1, -1)
    return bool(np.median(rise) >= 0)


def _bridges(crossings: _Crossings, is_cable: bool) -> Iterator[_Bridge]:
    for rows in Groups(crossings.near << 32 | crossings.far):
        if crossings.outward[rows].any() and not crossings.outward[rows].all():
            yield _Bridge(crossings[rows], is_cable)


def _bounds(later_ns: Ints, outward: Mask) -> tuple[int, int]:
    """The packet that queued least in each direction shows the offset best."""
    return int(later_ns[~outward].max()), int(later_ns[outward].min())


def _spanning_tree(bridges: list[_Bridge]) -> Iterator[tuple[int, int, _Bridge]]:
    """Reaches each capture from one already reached, by the earliest bridge that does."""
    waiting = [(*bridge.ends, bridge) for bridge in bridges]
    reached: set[int] = set()
    while waiting := [each for each in waiting if not reached.issuperset(each[:2])]:
        step = next((each for each in waiting if not reached.isdisjoint(each[:2])), None)
        near, far, bridge = step or waiting[0]
        yield (far, near, bridge) if far in reached else (near, far, bridge)
        reached |= {near, far}


def _set_clock(bridge: _Bridge, known: int, known_clock: _Clock) -> _Clock:
    crossings = bridge.crossings
    known_ns, own_ns, inward = crossings.near_ns, crossings.far_ns, crossings.outward
    if known != bridge.ends[0]:
        known_ns, own_ns, inward = own_ns, known_ns, ~inward
    later_ns, since_ns = own_ns - known_clock.correct(known_ns), int(own_ns.min())
    low, high = _bounds(later_ns, inward)
    if low <= 0 <= high and not bridge.is_cable:
        return _Clock()
    drift = _drift(own_ns - since_ns, later_ns - low, inward)
    steadied = _bounds(later_ns - np.rint((own_ns - since_ns) * drift).astype(np.int64), inward)
    # Drift is believed if it leaves clearly more room between the bounds.
    if steadied[1] - steadied[0] > high - low + abs(high - low) // 10 + 2:
        low, high = steadied
    else:
        drift = 0
    doubt_ns = known_clock.doubt_ns + (0 if bridge.is_cable else abs(high - low) // 2)
    return _Clock((low + high) // 2, since_ns, drift, doubt_ns, (low - high) // 2)


def _drift(elapsed_ns: Ints, later_ns: Ints, inward: Mask) -> float:
    """The slope of the offset over stretches of time that hold packets both ways."""
    stretches = Groups(elapsed_ns // (int(elapsed_ns.max()) // _DRIFT_SEGMENTS + 1))
    usable = [rows for rows in stretches if inward[rows].any() and not inward[rows].all()]
    if len(usable) < 2:
        return 0
    drift = 0.0
    for _ in range(_DRIFT_PASSES):
        rest_ns = later_ns - np.rint(elapsed_ns * drift).astype(np.int64)
        offsets = np.array([sum(_bounds(rest_ns[rows], inward[rows])) / 2 for rows in usable])
        times = np.array([elapsed_ns[rows].mean() for rows in usable])
        drift += float(np.median(np.diff(offsets) / np.maximum(np.diff(times), 1)))
        if abs(drift) > _MAX_DRIFT:
            return 0
    return drift


def _correct(table: Sightings, capture: Ints, clocks: dict[int, _Clock]) -> None:
    table.time_ns, table.order_ns = table.time_ns.copy(), table.order_ns.copy()
    for rows in Groups(capture[table.port]):
        if clock := clocks.get(int(capture[table.port[rows[0]]])):
            table.time_ns[rows] = clock.correct(table.time_ns[rows])
            table.order_ns[rows] = clock.correct(table.order_ns[rows])


def _report(catalogue: Catalogue, index: int, clock: _Clock) -> None:
    first_ns, last_ns = clock.correct(np.array(catalogue.spans_ns[index])).tolist()
    catalogue.spans_ns[index] = (first_ns, last_ns)
    if clock.misfit_ns > _TIMESTAMP_NOISE_NS:
        catalogue.warnings.append(
            f"{catalogue.captures[index].path}: on any clock, packets arrive before they left, by "
            f"{duration(clock.misfit_ns)}. Its clock jumped, or it is a capture of another run"
        )
        return
    if abs(clock.ahead_ns) <= 1 and not clock.drift:  # rounding
        return
    text = f"its clock is {duration(abs(clock.ahead_ns))} "
    text += "ahead" if clock.ahead_ns > 0 else "behind"
    if clock.drift:
        text += f" and drifts by {clock.drift * 1e6:+.1f} ppm"
    text += ", which was corrected"
    if clock.doubt_ns:
        text += f"; one-way delays may be out by {duration(clock.doubt_ns)}"
    catalogue.warnings.append(f"{catalogue.captures[index].path}: {text}")


def refuse_different_runs(catalogue: Catalogue) -> None:
    """Two files hold a named port only if they are pieces of one capture, one after the other."""
    named = {(port.label, port.capture) for port in catalogue.ports if port.peer}
    in_turn = sorted((label, catalogue.spans_ns[capture], capture) for label, capture in named)
    for (label, (_, end_ns), one), (other_label, (start_ns, _), other) in pairwise(in_turn):
        if label == other_label and start_ns < end_ns:
            first, second = (catalogue.captures[index].path for index in sorted((one, other)))
            raise CaptureError(
                f"{first} and {second} both hold port {label} at the same time, so they are not "
                "views of one run; give one run at a time, or compare two with rdmalab diff"
            )
