"""The [[fault]] tables that act at a time, and the [failover] table."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from emu.scenario.load.errors import ScenarioError, unknown
from emu.scenario.load.fields import LONGEST_DURATION, Duration, Interval, Latency, Priority, Rate
from emu.scenario.load.structs import Range
from emu.scenario.tables.faults import PacketFault
from emu.scenario.tables.mechanism import (
    TO_ETHERNET,
    TO_INFINIBAND,
    WITH_PFC,
    Ignored,
    MechanismTable,
    Table,
    unless,
)
from emu.scenario.tables.nic import has_real_timers
from emu.scenario.tables.topology import find_nic, find_sender
from protocols.clock import MICROSECOND, NEVER
from protocols.transport.infiniband.context import timeout_of
from topologies.graph import End, Topology
from topologies.input.units import DURATION, RATE

if TYPE_CHECKING:
    from emu.scenario.reader import TableReader
    from emu.scenario.scenario import Scenario

_MOST_OUTAGES = 1000  # of flapping links, in all


class Failover(MechanismTable, frozen=True, kw_only=True):
    """The first two are assumed: short enough for an RC connection's default retries."""

    detection: Latency = 10 * MICROSECOND
    computing: Duration = 200 * MICROSECOND
    keep_paths: bool = False
    head_of_queue_lifetime: Interval | None = None
    leaf_head_of_queue_lifetime: Interval | None = None
    pfc_watchdog: Interval | None = None
    pfc_restore: Interval | None = None

    @classmethod
    def defaults(cls, reader: "TableReader") -> dict[str, object]:
        """With real timers, OpenSM's lifetimes: codes 18 and 16."""
        if not has_real_timers(reader):
            return {}
        return {
            "head_of_queue_lifetime": timeout_of(18),
            "leaf_head_of_queue_lifetime": timeout_of(16),
        }

    def ignored_keys(self, scenario: "Scenario") -> Ignored:
        has_outages = scenario.takes_commands or any(
            isinstance(fault, LinkDown | SwitchDown) for fault in scenario.tables.fault
        )
        of_outages = ("detection", "computing", "keep_paths")
        return (
            unless(has_outages, "to link-down and switch-down faults", *of_outages)
            | unless(
                scenario.mechanisms.infiniband,
                TO_INFINIBAND,
                "head_of_queue_lifetime",
                "leaf_head_of_queue_lifetime",
            )
            | unless(scenario.routing.engine != "dfsssp", "without dfsssp", "keep_paths")
            | unless(not scenario.mechanisms.adaptive, "to ECMP and InfiniBand", "keep_paths")
            | unless(self.pfc_watchdog, "with failover.pfc_watchdog", "pfc_restore")
            | unless(scenario.mechanisms.pfc, WITH_PFC, "pfc_watchdog", "pfc_restore")
        )


class TimedFault(Table, frozen=True, kw_only=True):
    at: Duration = 0
    until: Interval | None = None


class LinkDown(TimedFault, frozen=True, kw_only=True, tag="link-down"):
    link: tuple[str, str]
    period: Interval | None = None
    count: Annotated[int, Range(1, _MOST_OUTAGES)] | None = None


class SwitchDown(TimedFault, frozen=True, kw_only=True, tag="switch-down"):
    switch: str


class LinkDegraded(TimedFault, frozen=True, kw_only=True, tag="link-degraded"):
    link: tuple[str, str]
    rate: Rate | None = None
    delay: Latency | None = None


class NicFault(TimedFault, frozen=True, kw_only=True):
    host: str
    rail: Annotated[int, Range(0, 255)] | None = None

    def nics(self, topology: Topology, key: str = "fault") -> list[End]:
        """All of the host's, unless `rail` or host:port names one."""
        host, rail = find_nic(topology, self.host, self.rail or 0, f"{key}.host")
        if self.rail not in (None, rail):
            raise ScenarioError(f"{key}.rail: {self.host} is on rail {rail}; give only one of them")
        ends = topology.ends(host)
        return ends if self.rail is None and host == self.host else [ends[rail]]


class PauseStorm(NicFault, frozen=True, kw_only=True, tag="pause-storm"):
    priorities: list[Priority] | None = None

    def ignored_keys(self, scenario: "Scenario") -> Ignored:
        return unless(not scenario.mechanisms.infiniband, TO_ETHERNET, "priorities")


class SlowReceiver(NicFault, frozen=True, kw_only=True, tag="slow-receiver"):
    rate: Rate


FailureTable = LinkDown | SwitchDown | LinkDegraded | PauseStorm | SlowReceiver
TimedTable = TimedFault | PacketFault


def timed_faults(scenario: "Scenario") -> list[tuple[int, TimedTable]]:
    """With their positions in the scenario."""
    return [
        (index, fault)
        for index, fault in enumerate(scenario.tables.fault)
        if isinstance(fault, TimedFault) or (isinstance(fault, PacketFault) and fault.is_timed)
    ]


def lets_traffic_settle(fault: TimedTable) -> bool:
    """It leaves a fabric that can be steady again. The others act on single packets."""
    return isinstance(fault, LinkDown | SwitchDown | LinkDegraded)


def spans_of(fault: TimedTable) -> list[tuple[int, int | None]]:
    """When it begins and ends, from the start of the workload. Only a flapping link has several."""
    start, end = fault.at or 0, fault.until
    if isinstance(fault, LinkDown) and fault.period and fault.count and end:
        return [(start + n * fault.period, end + n * fault.period) for n in range(fault.count)]
    return [(start, end)]


def check_failures(scenario: "Scenario") -> None:
    spans: defaultdict[End | str, list[tuple[int, int, str]]] = defaultdict(list)
    flaps = 0
    for index, fault in timed_faults(scenario):
        key, start, end = f"fault[{index}]", fault.at or 0, fault.until or NEVER
        if end <= start:
            raise ScenarioError(
                f"{key}.until: {DURATION.format(end)} is not after at, "
                f"{DURATION.format(start)}; both count from the start of the workload"
            )
        if isinstance(fault, LinkDown):
            _check_flapping(fault, key)
            if (flaps := flaps + (fault.count or 0)) > _MOST_OUTAGES:
                raise ScenarioError(
                    f"{key}.count: links would flap {flaps:,} times in all, and the limit is "
                    f"{_MOST_OUTAGES:,}"
                )
        for place in _check_place(scenario.topology, fault, key):
            for other_start, other_end, other in spans[place]:
                if start <= other_end and other_start <= end:
                    raise ScenarioError(
                        f"{key}: it overlaps {other} at {place}; leave a gap between"
                    )
            spans[place].append((start, end, key))


def _check_flapping(fault: LinkDown, key: str) -> None:
    if fault.period is None and fault.count is None:
        return
    if fault.period is None or fault.count is None or fault.until is None:
        raise ScenarioError(
            f"{key}: a link that flaps needs `until` (its first return), `period` and `count`"
        )
    if fault.period <= fault.until - fault.at:
        raise ScenarioError(
            f"{key}.period: the link is down for {DURATION.format(fault.until - fault.at)} each "
            "time, so it would never come up; use a longer period"
        )
    if fault.until + (fault.count - 1) * fault.period > LONGEST_DURATION:
        raise ScenarioError(
            f"{key}.count: the last outage would end after {DURATION.format(LONGEST_DURATION)}"
        )


def _check_place(topology: Topology, fault: TimedTable, key: str) -> Sequence[End | str]:
    """Returns its places, if each can have only one such fault at a time."""
    if isinstance(fault, LinkDown):
        find_sender(topology, fault.link, f"{key}.link")
    elif isinstance(fault, SwitchDown) and not topology.is_switch(fault.switch):
        raise unknown(f"{key}.switch", "switch", fault.switch, topology.switches)
    elif isinstance(fault, NicFault):
        ends = fault.nics(topology, key)
        return [str(end) if topology.peers[end.node][1:] else end.node for end in ends]
    elif isinstance(fault, LinkDegraded):
        end = find_sender(topology, fault.link, f"{key}.link")
        rate, delay = topology.rate_of(end), topology.delay_of(end)
        if fault.rate is None and fault.delay is None:
            raise ScenarioError(f"{key}: give a lower rate, a longer delay, or both")
        if (fault.rate or 0) > rate:
            raise ScenarioError(f"{key}.rate: use at most the link's own, {RATE.format(rate)}")
        if fault.delay is not None and fault.delay < delay:
            raise ScenarioError(
                f"{key}.delay: use at least the link's own, {DURATION.format(delay)}"
            )
        return [min(end, topology.peer_of(end))]
    return []


def idle_storms(scenario: "Scenario") -> list[str]:
    """A warning for each pause storm that no switch would obey."""
    lossless = set(scenario.tables.pfc.priorities) if scenario.mechanisms.pfc else set()
    if scenario.mechanisms.pfc and scenario.configs.nics:
        lossless = {each for nic in scenario.configs.nics.values() for each in nic.lossless}
    return [
        f"fault[{index}] pauses nothing, since none of its priorities is lossless on this fabric"
        for index, fault in enumerate(scenario.tables.fault)
        if isinstance(fault, PauseStorm)
        and not scenario.mechanisms.infiniband
        and lossless.isdisjoint(lossless if fault.priorities is None else fault.priorities)
    ]
