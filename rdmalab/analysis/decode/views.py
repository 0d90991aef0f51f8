"""A file is not always one view: a rotated capture has many files, and a merged file many views."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from rdmalab.analysis.capture.frames import Direction
from rdmalab.analysis.columns import Groups, Ints, count
from rdmalab.analysis.decode.traffic import Catalogue, Packets, Sightings
from rdmalab.wording import duration

# What tcpdump -C and -W, and dumpcap -b or editcap -c, add to a file's name.
_ROTATION_MARK = re.compile(r"_\d{5,}_\d{14}|_\d{14}_\d{5,}|(?<=cap)\d+|(?<=capng)\d+|\d+$")
_PACKING = re.compile(r"\.(gz|xz|zst|bz2)$")

_SAMPLED_PACKETS = 20_000
_CONVINCING_PACKETS = 8
_MOST_VIEWS = 6  # more are retries, or a generator's one packet
_REPEATED_SHARE = 0.7
_TRANSIT_NS = 100_000  # a packet that is seen again sooner has not waited for a timeout


def join_rotated_files(catalogue: Catalogue, packets: Packets, others: Sightings) -> None:
    """Their ports become the first file's, and their frames are numbered on from its last."""
    if not (rotations := list(_find_rotations(catalogue, packets))):
        return
    first, before = np.arange(len(catalogue.captures)), np.zeros(len(catalogue.captures), np.int64)
    for files in rotations:
        counts = [0, *accumulate(catalogue.captures[each].frames for each in files[:-1])]
        first[files], before[files] = files[0], counts
        catalogue.rotations[files[0]] = list(zip(files, counts, strict=True))
        span_ns = catalogue.spans_ns[files[0]][0], catalogue.spans_ns[files[-1]][1]
        for each in files:
            catalogue.spans_ns[each] = span_ns
    old, numbers, number_of = catalogue.ports, dict[tuple[int, str, int], int](), []
    catalogue.ports, alike = [], defaultdict[tuple[int, str], int](int)
    for port in old:
        alike[port.capture, port.interface] += 1  # two that are described alike are still two
        key = int(first[port.capture]), port.interface, alike[port.capture, port.interface]
        if key not in numbers:
            numbers[key] = len(catalogue.ports)
            catalogue.ports.append(replace(port, capture=key[0]))
        number_of.append(numbers[key])
    node = np.array([port.node for port in catalogue.ports])
    for table in (packets, others):
        table.frame = table.frame + before[[port.capture for port in old]][table.port]
        table.port = np.array(number_of)[table.port]
        table.point = node[table.port] * len(Direction) + table.direction


def _find_rotations(catalogue: Catalogue, packets: Packets) -> Iterator[list[int]]:
    """Files that follow each other in time, and whose names differ only in their numbers."""
    spans_ns = catalogue.spans_ns
    paths = [Path(_PACKING.sub("", each.path)) for each in catalogue.captures]
    names = defaultdict[int, set[str]](set)
    for port in catalogue.ports:
        names[port.capture] |= {port.label} if port.peer else set()
    families = defaultdict(list)
    for index in sorted(range(len(paths)), key=spans_ns.__getitem__):
        if catalogue.captures[index].frames:
            plain = re.sub(r"\d+", "", paths[index].name)
            families[paths[index].parent, plain, frozenset(names[index])].append(index)

    def in_turn(files: list[int]) -> bool:
        ordered = all(spans_ns[a][1] <= spans_ns[b][0] for a, b in pairwise(files))
        return len(files) > 1 and ordered

    for family in families.values():
        # Otherwise host1.pcap and host2.pcap may be two views, with clocks far apart.
        if in_turn(family) and not _share_packets(catalogue, packets, family):
            yield family
            continue
        marked = defaultdict(list)
        for index in family:
            marked[_ROTATION_MARK.sub("", paths[index].name)].append(index)
        yield from filter(in_turn, marked.values())


def _share_packets(catalogue: Catalogue, packets: Packets, files: list[int]) -> bool:
    capture = catalogue.capture_of_port()[packets.port]
    one, other = (packets.identity[capture == each] for each in files[:2])
    return 2 * len(np.intersect1d(one, other)) > min(len(one), len(other))


def split_merged_views(catalogue: Catalogue, packets: Packets) -> None:
    """Where a port holds nearly every packet twice, the later sightings get ports of their own."""
    for number, port in enumerate(list(catalogue.ports)):
        if port.peer:
            continue
        rows = np.flatnonzero(packets.port == number)
        sample = packets[rows[:_SAMPLED_PACKETS]]
        alike = Groups(sample.identity * len(Direction) + sample.direction)
        repeated = alike.starts[alike.sizes > 1]
        if len(repeated) < max(_CONVINCING_PACKETS, _REPEATED_SHARE * len(alike)):
            continue
        gaps_ns = np.abs(np.diff(sample.time_ns[alike.order])[repeated])
        gap_ns, path = int(np.median(gaps_ns)), catalogue.captures[port.capture].path
        views = int(np.bincount(alike.sizes[alike.sizes > 1]).argmax())
        if views > _MOST_VIEWS:
            continue
        seen = f"{path}: most packets are there {views} times, {duration(gap_ns)} apart"
        cause = "several views were merged, or a mirror copies both ways"
        if gap_ns > _TRANSIT_NS and 2 * count(sample.has_ip_id) < len(sample):
            catalogue.warnings.append(
                f"{seen}, and count as retransmits. If {cause}, capture each view to its own file"
            )
            continue
        catalogue.warnings.append(f"{seen}: {cause}. Each packet counts once")
        limit_ns = max(_TRANSIT_NS, 10 * int(np.percentile(gaps_ns, 90)))
        view = _sighting_numbers(packets[rows], views, limit_ns)
        node = max(each.node for each in catalogue.ports)
        packets.port, packets.point = packets.port.copy(), packets.point.copy()
        for later in range(1, views):
            moved = rows[view == later]
            packets.port[moved] = len(catalogue.ports)
            packets.point[moved] = (node + later) * len(Direction) + packets.direction[moved]
            label = f"{port.label} (sighting {later + 1})"
            catalogue.ports.append(replace(port, node=node + later, label=label))


def _sighting_numbers(packets: Packets, views: int, limit_ns: int) -> Ints:
    """Each packet's place among the sightings of its transmission, from 0."""
    alike = Groups(packets.identity * len(Direction) + packets.direction)
    gap_ns = np.diff(packets.time_ns[alike.order], prepend=0)
    starts = gap_ns > limit_ns
    starts[alike.starts] = True
    first = np.flatnonzero(starts)
    sizes = np.diff(first, append=len(packets))
    place = (np.arange(len(packets)) - np.repeat(first, sizes)) % views
    # An attempt was lost on the way. It is the one that the longest wait follows.
    for at, size in np.column_stack([first, sizes])[(sizes > views) & (sizes % views > 0)].tolist():
        short = size % views
        ends = np.arange(short, size, views)
        end = at + ends[gap_ns[at + ends].argmax()]
        if gap_ns[end] >= gap_ns[at + size - short]:
            place[end : at + size] = np.arange(at + size - end) % views
    numbers = np.empty_like(place)
    numbers[alike.order] = place
    return numbers
