"""Picks the connections that a trial needs: those at a phase's worst links, and around them."""

from collections import defaultdict, deque
from typing import NamedTuple

from emu.nic.nic import Nic
from emu.workloads.fast_forward.phases.footprints import Connection, Footprint, running_on
from emu.workloads.fast_forward.phases.links import BETWEEN, FIRST, LAST, NEARLY_FULL, Link, Links

_MOST_SENDERS = 24  # unless the worst links themselves have more


class Sample(NamedTuple):
    subject: Footprint  # whose pace is wanted
    connections: dict[Footprint, dict[Connection, None]]
    rivals: set[Footprint]  # of other kinds, on the subject's crowded links
    links: Links
    collides: bool  # with others between switches, on one cable or on cables of unequal rates


def sample_around(subject: Footprint, worst_links: list[Link | None]) -> Sample:
    """`worst_links` are by tier, where it has a crowded one."""
    links = subject.traced_on
    assert links is not None
    picker = _Picker(links)
    for tier in (BETWEEN, LAST, FIRST):
        worst = worst_links[tier]
        if worst and all(link.crowding != worst.crowding for link in picker.whole_of(subject)):
            picker.grow_from(worst)
    if subject.stretched:
        picker.grow_from(subject.stretched)
    if not picker.whole:
        picker.grow_from(subject.tiers[FIRST][0])
    crowded = [link for link in picker.whole_of(subject) if link.crowding]
    rivals = {each for link in crowded for each in running_on(link) if each.kind != subject.kind}
    collides = any(link.tier == BETWEEN and link.is_uneven for link in crowded)
    return Sample(subject, dict(picker.picked), rivals, links, collides)


class _Picker:
    def __init__(self, links: Links) -> None:
        self.picked = defaultdict[Footprint, dict[Connection, None]](dict)
        self.whole: set[Link] = set()  # all of whose connections are picked
        self._links = links
        self._senders: set[Nic] = set()
        self._crossing: dict[Footprint, dict[Link, list[Connection]]] = {}

    def whole_of(self, footprint: Footprint) -> list[Link]:
        return [link for link in self.whole if footprint in link.loads]

    def grow_from(self, seed: Link) -> None:
        """Outwards over the links that are full, since those pass a slowdown on."""
        queue, seen = deque([seed]), {seed}
        while queue:
            link = queue.popleft()
            crossing = [(each, it) for each in running_on(link) for it in self._across(each, link)]
            senders = self._senders | {connection.ends.sender for _, connection in crossing}
            if link is not seed and len(senders) > max(_MOST_SENDERS, len(self._senders)):
                continue
            self._senders = senders
            self.whole.add(link)
            for footprint, connection in crossing:
                self.picked[footprint][connection] = None
                for other in self._links.way(connection.ends).links:
                    is_full = other.crowding or sum(other.loads.values()) > NEARLY_FULL
                    if is_full and other not in seen:
                        seen.add(other)
                        queue.append(other)

    def _across(self, footprint: Footprint, link: Link) -> list[Connection]:
        if footprint not in self._crossing:
            index = self._crossing[footprint] = defaultdict(list)
            for connection in footprint.connections:
                for each in self._links.way(connection.ends).links:
                    index[each].append(connection)
        return self._crossing[footprint][link]
