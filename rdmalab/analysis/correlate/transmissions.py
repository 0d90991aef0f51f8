"""Merges the views into the table of transmissions: a row for each packet put on the wire."""

from dataclasses import dataclass

import numpy as np

from rdmalab.analysis.capture.frames import Direction, Port
from rdmalab.analysis.columns import (
    NO_ROWS,
    Codes,
    Groups,
    Ints,
    Mask,
    SmallInts,
    Table,
    look_up,
    paired,
    reordered,
    stable_order,
)
from rdmalab.analysis.correlate.matching import (
    Paths,
    follow_copies,
    identify_damaged,
    match_sightings,
    trace_paths,
)
from rdmalab.analysis.decode.opcodes import ROLE, Role
from rdmalab.analysis.decode.traffic import Catalogue, Packets


@dataclass
class Transmissions(Packets):
    """Each packet that was put on the wire, in time order, as seen closest to its sender."""

    role: Codes
    stream: Ints
    attempts: Ints  # transmissions with these very headers; if sprayed, with this PSN
    seen_nearest: Mask  # at the first point of its stream's path
    seen_farthest: Mask
    copied_trimmed: Mask  # a copy of a packet that had been trimmed before
    from_sender: Mask  # in the sender's own capture
    # Its last sighting.
    last_port: Ints
    last_direction: Ints
    last_frame: Ints
    last_ns: Ints
    last_header: SmallInts
    last_at_switch: Mask
    # Its stream's path.
    next_port: Ints  # after its last sighting
    farthest_port: Ints
    receiver_captured: Mask
    several_views: Mask
    branches: Mask  # so that its packets may overtake each other


@dataclass
class Steps(Table):
    """From each sighting of a transmission to its next."""

    source: Ints  # ports
    target: Ints
    leaves: Mask  # the source's node
    time_ns: Ints  # at the source
    delay_ns: Ints
    transmission: Ints


_NO_STEPS = Steps(NO_ROWS, NO_ROWS, NO_ROWS != 0, NO_ROWS, NO_ROWS, NO_ROWS)


def merge_views(packets: Packets, ports: list[Port]) -> tuple[Transmissions, Steps]:
    by_time = np.argsort(packets.order_ns, kind="stable")
    labels = {port.label for port in ports}
    peer_captured = np.array([port.peer in labels for port in ports], np.bool_)
    # A peer's capture that holds no packet is a view too.
    if _is_one_view(packets) and not peer_captured[packets.port[0]]:
        return _of_one_view(packets[by_time]), _NO_STEPS
    packets = reordered(packets, by_time)
    alike = Groups(identify_damaged(packets))
    paths = trace_paths(packets, alike, ports)
    matched = match_sightings(packets.order_ns, alike, paths)
    is_named = np.array([port.peer is not None for port in ports], np.bool_)[packets.port]
    same, is_copy = follow_copies(packets, ports, alike, paths, matched)
    progress = paths.position
    # Views on different branches have no order of their own, but time has.
    if is_named.all() and paths.branches.any():
        end = paths.at_receiver.astype(np.int64) - paths.at_sender
        progress = np.where(paths.branches, (end << 32) + _by_time(packets, ports, same), progress)
    first, last = same.best(-progress), same.best(progress)
    order = stable_order(first)
    first, last = first[order], last[order]
    streams = paths.streams
    stream, identity = streams.of_row[first], alike.of_row[first]
    nearest = packets[first]
    for flag in ("marked", "bad_icrc", "bad_vcrc", "trimmed"):
        setattr(nearest, flag, same.any(getattr(packets, flag))[order])
    if nearest.sprayed.any():  # a retransmit has a flag of its own, and takes another path
        identity = Groups(np.where(nearest.sprayed, ~(stream << 32 | nearest.psn), identity)).of_row
    nearest.cut = ~same.any(~packets.cut)[order]
    receiver_port, receiver_captured = _ports_of(nearest.destination, packets, paths)
    farthest_port = packets.port[streams.best(paths.position)][stream]
    farthest_port = np.where(receiver_captured, receiver_port, farthest_port)
    seen_farthest = np.where(receiver_captured, paths.at_receiver[last], paths.is_farthest[last])
    # A switch sees only its share of sprayed packets, so what it lacks is not missing. Two views
    # without names are taken for the two hosts.
    is_partial = nearest.sprayed & ~receiver_captured & (is_named[first] | (len(ports) > 2))
    # Last seen entering a switch, or leaving for a captured port, it got no further.
    leaves = packets.direction[last] == Direction.OUT
    stopped = np.where(leaves, peer_captured[packets.port[last]], paths.at_switch[last])
    stopped &= ~nearest.is_smp
    stages = paths.stages.first
    port_at = np.append(packets.port[stages[np.argsort(paths.position[stages])]], 0)
    merged = Transmissions(
        **vars(nearest),
        role=np.where(is_copy[first] & ~nearest.is_smp, Role.COPY, ROLE[nearest.opcode]),
        stream=stream,
        attempts=np.bincount(identity)[identity],
        seen_nearest=paths.is_nearest[first],
        seen_farthest=(seen_farthest | is_partial) & ~stopped,
        copied_trimmed=(is_copy & packets.trimmed & peer_captured[packets.port])[first],
        from_sender=paths.at_sender[first],
        last_port=packets.port[last],
        last_direction=packets.direction[last],
        last_frame=packets.frame[last],
        last_ns=packets.time_ns[last],
        last_header=packets.header[last],
        last_at_switch=paths.at_switch[last],
        next_port=np.where(
            paths.is_farthest[last], farthest_port, port_at[paths.position[last] + 1]
        ),
        farthest_port=farthest_port,
        receiver_captured=receiver_captured,
        several_views=streams.any(~paths.is_nearest)[stream] & ~is_partial,
        branches=paths.branches[first],
    )
    row_of = np.empty_like(first)
    row_of[order] = np.arange(len(order))
    return merged, _steps(packets, progress, same, row_of)


def _by_time(packets: Packets, ports: list[Port], same: Groups) -> Ints:
    """The order of sightings. On a cable without delay, the arrival still follows the departure."""
    number = {port.label: index for index, port in enumerate(ports)}
    peer = np.array([number.get(port.peer or "", -1) for port in ports], np.int64)
    rank, leaves = 2 * np.arange(len(packets)), packets.direction == Direction.OUT
    cable = same.of_row << 24 | np.where(leaves, packets.port, peer[packets.port] & 0xFFFFFF)
    cables = Groups(cable)
    left = cables.maximum(np.where(leaves, rank, -1))[cables.of_row]
    return np.where(leaves, rank, np.maximum(rank, left + 1))


def _steps(packets: Packets, progress: Ints, same: Groups, row_of: Ints) -> Steps:
    if len(same) == len(packets):
        return _NO_STEPS
    along = stable_order(paired(same.of_row, progress - progress.min()))
    along = along[~packets.is_smp[along]]  # bring-up is not the traffic in question
    follows = np.diff(same.of_row[along]) == 0
    earlier, later = along[:-1][follows], along[1:][follows]
    return Steps(
        source=packets.port[earlier],
        target=packets.port[later],
        leaves=packets.direction[earlier] == Direction.OUT,
        time_ns=packets.time_ns[earlier],
        delay_ns=packets.time_ns[later] - packets.time_ns[earlier],
        transmission=row_of[same.of_row[earlier]],
    )


def _ports_of(addresses: Ints, packets: Packets, paths: Paths) -> tuple[Ints, Mask]:
    """The captured port that has each address, known from any packet that it sent or received."""
    rows = paths.stages.first
    rows = rows[paths.at_sender[rows] | paths.at_receiver[rows]]
    own = np.where(paths.at_sender[rows], packets.source[rows], packets.destination[rows])
    order = np.argsort(own, kind="stable")
    index, found = look_up(own[order], addresses)
    return (packets.port[rows[order[index]]] if len(rows) else index), found


def _is_one_view(packets: Packets) -> bool:
    if not len(packets) or packets.port.min() != packets.port.max():
        return False
    if packets.direction.min() == packets.direction.max():
        return True
    leaves, enters = packets.direction == Direction.OUT, packets.direction == Direction.IN
    comes_back = np.isin(packets.source[enters], np.unique(packets.source[leaves])).any()
    return bool((leaves | enters).all() and not comes_back)


def _of_one_view(packets: Packets) -> Transmissions:
    """Constant columns take no memory. Streams and attempts matter only between views."""
    yes, no = (np.broadcast_to(flag, len(packets)) for flag in (True, False))
    return Transmissions(
        **vars(packets),
        role=ROLE[packets.opcode],
        stream=np.broadcast_to(0, len(packets)),
        attempts=np.broadcast_to(1, len(packets)),
        seen_nearest=yes,
        seen_farthest=yes,
        copied_trimmed=no,
        from_sender=packets.direction == Direction.OUT,
        last_port=packets.port,
        last_direction=packets.direction,
        last_frame=packets.frame,
        last_ns=packets.time_ns,
        last_header=packets.header,
        last_at_switch=no,
        next_port=packets.port,
        farthest_port=packets.port,
        receiver_captured=packets.direction == Direction.IN,
        several_views=no,
        branches=no,
    )


def name_hosts(sent: Transmissions, catalogue: Catalogue) -> dict[int, str]:
    """The named node that each address belongs to."""
    received = (sent.last_direction == Direction.IN) & ~sent.last_at_switch
    hosts = {}
    for own, address, port in (
        (sent.from_sender, sent.source, sent.port),
        (received, sent.destination, sent.last_port),
    ):
        rows = np.flatnonzero(own & (sent.role <= Role.CNP))
        for row in rows[Groups(address[rows]).first]:
            if name := catalogue.ports[port[row]].node_name:
                hosts[int(address[row])] = name
    return hosts
