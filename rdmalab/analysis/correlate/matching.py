"""Decides which sightings are one transmission, although a retransmit can be byte-identical.

The points that saw a stream are put in order from sender to receiver, and matched by identity and
time. The few packets that the network copied are then followed hop by hop.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from protocols.wire.opcodes import UC
from rdmalab.analysis.capture.frames import Direction, Port
from rdmalab.analysis.columns import Groups, Ints, Mask, fingerprint, paired
from rdmalab.analysis.decode.opcodes import ROLE
from rdmalab.analysis.decode.traffic import Packets, Protocol, Sightings

_NEVER_SHARED = np.iinfo(np.int64).max
_MAX_REFINEMENTS = 32
# A copy follows its original directly. A resend that does so has waited for a timeout.
_COPY_WITHIN_NS = 100_000
_ANSWER_WITHIN_NS = 200_000


@dataclass(frozen=True)
class Paths:
    """A stream is the packets of one role to one queue pair, in order unless it branches.

    A stage is one stream at one point. The columns have a row for each sighting.
    """

    streams: Groups
    stages: Groups
    position: Ints  # grows along a stream's path
    is_nearest: Mask  # no point is closer to the sender
    is_farthest: Mask
    at_switch: Mask
    at_sender: Mask
    at_receiver: Mask
    branches: Mask  # its stream is seen on several ports of one point, as under adaptive routing
    sprayed: Mask


def trace_paths(packets: Packets, alike: Groups, ports: list[Port]) -> Paths:
    """`packets` are in time order, and `alike` groups them by identity."""
    # RC sends requests, responses and ACKs apart. TCP sends one stream, with ACKs on its data.
    role = np.where(packets.protocol == Protocol.TCP, 0, ROLE[packets.opcode])
    streams = Groups(fingerprint(packets.source, packets.destination, packets.qp << 3 | role))
    stages = Groups(paired(streams.of_row, packets.point))
    stream, point = streams.of_row[stages.first], packets.point[stages.first]
    node, direction = np.divmod(point, len(Direction))

    lag, visits = _least_lag(packets, alike, stages), Groups(stream << 32 | node)
    is_switch = _forwards(visits, node, direction, lag, is_managed=packets.is_smp[stages.first])
    is_switch |= np.isin(node, _dead_ends(packets, stages.first, is_switch, ports))
    is_switch &= ~_ends_at_the_node(packets, stages.first, ports)
    is_sender = ~is_switch & (direction == Direction.OUT)
    is_receiver = ~is_switch & (direction == Direction.IN)
    end = is_receiver.astype(np.int64) - is_sender
    # The ends of a cable without delay tie, but their switches do not. Otherwise the view that
    # holds more of the stream is the one before the losses.
    node_lag = visits.minimum(lag)[visits.of_row]
    along = np.lexsort((direction, -stages.sizes, node_lag, lag, end, stream))
    position = np.empty_like(along)
    position[along] = np.arange(len(along))
    of_stream = Groups(stream)
    stage = stages.of_row
    changes_port = packets.port != packets.port[stages.first][stage]
    return Paths(
        streams=streams,
        stages=stages,
        position=position[stage],
        is_nearest=(position == of_stream.minimum(position)[stream])[stage],
        is_farthest=(position == of_stream.maximum(position)[stream])[stage],
        at_switch=is_switch[stage],
        at_sender=is_sender[stage],
        at_receiver=is_receiver[stage],
        branches=streams.any(changes_port)[streams.of_row] | packets.sprayed,
        sprayed=packets.sprayed,
    )


def _forwards(visits: Groups, node: Ints, direction: Ints, lag: Ints, is_managed: Mask) -> Mask:
    """A node is a switch if a stream enters and then leaves it. SMPs do that at hosts too.

    A stream from one NIC of a host to another leaves first.
    """
    enters, leaves = direction == Direction.IN, direction == Direction.OUT
    entry_lag = visits.maximum(np.where(enters, lag, -1))[visits.of_row]
    comes_back = (lag == 0) & (entry_lag > 0) & (entry_lag != _NEVER_SHARED)
    return np.isin(node, node[leaves & (entry_lag >= 0) & ~comes_back & ~is_managed])


def _dead_ends(packets: Packets, rows: Ints, forwards: Mask, ports: list[Port]) -> list[int]:
    """Switches that dropped or still hold all that came in. `rows` has one for each stage.

    A named node with several ports that sent nothing is that, or else a host with several NICs.
    """
    is_traffic = ~packets.is_smp[rows]
    rows, forwards = rows[is_traffic], forwards[is_traffic]
    node, direction = np.divmod(packets.point[rows], len(Direction))
    leaves = direction == Direction.OUT
    own_ports = Counter(port.node for port in ports if port.peer)
    silent = [each for each in np.setdiff1d(node, node[leaves]).tolist() if own_ports[each] > 1]
    if not silent:
        return []
    senders = set(node[leaves & ~forwards].tolist())
    hosts = {port.label for port in ports if port.node in senders or own_ports[port.node] == 1}
    beside_a_host = [port.node for port in ports if port.peer in hosts]
    is_for_another = np.isin(packets.destination[rows], packets.source[rows])
    is_reliable = (packets.opcode[rows] < UC) | ~packets.has_bth[rows]
    is_long_ago = packets.order_ns[rows] < packets.order_ns[-1] - _ANSWER_WITHIN_NS
    is_unanswered = is_reliable & is_long_ago & ~packets.bad_icrc[rows]
    switches = {*beside_a_host, *node[is_for_another | is_unanswered].tolist()}
    return [each for each in silent if each in switches]


def _ends_at_the_node(packets: Packets, rows: Ints, ports: list[Port]) -> Mask:
    """Stages of a node's own traffic, which a switch has if it reduces. `rows` has one for each.

    An address is a named node's own if packets from it leave, and none from or to it passes.
    """
    node, direction = np.divmod(packets.point[rows], len(Direction))
    leaves = direction == Direction.OUT
    source, destination = (
        node << 32 | each[rows] for each in (packets.source, packets.destination)
    )
    near, far = np.where(leaves, source, destination), np.where(leaves, destination, source)
    is_named = np.array([port.peer is not None for port in ports], np.bool_)
    counts = is_named[packets.port[rows]] & ~packets.is_smp[rows]
    return counts & np.isin(near, np.setdiff1d(near[counts & leaves], far[counts]))


def _least_lag(packets: Packets, alike: Groups, stages: Groups) -> Ints:
    """How soon after its first sighting anywhere each stage can see a packet."""
    lag = packets.order_ns - packets.order_ns[alike.first][alike.of_row]
    is_shared = alike.any(packets.point != packets.point[alike.first][alike.of_row])
    return stages.minimum(np.where(is_shared[alike.of_row], lag, _NEVER_SHARED))


def count_once(frames: Sightings) -> Ints:
    """For each identity, the rows of the point that saw it most often."""
    alike = Groups(frames.identity)
    copies = Groups(paired(alike.of_row, frames.point))
    fullest = copies.of_row[alike.best(copies.sizes[copies.of_row])]
    return np.flatnonzero(copies.of_row == fullest[alike.of_row])


def identify_damaged(packets: Packets) -> Ints:
    """Identities, where a damaged packet has that of the sound one that it was.

    That is the latest with its ICRC, or if the ICRC itself was hit, the latest with its BTH.
    """
    if not packets.bad_icrc.any():
        return packets.identity
    identity, is_sound = packets.identity.copy(), ~packets.bad_icrc
    header = packets.opcode << 48 | packets.qp << 24 | packets.psn
    is_unknown = ~np.isin(identity, identity[is_sound])
    for trait, may_adopt in (header, is_unknown), (packets.icrc, packets.icrc != 0):
        alike = Groups(fingerprint(packets.source, packets.destination, trait.astype(np.int64)))
        rows = alike.order
        sound = rows[np.maximum.accumulate(np.arange(len(rows)) * is_sound[rows])]
        adopts = is_sound[sound] & (alike.of_row[sound] == alike.of_row[rows])
        adopts &= (packets.has_bth & may_adopt)[rows]
        identity[rows[adopts]] = packets.identity[sound[adopts]]
    return identity


def match_sightings(order_ns: Ints, alike: Groups, paths: Paths) -> Ints:
    """For each sighting, the row of the sighting that stands for its transmission.

    A packet was sent as often as the point that saw it most says. A point that saw every copy
    saw them in order. One that saw fewer is matched to the latest copies that fit.
    """
    copies = Groups(paired(alike.of_row, paths.position))
    seen = copies.sizes[copies.of_row]
    fullest = copies.of_row[alike.best((seen << 32) - paths.position)][alike.of_row]
    # Slots index `copies.order`, where each identity's originals lie side by side.
    earliest_slot: Ints = copies.starts[fullest] + copies.rank()
    missed = copies.sizes[fullest] - seen
    if not missed.any():
        return copies.order[earliest_slot]

    unsure = np.flatnonzero(missed)
    slot_keys = copies.of_row[copies.order] << 32 | copies.order
    slot = earliest_slot.copy()
    latest_row: Ints = np.searchsorted(order_ns, order_ns[unsure], side="right") - 1
    for _ in range(_MAX_REFINEMENTS):
        fitting = np.searchsorted(slot_keys, (fullest[unsure] << 32) + latest_row, side="right") - 1
        slot[unsure] = earliest_slot[unsure] + np.clip(
            fitting - earliest_slot[unsure], 0, missed[unsure]
        )
        # No two copies share an original, and no packet overtakes another of its stream.
        slot = _before_successors(slot, copies)
        in_order = _before_successors(copies.order[slot], paths.stages)[unsure]
        in_order = np.where(paths.branches[unsure], latest_row, in_order)
        if (in_order >= np.minimum(latest_row, copies.order[slot[unsure]])).all():
            break
        latest_row = np.minimum(latest_row, in_order)
    return copies.order[slot]


def _before_successors(values: Ints, groups: Groups) -> Ints:
    """Lowers values just enough that they rise strictly within each group."""
    apart = (groups.of_row[groups.order] << 33) - np.arange(len(values))
    lowered = np.empty_like(values)
    lowered[groups.order] = (
        np.minimum.accumulate((values[groups.order] + apart)[::-1])[::-1] - apart
    )
    return lowered


# The sightings of one packet at the start of a stretch and at its end, each in order of time.
_Stretch = tuple[list[int], list[int]]


def follow_copies(
    packets: Packets, ports: list[Port], alike: Groups, paths: Paths, matched: Ints
) -> tuple[Groups, Mask]:
    """The sightings of each transmission, and a mark on each copy's first row.

    `matched` is corrected where a packet turned up from nowhere. Anything else that a later view
    holds and an earlier one lacks is a gap in the earlier one, unless the views are complete.
    """
    is_copy, order_ns = np.zeros(len(matched), np.bool_), packets.order_ns
    same = Groups(matched)
    origin = paths.streams.minimum(paths.position)[paths.streams.of_row[same.first]]
    skips_a_view = same.maximum(paths.position) - origin >= same.sizes
    identity = alike.of_row[same.first]
    doubtful = np.unique(identity[skips_a_view & (np.bincount(identity)[identity] > 1)])
    if not len(doubtful):
        return same, is_copy
    place = paths.stages.rank()
    labels = {port.label for port in ports}
    is_named = np.array([port.peer is not None for port in ports], np.bool_)
    peer_captured = np.array([port.peer in labels for port in ports], np.bool_)
    for rows in map(alike.rows, doubtful.tolist()):
        along = rows[np.argsort(paths.position[rows], kind="stable")].tolist()
        views = [list(each) for _, each in groupby(along, paths.position.__getitem__)]
        stretches = list(pairwise(views))
        if paths.branches[rows[0]] and peer_captured[packets.port[rows]].all():
            stretches = _cables_and_switches(packets, ports, paths, rows)
        elif paths.branches[rows[0]] and max(map(len, views)) == len(views[0]):
            continue  # it skips the views of the paths that it did not take
        copies = _find_copies(stretches, order_ns, None if paths.branches[rows[0]] else place)
        if copies or (copies is not None and is_named[packets.port[rows]].all()):
            is_copy[list(copies)] = True
            _chain(rows.tolist(), stretches, copies, order_ns, matched)
    return Groups(matched), is_copy


def _cables_and_switches(
    packets: Packets, ports: list[Port], paths: Paths, rows: Ints
) -> list[_Stretch]:
    """Where paths branch, views have no one order, but named ports tell which follows which."""
    found: defaultdict[str | int | None, _Stretch] = defaultdict(lambda: ([], []))
    for row in rows.tolist():
        port, leaves = ports[packets.port[row]], packets.direction[row] == Direction.OUT
        found[port.label if leaves else port.peer][0 if leaves else 1].append(row)
        if paths.at_switch[row]:
            found[port.node][1 if leaves else 0].append(row)
    return list(found.values())


def _find_copies(stretches: list[_Stretch], order_ns: Ints, place: Ints | None) -> set[int] | None:
    """None if some view holds more than copying explains.

    `place` is each row's in its stage, if no other packet can come between a copy and its original.
    """
    copies: set[int] = set()
    for earlier, rows in stretches:
        extra = max(len(rows) - len(earlier), 0)
        twins = sorted(
            (gap_ns, row)
            for before, row in pairwise(rows)
            if (place is None or place[row] == place[before] + 1)
            and (gap_ns := int(order_ns[row] - order_ns[before])) <= _COPY_WITHIN_NS
        )
        if len(twins) < extra:
            return None
        copies.update(row for _, row in twins[:extra])
    return copies


def _chain(
    rows: list[int], stretches: list[_Stretch], copies: set[int], order_ns: Ints, matched: Ints
) -> None:
    """Each sighting continues the latest before it that fits, a copy only if it must."""
    previous: dict[int, int] = {}

    def origin(row: int) -> int:
        while row in previous:
            row = previous[row]
        return row

    for earlier, later in stretches:
        arrivals = [row for row in later if row not in copies]
        times_ns, limit = order_ns[earlier].tolist(), len(earlier)
        for before, row in reversed(list(enumerate(arrivals))):
            limit = max(bisect_right(times_ns, order_ns[row], hi=limit) - 1, before)
            had_twin = before and order_ns[arrivals[before - 1]] >= times_ns[limit - 1]
            source = origin(earlier[limit])
            if source in copies and limit > before and not had_twin:
                limit -= 1
            if origin(earlier[limit]) != row:  # times that contradict the cables make no circle
                previous[row] = earlier[limit]
    matched[rows] = list(map(origin, rows))
